"""Gibbs steps, which draw from a full conditional: Gelfand and Smith (1990)."""

import numpy as np

from sievewalk.errors import ModelError
from sievewalk.graph import Array, Node, arrays, ops
from sievewalk.graph.work import work
from sievewalk.steps.base import Move, Nodes, Rates, Step, listed_names
from sievewalk.steps.block import Block
from sievewalk.steps.chain import Chain
from sievewalk.steps.enumeration import enumerations
from sievewalk.steps.geometry import Survey
from sievewalk.steps.natural import to_free
from sievewalk.steps.posterior import Posterior
from sievewalk.steps.user_function import Function, Role, UserFunction, takes
from sievewalk.supports import Interval, Simplex, Support

# A draw is kept this far inside its bounds, where a run does not yet take it for a drift to the edge.
_LEAST_GAP, _LEAST_ULPS = 1e-280, 256
_UNDEFINED = "is NaN. Check the parameters of its distribution, such as a negative scale or weights of zero"


class Gibbs(Step):
    """Draw from the full conditional of one parameter, or of a tuple of them.

    `draw(rng, <other parameters by name>)` returns the new value, or a tuple of them. It uses `rng` as a
    NumPy `Generator`, or passes it to a SciPy `rvs`. Without `draw`, an `Integer` is enumerated.
    """

    def __init__(self, name: str | tuple[str, ...], draw: Function | None = None) -> None:
        super().__init__(*listed_names(name))
        self.draw = draw

    def moves(self, posterior: Posterior, numbers: Array, survey: Survey) -> list[Move]:
        if self.draw is not None:
            return [OwnDraw(Block(posterior, numbers[None]), self.names, self.draw)]
        for name in self.names:
            if posterior.supports[name].dtype is not int:
                raise ModelError(
                    f"{name} is continuous, so it cannot be enumerated. Give its conditional, as in "
                    f"Gibbs({name!r}, lambda rng, ...: ...), or use Slice({name!r}) or Reject({name!r})."
                )
        return enumerations(posterior, numbers, survey)


class OwnDraw(Move):
    """The user's draw is taken on trust, unless the model says that it is impossible."""

    method = "Gibbs with the given draw"
    uses_density = False

    def __init__(self, block: Block, names: tuple[str, ...], draw: Function) -> None:
        super().__init__(block)
        posterior, self.names = block.posterior, names
        supports, variables = posterior.supports, posterior.kernel.variables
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
        self.tallies = ("accepted", "rounded", *self.faults)

    def advance(self, chain: Chain, block: Block, settings: Nodes) -> Nodes:
        supports = block.posterior.supports
        drawn = self.draw(block.posterior.values(chain.position), chain.stream)
        values = {
            name: _off_bounds(supports[name], each) for name, each in zip(self.names, drawn, strict=True)
        }
        rounded = arrays.any_true(~ops.equal(arrays.flatten(drawn), arrays.flatten([*values.values()])))
        free, inside = to_free(chain, values)
        tallies = {}
        for name in self.names:
            tallies[f"undefined {name}"] = arrays.any_true(ops.isnan(values[name]))
            tallies[f"outside {name}"] = ~arrays.all_true(inside[name])
        proposal = chain.position | free
        possible = ops.isfinite(block.log_density(proposal))
        chain.position = block.choose(possible, proposal, chain.position)
        # Beside a bound the kernel itself may overflow, which is no fault of the draw's.
        return tallies | {"accepted": possible, "rounded": rounded, "impossible": ~possible & ~rounded}

    def remarks(self, rates: Rates) -> list[str]:
        rounded = float(rates["rounded"].mean())
        return self.draw.remarks + [f"{100 * rounded:.2g}% rounded onto a bound"] * (rounded > 0)

    @property
    def work(self) -> float:
        return self.block.work + work(self.draw.results)


def _off_bounds(support: Support, value: Node) -> Node:
    """A valid draw can round onto a bound, as a gamma's of tiny shape does. One beyond it is left there."""
    if isinstance(support, Simplex):
        return ops.where(value < 0, value, ops.maximum(value, _LEAST_GAP))
    if isinstance(support, Interval):
        for bound, sign in ((support.low, 1), (support.high, -1)):
            if np.isfinite(bound).any():
                gap = np.fmax(_LEAST_GAP, _LEAST_ULPS * np.spacing(abs(bound)))
                depth = sign * (value - bound)
                value = ops.where((depth >= 0) & (depth < gap), bound + sign * gap, value)
    return value
