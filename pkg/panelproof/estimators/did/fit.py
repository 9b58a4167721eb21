"""The result of did, and how it is computed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from panelproof.errors import EstimationError, check_choice, counted, listing
from panelproof.estimators.common.checking import run_checked
from panelproof.estimators.common.checks import same_reading
from panelproof.estimators.did import describe, in_r
from panelproof.estimators.did.checks import compare_did, term_names
from panelproof.estimators.did.cleaning import Design
from panelproof.estimators.did.in_python.fitting import fit_did
from panelproof.estimators.did.plots import plot_rollout
from panelproof.estimators.did.records import KINDS, DidEstimate, DidRequest
from panelproof.estimators.did.script import script
from panelproof.formula.labels import Naming
from panelproof.formula.model import BoundModel
from panelproof.progress import showing_time
from panelproof.report.coefficients import coefplot
from panelproof.report.event_study import OverTime, Timeline, uniform_band
from panelproof.report.r_script import Replicable
from panelproof.results.cautions import Caution
from panelproof.results.derived import Combinable
from panelproof.results.estimates import estimate_fields
from panelproof.results.script import Script
from panelproof.results.verification import Provenance
from panelproof.results.wald import Test, wald_chi2

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KIND_LABELS = {"event": "Event time", "cohort": "Cohort", "time": "Time"}


def estimate_effects(
    model: BoundModel, design: Design, request: DidRequest, engine: str, verify: bool
) -> "DidEffects":
    rollout = design.rollout
    has_logit = request.method == "callaway_santanna" and bool(design.covariates)
    with showing_time("Estimating the effects"):
        estimate, other, verification = run_checked(
            engine,
            verify,
            in_r=partial(in_r.fit_did, rollout, request),
            in_python=partial(fit_did, rollout, request),
            compare=lambda r, python: [same_reading(model), *compare_did(design, has_logit, r, python)],
        )
    if 0 not in estimate.kinds:
        cause = "no cohort has units that are seen just before treatment and after it, beside a control"
        if estimate.no_overlap.any():
            cause = "the covariates leave no cohort any similar controls. Use fewer covariates"
        raise EstimationError(f"There is no estimate: {cause}.")
    correction = "the analytic formula" if request.analytic else "a correction for small cohorts"
    if request.equal_noise:
        correction += " that takes all clusters to be equally noisy"
    effects = DidEffects(
        **_table(design, request, estimate, ("ATT",)),
        estimator="did",
        title=f"Difference in differences ({describe.TITLES[request.method]})",
        covariance=f"clustered by {design.cluster} ({rollout.n_clusters:,}), with {correction}",
        verification=verification,
        provenance=Provenance(
            engine, describe.credit(estimate, request), estimate.versions | (other.versions if other else {})
        ),
        collinear=(*design.collinear, *(design.covariates[at] for at in estimate.collinear)),
        design=design,
        request=request,
        estimate=estimate,
    )
    effects.give_warnings()
    return effects


def _table(
    design: Design, request: DidRequest, estimate: DidEstimate, kinds: tuple[str, ...]
) -> dict[str, Any]:
    at = np.flatnonzero(np.isin(estimate.kinds, [KINDS.index(kind) for kind in kinds]))
    df: Any = estimate.df[at]
    if request.analytic:
        df = design.rollout.n_clusters - 1 if request.method in ("sun_abraham", "twfe") else np.inf
    names = np.array(term_names(design, estimate))[at].tolist()
    return estimate_fields(names, estimate.coef[at], estimate.vcov[np.ix_(at, at)], df) | {"positions": at}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DidEffects(Replicable, OverTime, Combinable):
    """The result of `did`, and of its `by`."""

    works: ClassVar[Mapping[str, str]] = describe.WORKS

    design: Design
    request: DidRequest
    estimate: DidEstimate
    positions: np.ndarray  # of these terms among all the effects

    @property
    def nobs(self) -> int:
        return int(np.count_nonzero(self.design.rollout.seen))

    @property
    def dropped(self) -> dict[str, int]:
        """Rows, by reason."""
        return self.design.dropped

    @property
    def clusters(self) -> pd.DataFrame:
        """The effective numbers of treated and control clusters behind each term."""
        counts = {"treated": self.estimate.treated_clusters, "control": self.estimate.control_clusters}
        return pd.DataFrame(counts).iloc[self.positions].set_axis(self.coef.index)

    @cached_property
    def lacks_error(self) -> np.ndarray:
        return describe.has_no_error(self)

    @property
    def se(self) -> pd.Series:
        return super().se.mask(self.lacks_error)

    def by(self, kind: str = "event", also: str | None = None) -> "DidEffects":
        """The effects by event time, cohort or calendar time, with their joint covariance.

        Args:
            kind: "event", "cohort" or "time". The terms are named as event::-2, cohort::2006 and time::2008.
            also: Another kind, or "ATT", for a test or a combination that spans both.
        """
        kinds = tuple(check_choice("kind", each, KINDS) for each in (kind, also or kind))
        table = _table(self.design, self.request, self.estimate, kinds)
        if table["coef"].empty:
            raise EstimationError(
                "No cohort has an effect at these event times. Widen window=, or lower balance=."
            )
        return replace(self, **table)

    def uniform_band(self, level: float = 0.95) -> pd.DataFrame:
        """Intervals that cover all of these terms at once. They are the same in every run."""
        return uniform_band(self, list(self.coef.index), level)

    def pretrends(self) -> Test:
        """A joint test that the effects before treatment, and before any anticipation, are zero.

        It takes the leads from the nearest outward, as far as the clusters can support, and names any others.
        """
        events = self.by("event")
        places = events.estimate.places[events.positions]
        leads = np.flatnonzero(places < -self.request.anticipation)[::-1]
        usable = leads[~events._untestable[leads]]
        is_ample = events.clusters.min(axis=1).to_numpy()[usable] >= describe.FEW
        df, vcov, chosen = events.estimate.df[events.positions], events.vcov.to_numpy(), list[int]()
        for lead in usable[is_ample] if is_ample.any() else usable:
            tried = [lead, *chosen]
            is_supported = not chosen or len(tried) <= df[tried].min() / 2
            if is_supported and not np.isnan(wald_chi2(np.ones(len(tried)), vcov[np.ix_(tried, tried)])):
                chosen = tried
        if not chosen:
            raise EstimationError(
                "There is no lead to test. That needs a cohort that is seen in two periods before treatment, "
                "inside window=."
            )
        terms, notes = events.coef.index, []
        if others := sorted(set(leads) - set(chosen)):
            notes.append(f"Left out, as too few clusters support them: {listing(terms[others], 12)}.")
        test = events.wald(list(terms[chosen]))
        return replace(test, title="Test of parallel trends before treatment", notes=tuple(notes))

    def plot(
        self, others: "Mapping[str, DidEffects] | None" = None, level: float = 0.95, title: str | None = None
    ) -> "Figure":
        """The event-study figure or, for effects by cohort or calendar time, a plot of those.

        Args:
            others: More results of `did` to overlay, by their names in the legend.
            level: The level of the intervals and of the uniform band.
            title: The plot's title.
        """
        kind = KINDS[self.estimate.kinds[self.positions].max() or 1]
        name = describe.TITLES[self.request.method]
        results = {f"{name} (this fit)" if name in (others or {}) else name: self, **(others or {})}
        columns = {name: each.by(kind) for name, each in results.items()}
        return coefplot(columns, level=level, separate=None if kind == "event" else False, title=title)

    def plot_treatment(self) -> "Figure":
        """Who is treated when, among the rows that were used."""
        return plot_rollout(self.design)

    def figures(self) -> list[Any]:
        if self.coef.index[0] != "ATT":
            return [self.plot()]
        return [
            *([self.plot()] if KINDS.index("event") in self.estimate.kinds else []),
            self.plot_treatment(),
        ]

    def timeline(self) -> Timeline | None:
        if (self.estimate.kinds[self.positions] != KINDS.index("event")).any():
            return None
        request, rollout = self.request, self.design.rollout
        places = self.estimate.places[self.positions].tolist()
        reference = int((rollout.periods[rollout.starts - 1] - rollout.onsets).max())
        ticks: dict[float, str] = {place: str(place) for place in (*places, reference)}
        if request.bin_ends:
            for end, sign in ((request.first_event, "≤"), (request.last_event, "≥")):
                if end in places and not reference <= end < 0:
                    ticks[end] = f"{sign}{end:g}"
        label = "Periods since treatment began"
        return Timeline(dict(zip(self.coef.index, places, strict=True)), (reference,), ticks, label, 0)

    def _wald_reference(self, matrix: np.ndarray) -> tuple[float, float]:
        """Hotelling's, since the covariance of several effects is itself estimated from few clusters."""
        if self.request.analytic:
            return super()._wald_reference(matrix)
        # Each term's degrees of freedom count by its share of a restriction's error.
        shares = np.abs(matrix) * self.se.fillna(0).to_numpy()
        with np.errstate(invalid="ignore"):
            of_rows = (shares.sum(axis=1) / (shares @ self.df.to_numpy() ** -0.5)) ** 2
        df = float(np.nan_to_num(of_rows, nan=1).min().clip(min=1))
        if (left := df - len(matrix) + 1) < 1:
            raise EstimationError(
                f"Too few clusters stand behind these effects to test {len(matrix)} restrictions at once. "
                "Test fewer, or use pretrends()."
            )
        return left / df, left

    def outcome_mean(self) -> float:
        rollout = self.design.rollout
        return float(np.average(rollout.outcome, weights=rollout.seen * rollout.weights))

    def outcome_label(self, naming: Naming) -> str:
        return naming.labels.get(self.design.outcome, self.design.outcome_label)

    def term_labels(self, naming: Naming) -> dict[str, str]:
        parts = {name: name.partition("::") for name in self.coef.index}
        return {
            name: naming.labels.get(name, f"{_KIND_LABELS.get(kind, kind)} {place}".strip())
            for name, (kind, _, place) in parts.items()
        }

    def table_facts(self) -> dict[str, str]:
        errors = "analytic" if self.request.analytic else "clustered"
        return {
            "Model": describe.TITLES[self.request.method],
            "Standard errors": f"{errors} by {self.design.cluster}",
            "Clusters": f"{self.design.rollout.n_clusters:,}",
            "Observations": f"{self.nobs:,}",
        }

    def table_notes(self) -> dict[str, str]:
        return super().table_notes() | {
            "Controls": self._controls(),
            "Covariates": ", ".join(self.design.covariates),
            "Weights": self.design.weights,
        }

    def as_data(self) -> dict[str, Any]:
        present = [kind for at, kind in enumerate(KINDS) if at and at in self.estimate.kinds]
        tables = {f"by_{kind}": self.by(kind).tidy() for kind in present}
        return {"formula": self.design.formula, "dropped": self.dropped} | super().as_data() | tables

    def _controls(self) -> str:
        return "" if self.request.method == "twfe" else describe.CONTROLS[self.request.control]

    def _heading(self) -> str:
        return f"{self.title}: {self.design.formula}"

    def _summary_facts(self) -> dict[str, str]:
        design, rollout = self.design, self.design.rollout
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
        treated = f"{rollout.bounds[-2]:,} treated, in {counted(len(rollout.onsets), 'cohort')}"
        return super()._summary_facts() | {
            "Dropped": f"{counted(sum(self.dropped.values()), 'row')}: {reasons}" if reasons else "no rows",
            "Units": f"{rollout.n_units:,}, of which {treated}",
            "Controls": self._controls(),
            "Anticipation": counted(self.request.anticipation, "period") if self.request.anticipation else "",
            "Weights": design.weights,
            "Time step": design.step,
        }

    def _cautions(self) -> Iterator[Caution]:
        yield from describe.cautions(self)

    def _design_sentences(self) -> Iterator[str]:
        yield from describe.design_sentences(self)

    def _script(self) -> Script:
        return script(self)
