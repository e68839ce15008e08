"""The hyperparameters of a mixture prior, with its units integrated out by Laplace's method.

The joint density is highest where a component has shrunk onto its units, and its peaks say little of where the mass
is. Those of this marginal density do. It only guides the search, so its error cannot reach the draws.
"""

import contextlib
import functools

import numpy as np

from sievewalk.graph import Array, arrays, constant, ops
from sievewalk.graph.passes.derivatives import NotDifferentiableError
from sievewalk.graph.passes.terms import ONE
from sievewalk.graph.rewrite import substitute
from sievewalk.graph.values import evaluate
from sievewalk.target.components import ComponentNormals, component_normals, has_mixture
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.origin import CONSTRAINT, SUMMED
from sievewalk.target.target import Factor, Target, combine

_LARGEST = 1e10  # of a unit's terms. They cancel, and beyond this their rounding would make false peaks.


class Integrated(Target):
    """The parameters of `whole` that are `kept`. Each unit's other terms are expanded about its value at a point."""

    is_log_concave = False

    def __init__(self, components: ComponentNormals, point: Array, widths: Array) -> None:
        self._components, self._widths = components, widths
        self._block = block = components.block
        self.whole = whole = block.target
        self._lay_out(
            whole.kernel, {name: each for name, each in whole.supports.items() if name not in block.names}
        )
        self.kept, self.rounding_errors = whole.numbers_of(self.supports), []
        reference = constant(point[block.numbers])
        fixed = {
            components.variables["reference"]: reference,
            components.variables["scales"]: constant(widths[block.numbers]),
        }
        position, rows = block.write(whole.free, reference), components.algebra
        gain = functools.reduce(ops.logaddexp, components.log_weights) - functools.reduce(
            ops.logaddexp, components.heights
        )
        sizes = [abs(each) for each in (*components.heights, *components.log_weights)]
        gain, rounded = substitute([gain, functools.reduce(ops.maximum, sizes) > _LARGEST], fixed)
        self.factors = []
        for each in whole.factors:
            multiplier, entries, total = whole.at([each.multiplier, each.entries, each.total], position)
            self.factors.append(Factor(multiplier, entries, total, each.origin))
        self.factors.append(Factor(ONE, gain, arrays.total(gain), SUMMED))
        self.factors.append(Factor(ONE, rounded, arrays.any_true(rounded), CONSTRAINT))
        self.density = combine(self.factors)
        centre = rows.split(constant(np.zeros(block.shape)))
        means = [each.restore(whole.free, centre) for each in components.normals]
        self._conditionals = substitute([arrays.stack(components.log_weights), arrays.stack(means)], fixed)

    def height(self, point: Array) -> float:
        return float(evaluate([self.density], self.given(point))[0])

    def error(self, full: Array) -> float:
        """How much higher the density is at a point of the whole target than if it were expanded about that point."""
        point = full[self.kept]
        return self.height(point) - Integrated(self._components, full, self._widths).height(point)

    def completed(self, point: Array) -> Array:
        """A point of the whole target, with each unit at the centre of its likeliest component."""
        log_weights, means = evaluate(self._conditionals, self.given(point))
        full = np.empty(self.whole.size)
        full[self.kept] = point
        full[self._block.numbers] = means[log_weights.argmax(axis=0), np.arange(self._block.units)]
        return full

    def completed_maps(self, maps: Array) -> Array:
        """Rows for `Symmetry` that leave the units alone."""
        full = np.tile(np.arange(1.0, self.whole.size + 1), (len(maps), 1))
        full[:, self.kept] = np.sign(maps) * (self.kept + 1)[abs(maps).astype(int) - 1]
        return full


def integrable_units(target: Target) -> ComponentNormals | None:
    """If the target has one level, of whole parameters, and their prior is a mixture."""
    if len(target.integers) or not has_mixture(target):
        return None
    blocks = [block for level in Hierarchy(target, np.arange(target.size)).levels for block in level.blocks]
    if len(blocks) == 1 and blocks[0].numbers.size == len(target.numbers_of(blocks[0].names)) < target.size:
        with contextlib.suppress(NotDifferentiableError):
            return component_normals(blocks[0])
    return None
