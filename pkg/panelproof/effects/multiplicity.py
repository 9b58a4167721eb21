"""P-values and intervals that hold for a family of contrasts at once."""

from functools import lru_cache

import numpy as np

from panelproof.errors import check_level
from panelproof.results.distributions import critical_value, two_sided_p

ADJUSTMENTS = {
    "none": "",
    "tukey": "Tukey's method",
    "sidak": "Šidák's method",
    "bonferroni": "Bonferroni's method",
    "holm": "Holm's method (Bonferroni's for the intervals)",
}


def adjusted_p(method: str, statistics: np.ndarray, df: np.ndarray, n_means: int) -> np.ndarray:
    """Of one family."""
    plain, size = two_sided_p(statistics, df), len(statistics)
    if size == 1 or method == "none":
        return plain
    if method == "sidak":
        with np.errstate(divide="ignore"):
            return -np.expm1(size * np.log1p(-plain))
    if method == "tukey":
        from scipy.stats import studentized_range

        # Far out, its integral has no digits left, and the two bounds are close.
        tail = studentized_range.sf(np.sqrt(2) * np.abs(statistics), n_means, df)
        bound = n_means * (n_means - 1) / 2 * plain
        return np.where(bound < 1e-9, bound, tail.clip(plain, bound))
    if method == "bonferroni":
        return np.minimum(1, size * plain)
    order, adjusted = np.argsort(plain), np.empty(size)
    adjusted[order] = np.maximum.accumulate(plain[order] * np.arange(size, 0, -1))
    return np.minimum(1, adjusted)


def adjusted_critical_value(method: str, level: float, df: np.ndarray, n_means: int) -> np.ndarray:
    size, level = len(df), check_level(level)
    if size == 1 or method == "none":
        return critical_value(level, df)
    if method == "tukey":
        return np.array([_tukey(level, n_means, each) for each in df])
    return critical_value(level ** (1 / size) if method == "sidak" else 1 - (1 - level) / size, df)


@lru_cache(maxsize=4096)
def _tukey(level: float, n_means: int, df: float) -> float:
    from scipy.stats import studentized_range

    return studentized_range.ppf(level, n_means, df) / np.sqrt(2)
