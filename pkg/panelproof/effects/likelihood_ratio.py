"""The likelihood-ratio test of one mixed model within another."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.sample import Sample, is_nested
from panelproof.errors import EstimationError, OptionError, UnsupportedError
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.gee.fit import GeeFit
from panelproof.estimators.mixed.api import refit
from panelproof.estimators.mixed.fit import GlmmFit
from panelproof.estimators.mixed.records import GRID_LADDER, has_grid
from panelproof.results.cautions import Caution
from panelproof.results.summary import Summarised, Summary, lay_out

_GRID_ERROR = 0.5
_FEW_DEGREES = 30
_ROUNDING = 1e-4  # in the statistic


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LikelihoodRatio(Summarised):
    """The result of `lr_test`."""

    models: pd.DataFrame  # by formula: parameters, loglik
    statistic: float  # twice the gain in log-likelihood
    df: int  # the parameters added
    on_boundary: int  # how many of them are variances that the smaller model puts at zero
    method: str
    cautions: tuple[Caution, ...] = ()

    @property
    def chi2(self) -> float:
        return self.statistic

    @property
    def p_value(self) -> float:
        if any(caution.withholds_tests for caution in self.cautions):
            return math.nan
        if self.statistic == 0:
            return 1.0
        plain = float(special.chdtrc(self.df, self.statistic))
        if not self.on_boundary:
            return plain
        fewer = float(special.chdtrc(self.df - 1, self.statistic)) if self.df > 1 else 0.0
        return (plain + fewer) / 2

    def as_table(self) -> pd.DataFrame:
        row = {"statistic": self.statistic, "df": self.df, "p_value": self.p_value}
        return pd.DataFrame([row]).assign(cautions=" ".join(map(str, self.cautions)))

    def summary(self) -> Summary:
        facts = {
            "Test": f"chi2({self.df}) = {self.statistic:.4g}, p = {self.p_value:.4g}",
            "Method": self.method,
        }
        if self.on_boundary and not math.isnan(self.p_value):
            facts["Boundary"] = (
                f"a variance cannot be below zero, so p is the mean of the tails of chi2({self.df - 1}) and "
                f"chi2({self.df}). The latter alone gives {special.chdtrc(self.df, self.statistic):.4g}"
            )
            if self.on_boundary > 1:
                facts["Boundary"] += f". With {self.on_boundary} such variances, p is an upper bound"
        models = self.models.assign(loglik=self.models["loglik"].map("{:.3f}".format))
        return lay_out("Likelihood-ratio test", models, facts, list(map(str, self.cautions)))


def lr_test(smaller: Any, larger: Any) -> LikelihoodRatio:
    """Whether a mixed model fits better than a special case of it, on the same rows.

    REML fits are refitted by maximum likelihood unless their fixed terms are the same, and both fits get the
    same quadrature. The p-value allows for a variance that the smaller model puts at zero.

    Args:
        smaller: A fit of `glmm` or, to test all the random effects, a plain regression: `feols` or `fepois`
            without fixed effects, or `gee` under independence.
        larger: A fit of `glmm`.
    """
    if not isinstance(larger, GlmmFit) or not (isinstance(smaller, GlmmFit) or _is_plain(smaller)):
        raise UnsupportedError(
            "lr_test takes a fit of glmm as the larger model and, as the smaller, another or a plain regression "
            "without fixed effects. For other fits, use wald or anova."
        )
    samples = Sample(smaller.model, smaller.used), Sample(larger.model, larger.used)
    _refuse_other_data(smaller, larger, *samples)
    on_boundary = _count_added_variances(smaller, larger, *samples)
    # An excess concerns the coefficients, and a test of random effects is how one looks for its cause.
    tests_only_variances = larger.estimate.excess is not None and len(smaller.coef) == len(larger.coef)
    if larger.inference.vcov != "model" and not tests_only_variances:
        raise EstimationError(
            "The larger model's errors are not model-based, and a likelihood-ratio test needs the model's "
            "variance to be right. Use its wald or anova or, if you trust that variance, fit it with vcov='model'."
        )
    smaller, larger = _on_one_likelihood(smaller, larger)
    rows = [_parameters_and_loglik(fit) for fit in (smaller, larger)]
    df, statistic = rows[1][0] - rows[0][0], 2 * (rows[1][1] - rows[0][1])
    if df < 1:
        raise OptionError("The two fits are of the same model, so there is nothing to test.")
    # On a grid, the estimates are where the score is zero, which is a little off the highest value.
    if statistic < -(_GRID_ERROR if has_grid(larger.model, larger.nagq) else 100 * _ROUNDING):
        raise EstimationError(
            "The larger model fits worse, so it is not at its maximum. Simplify its random effects."
        )
    cautions = [caution for fit in (smaller, larger) for caution in fit.cautions if caution.is_failure]
    added = larger.coef.index.difference(smaller.coef.index)
    if len(larger.coef) > len(smaller.coef) and larger.df[added].min() < _FEW_DEGREES:
        message = "Few groups inform {terms}, so the p-value is withheld. Use the larger fit's anova."
        cautions.append(Caution(message, tuple(added), withholds_tests=True, is_warned=True))
    return LikelihoodRatio(
        models=pd.DataFrame(rows, [smaller.formula, larger.formula], ["parameters", "loglik"]),
        statistic=statistic if statistic > _ROUNDING else 0.0,
        df=df,
        on_boundary=on_boundary,
        method=larger._method(),
        cautions=tuple(cautions),
    )


def _is_plain(fit: Any) -> bool:
    """Whether its coefficients maximise the likelihood of independent rows."""
    if isinstance(fit, GeeFit):
        return fit.corstr == "independence"
    if not isinstance(fit, RegressionFit) or fit.estimator not in ("feols", "fepois"):
        return False
    return not (fit.model.absorbed_groupings() or fit.model.endogenous)


def _refuse_other_data(smaller: RegressionFit, larger: GlmmFit, few: Sample, many: Sample) -> None:
    if few.n != many.n:
        raise EstimationError(
            f"The models must be fitted to the same rows, and have {few.n:,} and {many.n:,}. "
            "Drop the rows with a missing value in either model's columns, and fit both again."
        )
    if not np.array_equal(outcome_and_weights(few), outcome_and_weights(many)):
        raise EstimationError(
            "The models must have the same outcome and weights, on the same rows in the same order."
        )
    families = smaller.family, larger.family
    if smaller.link != larger.link or not (
        families[0] == families[1] or families == ("poisson", "negative_binomial")
    ):
        raise OptionError(
            "The models must have the same family and link, or the smaller be Poisson and the larger negative binomial."
        )


def _spans(columns: np.ndarray, others: np.ndarray) -> bool:
    basis = np.linalg.qr(columns).Q
    left = np.linalg.norm(others - basis @ (basis.T @ others), axis=0)
    return bool(
        (
            left <= 1e-7 * others.std(axis=0) * np.sqrt(len(others)) + 1e-10 * np.linalg.norm(others, axis=0)
        ).all()
    )


def _count_added_variances(smaller: RegressionFit, larger: GlmmFit, few: Sample, many: Sample) -> int:
    """It refuses models that are not nested."""
    offsets = [np.zeros(few.n) if (offset := sample.offset()) is None else offset for sample in (few, many)]
    fixed = np.column_stack([fill_columns(few, smaller.keys), offsets[0] - offsets[1]])
    advice = (
        "Give the smaller model first. To compare models that are not nested, use their AIC with reml=False."
    )
    if not _spans(fill_columns(many, larger.keys), fixed):
        raise OptionError(f"The first model's fixed terms are not within the second's. {advice}")
    terms = list(zip(larger.model.random_effects, larger.random_keys, strict=True))
    for block, keys in zip(smaller.model.random_effects, smaller.random_keys, strict=True):
        groups = few.groups(block.grouping)
        if not any(
            groups.n == many.groups(other.grouping).n
            and is_nested(groups, many.groups(other.grouping))
            and _spans(fill_columns(many, other_keys), fill_columns(few, keys))
            for other, other_keys in terms
        ):
            raise OptionError(
                f"The first model's random effects of {block.grouping.label} are not within the second's. {advice}"
            )
    added = sum(map(len, larger.random_keys)) - sum(map(len, smaller.random_keys))
    return added + 1 if smaller.family != larger.family else added


def _on_one_likelihood(smaller: RegressionFit, larger: GlmmFit) -> tuple[RegressionFit, GlmmFit]:
    if not isinstance(smaller, GlmmFit):
        return smaller, refit(larger, False, larger.nagq)
    columns = [fill_columns(Sample(fit.model, fit.used), fit.keys) for fit in (smaller, larger)]
    reml = smaller.reml and larger.reml and np.array_equal(columns[0], columns[1])
    nagq = _shared_points(smaller, larger)
    return refit(smaller, reml, nagq), refit(larger, reml, nagq)


def _shared_points(smaller: GlmmFit, larger: GlmmFit) -> int:
    if larger.random_keys == [[()]]:
        return max(smaller.nagq, larger.nagq)
    if larger.nagq == 1 or smaller.random_keys == larger.random_keys:
        return larger.nagq
    # A grouping that only the smaller model could put on its grid must be approximated in both.
    if set(larger.off_grid) & set(smaller.n_groups) - set(replace(smaller, nagq=larger.nagq).off_grid):
        return 1
    # The grids' errors differ between the models, so they get the finer one, which checked the fit.
    return GRID_LADDER[GRID_LADDER.index(larger.nagq) + 1] if larger.nagq_auto else larger.nagq


def _parameters_and_loglik(fit: RegressionFit) -> tuple[int, float]:
    if isinstance(fit, GlmmFit):
        return fit.n_parameters, fit.loglik
    outcome, weights = outcome_and_weights(Sample(fit.model, fit.used))
    means, p = fit.predict().to_numpy(), len(fit.coef)
    if fit.family == "gaussian":
        variances = np.mean(weights * (outcome - means) ** 2) / weights
        return p + 1, float(stats.norm.logpdf(outcome, means, np.sqrt(variances)).sum())
    if fit.family == "binomial":
        return p, float(stats.binom.logpmf(np.rint(outcome * weights), weights, means).sum())
    return p, float(weights @ stats.poisson.logpmf(outcome, means))
