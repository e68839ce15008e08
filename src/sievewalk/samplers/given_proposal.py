"""A given SciPy distribution as a proposal, and independence Metropolis from it: Tierney (1994), section 2.3.3."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sievewalk.distributions import from_scipy, proposals
from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, arrays, constant, ops, variable
from sievewalk.graph.node import broadcast
from sievewalk.graph.values import evaluate
from sievewalk.results.arguments import takes
from sievewalk.samplers.base import WORK_OF_A_COORDINATE, Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.unconstrain import to_free
from sievewalk.samplers.user_function import Role, UserFunction
from sievewalk.supports import Box, Circular, Real
from sievewalk.target.block import Block
from sievewalk.target.partition import partition
from sievewalk.target.survey import Survey
from sievewalk.target.target import Position, Target

_POINT = "proposed point"  # a keyword that no parameter can have
# A proposal neglects a tail or a mode if the weight f / g there is this many times that at the main mode.
_MOST_WEIGHT = 100.0


def _draw(source: Any, is_function: bool, size: Any, rng: Any, /, **others: Any) -> Any:
    return proposals.draw(source(**others) if is_function else source, size, rng)


def _log_density(source: Any, is_function: bool, method: str, /, **others: Any) -> Any:
    point = others.pop(_POINT)
    return getattr(source(**others) if is_function else source, method)(point)


class GivenDistribution:
    """A distribution, or a function of the other parameters that returns one, on the natural scale.

    Its point is the value of one parameter, or those of several end to end. A distribution of one number
    proposes each entry independently, and the entries can then be accepted `apart`.
    """

    def __init__(self, source: Any, target: Target, names: Sequence[str], survey: Survey) -> None:
        self.target, self.names, self.survey = target, names, survey
        self.title = f"The proposal for {', '.join(names)}"
        self.supports = [target.supports[name] for name in names]
        sizes = [math.prod(each.shape) for each in self.supports]
        self.shape = self.supports[0].shape if len(names) == 1 else (sum(sizes),)
        self._starts = np.cumsum([0, *sizes])
        is_function = callable(source) and not hasattr(source, "rvs") and not isinstance(source, type)
        others = [name for name in target.supports if name not in names]
        wanted = takes(source, self.title, others) if is_function else []
        start = target.values(target.unpack(constant(survey.starts[0])))
        example = source(**{name: start[name].value.copy()[()] for name in wanted}) if is_function else source
        dtype = self.supports[0].dtype
        if any(each.dtype is not dtype for each in self.supports):
            raise ModelError(f"{self.title} cannot be both discrete and continuous. Give each its own step.")
        with proposals.trial(self.title, self.shape, dtype):
            size, density_shape = proposals.try_out(example, self.shape, dtype)
        self.apart = hasattr(example, "support") and all(isinstance(each, Box) for each in self.supports)
        self.covers = not hasattr(example, "support") or self._is_covered(*example.support())
        # A draw beyond the seam is refused unless the density wraps too. Either way, some arc may be out of reach.
        circles = [
            (name, each)
            for name, each in zip(names, self.supports, strict=True)
            if isinstance(each, Circular)
        ]
        self._unwrapped = {
            name: each for name, each in circles if not self._wraps(example, each, start[name].value)
        }
        self.covers &= not circles
        self.remarks: list[str] = []
        self._draw: Callable[..., list[Node]]
        self._log_density: Callable[..., list[Node]]
        if native := None if is_function else from_scipy(source):
            self._draw = lambda values, stream: [arrays.reshape(native.draw(stream, size), self.shape)]
            self._log_density = lambda values: [native.log_density(values[_POINT])]
        else:
            given = {name: target.kernel.variables[name] for name in wanted}
            role = Role(self.title, {"its draw": self.shape})
            self._draw = draw = UserFunction(
                _draw, role, given, random=True, fixed=(source, is_function, size)
            )
            role, given = (
                Role(self.title, {"its density": density_shape}),
                given | {_POINT: variable(self.shape)},
            )
            method = proposals.density_method(dtype)
            self._log_density = UserFunction(_log_density, role, given, fixed=(source, is_function, method))
            if draw.remarks or self._log_density.remarks:
                self.remarks = ["calling Python for the proposal"]
        self.faults = {"undefined": f"{self.title} gives NaN. Check the parameters of its distribution."}

    def _is_covered(self, low: Array, high: Array) -> bool:
        boxes = [each if isinstance(each, Box) else Real(each.shape) for each in self.supports]
        lows, highs = np.hstack([[each.low.ravel(), each.high.ravel()] for each in boxes])
        return bool(np.all((low <= lows.reshape(self.shape)) & (high >= highs.reshape(self.shape))))

    def _wraps(self, example: Any, circle: Circular, value: Array) -> bool:
        if not self.apart or len(self.names) > 1:
            return False
        with np.errstate(all="ignore"):
            here, *around = (example.logpdf(value + turn * circle.period) for turn in (0, -1, 1))
        return bool(np.isfinite(here).all() and np.allclose(around, here))

    def _by_name(self, point: Node) -> dict[str, Node]:
        flat = arrays.ravel(point)
        spans = zip(self.names, self.supports, self._starts, self._starts[1:], strict=False)
        return {name: arrays.reshape(flat[start:end], each.shape) for name, each, start, end in spans}

    def draw(self, chain: Chain, block: Block) -> tuple[Node, Node, Node]:
        """Free coordinates for the block. Also whether each unit's are inside the support, and whether NaN."""
        (point,) = self._draw(self.target.values(chain.position), chain.stream)
        free, inside = to_free(chain, values := self._by_name(point))
        for name, circle in self._unwrapped.items():
            inside[name] &= (values[name] >= circle.low) & (values[name] <= circle.high)
        return block.read(free), arrays.all_true(block.read(inside), -1), arrays.any_true(ops.isnan(point))

    def log_density(self, block: Block, position: Position) -> Node:
        """For each unit, in free coordinates."""
        values = self.target.values(position)
        point = ops.cast(
            arrays.reshape(arrays.flatten([values[name] for name in self.names]), self.shape), float
        )
        (logs,) = self._log_density(values | {_POINT: point})
        if self.apart:
            own = arrays.total(block.read(self._by_name(broadcast(logs, self.shape))), -1)
        else:
            own = arrays.total(logs)
        return own + block.log_jacobian(position)

    def blocks(self, numbers: Array, *, whole: bool = False) -> list[Block]:
        if self.apart and not whole:
            return partition(self.target, numbers, jointly=False)
        return [Block(self.target, numbers[None])]

    def neglects_tails(self, block: Block) -> bool:
        block = Block(self.target, block.numbers.reshape(1, -1)) if block.sequential else block
        main, *others = self.survey.modes
        values = variable(block.shape)
        position = block.write(self.target.unpack(constant(main.centre)), values)
        log_weight = block.log_density(position) - self.log_density(block, position)
        centre = main.centre[block.numbers]
        reach = 3 * main.widths[block.numbers] / math.sqrt(block.width)
        points = [centre, centre - reach, centre + reach, *(mode.centre[block.numbers] for mode in others)]
        first, *rest = (evaluate([log_weight], {values: point})[0] for point in points)
        return bool((np.array(rest) > first + math.log(_MOST_WEIGHT)).any())


class GivenIndependence(Sampler):
    method = "independence Metropolis from the given proposal"
    statistics = ("accepted", "undefined")

    def __init__(self, block: Block, proposal: GivenDistribution) -> None:
        super().__init__(block)
        self.proposal, self.faults = proposal, proposal.faults

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        new, inside, undefined = self.proposal.draw(chain, block)
        back = self.proposal.log_density(block, chain.position)
        forth = self.proposal.log_density(block, block.write(chain.position, new))
        accepted = chain.metropolis(block, new, ops.where(inside & (forth > -np.inf), back - forth, -np.inf))
        return {"accepted": accepted, "undefined": undefined}

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        return self.proposal.remarks

    def work(self, tuning: Tuning, info: Info) -> float:
        return super().work(tuning, info) + 2 * WORK_OF_A_COORDINATE * self.block.numbers.size
