"""Gibbs steps, which draw from a full conditional: Gelfand and Smith (1990)."""

import numpy as np

from sievewalk.graph import Node, arrays, ops
from sievewalk.graph.passes.work import work
from sievewalk.results.arguments import takes
from sievewalk.samplers import exchangeable
from sievewalk.samplers.base import Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.samplers.unconstrain import to_free
from sievewalk.samplers.user_function import Function, Role, UserFunction
from sievewalk.supports import Interval, Simplex, Support
from sievewalk.target.block import Block

# A draw is kept this far inside its bounds, where a run does not yet take it for a drift to the edge.
_LEAST_GAP = 1e-280
_UNDEFINED = "failed or is NaN. Check its distribution for a negative scale, or chances that do not sum to 1"


class OwnDraw(Sampler):
    """An impossible draw is an error, and one that does not follow the kernel spoils the verdict."""

    method = "Gibbs with the given draw"
    uses_density = False

    def __init__(self, block: Block, names: tuple[str, ...], draw: Function) -> None:
        super().__init__(block)
        target, self.names = block.target, names
        supports, variables = target.supports, target.kernel.variables
        role = Role(f"The draw for {', '.join(names)}", {name: supports[name].shape for name in names})
        wanted = takes(draw, role.title, [name for name in supports if name not in names], names, random=True)
        self.draw = UserFunction(draw, role, {name: variables[name] for name in wanted}, random=True)
        self.faults = {}
        for name in names:
            self.faults[f"undefined {name}"] = f"The draw for {name} {_UNDEFINED}."
            self.faults[f"outside {name}"] = (
                f"The draw for {name} is outside its support ({supports[name]}). Correct one or the other."
            )
        self.faults["impossible"] = (
            f"{role.title} falls where the log-kernel is not finite, so it is not from this model's "
            "conditional. Check it against the kernel, and any constraints in particular."
        )
        # A draw that ignores a neighbour may integrate it out (Liu 1994), and one that looks at its own
        # value may be a Markov step. Either can be valid without following the full conditional.
        involved = np.concatenate([block.numbers[0], *(target.involved[each] for each in block.factors)])
        ignored = [name for name in target.names_of(involved) if name not in (*wanted, *names)]
        reasons = [f"it takes {name} itself" for name in names if name in wanted]
        reasons += [f"it does not take {name}" for name in ignored]
        self.unchecked = reasons[0] if reasons else None
        self.statistics = ("accepted", "rounded", *self.faults, *(() if reasons else exchangeable.STATISTICS))

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        old, (free, statistics) = chain.position, self._draw_free(chain)
        height = block.log_density(old | free)
        possible = ops.isfinite(height)
        chain.position = block.choose(possible, old | free, old)
        # Beside a bound the kernel itself may overflow, which is no fault of the draw's.
        statistics |= {"accepted": possible, "impossible": ~possible & ~statistics["rounded"]}
        if not self.unchecked:
            statistics |= exchangeable.probe(
                chain, block, height, lambda: block.read(self._draw_free(chain)[0]) - block.read(old)
            )
        return statistics

    def _draw_free(self, chain: Chain) -> tuple[dict[str, Node], dict[str, Node]]:
        """A draw in free coordinates, and the statistics of what was amiss with it."""
        drawn = self.draw(chain.target.values(chain.position), chain.stream)
        pairs = zip(self.names, drawn, strict=True)
        values = {name: _off_bounds(chain.target.supports[name], each) for name, each in pairs}
        free, inside = to_free(chain, values)
        kept = ops.equal(arrays.flatten(drawn), arrays.flatten([*values.values()]))
        statistics = {"rounded": ~arrays.all_true(kept)}
        for name in self.names:
            statistics[f"undefined {name}"] = arrays.any_true(ops.isnan(values[name]))
            statistics[f"outside {name}"] = ~arrays.all_true(inside[name])
        return free, statistics

    def doubt(self, info: Info) -> str | None:
        if self.unchecked or info["rounded"].any() or not exchangeable.rejects(info):
            return None
        return (
            f"the draw for {', '.join(self.names)} does not follow the full conditional that the log-kernel "
            "implies, so one of the two is wrong. Check for a variance given as a standard deviation, a rate "
            "given as a scale, or a missing prior term. Without this step, the kernel alone decides."
        )

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        rounded = float(info["rounded"].mean())
        remarks = self.draw.remarks + [f"{100 * rounded:.2g}% rounded onto a bound"] * (rounded > 0)
        return remarks + [f"not checked against the kernel, as {self.unchecked}"] * bool(self.unchecked)

    def work(self, tuning: Tuning, info: Info) -> float:
        return float(self.block.work + work(self.draw.results))


def _off_bounds(support: Support, value: Node) -> Node:
    """A valid draw can round onto a bound, as a gamma's of tiny shape does. One beyond it is left there."""
    if isinstance(support, Simplex):
        return ops.where(value < 0, value, ops.maximum(value, _LEAST_GAP))
    if isinstance(support, Interval):
        for bound, sign in ((support.low, 1), (support.high, -1)):
            if np.isfinite(bound).any():
                gap = np.fmax(_LEAST_GAP, 256 * np.spacing(abs(bound)))
                depth = sign * (value - bound)
                value = ops.where((depth >= 0) & (depth < gap), bound + sign * gap, value)
    return value
