"""Results that are functions of another result's coefficients."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from panelproof.errors import UnsupportedError, check_level, joined
from panelproof.formula.hypothesis import Hypothesis, TermNames
from panelproof.formula.labels import Naming
from panelproof.results.cautions import Caution
from panelproof.results.combining import evaluate_combinations
from panelproof.results.described import computing
from panelproof.results.estimates import Estimates, estimate_fields
from panelproof.results.wald import Test

_DELTA = "; by the delta method"


class Combinable(Estimates):
    """Estimates from which others can be derived."""

    def combine(self, expressions: str | Sequence[str] | Mapping[str, str]) -> "Derived":
        """Smooth functions of the coefficients, by the delta method or, for a posterior, in every draw.

        The result is tested against zero, and keeps the cautions of the terms that it uses.

        Args:
            expressions: Such as {"turning point": "-age / (2 * `I(age^2)`)"}, or the text without a name.
                It may use + - * / ^, log, log2, log10, log1p, exp, sqrt, abs, asinh, plogis and pnorm.
        """
        terms = TermNames(list(self.coef.index), self.term_spellings)
        found = evaluate_combinations(expressions, terms, self.coef.to_numpy(), self.coef_draws)
        return Derived(
            estimator="combine",
            title="Functions of the coefficients",
            definitions=tuple(found.texts.values()),
            **derived_fields(
                self, list(found.texts), found.values, found.jacobian, is_median=not found.is_linear
            ),
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Derived(Combinable):
    """Functions of another result's coefficients, with its tests, draws and cautions carried over."""

    source: Estimates
    jacobian: np.ndarray  # a row for each estimate, and a column for each of the source's coefficients
    draws: pd.DataFrame | None = None  # where the source is a posterior
    is_median: bool = False  # of the draws, where they may have no mean
    definitions: tuple[str, ...] = ()  # of each estimate, as the user wrote it

    @property
    def nobs(self) -> int | None:
        return self.source.nobs

    @property
    def coef_draws(self) -> np.ndarray | None:
        return None if self.draws is None else self.draws.to_numpy()

    @property
    def pvalue(self) -> pd.Series:
        """From a posterior, twice the probability of the less likely sign."""
        if (draws := self.coef_draws) is None:
            return super().pvalue
        rarer = np.minimum((draws >= self.null_value).sum(axis=0), (draws <= self.null_value).sum(axis=0))
        return self._series(np.minimum(1, 2 * (rarer + 1) / (len(draws) + 1)), "p_value").mask(
            self._untestable
        )

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        if (draws := self.coef_draws) is None:
            return super().conf_int(level)
        tail = (1 - check_level(level)) / 2
        low, high = np.quantile(np.where(self._untestable, np.nan, draws), [tail, 1 - tail], axis=0)
        return pd.DataFrame({"conf_low": low, "conf_high": high}, index=self.coef.index)

    def wald(self, hypothesis: Hypothesis | None = None, level: float = 0.95) -> Test:
        if self.draws is not None:
            raise UnsupportedError("A posterior has no Wald test. Take probabilities from the .draws.")
        return super().wald(hypothesis, level)

    def _wald_reference(self, matrix: np.ndarray) -> tuple[float, float]:
        return self.source._wald_reference(matrix @ self.jacobian)

    def _cautions(self) -> Iterator[Caution]:
        return self._carried_over(self.source._cautions())

    def _costly_cautions(self) -> Iterator[Caution]:
        return self._carried_over(self.source._costly_cautions())

    def _carried_over(self, cautions: Iterable[Caution]) -> Iterator[Caution]:
        for caution in cautions:
            if caution.statistics:
                continue
            affected = self.jacobian[:, self.source.coef.index.isin(caution.terms)].any(axis=1)
            if affected.any():
                yield Caution(
                    f"{caution.text} This carries over to {{terms}}.",
                    tuple(self.coef.index[affected]),
                    withholds_tests=caution.withholds_tests,
                    failure=caution.failure,
                )
            elif caution.is_failure or not caution.terms:
                yield Caution(caution.text, failure=caution.failure)

    @property
    def interval_kind(self) -> str:
        return self.source.interval_kind

    def outcome_label(self, naming: Naming) -> str:
        return self.source.outcome_label(naming)

    def table_effects(self, naming: Naming) -> list[str]:
        return self.source.table_effects(naming)

    def table_facts(self) -> dict[str, str]:
        return self.source.table_facts() | {"Estimates": self.title}

    def table_notes(self) -> dict[str, str]:
        return self.source.table_notes()

    def describe_tests(self) -> str:
        if self.draws is None:
            return super().describe_tests()
        return f"posterior tail probabilities, beside {self._centres()}"

    def sentences(self) -> Iterator[str]:
        yield from self._design_sentences()
        yield from self._inference_sentences()
        for caution in self._own_cautions():
            yield f"{caution.failure.upper() or 'Caution'}: {caution}"
        yield from self._computing_sentences()

    def cited_works(self) -> dict[str, str]:
        return self.source.cited_works() | super().cited_works()

    def _own_cautions(self) -> list[Caution]:
        return [*self._cautions(), *self._costly_cautions()]

    def _summary_facts(self) -> dict[str, str]:
        return {"From": self.source._heading()} | super()._summary_facts() | self._definitions()

    def _centres(self) -> str:
        return "posterior medians" if self.is_median else "posterior means"

    def _definitions(self) -> dict[str, str]:
        pairs = zip(self.coef.index, self.definitions, strict=False)
        return {"Definitions": "; ".join(f"{name} = {text}" for name, text in pairs if name != text)}

    def _inference_facts(self) -> dict[str, str]:
        facts = super()._inference_facts()
        return facts | {"Verification": f"of the fit alone: {self.verification}"}

    def _design_sentences(self) -> Iterator[str]:
        yield from self.source._design_sentences()
        yield from self.source._inference_sentences()
        yield from self._derivation_sentences()

    def _derivation_sentences(self) -> Iterator[str]:
        yield f"From its coefficients we computed {joined(self.definitions)}."

    def _inference_sentences(self) -> Iterator[str]:
        if self.draws is not None:
            yield f"These were computed in every draw, and are given as {self._centres()}."
        else:
            yield "Their standard errors are by the delta method, with analytic derivatives."
            if not self.df.isin(self.source.df).all():
                yield f"Their tests use {self.describe_tests()}."

    def _computing_sentences(self) -> Iterator[str]:
        yield "That step ran in Python alone, and what follows concerns the fit."
        yield from computing(self.provenance, self.verification)


def delta_covariance(jacobian: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """A coefficient that has no variance spoils only the estimates that depend on it."""
    spread = jacobian @ np.nan_to_num(covariance) @ jacobian.T
    unknown = jacobian[:, np.isnan(np.diag(covariance))].any(axis=1)
    spread[unknown] = spread[:, unknown] = np.nan
    return (spread + spread.T) / 2


def derived_fields(
    source: Estimates,
    names: Sequence[str],
    values: np.ndarray,
    jacobian: np.ndarray,
    vcov: np.ndarray | None = None,
    is_median: bool = False,
) -> dict[str, Any]:
    """The fields of `Derived`. From a posterior, `values` has a row for each draw.

    `vcov` is needed only where more than the source's coefficients is uncertain.
    """
    if values.ndim == 2:
        centres = np.median(values, axis=0) if is_median else values.mean(axis=0)
        fields = estimate_fields(names, centres, np.atleast_2d(np.cov(values.T)), np.inf)
        fields |= {"draws": pd.DataFrame(values, columns=list(names)), "covariance": source.covariance}
        fields["is_median"] = is_median
    else:
        df = [source._wald_reference(row[None])[1] if row.any() else source.df.min() for row in jacobian]
        vcov = delta_covariance(jacobian, source.vcov.to_numpy()) if vcov is None else vcov
        fields = estimate_fields(names, values, vcov, df)
        fields["covariance"] = source.covariance.removesuffix(_DELTA) + _DELTA
    return fields | {
        "source": source,
        "jacobian": jacobian,
        "verification": source.verification,
        "provenance": source.provenance,
    }
