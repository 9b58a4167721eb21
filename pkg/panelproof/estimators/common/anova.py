"""Type III tests: of each term, averaged equally over the levels of the factors that it interacts with.

That is what the term's coefficients mean under sum-to-zero contrasts. A number that it interacts with is at zero.
"""

import itertools
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from panelproof.engines.python.design import plan_columns
from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError
from panelproof.formula.model import BoundModel, ColumnKey
from panelproof.results.distributions import f_tail
from panelproof.results.fit import Fit
from panelproof.results.wald import wald_chi2

_NO_TEST = (np.nan,) * 4


def type_three(fit: Fit, members: Mapping[str, Iterable[int]]) -> pd.DataFrame:
    """A row for each named set of coefficients, which has NaN where there is no valid test."""
    contrasts, rows = _contrasts(fit), []
    for label, positions in members.items():
        matrix = contrasts[list(positions)]
        chi2, statistic, df, p_value = _test(fit, matrix)
        rows.append((label, chi2, statistic, len(matrix), df, p_value))
    return pd.DataFrame(
        rows, columns=["term", "chi2", "statistic", "df_numerator", "df_denominator", "p_value"]
    )


def _test(fit: Fit, matrix: np.ndarray) -> tuple[float, float, float, float]:
    if np.isnan(matrix).any() or fit.statistic.isna().to_numpy()[matrix.any(axis=0)].any():
        return _NO_TEST
    chi2 = wald_chi2(matrix @ fit.coef.to_numpy(), matrix @ fit.vcov.to_numpy() @ matrix.T)
    if np.isnan(chi2):
        return _NO_TEST
    try:
        factor, df = fit._wald_reference(matrix)
    except EstimationError:
        # The clusters are too few for this term, which is no reason to withhold the others.
        factor, df = np.nan, np.nan
    statistic = factor * chi2 / len(matrix)
    return chi2, statistic, df, f_tail(statistic, len(matrix), df)


def _contrasts(fit: Fit) -> np.ndarray:
    """A row for each coefficient. It is NaN where the average needs a column that has no estimate."""
    model, sample, p = fit.model, Sample(fit.model, fit.used), len(fit.keys)
    keys = [*fit.keys, *_collinear_keys(fit, sample)]
    by_term: dict[frozenset[int], list[int]] = {}
    for at, key in enumerate(keys):
        by_term.setdefault(frozenset(v for v, _ in key), []).append(at)
    factors = {v for key in keys for v, level in key if level is not None}
    present = {v: np.flatnonzero(np.bincount(sample.values(v))) for v in factors}
    by_numbers: dict[frozenset[int], list[frozenset[int]]] = {}
    for term in by_term:
        by_numbers.setdefault(_numbers(model, term), []).append(term)

    contrasts = np.eye(len(keys))
    for term, other in itertools.chain.from_iterable(
        itertools.permutations(one, 2) for one in by_numbers.values()
    ):
        own, theirs = by_term[term], by_term[other]
        is_inside = term & factors < other & factors
        if not is_inside and (other & factors <= term or own[-1] >= p):
            continue
        weights = np.ones((len(own), len(theirs))) / np.prod(
            [len(present[v]) for v in (other - term) & factors]
        )
        for v in term & factors:
            levels = np.array([dict(keys[at])[v] for at in own])
            baselines = np.setdiff1d(present[v], levels)
            if v in other:
                their_levels = np.array([dict(keys[at])[v] for at in theirs])
                baseline = np.isin(their_levels, baselines) / max(len(baselines), 1)
                weights *= (levels[:, None] == their_levels) - baseline
            elif len(baselines):
                weights[:] = 0
        contrasts[np.ix_(own, theirs)] = weights
    contrasts[contrasts[:, p:].any(axis=1)] = np.nan
    return contrasts[:p, :p]


def _numbers(model: BoundModel, term: frozenset[int]) -> frozenset[int]:
    """The numeric variables that its columns are multiples of."""
    found = (v if model.variables[v].levels is None else model.variables[v].by for v in term)
    return frozenset(v for v in found if v is not None)


def _collinear_keys(fit: Fit, sample: Sample) -> list[ColumnKey]:
    if not fit.collinear:
        return []
    model = fit.model
    planned = plan_columns(sample, model.regressors, absorbed_intercept=bool(model.fixed_effects))
    if model.endogenous:
        planned += plan_columns(sample, model.endogenous, absorbed_intercept=True)
    return [key for key in planned if model.column_name(key) in fit.collinear]
