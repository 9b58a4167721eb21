"""The audit of a regression that is given as arrays, under the convention that its own settings declare."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from panelproof.auditing.arrays import Arrays, Columns, write_terms
from panelproof.auditing.claims import Claim, Step
from panelproof.auditing.linear import Engine, Refit
from panelproof.auditing.recipes import Recipe
from panelproof.auditing.verdict import Audit, conclude
from panelproof.engines.python.design import fill_columns
from panelproof.errors import listing
from panelproof.formula.binding import bind
from panelproof.formula.model import INTERCEPT


@dataclass(kw_only=True)
class Regression:
    outcome: tuple[str, Any]  # its name and values
    regressors: Any  # a column for each claimed term
    kind: str  # of covariance
    estimator: str = "feols"
    weights: Any = None
    offset: Any = None
    effects: Columns = field(default_factory=dict)
    clusters: Columns = field(default_factory=dict)
    endogenous: tuple[int, ...] = ()  # positions among the regressors
    instruments: Columns = field(default_factory=dict)
    omitted: Columns = field(default_factory=dict)  # columns that the source dropped as collinear
    calendar: tuple[Any, Any] | None = None  # units and periods, for a kernel
    lag: int | None = None
    by_rows: bool = False  # the source's kernel counts a unit's rows, and not periods
    centred: bool = False  # see Refit
    notes: tuple[str, ...] = ()


def audit_regression(claim: Claim, problem: Regression, recipe: Recipe, engine: Engine) -> Audit:
    arrays = Arrays()
    terms = arrays.regressors(claim.terms, problem.regressors)
    omitted = {arrays.add(name, values): name for name, values in problem.omitted.items()}
    exogenous = [term for at, term in enumerate(terms) if at not in problem.endogenous]
    formula = f"{arrays.add(*problem.outcome)} ~ {write_terms([*exogenous, *omitted])}"
    groups = {name: arrays.groups(name, labels) for name, labels in problem.effects.items()}
    if groups:
        formula += f" | {' + '.join(groups.values())}"
    if problem.endogenous:
        instruments = [arrays.add(*column) for column in problem.instruments.items()]
        formula += f" | {' + '.join(terms[at] for at in problem.endogenous)} ~ {' + '.join(instruments)}"
    options: dict[str, Any] = {
        "cluster": [arrays.groups(name, labels) for name, labels in problem.clusters.items()],
        "weights": arrays.optional("weights", problem.weights),
        "offset": arrays.optional("offset", problem.offset),
    }
    data = arrays.panel(*problem.calendar) if problem.calendar else arrays.frame()
    fit = engine.fit(bind(formula, data, **options), problem.kind, problem.lag, problem.estimator)
    refit, notes, faults = Refit(fit, terms, problem.centred), list(problem.notes), []
    if kept := [name for term, name in omitted.items() if term in fit.coef.index]:
        faults.append(f"The source dropped {listing(kept)} as collinear, which it is not: rescale it there.")
    if lost := [name for name, term in zip(claim.terms, terms, strict=True) if term in fit.collinear]:
        if fit.model.fixed_effects or problem.endogenous:
            if not refit.centred or INTERCEPT in terms:
                faults.append(f"{listing(lost)} is collinear, so it has no estimate.")
        else:
            refit.mixing = _minimum_norm(refit, problem)
            notes.append(
                f"Beware: {listing(lost)} is collinear with other columns. The source's minimum-norm solution "
                "is what was checked, and the data do not identify the coefficients of those columns."
            )
    if len(problem.clusters) == 2 and np.isnan(claim.values[1]).any():
        notes.append("A two-way variance that is negative gives no standard error. The refit repairs that.")
    steps = refit.steps(recipe)
    if problem.by_rows:
        steps.append(_by_rows(refit, recipe))
    return conclude(claim, fit, steps, recipe.name, notes=notes, faults=[*faults, *refit.faults()])


def _by_rows(refit: Refit, recipe: Recipe) -> Step:
    model = refit.fit.model
    positions = pd.Series(model.periods).groupby(model.unit_codes).rank().to_numpy(dtype=np.int64)
    request = refit.fit.request._replace(lag=refit.fit.details.lag)
    other = Refit(refit.fit.refit(replace(model, periods=positions), request), refit.terms)
    other.periods = model.periods
    refit.fits.append(other.fit)
    detail = (
        "a lag is the unit's previous row even across a gap in time, where the refit follows the calendar"
    )
    return Step("how lags are counted", detail, other.numbers(recipe))


def _minimum_norm(refit: Refit, problem: Regression) -> np.ndarray:
    """Of all the solutions, a pseudo-inverse gives the shortest: this matrix times the refit's."""
    sample = refit.sample("usable")
    kept = fill_columns(sample, refit.fit.keys)
    sizes = np.linalg.norm(kept, axis=0)
    spans = np.linalg.lstsq(kept / sizes, np.asarray(problem.regressors, dtype=float)[sample.used])[0]
    return np.linalg.pinv(spans / sizes[:, None])
