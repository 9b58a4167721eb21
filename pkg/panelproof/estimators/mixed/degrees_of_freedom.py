"""The reference distribution of a mixed model's tests: a factor on F, and its denominator degrees of freedom.

Each function takes restrictions on the coefficients, one to a row.
"""

import numpy as np

from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.sample import Groups, Sample
from panelproof.estimators.mixed.records import MixedEstimate, Sensitivity
from panelproof.formula.model import BoundModel


def satterthwaite(sensitivity: Sensitivity, rows: np.ndarray) -> np.ndarray:
    """Of each row by itself. For one row, Kenward and Roger's formula comes to this too."""
    variances = (rows @ sensitivity.covariance * rows).sum(axis=-1)
    with np.errstate(invalid="ignore"):
        return 2 / np.square((rows @ sensitivity.changes * rows).sum(axis=-1) / variances).sum(axis=0)


def joint_satterthwaite(sensitivity: Sensitivity, matrix: np.ndarray) -> tuple[float, float]:
    """The F whose mean is that of the squared t statistics along the principal axes (Fai and Cornelius, 1996)."""
    axes = np.linalg.eigh(matrix @ sensitivity.covariance @ matrix.T)[1]
    df = satterthwaite(sensitivity, axes.T @ matrix)
    if df.min() <= 2:
        # That mean is infinite.
        return 1.0, float(df.mean() if np.ptp(df) < 1e-6 else 2)
    return 1.0, float(2 + 1 / np.mean(1 / (df - 2)))


def joint_kenward_roger(sensitivity: Sensitivity, matrix: np.ndarray) -> tuple[float, float]:
    """In the notation of Kenward and Roger (1997). NaN where no F distribution has the moments."""
    q = len(matrix)
    whitened = np.linalg.solve(np.linalg.cholesky(matrix @ sensitivity.covariance @ matrix.T), matrix)
    changes = whitened @ sensitivity.changes @ whitened.T
    a1, a2 = np.square(np.trace(changes, axis1=1, axis2=2)).sum(), np.square(changes).sum()
    if np.isclose(a1, q * a2, rtol=1e-9, atol=0):
        # The test is exact, and the formulas below would divide zero by zero at 2 and 4 degrees of freedom.
        return 1.0, float(2 * q / a2)
    b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
    c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
    rho = (1 - a2 / q) ** 2 * (1 + c1 * b) / (q * (1 - c2 * b) ** 2 * (1 - c3 * b))
    df = 4 + (q + 2) / (q * rho - 1)
    factor = df * (1 - a2 / q) / (df - 2)
    return (float(factor), float(df)) if df > 0 and factor > 0 else (np.nan, np.nan)


def informed_by_groups(columns: np.ndarray, random: np.ndarray, groups: Groups) -> np.ndarray:
    """Random columns x columns: whether the one times something constant in each group gives the other."""
    found = np.empty((random.shape[1], columns.shape[1]), dtype=bool)
    for row, effect in zip(found, random.T, strict=True):
        squares = np.bincount(groups.codes, effect**2)
        multiples = group_sums(columns, groups.codes, groups.n, effect)
        multiples /= np.where(squares > 0, squares, 1)[:, None]
        row[:] = [
            np.abs(column - multiple[groups.codes] * effect).max() <= 1e-11 * np.abs(column).max()
            for column, multiple in zip(columns.T, multiples.T, strict=True)
        ]
    return found


def mostly_between(columns: np.ndarray, groups: Groups) -> np.ndarray:
    """Whether most of each column's variance is that of its groups' means."""
    centred = np.asfortranarray(columns - columns.mean(axis=0))
    between = (1 / groups.sizes) @ np.square(group_sums(centred, groups.codes, groups.n))
    # A design that splits the variance evenly must not be decided by rounding.
    return between > (0.5 + 1e-9) * np.square(centred).sum(axis=0)


def between_within(model: BoundModel, estimate: MixedEstimate) -> np.ndarray:
    """Of each coefficient: the groups less the coefficients that they inform, or the same for rows within groups."""
    sample = Sample(model, estimate.design.used)
    columns = fill_columns(sample, estimate.design.keys)
    df, most = np.full(columns.shape[1], np.inf), 0
    for block, component in zip(model.random_effects, estimate.components, strict=True):
        groups = sample.groups(block.grouping)
        most = max(most, groups.n)
        informed = informed_by_groups(columns, fill_columns(sample, component.keys), groups)
        for is_between, key in zip(informed, component.keys, strict=True):
            if not key:
                is_between |= mostly_between(columns, groups)
            df[is_between] = np.minimum(df[is_between], groups.n - is_between.sum())
    is_within = np.isinf(df)
    # Where most groups have one row, a column that varies within the others is still informed by them all.
    df[is_within] = max(sample.n - most - is_within.sum(), most - len(df))
    return df.clip(min=1)


def fewest(df: np.ndarray, matrix: np.ndarray) -> tuple[float, float]:
    """Of the coefficients that the restrictions involve."""
    return 1.0, float(df[matrix.any(axis=0)].min(initial=df.max()))
