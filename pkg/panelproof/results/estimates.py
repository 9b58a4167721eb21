"""The contract of every result that has coefficients: a fit, an average effect or a contrast.

A result describes itself, so tables, plots, studies and commands never ask which estimator made it.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from panelproof.errors import EstimationError, UnsupportedError, listing, one_line, warn
from panelproof.formula.hypothesis import Hypothesis, Restrictions, parse_restrictions
from panelproof.formula.labels import Naming
from panelproof.formula.model import INTERCEPT
from panelproof.results.cautions import Caution
from panelproof.results.described import Described, computing
from panelproof.results.distributions import critical_value, two_sided_p
from panelproof.results.summary import Summarised, Summary, lay_out
from panelproof.results.verification import Provenance, Verification
from panelproof.results.wald import Test, refuse_singular, wald_chi2

_LIMITS = pd.Index(["conf_low", "conf_high"])
_UNVERIFIED = "verification failed"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates(Summarised, Described):
    """Estimates and their covariance, indexed by term."""

    estimator: str  # the public function that made it, such as "feols"
    title: str  # the kind of result, in words
    coef: pd.Series
    vcov: pd.DataFrame
    df: pd.Series  # of each coefficient's t test; infinite for a z test
    covariance: str  # its kind, clusters and correction, in words
    verification: Verification
    provenance: Provenance
    collinear: tuple[str, ...] = ()  # terms that have no estimate

    # ---- Numbers ----

    @property
    def engine(self) -> str:
        return self.provenance.engine

    @property
    def nobs(self) -> int | None:
        """The number of rows behind it, where that has a meaning."""
        return None

    @property
    def coef_draws(self) -> np.ndarray | None:
        """For a posterior, the coefficients in each draw."""
        return None

    @property
    def se(self) -> pd.Series:
        # A variance of zero can round to below it. There is a caution for that, and the error is NaN.
        with np.errstate(invalid="ignore"):
            return self._series(np.sqrt(self.vcov.to_numpy().diagonal()), "std_error")

    @property
    def statistic(self) -> pd.Series:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._series(self.coef.to_numpy() / self._testable_se, "statistic")

    @property
    def pvalue(self) -> pd.Series:
        return self._series(two_sided_p(self.statistic.to_numpy(), self.df.to_numpy()), "p_value")

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        margin = critical_value(level, self.df.to_numpy()) * self._testable_se
        coef = self.coef.to_numpy()
        return pd.DataFrame(np.column_stack([coef - margin, coef + margin]), self.coef.index, _LIMITS.copy())

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each term.

        Args:
            level: The confidence level.
            exponentiate: Give rate or odds ratios. As in R's broom, the estimate and its interval are
                exponentiated, and the standard error stays on the log scale.
        """
        # From arrays: aligning pandas objects would take longer than a small fit.
        columns = {each.name: each.to_numpy() for each in (self.coef, self.se, self.statistic, self.pvalue)}
        columns["conf_low"], columns["conf_high"] = self.conf_int(level).to_numpy().T
        if exponentiate:
            columns |= {name: np.exp(columns[name]) for name in ("estimate", "conf_low", "conf_high")}
        return pd.DataFrame({"term": self.coef.index} | columns)

    def statistics(self) -> dict[str, float]:
        """Measures of fit, by name."""
        return {}

    # ---- Cautions ----

    @cached_property
    def cautions(self) -> tuple[Caution, ...]:
        """What a reader must know about these numbers. Each has `.terms` and `.text`."""
        return (*self._first_cautions, *self._costly_cautions())

    def cautions_about(self, shown: Collection[str]) -> tuple[Caution, ...]:
        """Those that apply where only these terms and statistics are shown."""
        return tuple(filter(None, (caution.about(shown) for caution in self.cautions)))

    @property
    def failures(self) -> list[str]:
        """Why the numbers must not be used, such as "not converged". Empty for a sound result."""
        return list(dict.fromkeys(caution.failure for caution in self._first_cautions if caution.is_failure))

    def give_warnings(self) -> None:
        """For an estimator to call, once, on the result that it is about to return."""
        for caution in self._first_cautions:
            if caution.is_warned:
                warn(caution.text)

    @cached_property
    def _first_cautions(self) -> tuple[Caution, ...]:
        found = tuple(self._cautions())
        if self.verification.status != "failed":
            return found
        return (Caution(f"Verification {self.verification}.", failure=_UNVERIFIED), *found)

    def _cautions(self) -> Iterator[Caution]:
        """Those that need no further computing. Only these can warn, fail or withhold a test."""
        yield from ()

    def _costly_cautions(self) -> Iterator[Caution]:
        """Those that are worked out only when someone looks."""
        yield from ()

    @cached_property
    def _untestable(self) -> np.ndarray:
        withheld = [
            term for caution in self._first_cautions if caution.withholds_tests for term in caution.terms
        ]
        return self.coef.index.isin(withheld) if withheld else np.zeros(len(self.coef), dtype=bool)

    @property
    def _testable_se(self) -> np.ndarray:
        return np.where(self._untestable, np.nan, self.se.to_numpy())

    # ---- Tests ----

    @property
    def can_bootstrap(self) -> bool:
        return False

    def restrictions(self, hypothesis: Hypothesis) -> Restrictions:
        """A hypothesis as a matrix on the coefficients."""
        return parse_restrictions(hypothesis, list(self.coef.index), self.term_spellings)

    def wald(self, hypothesis: Hypothesis | None = None, level: float = 0.95) -> Test:
        """A joint test under the result's own covariance.

        Args:
            hypothesis: Restrictions such as "a = 0, b - c = 1", or a list of terms that are all zero. A term
                may be spelt as in the formula. A factor, a column's name or a pattern such as "year::*" stands
                for all its coefficients. By default, every coefficient but the intercept.
            level: The level of the interval that a single restriction gets.
        """
        slopes = [name for name in self._terms_of_interest() if name != INTERCEPT]
        matrix, values, labels = self.restrictions(slopes if hypothesis is None else hypothesis)
        if len(withheld := self.coef.index[self._untestable & matrix.any(axis=0)]):
            raise EstimationError(
                f"There is no valid test of {listing(withheld)}, as the cautions say. Leave that out of the hypothesis."
            )
        distances = matrix @ self.coef.to_numpy() - values
        covariance = matrix @ self.vcov.to_numpy() @ matrix.T
        chi2 = wald_chi2(distances, covariance)
        if np.isnan(chi2):
            raise refuse_singular(len(values))
        shrinkage, df = self._wald_reference(matrix)
        table = pd.DataFrame({"estimate": distances, "std_error": np.sqrt(np.diag(covariance))}, index=labels)
        cautions = self.cautions_about(self.coef.index[matrix.any(axis=0)])
        statistic = shrinkage * chi2 / len(values)
        test = Test("Wald test", table, statistic, len(values), df, self.covariance, cautions=cautions)
        if len(values) > 1:
            return test
        low, high = test.conf_int(level)
        return replace(test, restrictions=table.assign(conf_low=low, conf_high=high))

    def _wald_reference(self, matrix: np.ndarray) -> tuple[float, float]:
        """The factor on the F statistic of these restrictions, and its denominator degrees of freedom."""
        involved = self.df[matrix.any(axis=0)]
        return 1.0, float((involved if len(involved) else self.df).min())

    # ---- What tables and plots ask ----

    @property
    def interval_kind(self) -> str:
        """'robust', 'model-based' or, for a posterior, 'credible'."""
        return "robust"

    @property
    def term_groups(self) -> dict[str, list[str]]:
        """The coefficients of each term: all of a factor's dummies under one name."""
        return {name: [name] for name in self.coef.index}

    @property
    def term_spellings(self) -> dict[str, list[str]]:
        """The names by which a hypothesis can choose coefficients."""
        return self.term_groups

    @property
    def term_aliases(self) -> dict[str, list[str]]:
        """Further names by which `keep=` and `drop=` can choose coefficients."""
        return {}

    @property
    def nuisance_terms(self) -> list[str]:
        """The terms that are shown only when asked for."""
        return []

    @property
    def null_value(self) -> float:
        """What each estimate is tested against."""
        return 0.0

    @property
    def ratio_name(self) -> str:
        """What an exponentiated estimate is called."""
        return "ratio"

    def outcome_mean(self) -> float:
        """Over the rows used. NaN where there is none."""
        return np.nan

    def statistic_label(self, name: str) -> str:
        return name[0].upper() + name[1:]

    def table_variances(self, naming: Naming) -> dict[str, float]:
        """The variances and covariances of random effects."""
        return {}

    def outcome_label(self, naming: Naming) -> str:
        return self.title

    def term_labels(self, naming: Naming) -> dict[str, str]:
        return {name: naming.labels.get(name, name) for name in self.coef.index}

    def table_effects(self, naming: Naming) -> list[str]:
        """The rows in which a table says Yes, such as "state fixed effects"."""
        return []

    def table_facts(self) -> dict[str, str]:
        """The rows above a table's measures of fit."""
        return {
            "Model": self.title,
            "Standard errors": one_line(self.covariance),
            "Observations": "" if self.nobs is None else f"{self.nobs:,}",
        }

    def table_tests(self) -> dict[str, str]:
        """The rows below them, such as a first stage's F."""
        return {}

    def table_notes(self) -> dict[str, str]:
        """By topic. A table gives each note once, for all the columns that share it."""
        return {}

    # ---- Text and files ----

    def describe_tests(self) -> str:
        if np.isinf(self.df).all():
            return "z (normal; infinite degrees of freedom)"
        low, high = (
            f"{df:,.0f}" if df == round(df) else f"{df:.1f}" for df in (self.df.min(), self.df.max())
        )
        return f"t with {low if low == high else f'{low} to {high}'} degrees of freedom"

    def summary(self, level: float = 0.95, exponentiate: bool = False) -> Summary:
        """The estimates, and all that is needed to know how they were made."""
        table, notes = self._summary_table(level, exponentiate), [caution.text for caution in self.cautions]
        return lay_out(self._heading(), table, self._summary_facts() | self._inference_facts(), notes)

    def sentences(self) -> Iterator[str]:
        yield from self._design_sentences()
        yield from self._inference_sentences()
        for caution in self.cautions_about(self._terms_of_interest()):
            if caution.failure != _UNVERIFIED:
                yield f"{caution.failure.upper() or 'Caution'}: {caution}"
        yield from computing(self.provenance, self.verification)

    def as_table(self) -> pd.DataFrame:
        return self.tidy().assign(cautions=self.caution_texts())

    def caution_texts(self) -> list[str]:
        """For each coefficient, the cautions that concern it."""
        return [" ".join(map(str, self.cautions_about([term]))) for term in self.coef.index]

    def as_data(self) -> dict[str, Any]:
        return {
            "estimator": self.estimator,
            "nobs": self.nobs,
            "terms": self.tidy(),
            "collinear": self.collinear,
            "covariance": self.covariance,
            "tests": self.describe_tests(),
            "vcov": self.vcov.to_numpy().tolist(),
            "statistics": self.statistics(),
            "cautions": [
                {"terms": c.terms, "text": c.text, "is_failure": c.is_failure} for c in self.cautions
            ],
            "engine": self.engine,
            "versions": self.provenance.versions,
            "verification": self.verification.as_data(),
        }

    def to_r_script(self, folder: str | os.PathLike[str], name: str = "replicate") -> Path:
        """Write a plain R script and its data, which reproduce this result without panelproof.

        The script ends by comparing its numbers with these, and stops if they differ. Only unedited
        files from an earlier call are ever replaced.

        Args:
            folder: Where to write. It is made if need be.
            name: The files' stem, so that several fits can share a folder.

        Returns:
            The script's path.
        """
        raise UnsupportedError(f"A result of {self.estimator} has no R script.")

    def _terms_of_interest(self) -> list[str]:
        hidden = self.nuisance_terms
        return [name for term, names in self.term_groups.items() if term not in hidden for name in names]

    def _heading(self) -> str:
        return self.title

    def _summary_table(self, level: float, exponentiate: bool) -> pd.DataFrame:
        table = self.tidy(level, exponentiate).set_index("term")
        return table.rename(columns={"estimate": "exp(estimate)"}) if exponentiate else table

    def _summary_facts(self) -> dict[str, str]:
        """Of the sample and the model. An empty one is left out."""
        return {"Observations": "" if self.nobs is None else f"{self.nobs:,}"}

    def _inference_facts(self) -> dict[str, str]:
        return {
            "Covariance": self.covariance,
            "Tests": self.describe_tests(),
            "Computed by": str(self.provenance),
            "Verification": str(self.verification),
        }

    def _design_sentences(self) -> Iterator[str]:
        yield f"We estimated: {self._heading()}."

    def _inference_sentences(self) -> Iterator[str]:
        yield f"Standard errors are {self.covariance}."
        yield self._tests_sentence()

    def _tests_sentence(self) -> str:
        tests = "the normal distribution" if np.isinf(self.df).all() else self.describe_tests()
        return f"Two-sided tests and intervals use {tests}."

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, index=self.coef.index, name=name)


def estimate_fields(names: Sequence[str], coef: Any, vcov: Any, df: Any) -> dict[str, Any]:
    """An engine's arrays as the fields of `Estimates` that hold them."""
    terms = pd.Index(names, name="term")
    return {
        "coef": pd.Series(coef, index=terms, name="estimate", dtype=float),
        "vcov": pd.DataFrame(vcov, index=terms, columns=terms),
        "df": pd.Series(df, index=terms, name="df", dtype=float),
    }
