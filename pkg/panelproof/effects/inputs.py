"""The columns of the data that a fit's predictions depend on, and how a user's choices of them are read."""

import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.coding import Coded, encode
from panelproof.data.frames import column
from panelproof.effects.incidental import averaged_rows
from panelproof.effects.records import Scenario
from panelproof.effects.tangents import columns_in, jumps_with
from panelproof.engines.python.sample import combine
from panelproof.errors import LimitError, OptionError, UnsupportedError, counted, did_you_mean, warn
from panelproof.estimators.common.fit import RegressionFit
from panelproof.formula.columns import in_factor_order
from panelproof.formula.model import Block, BoundModel, spell_level

MAX_AVERAGES = 2000
_ON_CHANGES = ("first_difference", "gmm")
Names = str | Sequence[str] | None
Setting = dict[str, Any]  # a value for each of some columns


def check_count(count: int) -> None:
    if count > MAX_AVERAGES:
        raise LimitError(
            f"That needs {count:,} averages or contrasts, and the limit is {MAX_AVERAGES:,}. "
            "Name fewer variables, or fewer values in by= and at=."
        )


def listed(option: str, names: Names) -> list[str]:
    given = [] if names is None else [names] if isinstance(names, str) else names
    if not isinstance(given, list | tuple | pd.Index) or not all(isinstance(name, str) for name in given):
        raise OptionError(f"{option}= takes the name of a column, or a list of names.")
    return list(dict.fromkeys(given))


def crossed(choices: Mapping[str, Sequence[Any]]) -> list[Setting]:
    """Every combination, with the last column varying fastest."""
    check_count(math.prod(map(len, choices.values())))
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def _variables_of(model: BoundModel, blocks: Sequence[Block | None]) -> list[int]:
    found = [v for block in blocks if block for v in block.variables]
    return [each for v in found for each in (v, model.variables[v].by) if each is not None]


class Inputs:
    def __init__(self, fit: Any, caller: str) -> None:
        if not isinstance(fit, RegressionFit):
            raise UnsupportedError(
                f"{caller} takes one fit that can predict, such as that of feols, gee, glmm or bayes, and got "
                f"a {type(fit).__name__}. For functions of other estimates, use their combine method."
            )
        if fit.estimator in _ON_CHANGES:
            raise UnsupportedError(
                f"{caller} averages over rows, and {fit.estimator} fits their changes. "
                "For effects, use the fit's combine method."
            )
        self.fit, self.model = fit, fit.model
        model = fit.model
        self._regressors = _variables_of(model, [model.endogenous, model.regressors])
        random = _variables_of(model, [block.effects for block in model.random_effects])
        self._variables = [model.variables[v] for v in (*self._regressors, *random, *model.offsets)]
        # A column may be held more than once: as numbers, and coded.
        self._held: dict[str, list[int]] = {}
        for at in sorted({at for variable in self._variables for at in columns_in(variable.expression)}):
            for name in model.columns[at].sources:
                self._held.setdefault(name, []).append(at)
        self._absorbed = model.source_names(v for by in model.absorbed_groupings() for v in by.variables)
        self._absorbed += model.source_names(slope.variable for slope in model.varying_slopes)

    def regressors(self) -> list[str]:
        """In the formula's order, but for the outcome's own lags and what stands for fixed effects."""
        dummies = self.fit.effect_dummies.values()
        left_out = {*self._absorbed, *self.model.source_names([self.model.response, *dummies])}
        names = self.model.source_names(self._regressors)
        return [name for name in dict.fromkeys(names) if name not in left_out]

    def positions(self, name: str) -> list[int]:
        if name in self._absorbed:
            raise OptionError(
                f"{name} is a fixed effect or has absorbed slopes, so it cannot be changed. Put it before the bar, "
                "or average within its groups with pp.margins(by=)."
            )
        if name not in self._held:
            raise OptionError(
                f"{name!r} is not a column that the model's predictions use. {did_you_mean(name, self._held)}"
            )
        if any(self.model.columns[at].joins for at in self._held[name]):
            raise UnsupportedError(f"{name} is inside interaction(). Cross the columns with * instead.")
        return self._held[name]

    def is_discrete(self, name: str) -> bool:
        """Whether it is a factor, or holds only 0 and 1."""
        held = [self.model.columns[at] for at in self.positions(name)]
        if any(raw.labels is not None for raw in held):
            return True
        values = held[0].values
        return bool(((values == 0) | (values == 1) | np.isnan(values)).all())

    def jumps(self, name: str) -> bool:
        return any(jumps_with(variable.expression, self.positions(name)[0]) for variable in self._variables)

    def levels(self, name: str) -> list[Any]:
        """Its values in the rows used, in a factor's order."""
        codes, labels = self._coded(name, self.fit.used)
        return labels[np.flatnonzero(np.bincount(codes[codes >= 0]))].tolist()

    def reference(self, name: str, levels: Sequence[Any]) -> Any:
        """The level that the formula chose, or the first."""
        for variable in self._variables:
            is_own = columns_in(variable.expression) <= set(self.positions(name))
            if is_own and variable.references and variable.levels is not None:
                return variable.levels[variable.references[0]]
        return levels[0]

    def read_at(self, at: Mapping[str, Any] | None) -> dict[str, list[Any]]:
        if at is not None and not isinstance(at, Mapping):
            raise OptionError('at= takes values by column, such as {"age": [30, 50]}.')
        found = {}
        for name, given in (at or {}).items():
            values = list(given) if pd.api.types.is_list_like(given) else [given]
            check_count(len(values))
            if not values:
                raise OptionError(f"at= has no value for {name}.")
            found[name] = list({spell_level(value): value for value in values}.values())
        return found

    def scenario(self, setting: Setting, raised: str | None = None) -> Scenario:
        fixed = [
            (at, self._number(at, value)) for name, value in setting.items() for at in self.positions(name)
        ]
        return Scenario(tuple(sorted(fixed)), None if raised is None else self.positions(raised)[0])

    def subgroups(self, names: Sequence[str], scale: str) -> tuple[np.ndarray, list[Setting]]:
        """Each averaged row's subgroup, or -1, and the values that define each."""
        rows = averaged_rows(self.fit, scale)
        found = np.zeros(np.count_nonzero(rows), dtype=np.int32)
        if not names:
            return found, [{}]
        coded, is_fitted = [self._coded(name, rows) for name in names], self.fit.used[rows]
        known = np.all([codes >= 0 for codes, _ in coded], axis=0)
        if not (known & is_fitted).any():
            raise OptionError("The columns of by= are missing in every row that the fit used.")
        if not known.all():
            warn(f"Left out {counted(int((~known).sum()), 'row')} where a column of by= is missing.")
        groups = combine([codes[known] for codes, _ in coded])
        if not (has_fitted := np.bincount(groups.codes, is_fitted[known]) > 0).all():
            warn(
                f"Left out {counted(int((~has_fitted).sum()), 'group')} of by= where no unit's outcome changes."
            )
            known[known] = has_fitted[groups.codes]
            groups = combine([codes[known] for codes, _ in coded])
        check_count(groups.n)
        found[~known], found[known] = -1, groups.codes
        firsts = np.flatnonzero(known)[np.unique(groups.codes, return_index=True)[1]]
        values = [labels[codes[firsts]].tolist() for codes, labels in coded]
        return found, [dict(zip(names, each, strict=True)) for each in zip(*values, strict=True)]

    def _coded(self, name: str, rows: np.ndarray) -> Coded:
        values = column(self.model.source.frame, name)
        codes, labels = in_factor_order(encode(values), values)
        return Coded(codes[rows], labels)

    def _number(self, position: int, value: Any) -> float:
        raw = self.model.columns[position]
        if raw.labels is None:
            if not (isinstance(value, numbers.Real | np.bool_) and np.isfinite(float(value))):
                raise OptionError(f"{raw.name} holds numbers, so it cannot be set to {value!r}.")
            return float(value)
        spelt = [spell_level(label) for label in raw.labels]
        if spell_level(value) not in spelt:
            raise OptionError(f"{raw.name} has no level {value!r}. {did_you_mean(value, spelt)}")
        return spelt.index(spell_level(value))
