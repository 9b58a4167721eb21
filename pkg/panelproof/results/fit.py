"""Estimates that come from a model and its sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from panelproof.errors import counted, joined, listing, one_line, warn
from panelproof.formula.labels import Labeller, Naming
from panelproof.formula.model import INTERCEPT, BoundModel, ColumnKey
from panelproof.formula.parser import parse
from panelproof.formula.spellings import other_spellings
from panelproof.formula.syntax import column_names
from panelproof.results.derived import Combinable
from panelproof.results.estimates import estimate_fields
from panelproof.results.families import FAMILIES

_MAKETABLES_STATISTICS = {
    "r2": "R²",
    "adj_r2": "adjusted R²",
    "r2_within": "within R²",
    "pseudo_r2": "pseudo R²",
    "ll": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Combinable):
    """A model's coefficients, under R's term names."""

    model: BoundModel
    family: str
    link: str
    keys: tuple[ColumnKey, ...]  # the design column behind each coefficient
    used: np.ndarray  # a mask over the rows of the data
    dropped: dict[str, int]  # rows, by reason

    @property
    def formula(self) -> str:
        return self.model.spec.text

    @property
    def nobs(self) -> int:
        return int(np.count_nonzero(self.used))

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        """For each of the model's clusterings."""
        return ()

    @property
    def n_clusters(self) -> int | None:
        """Of two ways, the smaller number."""
        return min(self.cluster_counts, default=None)

    @property
    def short_name(self) -> str:
        """Such as "GEE". Empty for a plain regression."""
        return ""

    @property
    def effect_dummies(self) -> dict[str, int]:
        """The factors that stand for fixed effects, and their variables."""
        return {}

    @property
    def term_groups(self) -> dict[str, list[str]]:
        """The coefficients of each term of the formula: all of a factor's dummies under one name."""
        groups: dict[str, list[str]] = {}
        for key, name in zip(self.keys, self.coef.index, strict=True):
            groups.setdefault(self.model.term_name(key), []).append(name)
        return groups

    @cached_property
    def term_spellings(self) -> dict[str, list[str]]:
        return other_spellings(self.model, self.coef.index, self.keys) | self.term_groups

    @property
    def term_aliases(self) -> dict[str, list[str]]:
        """A column of the data stands for the main effects that are built from it."""
        found: dict[str, list[str]] = {}
        for name, key in zip(self.coef.index, self.keys, strict=True):
            if len(key) == 1:
                for column in column_names(parse(self.model.variables[key[0][0]].term)):
                    found.setdefault(column, []).append(name)
        return found

    @property
    def nuisance_terms(self) -> list[str]:
        return [*self.effect_dummies, INTERCEPT] if self.effect_dummies else []

    def give_warnings(self) -> None:
        """First, of columns and rows that went for a reason that the user may not expect."""
        if self.collinear:
            others = "the fixed effects or earlier terms" if self.model.fixed_effects else "earlier terms"
            warn(f"Dropped {listing(self.collinear)}: collinear with {others}, so there is no estimate.")
        for reason, count in self.dropped.items():
            if reason.startswith("not finite: "):
                warn(
                    f"Dropped {count:,} rows where {reason.removeprefix('not finite: ')} is infinite or undefined."
                )
        super().give_warnings()

    @property
    def ratio_name(self) -> str:
        ratio = FAMILIES[self.family].link(self.link).ratio
        return f"{ratio} ratio" if ratio else "exponentiated coefficient"

    def outcome_label(self, naming: Naming) -> str:
        return Labeller(self.model, naming).outcome()

    def term_labels(self, naming: Naming) -> dict[str, str]:
        return Labeller(self.model, naming).coefficients(self.coef.index, self.keys)

    def table_effects(self, naming: Naming) -> list[str]:
        words = Labeller(self.model, naming)
        fixed = [
            *map(words.grouping, self.model.fixed_effects),
            *map(words.variable, self.effect_dummies.values()),
        ]
        absorbed = [f"{label} fixed effects" for label in fixed]
        absorbed += [f"Slopes of {label}" for label in words.varying_slopes()]
        return absorbed + [
            f"Random {kind} by {words.grouping(block.grouping)}"
            for block in self.model.random_effects
            for kind in words.random_effects(block)
        ]

    def table_facts(self) -> dict[str, str]:
        errors = self._covariance_name()
        if self.model.clusters:
            errors += " by " + " and ".join(way.label for way in self.model.clusters)
        return {
            "Model": self.title,
            "Standard errors": one_line(errors),
            "Clusters": " and ".join(f"{count:,}" for count in self.cluster_counts),
            "Observations": f"{self.nobs:,}",
        }

    def table_notes(self) -> dict[str, str]:
        return super().table_notes() | {
            "Weights": self.model.options["weights"] or "",
            "Subset": self.model.sample_name or self.model.options.get("subset") or "",
            "Offset": " + ".join(self.model.variables[v].label for v in self.model.offsets),
        }

    def as_data(self) -> dict[str, Any]:
        return {"formula": self.formula, "dropped": self.dropped} | super().as_data()

    def _covariance_name(self) -> str:
        """In a word, such as "CR1"."""
        return "model"

    def _method_name(self) -> str:
        """What follows "We modelled the outcome by"."""
        return self.title[0].lower() + self.title[1:]

    def _heading(self) -> str:
        return f"{self.title}: {self.formula}"

    def _summary_facts(self) -> dict[str, str]:
        model, reasons = (
            self.model,
            ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items()),
        )
        return super()._summary_facts() | {
            "Dropped": f"{counted(sum(self.dropped.values()), 'row')}: {reasons}" if reasons else "no rows",
            "Collinear": ", ".join(self.collinear) + " (dropped)" if self.collinear else "",
            "Weights": "" if model.weights is None else model.variables[model.weights].label,
            "Time step": str(model.source.grid) if model.has_shifts() else "",
        }

    def _design_sentences(self) -> Iterator[str]:
        model, words = self.model, Labeller(self.model)
        yield f"We modelled {words.outcome()} by {self._method_name()}. The formula was {self.formula}."
        yield from self._effects_sentences(words)
        if model.weights is not None:
            yield f"Rows were weighted by {words.variable(model.weights)}."
        if model.offsets:
            yield f"The offset is {' + '.join(map(words.variable, model.offsets))}."
        if model.has_shifts():
            yield f"Lags, leads and differences follow the calendar (time step: {model.source.grid}), not the rows."
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in self.dropped.items())
        dropped = (
            f", after dropping {counted(sum(self.dropped.values()), 'row')} ({reasons})" if reasons else ""
        )
        yield f"The sample has {counted(self.nobs, 'observation')}{dropped}."
        if self.collinear:
            yield f"Omitted as collinear: {joined(self.collinear)}."

    def _effects_sentences(self, words: Labeller) -> Iterator[str]:
        for block in self.model.random_effects:
            yield f"It has a random {joined(words.random_effects(block))} for each {words.grouping(block.grouping)}."

    # maketables renders any object that has the members below.

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        return self.tidy().set_index("term").set_axis(["b", "se", "t", "p", "ci95l", "ci95u"], axis=1)

    @property
    def __maketables_depvar__(self) -> str:
        return self.model.variables[self.model.response].label

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(one.label for one in self.model.fixed_effects + self.model.varying_slopes) or None

    @property
    def __maketables_var_labels__(self) -> dict[str, str] | None:
        return self.model.source.labels or None

    @property
    def __maketables_vcov_info__(self) -> dict[str, Any]:
        clusters = "+".join(grouping.label for grouping in self.model.clusters)
        return {"vcov_type": self.covariance, "clustervar": clusters or None}

    def __maketables_stat__(self, key: str) -> Any:
        facts = {
            "N": self.nobs,
            "n_clusters": self.n_clusters,
            "se_type": self.covariance,
            "verification": self.verification.status,
        }
        return facts[key] if key in facts else self.statistics().get(_MAKETABLES_STATISTICS.get(key, key))


def coefficient_fields(
    model: BoundModel, keys: Sequence[ColumnKey], coef: Any, vcov: Any, df: Any
) -> dict[str, Any]:
    """An engine's arrays as the fields of `Fit` that hold them."""
    return {"model": model, "keys": tuple(keys), **estimate_fields(model.column_names(keys), coef, vcov, df)}
