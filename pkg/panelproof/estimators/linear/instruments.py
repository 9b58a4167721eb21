"""Whether a fit's instruments can be trusted, and the default test where they are weak."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import EstimationError, LimitError, OptionError, check_level, listing
from panelproof.estimators.common.checking import Checked
from panelproof.estimators.common.checks import close, same
from panelproof.estimators.linear import weak_statistics as statistics
from panelproof.estimators.linear.records import ReducedForm, Specification
from panelproof.results.cautions import Caution
from panelproof.results.distributions import f_tail
from panelproof.results.summary import Summarised, Summary, lay_out
from panelproof.results.verification import Check, Verification
from panelproof.results.wald import wald_chi2

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit

# Montiel Olea and Pflueger's critical value for one instrument and a worst-case bias of 10%.
STRONG_F = 23.1
MAX_SUBSET_INSTRUMENTS = 40
WORKS = {
    "Anderson and Rubin 1949": "Anderson TW, Rubin H (1949). Estimation of the parameters of a single equation in "
    "a complete system of stochastic equations. The Annals of Mathematical Statistics, 20(1), 46-63.",
}


def endogenous_terms(fit: "LinearFit") -> list[str]:
    if not (block := fit.model.endogenous):
        raise OptionError("The fit has no instruments. Write them as 'y ~ x | id | d ~ z'.")
    named = zip(fit.coef.index, fit.keys, strict=True)
    return [name for name, key in named if key and tuple(v for v, _ in key) in block.terms]


def _reduced_form(fit: "LinearFit", with_residual: bool) -> Checked[ReducedForm]:
    return fit.ask(lambda on: on.reduced_form(fit.request, with_residual), _compare_forms)


def _compare_forms(r: ReducedForm, python: ReducedForm) -> list[Check]:
    norms = np.sqrt(np.diag(r.unexplained))
    errors = np.sqrt(np.maximum(np.abs(np.einsum("aaii->a", r.covariances)), 1e-6 * norms**2 / r.residual_df))
    return [
        close("reduced form", r.coef, python.coef, errors),
        close(
            "its covariance", r.covariances, python.covariances, np.outer(errors, errors)[:, :, None, None]
        ),
        close("its residuals", r.unexplained, python.unexplained, np.outer(norms, norms)),
        close("its degrees of freedom", r[3:6], python[3:6]),
        same("whether the instruments have a test", r.is_testable, python.is_testable),
    ]


def _joined(first: Verification, second: Verification) -> Verification:
    return replace(first, checks=first.checks + second.checks) if first.checks and second.checks else first


@dataclass(frozen=True)
class Strength:
    """By the effective F, or with several endogenous regressors by Kleibergen and Paap's."""

    name: str
    f: float
    verification: Verification

    @property
    def is_weak(self) -> bool:
        return not self.f >= STRONG_F

    def __str__(self) -> str:
        return f"{self.name} F = {self.f:.3g}" if np.isfinite(self.f) else f"no {self.name} F can be computed"


def strength(fit: "LinearFit") -> Strength:
    count = len(endogenous_terms(fit))
    form, _, verification = _reduced_form(fit, with_residual=False)
    if count == 1:
        return Strength("effective", statistics.effective_f(form), verification)
    return Strength("Kleibergen-Paap", statistics.kleibergen_paap(form, count) / len(form.coef), verification)


@dataclass(frozen=True, eq=False, repr=False)
class AndersonRubin(Summarised):
    """Tests of the endogenous coefficients that hold their size however weak the instruments are."""

    estimates: pd.Series
    nulls: pd.Series
    level: float
    form: ReducedForm
    covariance: str
    verification: Verification

    @property
    def _chi2(self) -> list[float]:
        distances = (self.estimates - self.nulls).to_numpy()
        return [statistics.subset_statistics(self.form, at, one[None])[0] for at, one in enumerate(distances)]

    @property
    def statistic(self) -> pd.Series:
        """An F for each term. Any other endogenous coefficients take the values that make it least."""
        values = self.form.shrinkage * np.array(self._chi2) / statistics.subset_df(self.form)
        return pd.Series(values, index=self.estimates.index, name="statistic")

    @property
    def p_value(self) -> pd.Series:
        return self.statistic.map(lambda f: f_tail(f, statistics.subset_df(self.form), self.form.df)).rename(
            "p_value"
        )

    @property
    def joint_p_value(self) -> float:
        """That all the endogenous coefficients have their null values."""
        chi2 = statistics.wald(self.form, np.append(self.estimates - self.nulls, 1))
        return statistics.p_value(self.form, float(chi2), len(self.form.coef))

    @cached_property
    def sets(self) -> dict[str, list[tuple[float, float]]]:
        """For each term, the ranges of values that are not rejected. They can be infinite, several or none."""
        return {
            term: [
                (float(estimate - high), float(estimate - low))
                for low, high in statistics.accepted_distances(self.form, at, self.level)[::-1]
            ]
            for at, (term, estimate) in enumerate(self.estimates.items())
        }

    @property
    def conf_int(self) -> pd.DataFrame:
        """The shortest interval that holds each set, and NaN for an empty one."""
        ends = [
            (ranges[0][0], ranges[-1][1]) if ranges else (np.nan, np.nan) for ranges in self.sets.values()
        ]
        return pd.DataFrame(ends, index=self.estimates.index, columns=["conf_low", "conf_high"])

    def describe_sets(self) -> str:
        described = []
        for term, ranges in self.sets.items():
            words = " or ".join(f"from {low:.4g} to {high:.4g}" for low, high in ranges)
            described.append(
                f"{term} {words or 'has no value that fits, which speaks against the instruments'}"
            )
        return "; ".join(described)

    def tidy(self) -> pd.DataFrame:
        columns = [self.estimates, self.nulls, self.statistic, self.p_value, self.conf_int]
        return pd.concat(columns, axis=1).reset_index()

    def as_table(self) -> pd.DataFrame:
        return self.tidy().assign(ranges=list(map(str, self.sets.values())))

    def summary(self) -> Summary:
        facts = {
            f"{100 * self.level:g}% sets": self.describe_sets(),
            "Tests": f"F({statistics.subset_df(self.form)}, {self.form.df:.4g})",
            "Joint test": f"p = {self.joint_p_value:.4g}" if len(self.estimates) > 1 else "",
            "Covariance": self.covariance,
            "Verification": f"the reduced form is {self.verification}",
        }
        return lay_out("Anderson-Rubin tests", self.tidy().set_index("term"), facts)


def anderson_rubin(fit: "LinearFit", null: Any, level: float) -> AndersonRubin:
    terms, level = endogenous_terms(fit), check_level(level)
    given = dict(null) if isinstance(null, Mapping | pd.Series) else dict.fromkeys(terms, null)
    if not set(given) <= set(terms) or not all(
        isinstance(v, Real) and math.isfinite(v) for v in given.values()
    ):
        raise OptionError(
            f"null={null!r} must be a finite number, or map some of {listing(terms)} to numbers."
        )
    form, _, verification = _reduced_form(fit, with_residual=True)
    if not form.is_testable:
        raise EstimationError(
            f"The clusters are too few to test {len(form.coef)} instruments, or one cluster or row alone identifies "
            "some of them, so there is no Anderson-Rubin test. Use fewer instruments."
        )
    if len(terms) > 1 and len(form.coef) > MAX_SUBSET_INSTRUMENTS:
        raise LimitError(
            f"With several endogenous regressors, the Anderson-Rubin test takes {MAX_SUBSET_INSTRUMENTS} instruments "
            "at most. Use fewer."
        )
    if set(terms) - set(fit.testable_terms):
        raise EstimationError(f"There is no valid test of {listing(terms)}, as the cautions say.")
    estimates = fit.coef[terms]
    nulls = pd.Series([given.get(term, 0) for term in terms], index=estimates.index, name="null", dtype=float)
    return AndersonRubin(estimates, nulls, level, form, fit.covariance, verification)


@dataclass(frozen=True, eq=False)
class WeakDefault:
    """Of a default fit whose instruments are weak."""

    strength: Strength
    terms: tuple[str, ...]
    test: AndersonRubin | None  # None if it cannot be made


def robust_to_weakness(fit: "LinearFit") -> "LinearFit":
    """The fit as it is or, if it is a default with weak instruments, with Anderson-Rubin tests."""
    if not (fit.model.endogenous and fit.request.is_default) or fit.failures:
        return fit
    found = fit.instrument_strength
    if not found.is_weak:
        return fit if found.verification.status != "failed" else _checked_by(fit, found.verification)
    try:
        test = anderson_rubin(fit, 0, 0.95)
    except (EstimationError, LimitError):
        test = None
    weak = WeakDefault(found, tuple(endogenous_terms(fit)), test)
    return replace(_checked_by(fit, (test or found).verification), weak=weak)


def _checked_by(fit: "LinearFit", verification: Verification) -> "LinearFit":
    return replace(fit, verification=_joined(fit.verification, verification))


def default_cautions(fit: "LinearFit") -> Iterator[Caution]:
    if fit.weak:
        remedy = (
            "their p-values and intervals are Anderson and Rubin's, and there is no t or Wald test of them"
            if fit.weak.test
            else "there is no valid test of them (anderson_rubin() says why)"
        )
        yield Caution(
            f"The instruments for {{terms}} are weak ({fit.weak.strength}), so {remedy}.",
            fit.weak.terms,
            withholds_tests=True,
        )
        if others := tuple(term for term in fit.coef.index if term not in fit.weak.terms):
            yield Caution(
                "The estimates of {terms} depend on a weakly identified coefficient, so they have no valid test.",
                others,
                withholds_tests=True,
            )


def costly_cautions(fit: "LinearFit") -> Iterator[Caution]:
    if fit.model.endogenous and not fit.weak and fit.instrument_strength.is_weak:
        yield Caution(
            f"The instruments for {{terms}} are weak ({fit.instrument_strength}), so these tests are unreliable. "
            "Anderson-Rubin tests are not.",
            tuple(endogenous_terms(fit)),
        )


@dataclass(frozen=True, eq=False, repr=False)
class InstrumentDiagnostics(Summarised):
    """`table` has a row for each statistic that the model allows."""

    table: pd.DataFrame
    covariance: str
    verification: Verification
    cautions: tuple[Caution, ...]

    def as_table(self) -> pd.DataFrame:
        return self.table

    def summary(self) -> Summary:
        facts = {"Covariance": self.covariance, "Verification": f"the regressions are {self.verification}"}
        shown = self.table.copy()
        for name in ("df_numerator", "df_denominator"):
            shown[name] = [f"{df:.6g}" if np.isfinite(df) else "" for df in shown[name]]
        return lay_out("Tests of the instruments", shown, facts, list(map(str, self.cautions)))


def diagnostics(fit: "LinearFit") -> InstrumentDiagnostics:
    terms = endogenous_terms(fit)
    form, _, verification = _reduced_form(fit, with_residual=True)
    extra, _, also = fit.ask(lambda on: on.specification(fit.request), _compare_specifications)
    count, q = len(terms), len(form.coef)
    spare = q - count + 1

    def tested(chi2: float, df: int, divisor: int) -> tuple[float, ...]:
        if not form.is_testable:
            return np.nan, df, np.nan, np.nan
        return chi2 / divisor, df, form.df, statistics.p_value(form, chi2, df)

    rows = {
        f"First-stage F: {term}": tested(float(statistics.wald(form, np.eye(count)[at])), q, q)
        for at, term in enumerate(terms)
    }
    if count == 1:
        rows["Effective F"] = (statistics.effective_f(form), np.nan, np.nan, np.nan)
    else:
        for at, term in enumerate(terms):
            chi2 = statistics.sanderson_windmeijer(form, count, at)
            rows[f"Sanderson-Windmeijer F: {term}"] = tested(chi2, spare, spare)
    rows["Cragg-Donald F"] = (statistics.cragg_donald(form, count), np.nan, np.nan, np.nan)
    rows["Kleibergen-Paap F"] = tested(statistics.kleibergen_paap(form, count), spare, q)
    if q > count:
        j = statistics.hansen(form, extra.moments) if form.is_testable else np.nan
        rows["Hansen's J"] = (j, q - count, np.inf, f_tail(j / (q - count), q - count, np.inf))
    width = len(extra.controls)
    f = wald_chi2(extra.controls, extra.covariance) / width if extra.df > 0 else np.nan
    rows["Endogeneity F"] = (f, width, extra.df, f_tail(extra.shrinkage * f, width, extra.df))
    table = pd.DataFrame.from_dict(
        rows, orient="index", columns=["statistic", "df_numerator", "df_denominator", "p_value"], dtype=float
    )
    return InstrumentDiagnostics(
        table.rename_axis("test"), fit.covariance, _joined(verification, also), fit.cautions_about(terms)
    )


def _compare_specifications(r: Specification, python: Specification) -> list[Check]:
    variance = np.abs(r.covariance).max()
    return [
        close("covariance of the moments", r.moments, python.moments, np.abs(r.moments).max()),
        close("control function", r.controls, python.controls, np.sqrt(variance)),
        close("control function's covariance", r.covariance, python.covariance, variance),
        close("control function's degrees of freedom", r[3:], python[3:]),
    ]
