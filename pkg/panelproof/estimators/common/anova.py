"""Type III tests of a fit's terms."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from panelproof.engines.python.design import plan_columns
from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError
from panelproof.estimators.common.contrasts import level_products, type_three_contrasts
from panelproof.formula.model import ColumnKey
from panelproof.results.distributions import f_tail
from panelproof.results.fit import Fit
from panelproof.results.wald import wald_chi2

_NO_TEST = (np.nan,) * 4


def type_three(fit: Fit, members: Mapping[str, Iterable[int]]) -> pd.DataFrame:
    """A row for each named set of coefficients, which has NaN where there is no valid test."""
    sample, rows = Sample(fit.model, fit.used), []
    contrasts = type_three_contrasts(sample, fit.keys, _collinear_keys(fit, sample))
    products = level_products(sample, fit.keys)
    for label, positions in members.items():
        # Satterthwaite's joint test depends on how its rows are written, but is the same for all orthonormal ones.
        own = list(positions)
        matrix = np.linalg.inv(np.linalg.cholesky(products[np.ix_(own, own)])) @ contrasts[own]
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


def _collinear_keys(fit: Fit, sample: Sample) -> list[ColumnKey]:
    if not fit.collinear:
        return []
    model = fit.model
    planned = plan_columns(sample, model.regressors, absorbed_intercept=bool(model.fixed_effects))
    if model.endogenous:
        planned += plan_columns(sample, model.endogenous, absorbed_intercept=True)
    return [key for key in planned if model.column_name(key) in fit.collinear]
