"""Starts at the peak of each branch of a mixture, which may be too narrow for any random start to find.

The values of a summed integer are such branches.
"""

import sys

import numpy as np

from sievewalk.graph import Array, Node, arrays, ops, variable
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import gradient
from sievewalk.graph.rewrite import rebuild
from sievewalk.inference.modes import MOST_MODES
from sievewalk.numerics.lbfgs import climb
from sievewalk.runtime.evaluator import Evaluator
from sievewalk.target.origin import SUMMED
from sievewalk.target.summed import Summed
from sievewalk.target.survey import Mode
from sievewalk.target.target import Target, smooth_part


def _branches(target: Target) -> dict[Node, Array]:
    """The logs of densities that are added, each with the number of the branch that each entry is in.

    Where each entry of a parameter has a mixture, as in a spike and slab, all take the same branch together.
    A mixture for each row of data has no narrow mode that this would find.
    """
    found: dict[Node, Array] = {}
    own = set(ancestry([each.value for each in target.constrained.values()]))
    for node in ancestry([each.total for each in target.factors if each.origin is not SUMMED]):
        if node.size <= target.size and node not in own:
            if node.op == "logaddexp" and not any(arg.is_constant for arg in node.args if node.size > 1):
                parts = (arg for arg in node.args if arg.op != "logaddexp" and not arg.is_constant)
                found |= dict.fromkeys(parts, np.array(0))
            elif node.op == "where" and node.detail == "cancels" and (peak := node.args[1]).op == "reduce":
                shape = [size if at in peak.detail[1] else 1 for at, size in enumerate(peak.args[0].shape)]
                found[peak.args[0]] = np.arange(np.prod(shape)).reshape(shape)
    return found if sum(each.size for each in found.values()) <= MOST_MODES else {}


def branch_peaks(evaluator: Evaluator, mode: Mode, reach: Array) -> Array:
    return np.vstack([_mixture_peaks(evaluator, mode, reach), _state_peaks(evaluator, mode, reach)])


def _state_peaks(evaluator: Evaluator, mode: Mode, reach: Array) -> Array:
    """Climbs from the mode with each cell held at each of its states. Where there are many, one cell matters little."""
    target = evaluator.target
    if not isinstance(target, Summed) or not target.cells.are_few:
        return np.zeros((0, target.size))
    cells = target.cells
    cell, state = np.nonzero(np.arange(target.states) < cells.states[:, None])
    held = np.where(cell[:, None] == cells.cell, target.table.T[state], np.nan)
    peaks = peaks_given(evaluator, mode, reach, held)
    return np.asarray(peaks[np.argsort(-evaluator.values(peaks), kind="stable")[:MOST_MODES]])


def peaks_given(evaluator: Evaluator, mode: Mode, reach: Array, held: Array) -> Array:
    """Climbs from the mode with the summed integers held at each row of values. NaN stands for a draw."""
    target, whole = evaluator.target, evaluator.whole
    assert isinstance(target, Summed)
    own, summed = whole.target.numbers_of(target.supports), whole.target.numbers_of(target.summed)
    points = evaluator.completed(mode.centre[None])[0].repeat(len(held), axis=0)
    points[:, summed] = np.where(np.isnan(held), points[:, summed], held)
    widths, limits = np.zeros(whole.target.size), np.full(whole.target.size, np.inf)
    widths[own], limits[own] = mode.widths * ~target.mask(target.integers), reach
    if (possible := whole.values(points) > -np.inf).any():
        points[possible] = climb(whole.with_gradients, points[possible], widths, limits).points[-1]
    return np.asarray(points[:, own])


def _mixture_peaks(evaluator: Evaluator, mode: Mode, reach: Array) -> Array:
    """Climbs from the mode with each branch in turn as the only one of its mixture."""
    target, count = evaluator.target, 0
    if not evaluator.has_gradient or not (branches := _branches(target)):
        return np.zeros((0, target.size))
    favoured, density, new = variable(()), smooth_part(target.factors), dict[Node, Node]()
    numbers: dict[Node, Array] = {}

    def has_favoured(node: Node) -> Node:
        return arrays.any_true(ops.equal(favoured, numbers[node]))

    for node in ancestry([density]):
        new[node] = rebuild(node, [new[arg] for arg in node.args])
        if node in branches:
            numbers[node], count = count + branches[node], count + branches[node].size
            if branches[node].ndim:
                unchosen = has_favoured(node) & ~ops.equal(favoured, numbers[node])
                new[node] = ops.where(unchosen, -sys.float_info.max, new[node])
        if node.op == "logaddexp" and (parts := [arg for arg in node.args if arg in numbers]):
            numbers[node] = np.hstack([numbers[arg].ravel() for arg in parts])
            for arg in parts:
                new[node] = ops.where(has_favoured(arg), new[arg], new[node])
    return climb_variants(
        evaluator, new[density], favoured, np.tile(mode.centre, (count, 1)), mode.widths, reach
    )[0]


def climb_variants(
    evaluator: Evaluator, density: Node, number: Node, starts: Array, widths: Array, reach: Array
) -> tuple[Array, Array]:
    """Peaks and heights, if the density reads each start's `number`. That goes along as a coordinate that stays put."""
    slopes = arrays.flatten([*gradient(density, list(evaluator.target.free.values())), 0.0])
    program = evaluator.compile([density, slopes], number)

    def objective(points: Array, widths: Array) -> tuple[Array, Array]:
        heights, gradients = evaluator.run(program, points)
        return np.where(np.isfinite(heights), heights, -np.inf), np.nan_to_num(gradients, posinf=0, neginf=0)

    starts = np.column_stack([starts, np.arange(len(starts))])
    points, heights, _ = climb(objective, starts, np.append(widths, 0), np.append(reach, np.inf))
    return points[-1, :, :-1], heights[-1]
