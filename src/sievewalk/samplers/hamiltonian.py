"""Hamiltonian Monte Carlo: Neal (2011), "MCMC using Hamiltonian dynamics".

All chains take the same number of steps in a sweep, so that no lane waits for another. That number is jittered from
sweep to sweep, as in Hoffman, Radul and Sountsov (2021).

A path with a large error in energy is tried again with finer steps. The finer path may be taken only if every coarser
one also fails on the way back, which keeps the chain reversible. This is the refinement of WALNUTS (Bou-Rabee,
Carpenter, Kleppe and Liu 2026), applied to whole paths as in the delayed rejection of Modi, Barnett and
Carpenter (2023).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sievewalk.graph import Array, Node, arrays, constant, loops, ops, variable
from sievewalk.graph.node import broadcast
from sievewalk.graph.passes.work import work
from sievewalk.numerics.metric import Metric, room
from sievewalk.samplers.base import Info, Nodes, Sampler, Tuning
from sievewalk.samplers.chain import Chain
from sievewalk.target.block import Block

_SHORTEST_JITTER = 0.3
_DIVERGENT_ENERGY = 8.0  # an error that stable steps all but never make
# A path with a larger error is refined. A chain can be held for e to this power sweeps by errors that are not.
_TOLERATED_ENERGY = 3.0
_FINER, _LEVELS = 3, 3  # each refinement divides the step by the first
_ALARMING_DIVERGENCES = 0.01


class _Path(NamedTuple):
    """Its end, in units of the metric's scales from the start, and the block's parts of the density there."""

    shift: Node
    momentum: Node
    velocity: Node
    parts: list[Node]


class _Search(NamedTuple):
    path: _Path  # the latest forward one
    level: Node
    diverged: Node
    reversible: Node


class Hamiltonian(Sampler):
    """Without `refines`, another sampler must reach where its paths diverge. Raises NotDifferentiableError."""

    method = "Hamiltonian Monte Carlo"
    statistics = (
        *("accepted", "accepted at once", "divergent", "outside", "refined", "extra steps"),
        *("jump", "jitter", "jump by jitter", "jitter squared"),
    )

    def __init__(self, block: Block, *, refines: bool = True) -> None:
        super().__init__(block)
        self.refines = refines
        slope = block.gradient(block.target.free, variable(block.shape))
        self.gradient_work = work([slope]) * (block.units if block.sequential else 1) + 8 * block.numbers.size

    def metric_tuning(self, metric: Metric) -> dict[str, Array]:
        """Directions go in groups of a fixed size, so that the rank can change without compiling again."""
        (units, rank, width), most = metric.directions.shape, room(*metric.scales.shape)
        group = min(8, most)
        spare = -(-most // group) * group - rank
        return {
            "scales": metric.scales,
            "directions": np.pad(metric.directions, [(0, 0), (0, spare), (0, 0)]).reshape(
                units, -1, group, width
            ),
            "variances": np.pad(metric.variances, [(0, 0), (0, spare)], constant_values=1).reshape(
                units, -1, group
            ),
            "rank": np.full(units, float(rank)),
        }

    def step(self, chain: Chain, block: Block, tuning: Nodes) -> Nodes:
        start, scales = block.read(chain.position), tuning["scales"]
        phase = chain.sweep * ((math.sqrt(5) - 1) / 2)
        jitter = 1 - (1 - _SHORTEST_JITTER) * (phase - ops.floor(phase))
        steps = -ops.floor(-jitter * tuning["steps"][0])
        size = tuning["step size"][:, None] * (jitter * tuning["steps"][0] / steps)

        def energy(path: _Path) -> Node:
            return arrays.total(path.momentum * path.velocity, -1) / 2 - block.add_up(path.parts)

        def integrate(origin: _Path, direction: Node, finer: Node) -> tuple[_Path, Node]:
            """Leapfrog with its half steps in position, so that each step takes one gradient."""
            tick = size * (direction / finer)

            def leapfrog(_: Node, state: tuple[Node, Node, Node]) -> tuple[Node, Node, Node]:
                slope = block.gradient(chain.position, start + scales * state[0])
                # Where the density is undefined the path goes straight on, and may come back.
                momentum = state[1] + tick * scales * ops.where(ops.isnan(slope), 0.0, slope)
                velocity = _metric_power(tuning, momentum, lambda variances: variances)
                return state[0] + tick * velocity, momentum, velocity

            halfway = origin.shift + tick / 2 * origin.velocity, origin.momentum, origin.velocity
            shift, momentum, velocity = loops.repeat(leapfrog, halfway, ops.cast(steps * finer, int))
            shift = shift - tick / 2 * velocity
            parts = block.target.at(block.parts, block.write(chain.position, start + scales * shift))
            end = _Path(shift, momentum, velocity, parts)
            # A sound path that ends at zero density has crossed a boundary. A NaN path has diverged.
            gain = arrays.total(momentum * velocity - origin.momentum * origin.velocity, -1) / 2
            outside = ~(block.add_up(parts) > -np.inf) & (gain < _DIVERGENT_ENERGY * block.width)
            return end, ~outside & ~(abs(energy(end) - energy(origin)) < _TOLERATED_ENERGY)

        momentum = _metric_power(tuning, chain.stream.normal(block.shape), lambda variances: variances**-0.5)
        velocity = _metric_power(tuning, momentum, lambda variances: variances)
        here = _Path(broadcast(0.0, block.shape), momentum, velocity, chain.recall(block.parts))
        levels = _LEVELS if self.refines and block.shape[0] == 1 else 0
        end, level, diverged, reversible = _refine(integrate, here, levels)
        log_hastings = arrays.total(here.momentum * here.velocity - end.momentum * end.velocity, -1) / 2
        proposal = block.write(chain.position, start + scales * end.shift)
        accepted = chain.accept(block, proposal, end.parts, ops.where(reversible, log_hastings, -np.inf))
        before = arrays.total(tuning["axis"] * (start - tuning["centre"]), -1)
        after = before + arrays.total(tuning["axis"] * scales * end.shift, -1)
        jump, log_jitter = ops.where(accepted, ops.square(abs(after) - abs(before)), 0.0), ops.log(jitter)
        return {
            "accepted": accepted,
            "accepted at once": accepted & (level < 1),
            "divergent": diverged & ~accepted & ~(abs(energy(end) - energy(here)) < _DIVERGENT_ENERGY),
            "outside": ~diverged & ~(block.add_up(end.parts) > -np.inf),
            "refined": level > 0,
            "extra steps": 2 * (float(_FINER) ** level - 1),
            "jump": jump,
            "jitter": log_jitter,
            "jump by jitter": jump * log_jitter,
            "jitter squared": log_jitter * log_jitter,
        }

    def work(self, tuning: Tuning, info: Info) -> float:
        steps = float(tuning["steps"][0]) * (1 + _SHORTEST_JITTER) / 2 + 0.5
        # While one chain refines its path, the other lanes of its register wait.
        waiting = (
            1 + 8 * float(info["extra steps"].mean()) * (1 - float(info["refined"].mean())) ** 4
            if info
            else 1
        )
        metric_work = 3 * float(tuning["rank"][0]) * self.block.numbers.size
        return super().work(tuning, info) + steps * waiting * (self.gradient_work + metric_work)

    def doubt(self, info: Info) -> str | None:
        if (share := info["divergent"].mean()) <= _ALARMING_DIVERGENCES or not self.refines:
            return None
        return (
            f"{share:.1%} of the Hamiltonian paths for {', '.join(self.block.names)} diverged, so part of the "
            "density may be out of their reach. Try Slice steps, or a smoother parameterisation."
        )

    def remarks(self, tuning: Tuning, info: Info) -> list[str]:
        rank, rare = int(tuning["rank"][0]), {"refined": "refined", "outside": "rejected at a boundary"}
        return [
            "diagonal metric" + f" plus rank {rank}" * (rank > 0),
            f"up to {math.ceil(tuning['steps'][0])} steps of {np.median(tuning['step size']):.2g}",
            f"{info['divergent'].mean():.2%} divergent",
            *(f"{info[name].mean():.2%} {words}" for name, words in rare.items() if info[name].any()),
        ]


def _metric_power(tuning: Nodes, vectors: Node, power: Callable[[Node], Node]) -> Node:
    """Each unit's vector times a power of the low-rank part of its metric."""
    excess, groups = (
        power(tuning["variances"]) - 1,
        -ops.floor(-tuning["rank"][0] / tuning["variances"].shape[2]),
    )

    def add_group(group: Node, total: Node) -> Node:
        directions = tuning["directions"][:, group]
        lengths = excess[:, group] * arrays.total(directions * vectors[:, None], -1)
        return total + arrays.total(directions * lengths[..., None], 1)

    return loops.repeat(add_group, vectors, ops.cast(groups, int))


def _refine(
    integrate: Callable[[_Path, Node, Node], tuple[_Path, Node]], here: _Path, levels: int
) -> _Search:
    """The coarsest path that does not diverge, or else the finest, and whether it is also that for the way back.

    One loop runs each forward path and then the coarser ones back from its end, so the gradient is compiled once.
    """
    if not levels:
        path, diverged = integrate(here, constant(1.0), constant(1.0))
        return _Search(path, constant(0.0), diverged, constant(True))
    turns = np.array(
        [(level, tried) for level in range(levels + 1) for tried in (level, *range(level))], float
    )

    def either(first: Node, this: _Path, that: _Path) -> _Path:
        parts = [ops.where(first, *pair) for pair in zip(this.parts, that.parts, strict=True)]
        shift, momentum, velocity = (ops.where(first, *pair) for pair in zip(this[:3], that[:3], strict=True))
        return _Path(shift, momentum, velocity, parts)

    def take_turn(turn: Node, old: tuple[Node, _Search]) -> tuple[Node, _Search]:
        (path, _, diverged, reversible), (level, tried) = old[1], constant(turns)[turn]
        forward = ops.equal(level, tried)
        end, failed = integrate(
            either(forward, here, path),
            ops.where(forward, 1.0, -1.0),
            constant(float(_FINER) ** turns[:, 1])[turn],
        )
        diverged, reversible = ops.where(forward, failed[0], diverged), forward | (reversible & failed[0])
        # After the last way back, go on only to refine. Before it, go on only while the path may still be taken.
        more = ops.where((level < 1) | ops.equal(tried, level - 1), diverged, diverged | reversible)
        return more, _Search(either(forward, end, path), level, diverged, reversible)

    start = constant(True), _Search(here, constant(0.0), constant(False), constant(True))
    return loops.repeat_while(lambda state: state[0], take_turn, start, len(turns))[1]
