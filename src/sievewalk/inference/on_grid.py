"""A plan for a random effect beside each summed integer, as in capture-recapture with individual heterogeneity.

The sum makes each effect's conditional a mixture, which no normal fits. So the effects are summed too, over a grid.
"""

import numpy as np

from sievewalk.inference.warmup import Warmup
from sievewalk.runtime.chains import Chains, Run
from sievewalk.samplers.ensemble import Ensemble, OnGrid
from sievewalk.steps.independence import WIDEST_MIXTURE, fitted_move
from sievewalk.target.hierarchy import Hierarchy
from sievewalk.target.summed import Summed
from sievewalk.target.survey import Survey

# Chains that settle so soon draw almost independently. The grid is too coarse for those that do not.
_MOST_SWEEPS = 1500


def warmed_on_grid(run: Run, hierarchy: Hierarchy, survey: Survey) -> Warmup | None:
    """Settled chains, if the plan applies and works."""
    target, levels, top = hierarchy.target, hierarchy.levels, hierarchy.top
    if not isinstance(target, Summed) or len(levels) != 1 or len(top) > WIDEST_MIXTURE:
        return None
    (units, *others), members = levels[0].blocks, np.sort(levels[0].numbers)
    if others or units.width > 1 or target.factors[-1] not in units.factors:
        return None
    for block in hierarchy.non_centred(survey.modes[0].centre, members):
        if len(block.members) == len(members) and (normal := block.normals[0]).block.owns_its_factors:
            move = fitted_move(OnGrid(top, normal), survey)
            move.sampler = Ensemble(move.sampler)
            trial = Warmup(Chains(run, [move], survey.starts), survey)
            while not trial.finished and trial.chains.sweeps < _MOST_SWEEPS:
                trial.extend()
            return trial if trial.settled else None
    return None
