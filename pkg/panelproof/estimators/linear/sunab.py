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
from panelproof.formula.indicators import Choice, find_levels, merge_levels
from panelproof.formula.model import BoundModel, spell_level
from panelproof.formula.parser import parse
from panelproof.formula.spec import Spec, Terms, parse_formula
from panelproof.formula.syntax import Binary, Call, Group, Literal, Name, Node, Sum, Unary, spell
from panelproof.results.derived import Derived, derived_fields

_ARGUMENTS = ("cohort", "period", "ref.c", "ref.p", "bin", "bin.rel", "bin.c", "bin.p", "att", "no_agg")


class Design(NamedTuple):
    model: BoundModel
    variable: int  # the indicators
    period: str
    cohort: str
    leads: frozenset[str]  # the names of the periods before treatment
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
        node
        for node in spec.regressors.variables
        if isinstance(node, Call) and node.function in ("sunab", "sunab_att")
    ]
    if found and [term for term in spec.regressors.terms if set(term) & set(found)] != [(found[0],)]:
        raise FormulaError("A formula takes one sunab(), as a term by itself.")
    return found[0] if found else None


def bind_cohorts(spec: Spec, call: Call, data: Any, subset: Any, **options: Any) -> Design:
    """`options` are those of `bind`."""
    given = dict(zip(_ARGUMENTS, match_arguments(call, *_ARGUMENTS, required=2), strict=True))
    cohort, period = given["cohort"], given["period"]
    if not (isinstance(cohort, Name) and isinstance(period, Name)):
        raise FormulaError(f"In {spell(call)}: the cohort and the period must be columns.")
    if given["bin"] or given["bin.c"] or given["bin.p"]:
        raise FormulaError(
            f"In {spell(call)}: merging cohorts or calendar periods moves the start of treatment, so that treated "
            "rows serve as references. Merge periods since treatment with bin.rel, or compute coarser columns."
        )
    treated, elapsed, subset = _treated_cohorts(cohort, period, given["ref.c"], data, subset)
    references = _periods(given["ref.p"], elapsed) if given["ref.p"] else [-1]
    bins = _bins(period, given["bin.rel"], np.setdiff1d(elapsed, references), references)
    merged = ", ".join(f"{spell(Literal(name))} = {_listed(members)}" for name, members in bins.items())
    since = (
        f"ifelse({spell(cohort)} %in% {_listed(treated)}, {spell(period)} - {spell(cohort)}, {references[0]})"
    )
    term = f"i({since}, factor({spell(cohort)}), ref = {_listed(references)}, keep2 = {_listed(treated)}"
    term += f", bin = list({merged}))" if given["bin.rel"] else ")"
    # The spelling is canonical, so the call's text is found wherever it stands.
    text = spell(parse(spec.text)).replace(spell(call), term)
    rewritten = replace(parse_formula(text), reader=spec.reader, text=spec.text)
    model = bind(rewritten, data, subset=subset, written=text, **options)
    label = spell(parse(since))
    variables = tuple(replace(v, label=spell(period)) if v.label == label else v for v in model.variables)
    (position,) = (v for v in model.regressors.variables if model.variables[v].label == label)
    report = "att" if flag(given["att"], call.function == "sunab_att") else "periods"
    return Design(
        replace(model, variables=variables),
        position,
        period.name,
        spell(cohort),
        frozenset(name for name, members in bins.items() if members[0] < 0),
        "cohorts" if flag(given["no_agg"], False) else report,
    )


def _periods(node: Node, elapsed: np.ndarray) -> list[int]:
    """Periods since treatment, of which .F is the first and .L the last."""
    match node:
        case Name(".F" | ".L" as end):
            return [int(elapsed[0] if end == ".F" else elapsed[-1])]
        case Group(inner):
            return _periods(inner, elapsed)
        case Call("c", parts, ()):
            return [found for part in parts for found in _periods(part, elapsed)]
        case Sum(Name() as end, ((sign, steps),)):
            return [
                _periods(end, elapsed)[0] + step
                for step in whole_numbers(Unary(sign, steps) if sign == "-" else steps)
            ]
        case Binary(":", first, last):
            node = Binary(":", *(Literal(float(_periods(end, elapsed)[0])) for end in (first, last)))
    return whole_numbers(node)


def _bins(
    period: Name, wanted: Node | None, elapsed: np.ndarray, references: list[int]
) -> dict[str, list[int]]:
    """The periods since treatment that each coefficient's name stands for. As in fixest, no reference is merged."""
    names, places = merge_levels(Choice(period, None, None, wanted), pd.Index(elapsed), is_text=False)
    bins: dict[str, list[int]] = {}
    for since, place in zip(elapsed.tolist(), places, strict=True):
        bins.setdefault(spell_level(names[place]), []).append(since)
    for name, members in bins.items():
        if members[0] < 0 <= members[-1]:
            raise FormulaError(
                f"The bin {name!r} has periods both before and after treatment. Make it two bins."
            )
        if name in map(str, references):
            raise FormulaError(
                f"The bin {name!r} has a reference's name. Rename it, or add its periods to ref.p."
            )
    return bins


def _listed(values: Any) -> str:
    return f"c({', '.join(str(int(value)) for value in values)})"


def _treated_cohorts(
    cohort: Name, period: Name, controls: Node | None, data: Any, subset: Any
) -> tuple[np.ndarray, np.ndarray, Any]:
    """The cohorts that get effects, their periods since treatment, and the subset less the always treated."""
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
    if controls:
        treated = np.setdiff1d(treated, found[find_levels(cohort, pd.Index(found), controls)])
        if not len(treated):
            raise FormulaError("ref.c names every treated cohort, which leaves no effect to estimate.")
    elapsed = np.unique((periods - cohorts)[inside & np.isin(cohorts, treated)]).astype(int)
    # As is the custom, 0 marks the never treated where it is no period.
    is_always = (cohorts <= times[0]) & ((cohorts != 0) | (times[0] <= 0))
    if not (is_always & inside).any():
        return treated, elapsed, subset
    warn(
        f"Left out {counted(int((is_always & inside).sum()), 'row')} of units that are treated from the first period "
        f"({cohort.name} of {times[0]:g} or less), since they are no controls and have no period before treatment."
    )
    later = f"{spell(cohort)} > {int(times[0])}" + (f" | {spell(cohort)} == 0" if times[0] > 0 else "")
    if isinstance(subset, str):
        return treated, elapsed, f"({probe.options['subset']}) & ({later})"
    if subset is None:
        return treated, elapsed, later
    assert probe.condition is not None
    return treated, elapsed, sample.values(probe.condition) * ~is_always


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
            mass, since = float(masses[cell]), levels[cell].rpartition(f":{design.cohort}::")[0]
            if design.report == "att" and since in design.leads:
                continue
            name = "ATT" if design.report == "att" else f"{design.period}::{since}"
        rows.setdefault(name, np.zeros(len(fit.coef)))[at] = mass
    shares = np.array([row / row.sum() for row in rows.values()])
    fields = derived_fields(fit, list(rows), shares @ fit.coef.to_numpy(), shares)
    fields["covariance"] = fit.covariance
    title = "Least squares with cohort effects averaged (Sun and Abraham)"
    return CohortAverages(estimator="feols", title=title, **fields)
