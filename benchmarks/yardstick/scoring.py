"""Errors in units of the MCSE that Sievewalk reports, and the rule for calling one a wrong answer."""

from typing import NamedTuple

import numpy as np
from scipy import special

import sievewalk as sw

TAILS = (0.05, 0.005)
# On the deviate. Honest error bars pass it for 4e-8 of statistics, or 6e-7 if they are a tenth too small.
# Twenty seeds of every target score about 20,000, so 1 such run in 1,300, or in 90, raises a false alarm.
BOUND = 5.5
GROUPS = ("mean", "variance", "tail")


class Statistic(NamedTuple):
    """The mean of a function of a quantity, whose true mean is `truth` and true standard deviation `sd`."""

    quantity: str
    form: str
    at: float = 0.0
    truth: float = np.nan
    sd: float = np.nan

    @property
    def group(self):
        return self.form if self.form in GROUPS else "tail"

    @property
    def name(self):
        if self.form in GROUPS:
            return f"{self.form}({self.quantity})"
        return f"P({self.quantity}{self.form}{self.at:.4g})={self.truth:.2g}"

    def of(self, values):
        match self.form:
            case "mean":
                return values
            case "variance":
                return (values - self.at) ** 2
            case "<":
                return 1.0 * (values < self.at)
        return 1.0 * (values > self.at)


def statistics(laws):
    found = []
    for quantity, law in laws.items():
        for form, at in forms(law):
            values = Statistic(quantity, form, at).of(law.values)
            truth = law.weights @ values
            found.append(Statistic(quantity, form, at, truth, np.sqrt(law.weights @ (values - truth) ** 2)))
    return found


def forms(law):
    """The moments, and the nearest events at least as likely as each tail. An indicator has only its weight."""
    cuts = (law.values[1:] + law.values[:-1]) / 2
    if len(cuts) == 1:
        return [(">", cuts[0])]
    found = [("mean", 0.0), ("variance", law.weights @ law.values)][: law.moments]
    for form, order in (("<", slice(None)), (">", slice(None, None, -1))):
        beyond = np.cumsum(law.weights[order])
        places = np.unique(np.searchsorted(beyond, TAILS))
        found += [(form, cuts[order][place]) for place in places if beyond[place] < 0.5]
    return found


def quantities(fit, derived, names):
    """The draws of each name, as (chain, draw)."""
    frame = fit.to_frame()
    return {
        name: 1.0 * (derived[name](fit) if name in derived else frame[name].to_numpy().reshape(fit.shape))
        for name in names
    }


def score(draws, wanted, claimed_ess):
    """For each statistic, its error over the reported MCSE, and its deviate.

    A series that never moved, as when an event was never drawn, has no MCSE. It gets the one that the true
    spread would give at the ESS which the fit claims.
    """
    series = {f"s{index}": each.of(draws[each.quantity]) for index, each in enumerate(wanted)}
    summary, scores = sw.Fit(series).summary(), []
    for each, (mean, sd, mcse) in zip(wanted, summary[["mean", "sd", "mcse"]].to_numpy(), strict=True):
        ess, mcse = ((sd / mcse) ** 2, mcse) if sd > 0 else (claimed_ess, each.sd / np.sqrt(claimed_ess))
        z = (mean - each.truth) / mcse
        scores.append(
            {"name": each.name, "group": each.group, "z": z, "deviate": deviate(each, mean, mcse, ess)}
        )
    return scores


def deviate(statistic, estimate, mcse, ess):
    """The size of an error on a scale that stays normal, or lighter, where the estimate is skewed.

    A run that saw too little of a tail also reports too small an MCSE, which inflates z. So a probability gets
    the root of its binomial deviance (McCullagh and Nelder 1989, section 2.4.3) at the reported ESS, and a
    moment is divided by the larger of the reported MCSE and the true spread's at that ESS.
    """
    truth = statistic.truth
    if statistic.group == "tail":
        divergence = special.rel_entr(estimate, truth) + special.rel_entr(1 - estimate, 1 - truth)
        return np.sqrt(2 * ess * abs(divergence))
    return abs(estimate - truth) / max(mcse, statistic.sd / np.sqrt(ess))


def is_wrong(scores):
    return not all(each["deviate"] <= BOUND for each in scores)
