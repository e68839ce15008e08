"""The plans worth trying for the continuous parameters that no step names, the most promising first.

Hamiltonian Monte Carlo is the baseline. A plan goes before it only on evidence: from importance sampling, or from
the structure of the graph.
"""

import contextlib
from collections.abc import Iterator

import numpy as np

from sievewalk.adapt.base import Move
from sievewalk.adapt.moments import Quartiles
from sievewalk.adapt.step_size import StepSize
from sievewalk.graph import Array
from sievewalk.graph.node import ancestry
from sievewalk.graph.passes.derivatives import NotDifferentiableError
from sievewalk.graph.passes.sparsity import TooDenseError
from sievewalk.inference.holding import single_integers
from sievewalk.inference.modes import FEW_COORDINATES
from sievewalk.inference.symmetries import MOST_MAPS, relabellings
from sievewalk.numerics.algebra import WIDEST_UNROLLED
from sievewalk.samplers.base import WORK_OF_A_COORDINATE
from sievewalk.samplers.by_component import ByComponent
from sievewalk.samplers.independence import Independent, mixture_tuning
from sievewalk.samplers.metropolis import MetropolisHastings
from sievewalk.samplers.split_hamiltonian import QUARTER_TURN, SplitHamiltonian
from sievewalk.samplers.symmetry import Symmetry
from sievewalk.samplers.tailored import Tailored
from sievewalk.steps.gibbs import conjugate_moves
from sievewalk.steps.hamiltonian import hamiltonian_move
from sievewalk.steps.independence import WIDEST_MIXTURE, fitted_move
from sievewalk.steps.slice import Slice, slice_move
from sievewalk.supports import Ordered
from sievewalk.target.block import Block
from sievewalk.target.components import ComponentNormals, component_normals
from sievewalk.target.conjugacy import is_multivariate_regression, may_be_conjugate
from sievewalk.target.fields import FieldNormal
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.non_centred import NonCentred
from sievewalk.target.normals import ConditionalNormal
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target

# More hyperparameters than this seldom mix well by the non-centred move alone.
_MOST_NON_CENTRED_ALONE = 12
_MOST_SLICED, _LONGEST_LOOP = 3, 64
# What Hamiltonian Monte Carlo takes for an effective draw. A Gibbs sweep that costs less goes before it.
_GRADIENTS_A_DRAW = 30


def candidates(hierarchy: Hierarchy, survey: Survey) -> Iterator[list[Move]]:
    """Each is built only when it is asked for, so a plan that is never reached costs nothing."""
    target, numbers = hierarchy.target, hierarchy.numbers
    if mixture := survey.approximation:
        sampler = MetropolisHastings(Block(target, numbers[None]), Independent())
        yield [Move(sampler, mixture_tuning(mixture, len(mixture.components)))]

    structures = [each for each in (hierarchy.field, hierarchy) if each and each.levels]
    for structure in structures:
        with contextlib.suppress(NotDifferentiableError, TooDenseError):
            yield _by_level(structure, hierarchy, survey)

    # A level's own moves already draw it from its conditional, if that is normal.
    gibbs = [] if structures else _by_conjugacy(hierarchy, survey)
    hamiltonian_work = _GRADIENTS_A_DRAW * (3 * target.work + WORK_OF_A_COORDINATE * target.size)
    is_cheap = sum(move.work for move in gibbs) < hamiltonian_work
    if gibbs and is_cheap:
        yield _jumps(target, survey) + gibbs + _interwoven(hierarchy, survey, numbers)
    yield from _all_at_once(hierarchy, survey)
    if gibbs and not is_cheap:
        yield _jumps(target, survey) + gibbs + _interwoven(hierarchy, survey, numbers)

    slices = Slice().moves(target, numbers, survey)
    yield _jumps(target, survey) + slices + _interwoven(hierarchy, survey, numbers)


def _all_at_once(hierarchy: Hierarchy, survey: Survey) -> Iterator[list[Move]]:
    """Hamiltonian Monte Carlo or, if there is no gradient, a fitted proposal."""
    target, numbers = hierarchy.target, hierarchy.numbers
    whole = Block(target, numbers[None])
    try:
        if interwoven := _interwoven(hierarchy, survey, numbers):
            yield [*_jumps(target, survey), hamiltonian_move(whole, survey, refines=False), *interwoven]
        moves = _jumps(target, survey)
        # In few dimensions, a t's draws take a chain to a far tail and back, where paths would only diffuse. So
        # would Gibbs along a ridge that an integer shares, which nothing else here can follow.
        joint = Block(target, np.union1d(numbers, single_integers(target))[None])
        if joint.width <= WIDEST_MIXTURE and not survey.needs_jumps:
            moves.append(fitted_move(joint, survey, alone=joint.width > whole.width))
        yield [*moves, hamiltonian_move(whole, survey)]
    except NotDifferentiableError:
        moves = _jumps(target, survey) if len(numbers) < target.size else []
        yield [*moves, fitted_move(whole, survey), *_interwoven(hierarchy, survey, numbers)]


def _interwoven(hierarchy: Hierarchy, survey: Survey, among: Array) -> list[Move]:
    """Slice steps on the scales of each group among these coordinates, with the group non-centred by its prior."""
    return [slice_move(block, survey) for block in hierarchy.non_centred(survey.modes[0].centre, among)]


def _jumps(target: Target, survey: Survey) -> list[Move]:
    """Only a proposal that knows all the modes gets their weights right. Integers are part of a mode."""
    if not survey.needs_jumps:
        return []
    everything = Block(target, np.arange(target.size)[None])
    return [fitted_move(everything, survey, alone=False), *_swaps(target, survey.symmetries)]


def _swaps(target: Target, maps: Array | None) -> list[Move]:
    if maps is None or not len(maps):
        return []
    changed = np.flatnonzero((maps != np.arange(1, target.size + 1)).any(axis=0))
    block = Block(target, target.numbers_of(target.names_of(changed))[None])
    return [Move(MetropolisHastings(block, Symmetry(maps)), {})]


def _relabellings(hierarchy: Hierarchy, survey: Survey) -> list[Move]:
    """Two components whose `Ordered` entries meet can pass each other only by swapping all else."""
    target, maps = hierarchy.target, survey.symmetries
    if any(isinstance(each, Ordered) for each in target.supports.values()):
        below = np.setdiff1d(np.arange(target.size), hierarchy.top)
        maps = np.array([row for row in relabellings(target) if (row[below] == below + 1).all()][:MOST_MAPS])
    return _swaps(target, maps)


def level_move(normal: ConditionalNormal | ComponentNormals, survey: Survey) -> Move:
    block, mode = normal.block, survey.modes[0]
    tuning = {"reference": mode.centre[block.numbers], "scales": mode.widths[block.numbers]}
    if isinstance(normal, ComponentNormals):
        return Move(ByComponent(normal), tuning, Quartiles(block))
    if not isinstance(normal, FieldNormal):
        return Move(Tailored(normal), tuning, Quartiles(block))
    tuning["step size"] = np.full(block.units, QUARTER_TURN)
    rate, order = (0.25, 1) if normal.is_exact else (0.8, 2)
    return Move(
        SplitHamiltonian(normal), tuning, Quartiles(block), StepSize(rate, order=order, largest=QUARTER_TURN)
    )


def _by_level(hierarchy: Hierarchy, whole: Hierarchy, survey: Survey) -> list[Move]:
    """Each level moves by itself, and then non-centred with its hyperparameters. Those may also move by themselves.

    Those that this leaves in a funnel are interwoven, as groups of the `whole` hierarchy.
    """
    moves: list[Move] = []
    target, still, unfitted = hierarchy.target, hierarchy.top, hierarchy.top
    for level in hierarchy.levels:
        above = hierarchy.above(level)
        if len(level.blocks) == 1 and (components := component_normals(level.blocks[0])):
            moves.append(level_move(components, survey))
            if 0 < len(above) <= _MOST_NON_CENTRED_ALONE:  # no one normal follows more of them closely enough
                moves.append(fitted_move(NonCentred(above, [components.blend]), survey))
            continue
        normals = level.normals
        moves += [level_move(normal, survey) for normal in normals]
        if 0 < len(above) <= 2.5 * WIDEST_MIXTURE:
            moves.append(fitted_move(NonCentred(above, normals), survey))
            still = np.setdiff1d(still, above)
        if len(above) > 2.5 * WIDEST_MIXTURE or any(normal.curved for normal in normals):
            unfitted = np.union1d(unfitted, level.numbers)
    # The sets move apart, as the terms of one are often far dearer.
    for own in hierarchy.sets(hierarchy.top if len(hierarchy.top) > _MOST_NON_CENTRED_ALONE else still):
        drawn, left = _conjugate(target, own, survey) if len(own) > _MOST_SLICED else ([], own)
        moves += drawn + _centred(target, left, survey, refines=bool(np.isin(left, still).any()))
    if (
        not len(hierarchy.top) and not target.is_log_concave
    ):  # any funnel or heavy tail is then within the units
        moves += Slice().moves(target, hierarchy.numbers, survey)
    # No jump of many units at once is accepted, and those of a mixture need none when its labels swap.
    mixed = target.size > FEW_COORDINATES and any(isinstance(each.sampler, ByComponent) for each in moves)
    jumps = _relabellings(whole, survey) if mixed else _jumps(target, survey)
    return jumps + moves + _interwoven(whole, survey, unfitted)


def _by_conjugacy(hierarchy: Hierarchy, survey: Survey) -> list[Move]:
    """Gibbs draws and other moves for the rest, or none if that would be most of the coordinates."""
    if len(hierarchy.latent) > WIDEST_UNROLLED and not is_multivariate_regression(hierarchy.target):
        return []  # a draw of so many would take the factor that was too dear for a field
    drawn, left = _conjugate(hierarchy.target, hierarchy.numbers, survey)
    return drawn and drawn + _centred(hierarchy.target, left, survey, refines=True)


def _conjugate(target: Target, numbers: Array, survey: Survey) -> tuple[list[Move], Array]:
    """Draws for most of these coordinates, or else for none, and those that are left."""
    names = [name for name in target.names_of(numbers) if np.isin(target.numbers[name], numbers).all()]
    # The check runs in NumPy, where a long graph or loop would take much of the run's time.
    slow = target.is_long or any(
        node.op == "loop" and node.detail.length > _LONGEST_LOOP for node in ancestry([target.density])
    )
    names = [] if slow else [name for name in names if may_be_conjugate(target, [name])]
    if 2 * len(target.numbers_of(names)) > len(numbers):
        drawn, failed = conjugate_moves(target, names, survey)
        left = np.union1d(failed, np.setdiff1d(numbers, target.numbers_of(names)))
        if 2 * len(left) < len(numbers):
            return drawn, left
    return [], numbers


def _centred(target: Target, numbers: Array, survey: Survey, *, refines: bool) -> list[Move]:
    if len(numbers) <= _MOST_SLICED:
        return [move for each in numbers[:, None] for move in Slice().moves(target, each, survey)]
    return [hamiltonian_move(Block(target, numbers[None]), survey, refines=refines)]
