"""Prediction, for every fit: data are read into `Rows`, and the fit's `mean(rows, params)` does the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.coding import encode
from panelproof.data.frames import column, to_pandas
from panelproof.data.panel import Panel
from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.sample import Groups, Sample
from panelproof.errors import OptionError, check_choice, counted, warn
from panelproof.estimators.common.in_python.problem import check_outcome, outcome_and_weights
from panelproof.formula.binding import rebind
from panelproof.formula.model import BoundModel, ColumnKey, Grouping, spell_level

if TYPE_CHECKING:
    from panelproof.estimators.common.fit import RegressionFit


class Params(NamedTuple):
    """All that a mean depends on besides the rows. A posterior's arrays have a first axis of draws."""

    coef: np.ndarray
    effects: tuple[np.ndarray, ...] = ()  # for each of `Rows.terms`: groups x columns
    roots: tuple[np.ndarray, ...] = ()  # for each random term, R with covariance R R'


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows under a fit's own coding. Of those that were asked for, only the `usable` ones are held."""

    index: pd.Index
    usable: np.ndarray
    sample: Sample  # the variables behind the columns
    design: np.ndarray
    offset: np.ndarray
    terms: tuple[tuple[Grouping, np.ndarray], ...]  # the columns of each fixed effect or random term
    groups: dict[Grouping, np.ndarray]  # each row's position in `Params.effects`, or -1

    def take(self, wanted: np.ndarray) -> "Rows":
        if wanted.all():
            return self
        usable, used = self.usable.copy(), self.sample.used.copy()
        usable[self.usable] = used[self.sample.used] = wanted
        terms = tuple((by, columns[wanted]) for by, columns in self.terms)
        groups = {by: codes[wanted] for by, codes in self.groups.items()}
        sample = self.sample.only(used)
        return Rows(self.index, usable, sample, self.design[wanted], self.offset[wanted], terms, groups)

    def give_up(self, unwanted: np.ndarray, cause: str) -> "Rows":
        _warn_of_nan(unwanted, cause)
        return self.take(~unwanted)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A row for every row that was asked for."""
        whole = np.full((len(self.index), *values.shape[1:]), np.nan)
        whole[self.usable] = values
        return whole


class Request(NamedTuple):
    new: Any = None  # None: the rows that were fitted
    history: Any = None
    population: bool = False  # every group counts as new


def linear_predictor(rows: Rows, params: Params) -> np.ndarray:
    """A group that has no effect in `params` adds nothing."""
    linear = params.coef @ rows.design.T + rows.offset
    for (by, columns), effects in zip(rows.terms, params.effects, strict=True):
        known = (rows.groups[by] >= 0) & (rows.groups[by] < effects.shape[-2])
        linear += known * (effects[..., np.where(known, rows.groups[by], 0), :] * columns).sum(axis=-1)
    return linear


def predict(
    fit: "RegressionFit",
    request: Request,
    scale: str,
    average: Callable[[Rows, Rows | None, str], np.ndarray] | None = None,
) -> pd.Series:
    """Where effects are uncertain, `average` takes the mean over them, given the rows, their history and the scale."""
    scale = check_choice("scale", scale, ("response", "link"))
    rows, past = read_request(fit, request)
    means = average(rows, past, scale) if average else fit.mean(rows, fit.parameters, scale)
    return pd.Series(rows.spread(means), index=rows.index, name="predicted")


def read_request(fit: "RegressionFit", request: Request) -> tuple[Rows, Rows | None]:
    """The rows, and the history that informs their new groups, which are numbered on from the fit's."""
    if request.history is not None and (request.new is None or request.population):
        raise OptionError(
            "history= informs the groups of new rows. Give those rows, and leave out effects='population'."
        )
    fitted = Sample(fit.model, fit.used)
    if request.new is None:
        index = fit.model.source.frame.index[fit.used]
        return _lay_out(fit, fitted, index, None if request.population else fitted), None
    new, history = as_frame(request.new), None if request.history is None else as_frame(request.history)
    rows = fit.identified(_read(fit, fitted, new, history, grouped=not request.population))
    if history is None or not fit.model.random_effects or (past := _read_past(fit, fitted, history)) is None:
        return rows, None
    new_groups, past_groups = {}, {}
    for by in rows.groups:
        labels = spelt_groups(fit.model, by, history)[past.usable]
        fresh, first = labels[past.groups[by] < 0].unique().sort_values(), fitted.groups(by).n
        before = fresh.get_indexer(labels)
        now = fresh.get_indexer(spelt_groups(fit.model, by, new)[rows.usable])
        past_groups[by] = np.where(before < 0, past.groups[by], first + before)
        new_groups[by] = np.where(now < 0, rows.groups[by], first + now)
    return replace(rows, groups=new_groups), replace(past, groups=past_groups)


def as_frame(data: Any) -> pd.DataFrame:
    return to_pandas(data.data if isinstance(data, Panel) else data)


def _groupings(model: BoundModel) -> list[Grouping]:
    return [*model.absorbed_groupings(), *(block.grouping for block in model.random_effects)]


def _lay_out(fit: "RegressionFit", sample: Sample, index: pd.Index, fitted: Sample | None) -> Rows:
    """Without `fitted`, every group is new."""
    groupings, offset = _groupings(fit.model), sample.offset()
    absorbed: list[list[ColumnKey]] = [[()] for _ in fit.model.fixed_effects]
    absorbed += [[((slope.variable, None),)] for slope in fit.model.varying_slopes]
    keys = absorbed or fit.random_keys
    with np.errstate(invalid="ignore"):
        design, *columns = (fill_columns(sample, own) for own in (fit.keys, *keys))
    return Rows(
        index,
        np.ones(sample.n, dtype=bool),
        sample,
        design,
        np.zeros(sample.n) if offset is None else offset,
        tuple(zip(groupings, columns, strict=True)),
        {by: _positions(sample, fitted, by) if fitted else np.full(sample.n, -1) for by in groupings},
    )


def _read(
    fit: "RegressionFit",
    fitted: Sample,
    frame: pd.DataFrame,
    earlier: pd.DataFrame | None = None,
    outcomes: tuple[int, ...] = (),
    grouped: bool = True,
) -> Rows:
    """Only the columns that the mean needs, and `outcomes`, must be in `frame`. `earlier` rows serve as lags."""
    model, whole = fit.model, frame
    blocks = [model.regressors, model.endogenous, *(block.effects for block in model.random_effects)]
    inputs = [v for block in blocks if block for v in block.variables]
    inputs += [by for v in inputs if (by := model.variables[v].by) is not None]
    inputs += [*(slope.variable for slope in model.varying_slopes), *model.offsets, *outcomes]
    needed = inputs + [v for by in _groupings(model) if grouped for v in by.variables]
    if earlier is not None and model.has_shifts():
        # A column that only the history has would otherwise be missing in every new row, without a word.
        for name in model.source_names(needed):
            column(frame, name)
        whole = pd.concat([frame, earlier], ignore_index=True)
        keys = {name: column(whole, name) for name in (model.source.unit, model.source.time) if name}
        whole = whole[~pd.DataFrame(keys).duplicated() | (whole.index < len(frame))]
    rebound = rebind(model, whole, set(needed))[0]
    sample = Sample(rebound, np.arange(rebound.n_rows) < len(frame))
    usable = np.ones(sample.n, dtype=bool)
    for v in dict.fromkeys(inputs):
        values = sample.values(v)
        if model.variables[v].levels is None:
            usable &= np.isfinite(values)
        else:
            known = np.isin(values, fitted.values(v))
            _warn_of_nan(
                ~known & (values >= 0), f"a level of {model.variables[v].label} that the fit did not use"
            )
            usable &= known
    return _lay_out(fit, sample, frame.index, fitted if grouped else None).take(usable)


def _warn_of_nan(rows: np.ndarray, cause: str) -> None:
    if rows.any():
        warn(f"The prediction is NaN in {counted(int(rows.sum()), 'row')} with {cause}.")


def _read_past(fit: "RegressionFit", fitted: Sample, history: pd.DataFrame) -> Rows | None:
    """The rows of a history that say something about a new group."""
    model = fit.model
    past = _read(
        fit,
        fitted,
        history,
        outcomes=tuple(v for v in (model.response, model.failures, model.weights) if v is not None),
    )
    labelled = np.all([spelt_groups(model, by, history).notna() for by in past.groups], axis=0)
    past = past.take(labelled[past.usable])
    if (known := np.all([codes >= 0 for codes in past.groups.values()], axis=0)).any():
        warn(
            f"Ignored {counted(int(known.sum()), 'row')} of history whose groups the fit already has. "
            "To update those groups, fit the model again with these rows."
        )
    if known.all():
        return None
    past = past.take(~known)
    check_outcome(past.sample, fit.family, whole=fit.model.weights is None)
    has_trials = outcome_and_weights(past.sample)[1] > 0
    return past.take(has_trials) if has_trials.any() else None


def _positions(sample: Sample, fitted: Sample, grouping: Grouping) -> np.ndarray:
    """Each row's position among the fit's groups: -1 for a group that it did not have, or a missing label."""
    if sample is fitted:
        return fitted.groups(grouping).codes
    firsts = _one_row_of_each(fitted.groups(grouping))
    known = pd.MultiIndex.from_arrays([fitted.values(v)[firsts] for v in grouping.variables])
    return known.get_indexer(pd.MultiIndex.from_arrays([sample.values(v) for v in grouping.variables]))


def group_labels(sample: Sample, grouping: Grouping) -> pd.Index:
    """The user's label for each group of the sample, in the engines' order."""
    firsts = _one_row_of_each(sample.groups(grouping))
    labels = [
        pd.Index(sample.model.variables[v].levels)[sample.values(v)[firsts]] for v in grouping.variables
    ]
    if len(labels) == 1:
        return labels[0].rename(grouping.label)
    return pd.Index(
        ["_".join(map(spell_level, parts)) for parts in zip(*labels, strict=True)], name=grouping.label
    )


def spelt_groups(model: BoundModel, grouping: Grouping, frame: pd.DataFrame) -> pd.Index:
    """Each row's group as text, so that two frames agree on it as they would in a fit. NaN for a missing label."""
    coded = [encode(column(frame, name)) for name in model.source_names(grouping.variables)]
    spelt = [np.array([*(repr(spell_level(x)) for x in c.labels), ""], dtype=object)[c.codes] for c in coded]
    return pd.Index(np.sum(spelt, axis=0), dtype=object).where(np.all([c.codes >= 0 for c in coded], axis=0))


def _one_row_of_each(groups: Groups) -> np.ndarray:
    rows = np.empty(groups.n, dtype=np.intp)
    rows[groups.codes] = np.arange(len(groups.codes))
    return rows
