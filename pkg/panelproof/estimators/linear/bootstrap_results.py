"""The results of a wild cluster bootstrap."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from panelproof.errors import OptionError, PanelproofError, did_you_mean, joined
from panelproof.estimators.linear.draws import Draws
from panelproof.results.described import Described, computing
from panelproof.results.estimates import Estimates
from panelproof.results.fit import Fit
from panelproof.results.second_tests import SecondTest
from panelproof.results.summary import Summarised, Summary, lay_out
from panelproof.results.verification import Provenance, Verification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WEIGHTS = {
    "rademacher": "Rademacher weights",
    "webb": "six-point weights (Webb 2014)",
    "mammen": "two-point weights (Mammen 1993)",
}
_WORKS = {
    "Davidson and MacKinnon 2010": "Davidson R, MacKinnon JG (2010). Wild bootstrap tests for IV regression. "
    "Journal of Business & Economic Statistics, 28(1), 128-144.",
}
_EFFICIENT = "Each draw also resampled the first stage, with the same weights (Davidson and MacKinnon 2010)."


def _draws_sentence(draws: Draws, cluster: str) -> str:
    which = (
        f"all {draws.count:,} possible draws"
        if draws.enumerated
        else f"{draws.count:,} draws (seed {draws.seed})"
    )
    return f"It used {which} of {_WEIGHTS[draws.kind]} for the {draws.n_clusters:,} clusters of {cluster}."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bootstrap(SecondTest):
    """The test of one restriction. `p_value` is the share of draws whose |t| exceeds the observed one."""

    std_error: float  # CR1, or CR3 in variants 13 and 33
    conf_int: tuple[float, float]
    level: float
    curve: pd.Series  # the p-value under each of a range of nulls
    impose_null: bool
    variant: str
    draws: Draws
    cluster: str
    is_instrumented: bool = False

    works: ClassVar[Mapping[str, str]] = _WORKS

    @property
    def statistic(self) -> float:
        return (self.estimate - self.null) / self.std_error

    @property
    def implementation(self) -> str:
        """What ran: "fwildclusterboot", "panelproof's R code" or "the Python engine"."""
        return self.provenance.implementation

    @property
    def monte_carlo_error(self) -> float:
        """The standard error of the p-value from seed to seed."""
        return (
            0.0
            if self.draws.enumerated
            else float(np.sqrt(self.p_value * (1 - self.p_value) / self.draws.count))
        )

    @property
    def resolution(self) -> float:
        draws = self.draws
        if draws.kind == "rademacher" and not self.is_instrumented:  # flipping every sign gives the same |t|
            return 1 / min(draws.count, 2 ** (draws.n_clusters - 1))
        return 1 / draws.count

    def table_note(self) -> str:
        return (
            f"p-values of the {'restricted' if self.impose_null else 'unrestricted'} wild cluster bootstrap by "
            f"{self.cluster} (variant {self.variant}, {self.draws.count:,} draws of {self.draws.kind.title()} weights)"
        )

    def is_of(self, estimates: Estimates) -> bool:
        if not isinstance(estimates, Fit) or self.cluster not in [
            way.label for way in estimates.model.clusters
        ]:
            return False
        try:
            contrast = estimates.restrictions(
                self.term if self.term in estimates.coef else f"{self.term} = 0"
            )[0][0]
        except PanelproofError:
            return False
        return bool(abs(contrast @ estimates.coef - self.estimate) <= 1e-5 * self.std_error)

    def sentences(self) -> Iterator[str]:
        return Bootstraps((self,)).sentences()

    def tidy(self) -> pd.DataFrame:
        return Bootstraps((self,)).tidy()

    def as_table(self) -> pd.DataFrame:
        return self.tidy()

    def as_data(self) -> dict[str, Any]:
        return Bootstraps((self,)).as_data()

    def figures(self) -> list["Figure"]:
        return Bootstraps((self,)).figures()

    def summary(self) -> Summary:
        return Bootstraps((self,)).summary()

    def plot(self) -> "Figure":
        """The p-value under each null, with the interval where it lies above the level."""
        return Bootstraps((self,)).plot()


@dataclass(frozen=True, eq=False, repr=False)
class Bootstraps(Summarised, Described):
    """Separate tests of several restrictions, on the same draws. Index it by term."""

    results: tuple[Bootstrap, ...]

    works: ClassVar[Mapping[str, str]] = _WORKS

    def __iter__(self) -> Iterator[Bootstrap]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, term: str) -> Bootstrap:
        by_term = {result.term: result for result in self}
        if term not in by_term:
            raise OptionError(f"{term!r} was not bootstrapped. {did_you_mean(term, by_term)}")
        return by_term[term]

    @property
    def p_value(self) -> pd.Series:
        return self.tidy().set_index("term")["p_value"]

    @property
    def conf_int(self) -> pd.DataFrame:
        return self.tidy().set_index("term")[["conf_low", "conf_high"]]

    @property
    def verification(self) -> Verification:
        unchecked = [result.verification for result in self if not result.verification.checks]
        checks = tuple(check for result in self for check in result.verification.checks)
        return unchecked[0] if unchecked else Verification(self.results[0].verification.checker, checks)

    def tidy(self) -> pd.DataFrame:
        rows = [(r.term, r.estimate, r.std_error, r.statistic, r.p_value, *r.conf_int) for r in self]
        return pd.DataFrame(
            rows, columns=["term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
        )

    def as_table(self) -> pd.DataFrame:
        return self.tidy()

    def as_data(self) -> dict[str, Any]:
        first = self.results[0]
        return {
            "terms": self.tidy(),
            "draws": first.draws.count,
            "seed": first.draws.seed,
            "implementation": first.implementation,
            "verification": self.verification.as_data(),
        }

    def figures(self) -> list["Figure"]:
        return [self.plot()] if len(self.results[0].curve) else []

    def sentences(self) -> Iterator[str]:
        first = self.results[0]
        nulls = joined(f"{test.term} = {test.null:g}" for test in self)
        yield (
            f"We tested {nulls} by the wild cluster bootstrap (Cameron et al. 2008), with the null "
            f"{'imposed' if first.impose_null else 'not imposed'}, in variant {first.variant} (MacKinnon et al. 2023)."
        )
        yield _draws_sentence(first.draws, first.cluster)
        if first.is_instrumented:
            yield _EFFICIENT
        yield "A p-value is the share of draws whose absolute t statistic exceeds the observed one."
        if len(first.curve):
            yield f"The {100 * first.level:g}% interval holds the nulls that this test does not reject."
        yield from computing(first.provenance, self.verification)

    def summary(self) -> Summary:
        first, table = self.results[0], self.tidy().set_index("term").dropna(axis=1, how="all")
        draws = first.draws
        table.insert(1, "null", [f"{result.null:g}" for result in self])
        error = max(result.monte_carlo_error for result in self)
        how = (
            "all that are possible"
            if draws.enumerated
            else f"seed {draws.seed}; Monte Carlo error of p up to {error:.2g}"
        )
        facts = {
            "Method": f"{'restricted' if first.impose_null else 'unrestricted'}, variant {first.variant}",
            "Weights": f"{draws.kind.title()}, by {first.cluster} ({draws.n_clusters:,} clusters)",
            "Draws": f"{draws.count:,}; {how}",
            **({"Interval": f"{first.level:.4g} level, by inverting the test"} if len(first.curve) else {}),
            "Computed by": "; ".join(dict.fromkeys(str(result.provenance) for result in self)),
            "Verification": str(self.verification),
        }
        return lay_out("Wild cluster bootstrap", table, facts, self._notes())

    def _notes(self) -> list[str]:
        draws, notes = self.results[0].draws, []
        step = self.results[0].resolution
        if draws.kind == "rademacher" and draws.n_clusters <= 12:
            distinct = 2 ** (draws.n_clusters if self.results[0].is_instrumented else draws.n_clusters - 1)
            notes.append(
                f"The p-value is coarse: {draws.n_clusters} clusters give only {distinct:,} distinct values of |t|, "
                f'so it moves in steps of {1 / distinct:.2g}. weights="webb" makes it finer.'
            )
        if any(result.p_value == 0 for result in self):
            notes.append(
                f"A p-value of 0 means that no draw exceeded the observed |t|: report it as p <= {step:.2g}."
            )
        return notes

    def plot(self) -> "Figure":
        from panelproof.estimators.linear.plots import plot_p_curves

        if not len(self.results[0].curve):
            raise OptionError(
                "The p-value curve comes with the interval. Run the bootstrap with conf_int=True."
            )
        return plot_p_curves({r.term: r.curve for r in self.results[:12]}, self.tidy(), self.results[0].level)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JointBootstrap(Summarised, Described):
    """The test of several restrictions at once. `p_value` is the share of draws whose F exceeds the observed one."""

    restrictions: pd.DataFrame  # each left side less its right, and its CR1 standard error
    statistic: float
    p_value: float
    impose_null: bool
    draws: Draws
    cluster: str
    is_instrumented: bool
    verification: Verification
    provenance: Provenance

    works: ClassVar[Mapping[str, str]] = _WORKS

    def tidy(self) -> pd.DataFrame:
        row = {"statistic": self.statistic, "restrictions": len(self.restrictions), "p_value": self.p_value}
        return pd.DataFrame([row])

    def as_table(self) -> pd.DataFrame:
        return self.tidy()

    def sentences(self) -> Iterator[str]:
        yield (
            f"We tested {joined(self.restrictions.index)} jointly by the wild cluster bootstrap of the Wald statistic "
            f"(Cameron et al. 2008), with the null {'imposed' if self.impose_null else 'not imposed'}."
        )
        yield _draws_sentence(self.draws, self.cluster)
        if self.is_instrumented:
            yield _EFFICIENT
        yield from computing(self.provenance, self.verification)

    def summary(self) -> Summary:
        draws = self.draws
        chance = f"p = {self.p_value:.4g}" if self.p_value else "which no draw exceeds"
        facts = {
            "Test": f"F = {self.statistic:.4g}, {chance}",
            "Method": "restricted" if self.impose_null else "unrestricted",
            "Weights": f"{draws.kind.title()}, by {self.cluster} ({draws.n_clusters:,} clusters)",
            "Draws": f"{draws.count:,}; {'all that are possible' if draws.enumerated else f'seed {draws.seed}'}",
            "Computed by": str(self.provenance),
            "Verification": str(self.verification),
        }
        return lay_out("Wild cluster bootstrap of a joint hypothesis", self.restrictions, facts)
