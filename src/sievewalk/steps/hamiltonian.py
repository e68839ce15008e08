"""Hamiltonian Monte Carlo, with its adapters."""

from sievewalk.adapt.base import Move
from sievewalk.adapt.hamiltonian import MetricAndPath, accurate_paths
from sievewalk.adapt.step_size import StepSize
from sievewalk.errors import ModelError
from sievewalk.graph import Array
from sievewalk.graph.passes.derivatives import NotDifferentiableError
from sievewalk.numerics.metric import Metric
from sievewalk.samplers.hamiltonian import Hamiltonian
from sievewalk.steps.base import Step
from sievewalk.target.block import Block
from sievewalk.target.partition import partition
from sievewalk.target.survey import Survey
from sievewalk.target.target import Target

_ACCEPTANCE = 0.8  # above the optimum of 0.65, where the cost is flat and far fewer paths diverge


class HMC(Step):
    """Hamiltonian Monte Carlo with compiled gradients. Its step size, path and metric are tuned in warm-up."""

    self_tuning = True

    def moves(self, target: Target, numbers: Array, survey: Survey) -> list[Move]:
        whole = len(numbers) == target.size
        blocks = [Block(target, numbers[None])] if whole else partition(target, numbers, jointly=True)
        try:
            return [hamiltonian_move(block, survey) for block in blocks]
        except NotDifferentiableError as error:
            cause = target.kernel.obstacle or f"The derivative of {error} is unknown."
            raise ModelError(
                f"{self} needs the kernel's gradient. {cause} Use RandomWalk or Slice."
            ) from None


def hamiltonian_move(block: Block, survey: Survey, *, refines: bool = True) -> Move:
    sampler, mode = Hamiltonian(block, refines=refines), survey.modes[0]
    factor = mode.widths[block.numbers] if mode.precision is None else mode.ellipsoid(block.numbers).factor
    adapter = MetricAndPath(sampler, Metric.from_factor(factor, sampler.gradient_work))
    step_size = StepSize(_ACCEPTANCE, accurate_paths, order=2)
    return Move(sampler, adapter.start(mode.centre[block.numbers]), step_size, adapter)
