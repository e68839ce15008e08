"""The default step for integers that are tied by sums."""

import numpy as np

from sievewalk.adapt.base import Adapter, Move, Window
from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.graph.passes.dependence import WIDEST
from sievewalk.numerics.lattice import basis, short_vectors
from sievewalk.samplers.base import Tuning
from sievewalk.samplers.lattice import LatticeWalk
from sievewalk.steps.base import Step
from sievewalk.target.block import Block
from sievewalk.target.indicators import ranges
from sievewalk.target.partition import Neighbours
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target
from sievewalk.target.ties import Ties

_WIDEST = 4096
_MOST_VECTORS, _MOST_ENTRIES = 2048, 2**21
_TRIES_A_DIMENSION = 3


class Variances(Adapter):
    def __init__(self, block: Block) -> None:
        self.block = block

    def tuning(self, draws: Array) -> Tuning:
        return {"variances": self.block.among(draws).var(axis=0) + 0.1}

    def after_window(self, tuning: Tuning, window: Window) -> Tuning:
        return self.tuning(window.draws)


class Lattice(Step):
    self_tuning = True

    def __init__(self, target: Target, ties: Ties) -> None:
        super().__init__(*target.names_of(ties.numbers))
        self.ties, self._pools = ties, dict[bytes, tuple[Array, int]]()

    def moves(self, target: Target, numbers: Array, survey: Survey) -> list[Move]:
        ties, moves, (low, high) = self.ties, [], ranges(target)
        columns = ties.matrix[ties.low == ties.high].T.tocsr()
        for table in Neighbours(target, numbers).components(WIDEST) or [numbers[None]]:
            block = Block(target, table)
            if block.width > _WIDEST:
                raise ModelError(
                    f"{block.describe()} has {block.width:,} entries that are tied by sums, and at most {_WIDEST:,} "
                    "can be moved together. Give a Metropolis step whose proposal keeps the sums."
                )
            owns = (columns[np.searchsorted(ties.numbers, unit)] for unit in table)
            pools, dimensions = zip(
                *(
                    self._pool(np.vstack([own[:, np.unique(own.indices)].T.toarray(), np.diag(fixed)[fixed]]))
                    for own, fixed in zip(owns, (low == high)[table], strict=True)
                ),
                strict=True,
            )
            vectors = [np.resize(each, (max(1, *map(len, pools)), block.width)) for each in pools]
            variances = Variances(block)
            tuning = {"vectors": vectors, **variances.tuning(survey.starts[None])}
            moves.append(
                Move(LatticeWalk(block, _TRIES_A_DIMENSION * max(1, *dimensions)), tuning, variances)
            )
        return moves

    def _pool(self, equations: Array) -> tuple[Array, int]:
        """The vectors to move along, and the dimension of their lattice."""
        width = equations.shape[1]
        if (key := np.append(equations, width).tobytes()) not in self._pools:
            vectors = basis(equations)
            most = min(_MOST_VECTORS + len(vectors), _MOST_ENTRIES // width) if len(vectors) else 0
            self._pools[key] = short_vectors(vectors, most), len(vectors)
        return self._pools[key]
