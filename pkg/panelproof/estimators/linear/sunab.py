"""fixest's sunab(): an indicator for each cohort in each period since treatment, averaged over the cohorts.

The term is rewritten as an i() of two factors, which both engines and R's reading already know.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.frames import kind_of
from panelproof.engines.python.sample import Sample
from panelproof.errors import DataError, EstimationError, FormulaError, counted, warn
from panelproof.estimators.linear.fit import LinearFit
from panelproof.formula.arguments import flag, match_arguments, whole_numbers
from panelproof.formula.binding import bind
from panelproof.formula.model import BoundModel
from panelproof.formula.parser import parse
from panelproof.formula.spec import Spec, Terms, parse_formula
from panelproof.formula.syntax import Call, Name, spell
from panelproof.results.estimates import Derived, derived_fields


class Design(NamedTuple):
    model: BoundModel
    variable: int  # the indicators
    period: str
    report: str  # "periods", "att" or "cohorts"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CohortAverages(Derived):
    """The effects by period since treatment, or their mean. `source` has a coefficient for each cohort and period."""

    source: LinearFit

    works: ClassVar[Mapping[str, str]] = {
        "Sun and Abraham 2021": "Sun, L. and Abraham, S. (2021). Estimating dynamic treatment effects in event "
        "studies with heterogeneous treatment effects. Journal of Econometrics, 225(2), 175-199."
    }

    def predict(self, *arguments: Any, **options: Any) -> pd.Series:
        return self.source.predict(*arguments, **options)

    def statistics(self) -> dict[str, float]:
        return self.source.statistics()

    def _derivation_sentences(self) -> Iterator[str]:
        yield "The cohorts' effects were averaged by their shares of the rows (Sun and Abraham 2021)."

    def _inference_sentences(self) -> Iterator[str]:
        yield "The standard errors take those shares as known."


def sunab_term(spec: Spec) -> Call | None:
    found = [
        node for node in spec.regressors.variables if isinstance(node, Call) and node.function == "sunab"
    ]
    if found and [term for term in spec.regressors.terms if set(term) & set(found)] != [(found[0],)]:
        raise FormulaError("A formula takes one sunab(), as a term by itself.")
    return found[0] if found else None


def bind_cohorts(spec: Spec, call: Call, data: Any, subset: Any, **options: Any) -> Design:
    """`options` are those of `bind`."""
    cohort, period, reference, att, no_agg = match_arguments(
        call, "cohort", "period", "ref.p", "att", "no_agg", required=2
    )
    if not (isinstance(cohort, Name) and isinstance(period, Name)):
        raise FormulaError(f"In {spell(call)}: the cohort and the period must be columns.")
    references = whole_numbers(reference) if reference else [-1]
    treated, subset = _treated_cohorts(cohort, period, data, subset)
    since = (
        f"ifelse({spell(cohort)} %in% {_listed(treated)}, {spell(period)} - {spell(cohort)}, {references[0]})"
    )
    term = f"i({since}, factor({spell(cohort)}), ref = {_listed(references)}, keep2 = {_listed(treated)})"
    # The spelling is canonical, so the call's text is found wherever it stands.
    text = spell(parse(spec.text)).replace(spell(call), term)
    rewritten = replace(parse_formula(text), reader=spec.reader, text=spec.text)
    model = bind(rewritten, data, subset=subset, written=text, **options)
    label = spell(parse(since))
    variables = tuple(replace(v, label=spell(period)) if v.label == label else v for v in model.variables)
    (position,) = (v for v in model.regressors.variables if model.variables[v].label == label)
    report = "att" if flag(att, False) else "periods"
    model = replace(model, variables=variables)
    return Design(model, position, period.name, "cohorts" if flag(no_agg, False) else report)


def _listed(values: Any) -> str:
    return f"c({', '.join(str(int(value)) for value in values)})"


def _treated_cohorts(cohort: Name, period: Name, data: Any, subset: Any) -> tuple[np.ndarray, Any]:
    """The cohorts that are seen before and after treatment, and the subset less those that are always treated."""
    probe = bind(Spec(period.name, period, Terms(), offsets=(cohort,)), data, subset=subset)
    if any(kind_of(probe.source.frame[node.name]) != "number" for node in (cohort, period)):
        raise DataError("sunab() takes the cohort and the period as whole numbers, such as years.")
    sample = Sample(probe, np.ones(probe.n_rows, dtype=bool))
    periods, cohorts = sample.values(probe.response), sample.values(probe.offsets[0])
    inside = np.isfinite(periods) & (True if probe.condition is None else sample.values(probe.condition) == 1)
    if np.isnan(cohorts[inside]).any():
        raise DataError(
            f"{cohort.name!r} is missing in {counted(int(np.isnan(cohorts[inside]).sum()), 'row')}. If those units "
            "are never treated, fill it with infinity or a time after the last. If it is unknown, leave them out."
        )
    found, times = np.unique(cohorts[inside]), np.unique(periods[inside])
    treated = found[(found > times.min(initial=np.inf)) & (found <= times.max(initial=-np.inf))]
    if not len(treated) or (np.r_[treated, times] % 1).any():
        raise DataError(
            f"sunab() needs whole numbers, with {cohort.name!r} the first treated {period.name!r}, "
            "and some cohort treated after the first period. Give the calendar period, not the time since treatment."
        )
    # As is the custom, 0 marks the never treated where it is no period.
    is_always = (cohorts <= times[0]) & ((cohorts != 0) | (times[0] <= 0))
    if not (is_always & inside).any():
        return treated, subset
    warn(
        f"Left out {counted(int((is_always & inside).sum()), 'row')} of units that are treated from the first period "
        f"({cohort.name} of {times[0]:g} or less), since they are no controls and have no period before treatment."
    )
    later = f"{spell(cohort)} > {int(times[0])}" + (f" | {spell(cohort)} == 0" if times[0] > 0 else "")
    if subset is None:
        return treated, later
    return treated, f"({probe.options['subset']}) & ({later})" if isinstance(
        subset, str
    ) else inside & ~is_always


def average_cohorts(design: Design, fitting: Callable[[], LinearFit]) -> CohortAverages | LinearFit:
    fit = fitting()
    if any(v == design.variable for key in fit.estimate.collinear for v, _ in key):
        raise EstimationError(
            "Some cohorts' effects are not identified, so their average would be wrong. sunab() needs units that are "
            "never treated, and each cohort observed in the reference period. Choose that with ref.p=, or use subset= "
            "to end the sample before the last cohort is treated."
        )
    if design.report == "cohorts":
        return fit
    sample, levels = Sample(fit.model, fit.used), fit.model.variables[design.variable].levels
    assert levels is not None
    masses = np.bincount(sample.values(design.variable), sample.weights(), len(levels))
    rows: dict[str, np.ndarray] = {}
    for at, (name, key) in enumerate(zip(fit.coef.index, fit.keys, strict=True)):
        mass = 1.0
        if (cell := dict(key).get(design.variable)) is not None:
            mass, since = float(masses[cell]), int(levels[cell].partition(":")[0])
            if design.report == "att" and since < 0:
                continue
            name = "ATT" if design.report == "att" else f"{design.period}::{since}"
        rows.setdefault(name, np.zeros(len(fit.coef)))[at] = mass
    shares = np.array([row / row.sum() for row in rows.values()])
    fields = derived_fields(fit, list(rows), shares @ fit.coef.to_numpy(), shares)
    fields["covariance"] = fit.covariance
    title = "Least squares with cohort effects averaged (Sun and Abraham)"
    return CohortAverages(estimator="feols", title=title, **fields)
