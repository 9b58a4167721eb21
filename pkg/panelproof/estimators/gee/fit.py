"""The result of gee, and how it is computed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError, UnsupportedError, check_choice, joined
from panelproof.estimators.common.cautions import few_clusters, without_tests
from panelproof.estimators.common.checking import Once, run_checked
from panelproof.estimators.common.effective_clusters import Information, hotelling
from panelproof.estimators.common.glm_fit import GlmFit, common_fields
from panelproof.estimators.common.in_python.problem import outcome_and_weights, standard_basis
from panelproof.estimators.gee import in_r as in_r
from panelproof.estimators.gee.checks import compare_gee
from panelproof.estimators.gee.in_python.equations import fit_gee
from panelproof.estimators.gee.records import FEW_CLUSTERS, GEE_COVARIANCES, GeeEstimate, GeeRequest
from panelproof.estimators.gee.script import script
from panelproof.formula.labels import Labeller
from panelproof.formula.model import BoundModel, spell_level
from panelproof.progress import showing_time
from panelproof.results.cautions import Caution
from panelproof.results.distributions import two_sided_p
from panelproof.results.families import family_named
from panelproof.results.script import Script

_OTHER_NAMES = {"naive": "model", "md": "bias-corrected", "bias_corrected": "bias-corrected"}
_WHY_MOVED = (
    "A term has fewer than 30 effective clusters, so the uncorrected sandwich's z test would reject too often"
)
_IN_WORDS = {
    "robust": "robust (sandwich), clustered by {}; no correction",
    "bias-corrected": "robust (sandwich), clustered by {}; Mancl and DeRouen's bias correction",
    "model": "model-based, valid only if the variance and the correlation within {} are right",
}
_IN_A_SENTENCE = {
    "robust": "are robust (sandwich), with no small-sample correction",
    "bias-corrected": "are robust (sandwich), with a bias correction (Mancl and DeRouen 2001)",
    "model": "are model-based, so they assume that the working correlation is right",
}


def choose_vcov(vcov: str) -> str:
    return check_choice("vcov", _OTHER_NAMES.get(str(vcov).lower(), vcov), GEE_COVARIANCES)


def fit_model(
    model: BoundModel, request: GeeRequest, engine: str, verify: bool, after_selection: bool
) -> "GeeFit":
    try:
        return _fit(model, request, engine, verify, after_selection)
    except EstimationError:
        if request.corstr != "unstructured" or request.period_scales:
            raise
    # geepack pools one scale, and where the periods' variances differ its correlations pass 1.
    try:
        return _fit(model, request._replace(period_scales=True), engine, verify, after_selection)
    except EstimationError as error:
        if "simpler corstr" not in str(error) or not (cause := _why_unstructured_fails(model)):
            raise
        raise EstimationError(f"{error} {cause}") from None


def _why_unstructured_fails(model: BoundModel) -> str:
    assert model.periods is not None
    sample = Sample(model)
    units = sample.groups(model.clusters[0]).n
    seen = np.unique(sample.select(model.periods), return_counts=True)[1]
    if units <= len(seen):
        return f"An unstructured one needs more units than periods, and these are {units} by {len(seen)}."
    if seen.min() < units:
        return (
            f"One period has only {seen.min():,} of the {units:,} units, and correlations from different sets of "
            "units can contradict each other. Fit the units or periods without gaps, or use glmm."
        )
    return ""


def _fit(
    model: BoundModel, request: GeeRequest, engine: str, verify: bool, after_selection: bool
) -> "GeeFit":
    in_python, credit = Once(partial(fit_gee, model, request)), "geepack"

    def by_geepack() -> GeeEstimate:
        nonlocal credit
        try:
            return in_r.fit_gee(model, request, None)
        except EstimationError:
            # Its plain steps can circle a solution, or take too long to reach it.
            if (start := in_python.answer_if_any()) is None:
                raise
        credit += " from the Python engine's start, since it did not converge from its own"
        return in_r.fit_gee(model, request, start)

    with showing_time("Fitting the GEE"):
        checked = run_checked(
            engine, verify, in_r=by_geepack, in_python=in_python.result, compare=partial(compare_gee, model)
        )
    estimate = checked.answer
    has_moved = estimate.robust_variances is not None
    kind = "bias-corrected" if has_moved else request.vcov or "robust"
    ours = {
        "the correlations": request.period_scales,
        "Mancl and DeRouen's covariance": kind == "bias-corrected",
    }
    if any(ours.values()):
        credit += f", with {joined(part for part in ours if ours[part])} by panelproof's R code"
    df = estimate.n_clusters - 1 if kind == "bias-corrected" else np.inf
    if has_moved:
        df = np.minimum(df, estimate.effective_clusters)
    fit = GeeFit(
        estimator="gee",
        title=f"{family_named(request.family).title} GEE, {request.link} link",
        **common_fields(model, checked, engine, credit, df),
        covariance=_IN_WORDS[kind].format(f"{model.clusters[0].label} ({estimate.n_clusters:,})"),
        family=request.family,
        link=request.link,
        corstr=request.corstr,
        vcov_kind=kind,
        period_scales=request.period_scales,
        verify=verify,
        after_selection=after_selection,
        estimate=estimate,
    )
    fit.give_warnings()
    return fit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GeeFit(GlmFit):
    """The result of `gee`. A fit that does not converge is an error, so every result has converged."""

    corstr: str
    vcov_kind: str  # "robust", "bias-corrected" or "model"
    estimate: GeeEstimate
    period_scales: bool = False  # unstructured correlations divide by each period's own scale

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        return (self.estimate.n_clusters,)

    @property
    def short_name(self) -> str:
        return "GEE"

    @property
    def interval_kind(self) -> str:
        return "model-based" if self.vcov_kind == "model" else "robust"

    @property
    def scale(self) -> float:
        """The weighted mean of the squared Pearson residuals, in every family."""
        return self.estimate.scale

    @property
    def alpha(self) -> float | pd.Series:
        """The working correlation: zero under independence, and one for each pair of periods if unstructured."""
        if self.corstr != "unstructured":
            return float(self.estimate.alpha.sum())
        times = [spell_level(time) for time in self._times()]
        pairs = [f"{times[a]}:{times[b]}" for a, b in zip(*np.triu_indices(len(times), 1), strict=True)]
        return pd.Series(self.estimate.alpha, index=pairs, name="alpha")

    @property
    def qic(self) -> float:
        """Pan's criterion as geepack defines it: -2 x quasi-likelihood + 2 x CIC. Lower is better."""
        return 2 * (self.estimate.cic - self.estimate.quasi_likelihood)

    def statistics(self) -> dict[str, float]:
        quasi = self.estimate.quasi_likelihood
        return {
            "QIC": self.qic,
            "QICu": 2 * (len(self.keys) - quasi),
            "CIC": self.estimate.cic,
            "quasi-likelihood": quasi,
            "scale": self.scale,
        }

    def with_vcov(self, vcov: str) -> "GeeFit":
        """The same model under another covariance.

        Args:
            vcov: "robust", "bias-corrected" or "model".
        """
        request = GeeRequest(self.family, self.link, self.corstr, choose_vcov(vcov), self.period_scales)
        return fit_model(self.model, request, self.engine, self.verify, self.after_selection)

    def working_correlation(self) -> pd.DataFrame:
        """The correlation between a unit's rows, by period."""
        times = self._times()
        if self.corstr == "unstructured":
            matrix = np.zeros((len(times), len(times)))
            matrix[np.triu_indices(len(times), 1)] = self.estimate.alpha
            matrix = matrix + matrix.T + np.eye(len(times))
        else:
            distances = np.abs(np.subtract.outer(times.index.to_numpy(), times.index.to_numpy()))
            matrix = np.power(self.alpha, distances if self.corstr == "ar1" else distances > 0)
        return pd.DataFrame(matrix, index=pd.Index(times), columns=pd.Index(times))

    def _times(self) -> pd.Series:
        """The user's time value of each period that was fitted, indexed by period."""
        if self.model.periods is None:
            raise UnsupportedError("Only a fit to a Panel has periods. Read fit.alpha instead.")
        periods, rows = np.unique(self.model.periods[self.used], return_index=True)
        return self.model.source.frame[self.model.source.time][self.used].iloc[rows].set_axis(periods)

    def _summary_facts(self) -> dict[str, str]:
        correlation, alpha = self.corstr, self.estimate.alpha
        if len(alpha):
            low, high = np.nanmin(alpha), np.nanmax(alpha)
            correlation += f", alpha {low:.4f}" + (f" to {high:.4f}" if high > low else "")
        if self.corstr == "ar1":
            correlation += f" at one step ({self.model.source.grid})"
        if self.period_scales:
            correlation += ", with a scale for each period"
        return super()._summary_facts() | {
            "Clusters": f"{self.n_clusters:,}, of up to {self.estimate.largest_cluster:,} rows",
            "Correlation": correlation,
            "Fit": ", ".join(f"{name} {value:.6g}" for name, value in self.statistics().items()),
        }

    def _inference_facts(self) -> dict[str, str]:
        if self.estimate.robust_variances is None:
            return super()._inference_facts()
        why = f"{_WHY_MOVED}. p_robust is its p-value, and vcov='robust' gives it."
        return {"Default": why} | super()._inference_facts()

    def _summary_table(self, level: float, exponentiate: bool) -> pd.DataFrame:
        table = super()._summary_table(level, exponentiate)
        if self.estimate.robust_variances is not None:
            table.insert(3, "df", self.df)
            robust = self.coef / np.sqrt(self.estimate.robust_variances.clip(min=1e-300))
            table["p_robust"] = np.where(self._untestable, np.nan, two_sided_p(robust, np.inf))
        return table

    def _wald_reference(self, matrix: np.ndarray) -> tuple[float, float]:
        if self.estimate.robust_variances is None:
            return super()._wald_reference(matrix)
        return hotelling(min(self._information.effective(matrix), self.estimate.n_clusters - 1), len(matrix))

    @cached_property
    def _information(self) -> Information:
        """Under independence, as for each coefficient's effective clusters."""
        sample, family = Sample(self.model, self.used), family_named(self.family)
        basis, _, transform = standard_basis(sample, self.keys)
        means, slopes = family.link(self.link).means_and_slopes(self.predict(scale="link").to_numpy())
        scales = slopes * np.sqrt(outcome_and_weights(sample)[1] / family.variance(means))
        clusters = sample.groups(self.model.clusters[0])
        return Information.of(basis * scales[:, None], clusters.codes, clusters.n, transform)

    def _cautions(self) -> Iterator[Caution]:
        yield from super()._cautions()
        estimate = self.estimate
        if self.vcov_kind == "model":
            return
        vanishing = ~(np.diag(estimate.vcov) > 1e-10 * estimate.model_variances)
        yield from without_tests(self, estimate.one_cluster, vanishing, "cluster")

    def _costly_cautions(self) -> Iterator[Caution]:
        estimate = self.estimate
        if self.vcov_kind != "robust":
            return
        # A fit that 0.1.0 saved knows only how many clusters it has.
        effective = (
            estimate.n_clusters if estimate.effective_clusters is None else estimate.effective_clusters
        )
        is_few = (effective < FEW_CLUSTERS) & ~self._untestable
        yield from few_clusters(self, is_few, "; leave out vcov= to correct for that")

    def table_notes(self) -> dict[str, str]:
        return super().table_notes() | {"Working correlation": self.corstr}

    def _covariance_name(self) -> str:
        return self.vcov_kind

    def _method_name(self) -> str:
        return self._in_family("generalised estimating equations (Liang and Zeger 1986)")

    def _inference_sentences(self) -> Iterator[str]:
        alpha, cluster = self.estimate.alpha.sum(), Labeller(self.model).grouping(self.model.clusters[0])
        structure = {
            "exchangeable": f"exchangeable (estimated at {alpha:.3f})",
            "ar1": f"AR(1) by calendar distance (estimated at {alpha:.3f} for one step)",
            "unstructured": "unstructured" + (", with a scale for each period" if self.period_scales else ""),
        }.get(self.corstr, self.corstr)
        yield (
            f"The working correlation within each {cluster} ({self.n_clusters:,} clusters) is {structure}, "
            "and the moment estimators have no degrees-of-freedom correction."
        )
        yield f"Standard errors {_IN_A_SENTENCE[self.vcov_kind]}."
        if self.estimate.robust_variances is not None:
            yield f"{_WHY_MOVED}. A term's degrees of freedom are its effective clusters, up to G - 1."
        yield self._tests_sentence()

    def _script(self) -> Script:
        return script(self)
