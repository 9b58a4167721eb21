"""A mixed model's predictions for known groups, new groups, and new groups with a history."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.frames import column, to_pandas
from panelproof.data.panel import Panel
from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.glm.families import invert_link
from panelproof.engines.python.glm.problem import check_outcome, outcome_and_weights
from panelproof.engines.python.mixed.conditioning import Evidence, average_over_effects
from panelproof.engines.python.sample import Sample
from panelproof.errors import UnsupportedError, counted, warn
from panelproof.formula.model import Block, Grouping, Model
from panelproof.inference.prediction import NewRows, spelt_groups
from panelproof.results.mixed import has_one_intercept

if TYPE_CHECKING:
    from panelproof.inference.glmm_fit import GlmmFit


class _Rows(NamedTuple):
    fixed: np.ndarray  # the regressors' part of the predictor, and the offsets
    columns: list[np.ndarray]  # of each random term
    groups: list[np.ndarray]  # of each term: a row's position among the fit's groups, or -1
    sample: Sample
    index_: pd.Index


def predict_mixed(fit: "GlmmFit", new: Any, history: Any, effects: str, as_mean: bool) -> pd.Series:
    averages = effects == "mean" and fit.family != "gaussian"
    if averages and not has_one_intercept(fit.model):
        raise UnsupportedError(
            "effects='mean' needs a single random intercept, or the Gaussian family. Use 'mode'."
        )
    new, history = (data.data if isinstance(data, Panel) else data for data in (new, history))
    new, history = (data if data is None else to_pandas(data) for data in (new, history))
    rows = _fitted_rows(fit) if new is None else _new_rows(fit, new, history, effects != "population")
    if effects == "population":
        rows = rows._replace(groups=[np.full(len(rows.fixed), -1)] * len(rows.columns))
    linear, variances = _with_known_effects(fit, rows), np.zeros(len(rows.fixed))
    evidence, codes, loadings, learnt = (
        _read_history(fit, history, new) if history is not None else (None, [], [], [])
    )
    modes = evidence.modes(codes, loadings) if evidence else []
    for at, term in enumerate(fit.estimate.components):
        own, unknown = rows.columns[at] @ term.factor, rows.groups[at] < 0
        if evidence:
            linear += np.where(learnt[at] < 0, 0, (own * modes[at][learnt[at]]).sum(axis=1))
            unknown &= learnt[at] < 0
        variances += unknown * (own**2).sum(axis=1)
    predicted = average_over_effects(fit.link, linear, variances) if as_mean else linear
    if averages:
        link = fit.link if as_mean else "identity"
        fitted = _fitted_rows(fit)
        own_rows = Evidence(fit.family, fit.estimate, *outcome_and_weights(fitted.sample), fitted.fixed)
        sources = [(own_rows, fitted.groups[0], rows.groups[0])]
        for source, source_codes, groups in sources + ([(evidence, codes[0], learnt[0])] if evidence else []):
            if (informed := groups >= 0).any():
                posterior = zip(
                    *source.posterior(source_codes, fit.estimate.components[0].factor.item()), strict=True
                )
                at_group, fixed = groups[informed], rows.fixed[informed]
                predicted[informed] = sum(
                    shares[at_group] * invert_link(link, fixed + points[at_group])
                    for points, shares in posterior
                )
    return pd.Series(predicted, index=rows.index_)


def _fitted_rows(fit: "GlmmFit") -> _Rows:
    sample = Sample(fit.model, fit.used)
    offset = sample.offset()
    return _Rows(
        fill_columns(sample, fit.keys) @ fit.estimate.coef + (0 if offset is None else offset),
        [fill_columns(sample, term.keys) for term in fit.estimate.components],
        [sample.groups(block.grouping).codes for block in fit.model.random_effects],
        sample,
        fit.model.source.frame.index[fit.used],
    )


def _new_rows(
    fit: "GlmmFit",
    frame: pd.DataFrame,
    earlier: pd.DataFrame | None,
    grouped: bool,
    outcome: Block | None = None,
) -> _Rows:
    """`earlier` rows serve as lags."""
    model, index, n = fit.model, frame.index, len(frame)
    blocks = [model.regressors, outcome, *(block.effects for block in model.random_effects)]
    groupings = [block.grouping for block in model.random_effects] if grouped else []
    if earlier is not None and model.has_shifts():
        # This refuses a column that only the history has, which would silently be missing in the new rows.
        for v in (v for block in blocks if block for v in block.variables):
            for name in model.source_names([v]):
                column(frame, name)
        frame = pd.concat([frame, earlier], ignore_index=True)
        repeated = frame.duplicated([model.source.unit, model.source.time]).to_numpy()
        frame = frame[~repeated | (np.arange(len(frame)) < n)]
    rows = NewRows(model, fit.used, frame, blocks, groupings)
    return _Rows(
        rows.linear_predictor(fit.keys, fit.estimate.coef)[:n],
        [rows.matrix(term.keys)[:n] for term in fit.estimate.components],
        [rows.groups(grouping)[:n] for grouping in groupings],
        rows.sample,
        index,
    )


def _with_known_effects(fit: "GlmmFit", rows: _Rows) -> np.ndarray:
    terms = zip(fit.estimate.components, rows.columns, rows.groups, strict=True)
    return rows.fixed + sum(
        (groups >= 0) * (columns * term.modes[groups]).sum(axis=1) for term, columns, groups in terms
    )


def _read_history(
    fit: "GlmmFit", history: pd.DataFrame, new: pd.DataFrame
) -> tuple[Evidence | None, list[np.ndarray], list[np.ndarray], list[np.ndarray]]:
    """The history's usable rows, and by term their new groups, their loadings and the new rows' groups (or -1)."""
    model = fit.model
    outcomes = tuple(v for v in (model.response, model.failures) if v is not None)
    rows = _new_rows(fit, history, None, True, Block(variables=outcomes))
    fixed, (outcome, trials) = _with_known_effects(fit, rows), outcome_and_weights(rows.sample)
    labels = [_joint_labels(model, block.grouping, history, new) for block in model.random_effects]
    usable = np.isfinite(fixed) & (trials > 0) & np.all([own >= 0 for own, _ in labels], axis=0)
    if (known := usable & np.all([groups >= 0 for groups in rows.groups], axis=0)).any():
        warn(
            f"Ignored {counted(int(known.sum()), 'row')} of history whose groups the fit already has. "
            "To update those groups, fit the model again with these rows."
        )
    usable &= ~known
    if not usable.any():
        return None, [], [], []
    in_use = np.append(usable, np.zeros(rows.sample.model.n_rows - len(usable), dtype=bool))
    check_outcome(Sample(rows.sample.model, in_use), fit.family, whole=True)
    codes, loadings, learnt = [], [], []
    for term, columns, groups, (own, wanted) in zip(
        fit.estimate.components, rows.columns, rows.groups, labels, strict=True
    ):
        is_new = groups[usable] < 0
        found = pd.Index(np.unique(own[usable][is_new]))
        codes.append(found.get_indexer(own[usable]).clip(min=0))
        loadings.append(columns[usable] @ term.factor * is_new[:, None])
        learnt.append(found.get_indexer(wanted))
    return (
        Evidence(fit.family, fit.estimate, outcome[usable], trials[usable], fixed[usable]),
        codes,
        loadings,
        learnt,
    )


def _joint_labels(model: Model, grouping: Grouping, *frames: pd.DataFrame) -> list[np.ndarray]:
    """One numbering of the groups in both frames, with -1 for a missing label."""
    joint = pd.factorize(np.concatenate([spelt_groups(model, grouping, frame) for frame in frames]))[0]
    return np.split(joint, [len(frames[0])])
