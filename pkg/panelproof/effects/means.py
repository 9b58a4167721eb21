"""Adjusted means, and contrasts among them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from panelproof.effects.averaging import compute, read_options
from panelproof.effects.comparing import RATIOS, compare, needs_median, result_fields, spelt, within
from panelproof.effects.inputs import Inputs, check_count, crossed, listed
from panelproof.effects.multiplicity import ADJUSTMENTS, adjusted_critical_value, adjusted_p
from panelproof.effects.records import Average, Averaged
from panelproof.effects.results import Effects
from panelproof.errors import OptionError, check_choice, did_you_mean, joined
from panelproof.estimators.common.fit import RegressionFit
from panelproof.formula.model import spell_level

_MOST_VALUES = 20  # of a numeric column, before at= must choose among them
_TITLES = {"difference": "Differences", "ratio": "Ratios", "log_ratio": "Log ratios"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Contrasts(Effects):
    """Comparisons of adjusted means. Its p-values and intervals are adjusted for multiplicity."""

    adjust: str
    families: np.ndarray  # for each contrast, the number of the family within which it is adjusted

    @property
    def pvalue(self) -> pd.Series:
        if self.draws is not None:
            return super().pvalue
        found, statistics, df = np.empty(len(self.coef)), self.statistic.to_numpy(), self.df.to_numpy()
        for own, n_means in self._families():
            found[own] = adjusted_p(self.adjust, statistics[own], df[own], n_means)
        return self._series(found, "p_value")

    def _critical_values(self, level: float) -> np.ndarray:
        found = np.empty(len(self.coef))
        for own, n_means in self._families():
            found[own] = adjusted_critical_value(self.adjust, level, self.df.to_numpy()[own], n_means)
        return found

    def _families(self) -> Iterator[tuple[np.ndarray, int]]:
        """Each one's contrasts and, were they all the pairs, its number of means."""
        for family in np.unique(self.families):
            own = self.families == family
            yield own, round((1 + np.sqrt(1 + 8 * own.sum())) / 2)

    def _adjustment(self) -> str:
        largest = np.bincount(self.families).max()
        if largest == 1 or self.adjust == "none":
            return "not adjusted for multiplicity"
        scope = f"within each {joined(self.grid)}" if self.families.any() else f"for {largest} contrasts"
        return f"adjusted {scope} by {ADJUSTMENTS[self.adjust]}"

    def table_notes(self) -> dict[str, str]:
        return super().table_notes() | {"P-values and intervals": self._adjustment()}

    def _inference_facts(self) -> dict[str, str]:
        return super()._inference_facts() | {"Tests": f"{self.describe_tests()}; {self._adjustment()}"}

    def _inference_sentences(self) -> Iterator[str]:
        yield from super()._inference_sentences()
        yield f"P-values and intervals are {self._adjustment()}."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Means(Effects):
    """The result of `means`."""

    contrast_vcov: np.ndarray  # as `vcov`, but never with the variation among clusters

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Cut to the means that the link allows, which loses no coverage."""
        interval = super().conf_int(level)
        if self.scale == "link" or self.source.link == "identity":
            return interval
        return interval.clip(0, 1 if self.source.family == "binomial" else None)

    def contrasts(
        self,
        of: str | None = None,
        *,
        reference: Any = None,
        consecutive: bool = False,
        effect: str = "difference",
        adjust: str | None = None,
        jointly: bool = False,
    ) -> Contrasts:
        """Each later level of one column against each earlier one, at each value of the other columns.

        Args:
            of: A column of `by` or `at`. By default the first.
            reference: Compare each level only with this one.
            consecutive: Compare each level only with the one before.
            effect: "difference", "ratio" or "log_ratio".
            adjust: "tukey", "sidak", "holm", "bonferroni" or "none". By default Tukey's method for all
                pairs, and otherwise Šidák's.
            jointly: Adjust for all the contrasts at once, and not within each value of the other columns.
        """
        of = check_choice("of", self.grid.columns[0] if of is None else of, list(self.grid))
        effect = check_choice("effect", effect, _TITLES)
        if effect in RATIOS and self.scale == "link":
            raise OptionError("On the link's scale, take differences, and show them with exponentiate=True.")
        if consecutive and reference is not None:
            raise OptionError("Give reference= or consecutive=True, not both.")
        adjust = self._choose_adjustment(adjust, reference is None and not consecutive and not jointly)
        levels = [spell_level(value) for value in self.grid[of]]
        if reference is not None and spell_level(reference) not in levels:
            raise OptionError(
                f"{of} has no level {reference!r}. {did_you_mean(reference, dict.fromkeys(levels))}"
            )
        settings = [{c: self.grid[c].iloc[at] for c in self.grid if c != of} for at in range(len(levels))]
        members: dict[str, list[int]] = {}
        for at, setting in enumerate(settings):
            members.setdefault(spelt(setting), []).append(at)
        pairs, families = [], []
        for family, own in enumerate(members.values()):
            if reference is not None:
                bases = [at for at in own if levels[at] == spell_level(reference)]
                chosen = [(base, at) for base in bases for at in own if at != base]
            else:
                chosen = list(itertools.pairwise(own) if consecutive else itertools.combinations(own, 2))
            pairs += [(later, earlier) for earlier, later in chosen]
            families += [0 if jointly else family] * len(chosen)
            check_count(len(pairs))
        if not pairs:
            raise OptionError(f"There are no two values of {of} to compare. Give more in at=.")
        values = self.coef.to_numpy() if self.draws is None else self.draws.to_numpy()
        averaged = Averaged(values, self.jacobian, self.contrast_vcov, np.ones(len(levels), dtype=bool))
        contrasts = [f"{levels[first]} vs {levels[second]}" for first, second in pairs]
        places = [settings[first] for first, _ in pairs]
        names = [within(*each) for each in zip(contrasts, places, strict=True)]
        found = result_fields(
            self.source,
            compare(averaged, pairs, effect),
            names,
            places,
            [(of, each) for each in contrasts],
            is_median=needs_median(self.source, self.scale, effect),
        )
        kept = ("verification", "provenance", "scale", "effects", "n_averaged")
        return Contrasts(
            estimator="contrasts",
            title=f"{_TITLES[effect]} of adjusted means",
            effect=effect,
            method=f"{self.method} We report their {_TITLES[effect].lower()} between values of {of}.",
            adjust=adjust,
            families=np.array(families),
            **found | {name: getattr(self, name) for name in kept},
        )

    def _choose_adjustment(self, adjust: str | None, has_all_pairs: bool) -> str:
        if self.draws is not None:
            if adjust is not None and check_choice("adjust", adjust, ADJUSTMENTS) != "none":
                raise OptionError("A posterior's intervals are not adjusted. Leave out adjust=.")
            return "none"
        if adjust is None:
            return "tukey" if has_all_pairs else "sidak"
        adjust = check_choice("adjust", adjust, ADJUSTMENTS)
        if adjust == "tukey" and not has_all_pairs:
            raise OptionError("Tukey's method is for all pairs of one set of means. Use 'sidak' or 'holm'.")
        return adjust

    def _summary_table(self, level: float, exponentiate: bool) -> pd.DataFrame:
        # That a mean is zero is seldom a hypothesis.
        return super()._summary_table(level, exponentiate).drop(columns=["statistic", "p_value"])


def means(
    fit: RegressionFit,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    *,
    weights: str = "observed",
    scale: str = "response",
    effects: str = "population",
    contrasts: str | None = None,
    verify: bool = True,
) -> Any:
    """The average prediction if every row had each combination of some columns' values.

    Args:
        fit: A fit or a posterior.
        by: Columns that take each of their levels in turn.
        at: Values to take in place of a column's levels, such as {"age": [30, 50]}.
        weights: "observed" leaves the other factors as they are in the rows. "equal" averages evenly over
            their levels, as least-squares means do.
        scale: "response" or "link".
        effects: "population" integrates random effects out. "zero" and "fitted" fix them at those values.
        contrasts: A column whose default contrasts to return in place of the means, as a study file needs.
        verify: Check the averages in R, if the fit was verified.

    Returns:
        `Means`, which has the method `contrasts`.
    """
    inputs = Inputs(fit, "means")
    scale, effects = read_options(fit, scale, effects, verify)
    given = inputs.read_at(at)
    choices = {name: given.get(name) or _levels(inputs, name) for name in listed("by", by)} | given
    if not choices:
        raise OptionError('Say which means you want, as in by="arm" or at={"age": [30, 50]}.')
    evened = {}
    if check_choice("weights", weights, ("observed", "equal")) == "equal":
        others = [name for name in inputs.regressors() if name not in choices and inputs.is_discrete(name)]
        evened = {name: inputs.levels(name) for name in others}
    settings = crossed(choices)
    averages = [Average(inputs.scenario(setting)) for setting in crossed(choices | evened)]
    everyone = inputs.subgroups([], scale)[0]
    averaged, level_vcov, fields = compute(
        fit, averages, everyone, scale=scale, effects=effects, verify=verify, levels=True
    )
    each = len(averages) // len(settings)
    evenly = np.kron(np.eye(len(settings)), np.full(each, 1 / each))
    averaged = averaged.combined(evenly)
    shown = averaged if level_vcov is None else averaged._replace(vcov=evenly @ level_vcov @ evenly.T)
    method = f"Adjusted means are average predictions with every row given the stated {joined(choices)}"
    method += f", and equal weight on the levels of {joined(evened)}." if evened else "."
    if level_vcov is not None:
        method += (
            " The errors of the means, but not of their contrasts, include the fixed effects' variation."
        )
    found = Means(
        estimator="means",
        title="Adjusted means",
        effect="",
        method=method,
        contrast_vcov=averaged.take(np.flatnonzero(averaged.identified)).vcov,
        **result_fields(
            fit, shown, list(map(spelt, settings)), settings, is_median=needs_median(fit, scale, "")
        )
        | fields,
    )
    return found if contrasts is None else found.contrasts(contrasts)


def _levels(inputs: Inputs, name: str) -> list[Any]:
    is_discrete, levels = inputs.is_discrete(name), inputs.levels(name)
    if not is_discrete and len(levels) > _MOST_VALUES:
        raise OptionError(f"{name} has {len(levels):,} values. Choose some, as in at={{{name!r}: [1, 2]}}.")
    reference = spell_level(inputs.reference(name, levels))
    return sorted(levels, key=lambda level: spell_level(level) != reference)
