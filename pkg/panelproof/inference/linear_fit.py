"""The result of feols, fepois and lsdv."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from panelproof.engines.python.linear import PythonLinear
from panelproof.engines.python.sample import Sample
from panelproof.engines.r.linear import RLinear
from panelproof.errors import EstimationError, OptionError, check_choice, listing, warn
from panelproof.formula.binding import Clusters, with_clusters
from panelproof.formula.model import Model
from panelproof.inference import diagnostics, effects, few_clusters
from panelproof.inference.checking import Checked, run_checked
from panelproof.inference.covariance_options import choose_covariance, covariance_name, describe_covariance
from panelproof.progress import showing_time
from panelproof.results.fit import Fit, coefficient_fields
from panelproof.results.linear import CLUSTERED, SERIAL, Covariance, CovarianceRequest, Estimate, Values
from panelproof.results.verification import Check, Provenance
from panelproof.results.wald import Test
from panelproof.verify.checks import close
from panelproof.verify.linear import compare_fits, natural_errors

if TYPE_CHECKING:
    from panelproof.inference.few_clusters import ClusterInfluence

Answer = TypeVar("Answer")

_TITLES = {"feols": "Least squares", "fepois": "Poisson regression", "lsdv": "Least squares with dummies"}


def _ask(
    model: Model,
    estimator: str,
    engine: str,
    verify: bool,
    question: Callable[[Any], Answer],
    compare: Callable[[Answer, Answer], Sequence[Check]],
) -> Checked[Answer]:
    # The clock costs a thread, which a small fit in Python would feel.
    is_quick = model.n_rows < 20_000 and engine == "python" and not verify
    with contextlib.nullcontext() if is_quick else showing_time(estimator):
        return run_checked(
            engine,
            verify,
            in_r=lambda: question(RLinear(model, estimator)),
            in_python=lambda: question(PythonLinear(model, estimator)),
            compare=compare,
        )


def fit_model(
    model: Model, estimator: str, request: CovarianceRequest, engine: str, verify: bool, quiet: bool = False
) -> "LinearFit":
    """`quiet` holds back the warnings about the data, for a variation of a fit that has given them."""
    if request.kind in ("CR2", "CR3") and len(model.clusters) > 1:
        raise OptionError(
            f"{request.kind} is one-way. Give one cluster= column, or use CR1 or the wild bootstrap."
        )
    if request.kind in SERIAL and model.source.grid:
        model.source.grid.require_step(f"vcov={request.kind!r}")
    (estimate, covariance), other, verification = _ask(
        model, estimator, engine, verify, lambda on: on.fit(request), partial(compare_fits, model)
    )
    versions = estimate.versions | (other[0].versions if other else {})
    fit = LinearFit(
        estimator=estimator,
        title="Two-stage least squares" if model.endogenous else _TITLES[estimator],
        **coefficient_fields(model, estimate.keys, estimate.coef, covariance.matrix, covariance.df),
        covariance=describe_covariance(model, request, covariance),
        used=estimate.used,
        dropped=estimate.dropped,
        collinear=tuple(map(model.column_name, estimate.collinear)),
        verification=verification,
        provenance=Provenance(engine, _credit(engine, estimator, request.kind), versions),
        request=request,
        verify=verify,
        estimate=estimate,
        details=covariance,
    )
    if not quiet:
        warn_about_data(fit)
        _warn_about_covariance(fit)
    return fit


def _credit(engine: str, estimator: str, kind: str) -> str:
    """Which code made which number. The packages give the estimates and the uncorrected sandwich."""
    if engine == "python":
        return "the Python engine"
    if kind not in ("CR0", "CR1", "HC0", "HC1"):
        package = "lm" if estimator == "lsdv" else "fixest"
        return f"{package}, with the {covariance_name(kind)} covariance by panelproof's R code"
    package = "lm and sandwich" if estimator == "lsdv" else "fixest"
    if kind in ("CR0", "HC0"):
        return package
    return f"{package}, with the small-sample correction by panelproof's R code"


def warn_about_data(fit: Fit) -> None:
    """Columns and rows that went for a reason that the user may not expect."""
    if fit.collinear:
        others = "the fixed effects or earlier terms" if fit.model.fixed_effects else "earlier terms"
        warn(f"Dropped {listing(fit.collinear)}: collinear with {others}, so there is no estimate.")
    for reason, count in fit.dropped.items():
        if reason.startswith("not finite: "):
            warn(
                f"Dropped {count:,} rows where {reason.removeprefix('not finite: ')} is infinite or undefined."
            )


def _warn_about_covariance(fit: "LinearFit") -> None:
    if fit.details.repaired:
        warn(
            "The two-way covariance was not positive semi-definite. Its negative eigenvalues were set to zero, "
            "and a term with a negative variance got the larger of its one-way variances."
        )
    if fit.details.one_cluster:
        warn(
            f"One cluster alone identifies {listing(fit.coef.index[list(fit.details.one_cluster)])}, "
            "so no clustered standard error is valid for that."
        )
    elif len(vanishing := fit.coef.index[~(fit.se.to_numpy() > 1e-7 * natural_errors(fit.estimate))]):
        warn(
            f"The standard error of {listing(vanishing)} is zero but for rounding, so its test means nothing. "
            "The fit is perfect, or each cluster has a parameter of its own."
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearFit(Fit):
    """A fit that can answer further questions. Each answer is checked by the other engine, as the fit was."""

    request: CovarianceRequest
    verify: bool
    estimate: Estimate
    details: Covariance

    @property
    def n_clusters(self) -> int | None:
        """Of two ways, the smaller number."""
        return min(self.details.n_clusters) if self.model.clusters else None

    @property
    def r2(self) -> float:
        """The share of variance explained, fixed effects included. For Poisson, McFadden's pseudo-R²."""
        sums = self.estimate.sums
        return 1 - (
            sums["loglik"] / sums["null_loglik"] if "loglik" in sums else sums["residual"] / sums["total"]
        )

    @property
    def r2_within(self) -> float:
        """The regressors' partial R²: 1 - RSS / RSS of the fixed effects alone."""
        sums = self.estimate.sums
        return (
            1 - sums["residual"] / sums["within"]
            if sums.get("within") and self.model.fixed_effects
            else np.nan
        )

    r2_partial = r2_within

    def statistics(self) -> dict[str, float]:
        sums, levels = self.estimate.sums, self.estimate.effect_levels
        if "loglik" in sums:
            return {"pseudo R²": self.r2, "log-likelihood": sums["loglik"], "deviance": sums["deviance"]}
        residual_df = self.nobs - len(self.keys) - (1 + sum(levels) - len(levels) if levels else 0)
        total_df = self.nobs - bool(levels or () in self.keys)
        found = {
            "R²": self.r2,
            "adjusted R²": 1 - (1 - self.r2) * total_df / residual_df if residual_df > 0 else np.nan,
        }
        return found | {"within R²": self.r2_within} if levels else found

    def with_vcov(
        self,
        vcov: str | None = None,
        *,
        cluster: Clusters = None,
        ssc: str | None = None,
        lag: int | None = None,
    ) -> "LinearFit":
        """The same estimates under another covariance. What is not given stays as it is.

        Nothing is refitted, unless missing cluster labels change the sample.
        """
        model = self.model
        if vcov is None:
            vcov = "CR1" if cluster is not None and self.request.kind not in CLUSTERED else self.request.kind
        has_own = cluster is None and bool(model.clusters)
        request, cluster = choose_covariance(
            vcov, ssc or self.request.ssc, lag, cluster, model.spec, model.source.unit, has_clusters=has_own
        )
        if request.kind in SERIAL and lag is None:
            request = request._replace(lag=self.request.lag)
        if not (has_own and request.kind in CLUSTERED):
            model = with_clusters(model, cluster)
        fit = fit_model(model, self.estimator, request, self.engine, self.verify, quiet=True)
        if fit.nobs != self.nobs:
            warn(
                f"Missing cluster labels change the sample from {self.nobs:,} to {fit.nobs:,} rows, so it was refitted."
            )
        _warn_about_covariance(fit)
        return fit

    def ask(
        self, question: Callable[[Any], Answer], compare: Callable[[Answer, Answer], Sequence[Check]]
    ) -> Checked[Answer]:
        """Put a question to the fit's engine and, if the fit was verified, to the other."""
        return _ask(self.model, self.estimator, self.engine, self._checks_answers, question, compare)

    def refit(self, model: Model, request: CovarianceRequest | None = None) -> "LinearFit":
        """A variation of the model, under this fit's options."""
        return fit_model(
            model, self.estimator, request or self.request, self.engine, self._checks_answers, quiet=True
        )

    @property
    def _checks_answers(self) -> bool:
        # An engine that could not check the fit has already said so.
        return bool(self.verification.checks)

    @cached_property
    def _values(self) -> Values:
        return self.ask(
            lambda on: on.values(), partial(effects.compare_values, Sample(self.model, self.used))
        ).answer

    @property
    def fitted(self) -> pd.Series:
        """On the outcome's scale, indexed as the rows used."""
        return pd.Series(self._values.fitted, index=self.model.source.frame.index[self.used], name="fitted")

    @property
    def residuals(self) -> pd.Series:
        return pd.Series(
            self._values.residuals, index=self.model.source.frame.index[self.used], name="residual"
        )

    def fixed_effects(self) -> dict[str, pd.Series]:
        """The estimated effects. Each after the first is zero in its first level."""
        return effects.label_effects(Sample(self.model, self.used), self._values.effects)

    def predict(self, new: Any = None, scale: str = "response") -> pd.Series:
        """Predictions, fixed effects included, indexed as the rows of `new`. By default, the fitted values.

        A lag that `new` lacks is taken from the fit's data. A row that the fit does not identify, such
        as one of an unseen unit or year, gets NaN and a warning.

        Args:
            new: A `Panel` or a frame.
            scale: "response" or, for the log of a Poisson mean, "link".
        """
        as_mean = check_choice("scale", scale, ("response", "link")) == "response"
        if new is None:
            fitted = self.fitted.rename("predicted")
            return fitted if as_mean or self.estimator != "fepois" else np.log(fitted)
        linear = effects.predict_linear(self, new, self._values.effects if self.model.fixed_effects else [])
        return np.exp(linear) if as_mean and self.estimator == "fepois" else linear

    @cached_property
    def first_stage(self) -> pd.DataFrame:
        """For each endogenous regressor, the F test of the excluded instruments: `f` under the fit's covariance."""
        return diagnostics.first_stage(self)

    @cached_property
    def effective_clusters(self) -> pd.Series:
        """For each coefficient, the number of equal clusters that would carry as much information."""
        return few_clusters.effective_clusters(self)

    def influence(self) -> "ClusterInfluence":
        """The estimates with each cluster left out in turn, with a plot."""
        return few_clusters.influence(self)

    def r2_ladder(self) -> pd.DataFrame:
        """R² on the fit's rows: pooled, with each fixed effect, with all, and of the effects alone."""
        return diagnostics.r2_ladder(self)

    def vif(self) -> pd.DataFrame:
        """Variance inflation factors, pooled and within the fixed effects, and each term's partial R²."""
        return diagnostics.vif(self)

    def lag_check(self, steps: int = 1) -> pd.DataFrame:
        """The fit beside one with every predictor lagged, and whether each sign holds."""
        return diagnostics.lag_check(self, steps)

    def mundlak(self) -> Test:
        """A cluster-robust test of random against fixed unit effects. A small p-value rejects random effects."""
        return diagnostics.mundlak(self)

    def _wald_reference(self, matrix: np.ndarray) -> tuple[float, float]:
        if self.request.kind != "CR2":
            return super()._wald_reference(matrix)
        df = self.ask(
            lambda on: on.hotelling_df(matrix), lambda r, python: [close("test's df", r, python)]
        ).answer
        if not df > len(matrix) - 1:
            raise EstimationError(
                f"There are too few effective clusters to test {len(matrix)} restrictions under CR2."
            )
        return (df - len(matrix) + 1) / df, df - len(matrix) + 1

    @cached_property
    def _second_opinion(self) -> tuple[pd.DataFrame, list[str]]:
        return few_clusters.second_opinion(self)

    def _summary_table(self, level: float, exponentiate: bool) -> pd.DataFrame:
        table = super()._summary_table(level, exponentiate)
        if self.request.kind == "CR2":
            table.insert(3, "df", self.df)
        return table.join(self._second_opinion[0])

    def _summary_facts(self) -> dict[str, str]:
        levels = zip(self.model.fixed_effects, self.estimate.effect_levels, strict=True)
        facts = {
            "Fixed effects": ", ".join(f"{grouping.label} ({count:,})" for grouping, count in levels),
            "Fit": ", ".join(f"{name} {value:.4f}" for name, value in self.statistics().items()),
        }
        if self.model.endogenous:
            stages = self.first_stage.itertuples()
            facts["First stage"] = "; ".join(f"{s.Index}: F = {s.f:.4g} (iid {s.f_iid:.4g})" for s in stages)
        return {label: fact for label, fact in facts.items() if fact}

    def _summary_notes(self) -> list[str]:
        weak = self.model.endogenous and not (self.first_stage["f"] >= 10).all()
        caution = (
            ["A first-stage F under 10 means weak instruments: these tests are unreliable."] if weak else []
        )
        return [*self._second_opinion[1], *caution]
