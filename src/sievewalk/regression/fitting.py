"""`regress`: from a formula and a table to a fit."""

import dataclasses
import inspect
import numbers
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from sievewalk.errors import ConvergenceError, ConvergenceWarning, ModelError
from sievewalk.inference.sample import sample, sample_quietly
from sievewalk.model import Model
from sievewalk.regression import data as columns
from sievewalk.regression.design import Design, code_design, read_response
from sievewalk.regression.families import find_family
from sievewalk.regression.fit import RegressionFit
from sievewalk.regression.formula import Formula
from sievewalk.regression.posterior import RegressionPosterior
from sievewalk.results.diagnostics import judge
from sievewalk.results.fit import Fit

# The reported rows are functions of the sampled coordinates, and may mix a little worse. So ask for more.
_ESS_MARGINS = (1.2, 2.5, 6, 15)
# A posterior that keeps this much of a default prior's width is shaped by that prior.
_TELLING_WIDTH = 0.2
_DROP = "Fill it in, or leave such rows out with drop_missing=True (--drop-missing)."


def regress(
    formula: str,
    data: Any,
    family: str = "normal",
    *,
    priors: Mapping[str, Any] | None = None,
    limits: tuple[float | None, float | None] | None = None,
    drop_missing: bool = False,
    decimal: str | None = None,
    **sample_options: Any,
) -> RegressionFit:
    """Fit a regression. The fit's names are the formula's terms, in the data's units.

    Args:
        formula: Such as "wage ~ age + I(age**2) + region + (1 | firm)".
        data: A DataFrame, a dict of columns, or the path of a text table.
        family: normal, student_t, logit, probit, poisson, negative_binomial or tobit.
        priors: SciPy distributions by term or row, in place of the weak defaults. `fit.priors` shows them all.
        limits: Where a tobit's response is censored. (0, None) by default.
        drop_missing: Leave out rows with a missing value, instead of raising an error.
        decimal: "." or ",", for a file whose numbers could be read either way.
        sample_options: Those of `sample`, except `init` and `keep`.
    """
    _check_options(sample_options)
    caller = sys._getframe(1)
    parsed = Formula(formula, {**caller.f_globals, **caller.f_locals})
    (name, law), uses = find_family(family, limits), parsed.uses
    whole = columns.select(data, uses.variables, parsed.optional, uses.labels, decimal)
    table = columns.typed(columns.complete(whole, drop=drop_missing, remedy=_DROP), uses.labels)
    response = read_response(parsed, table)
    law.check(response, table)
    design = Design(parsed, code_design(parsed, table))
    posterior = RegressionPosterior(design, law, response, table, priors)

    facts = [f"{name} family{law.remark}", f"{len(table):,} rows"]
    if len(table) < len(whole):
        facts.append(f"{len(whole) - len(table):,} more dropped for missing values")
    if response.success is not None:
        facts.append(f"1 means that {response.name} is {response.success}")
    details = {"model": "; ".join(facts), "rows": len(table)}
    labels = {effect: grouping.levels for grouping in design.groupings for effect in grouping.effect_names}
    recipe = {"formula": parsed.record(set(table)), "design": design.record, "family": [name, law.limits]}

    def translate(raw: Fit, ess: float | None) -> RegressionFit:
        draws = posterior.report(raw.draws)
        verdict = judge(draws, labels, ess=ess)
        if verdict.converged and not raw.converged:
            verdict = dataclasses.replace(raw.verdict, worst=verdict.worst)
        elif verdict.converged:
            verdict = dataclasses.replace(verdict, message=f"{verdict.message} {raw.details['search']}")
        about: dict[str, Any] = {
            "plan": raw.plan,
            "acceptance": raw.acceptance,
            "details": details | raw.details,
        }
        fit = RegressionFit(
            draws, labels=labels, priors=posterior.priors, verdict=verdict, recipe=recipe, **about
        )
        fit.formula = parsed
        return fit

    fit = _sample(posterior.model, translate, sample_options)
    defaults = posterior.coefficients.defaults
    if vague := [
        label for label, (_, width) in defaults.items() if fit[label].std() > _TELLING_WIDTH * width
    ]:
        fit.details["caution"] = (
            f"The data barely bound {', '.join(vague[:10])}, so the default prior shapes the estimate. The usual "
            "causes are very few rows, or a term that predicts some outcomes perfectly (separation). "
            "Give a prior of your own, or leave the term out."
        )
        warnings.warn(str(fit.details["caution"]), stacklevel=2)
    return fit


def _check_options(options: Mapping[str, Any]) -> None:
    known = [name for name in inspect.signature(sample).parameters if name not in ("model", "init", "keep")]
    if unknown := [name for name in options if name not in known]:
        raise ModelError(
            f"regress has no option {unknown[0]}. It takes priors, limits, drop_missing, decimal, {', '.join(known)}."
        )


def _sample(
    model: Model, translate: Callable[[Fit, float | None], RegressionFit], options: dict[str, Any]
) -> RegressionFit:
    """Sample until the reported rows, not just the sampled coordinates, have the precision that was asked for."""
    ess = options.pop("ess", inspect.signature(sample).parameters["ess"].default)
    if not (isinstance(ess, numbers.Real) and 0 < float(ess) < float("inf")):
        raise ModelError(f"ess must be a positive number, not {ess!r}.")
    target = float(ess) if options.get("draws") is None else None
    for margin in _ESS_MARGINS:
        try:
            raw = sample_quietly(model, ess=margin * float(ess), **options)
        except BaseException as error:
            if (so_far := getattr(error, "fit", None)) is not None:
                error.fit = translate(so_far, target)  # type: ignore[attr-defined]
            raise
        fit = translate(raw, target)
        if fit.converged or target is None:
            if not fit.converged:
                warnings.warn(fit.verdict.message, ConvergenceWarning, stacklevel=3)
            return fit
    raise ConvergenceError(f"{fit.verdict.message} The draws so far are in this error's .fit.", fit)
