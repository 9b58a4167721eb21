"""Working correlations: their estimates by least squares on products of residuals, and their inverses.

Rows are sorted by cluster and period. `starts` holds each cluster's first row, and then the number of rows.
"""

import numpy as np
from numba import njit

from panelproof.errors import LimitError
from panelproof.estimators.gee.records import MAX_AR1_SPAN, MAX_UNSTRUCTURED_PERIODS

_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
_NEARLY_SINGULAR = 1e-8


class Independence:
    def __init__(self, starts: np.ndarray, periods: np.ndarray, weights: np.ndarray) -> None:
        self.starts, self.alpha = starts, np.empty(0)

    def estimate(self, residuals: np.ndarray, scale: float) -> None:
        """Set `alpha` from weights times Pearson residuals."""

    def solve(self, rows: np.ndarray, first: int, last: int) -> np.ndarray:
        """The inverse correlation times `rows`, which are those of clusters first to last - 1."""
        return rows

    def is_positive_definite(self) -> bool:
        return True


class Exchangeable(Independence):
    def __init__(self, starts: np.ndarray, periods: np.ndarray, weights: np.ndarray) -> None:
        self.starts, self.alpha = starts, np.zeros(1)
        self._pairs = _sum_of_pairs(weights, starts)

    def estimate(self, residuals: np.ndarray, scale: float) -> None:
        self.alpha = np.array([_sum_of_pairs(residuals, self.starts) / (self._pairs * scale)])

    def solve(self, rows: np.ndarray, first: int, last: int) -> np.ndarray:
        return _solve_exchangeable(rows, self.starts[first : last + 1], self.alpha[0])

    def is_positive_definite(self) -> bool:
        return min(1 - self.alpha[0], 1 + (np.diff(self.starts).max() - 1) * self.alpha[0]) > _NEARLY_SINGULAR


class Autoregressive(Independence):
    """Alpha to the power of the distance in periods. That is a Markov chain, so its inverse is tridiagonal."""

    def __init__(self, starts: np.ndarray, periods: np.ndarray, weights: np.ndarray) -> None:
        self.starts, self.alpha, self._periods = starts, np.full(1, np.nan), periods
        self._span = int((periods[starts[1:] - 1] - periods[starts[:-1]]).max())
        if self._span > MAX_AR1_SPAN:
            raise LimitError(f"A unit spans over {MAX_AR1_SPAN:,} time steps. Give the Panel a longer step=.")
        pairs = _sums_by_distance(weights, starts, periods, self._span)
        self._distances = np.flatnonzero(pairs)
        self._pairs = pairs[self._distances]
        self._gaps = np.diff(periods, prepend=0)
        self._gaps[starts[:-1]] = 0

    def estimate(self, residuals: np.ndarray, scale: float) -> None:
        distances, pairs = self._distances, self._pairs
        products = _sums_by_distance(residuals, self.starts, self._periods, self._span)[distances] / scale
        alpha = self.alpha[0]
        if np.isnan(alpha):
            # The squares can have several minima. Of two that are equal, the positive one comes first.
            grid = np.linspace(0.99, 0.01, 50) ** (1 / distances[0])
            powers = grid[:, None] ** distances
            powers = np.vstack([powers, powers * (-1.0) ** distances])
            alpha = np.append(grid, -grid)[((powers * pairs - 2 * products) * powers).sum(axis=1).argmin()]
        self.alpha = np.array([_refine_ar1(alpha, distances, pairs, products)])
        self._by_gap = np.append(0.0, self.alpha ** np.arange(1, self._gaps.max() + 1))

    def solve(self, rows: np.ndarray, first: int, last: int) -> np.ndarray:
        return _solve_chain(rows, self._gaps[self.starts[first] : self.starts[last]], self._by_gap)

    def is_positive_definite(self) -> bool:
        return 1 - abs(self.alpha[0]) > _NEARLY_SINGULAR


class Unstructured(Independence):
    """A correlation for each pair of periods. Clusters seen in the same periods share one inverse."""

    def __init__(self, starts: np.ndarray, periods: np.ndarray, weights: np.ndarray) -> None:
        times, self._waves = np.unique(periods, return_inverse=True)
        if len(times) > MAX_UNSTRUCTURED_PERIODS:
            raise LimitError(
                f"An unstructured correlation takes up to {MAX_UNSTRUCTURED_PERIODS} periods, and the data "
                f"have {len(times):,}. Use corstr='ar1' or 'exchangeable'."
            )
        self.starts, self._n_waves = starts, len(times)
        masks, self._patterns = np.unique(np.add.reduceat(1 << self._waves, starts[:-1]), return_inverse=True)
        self._present = (masks[:, None] >> np.arange(len(times))) & 1
        self._upper = np.triu_indices(len(times), 1)
        self._pairs = _sums_by_waves(weights, starts, self._waves, len(times))[self._upper]
        self.alpha = np.zeros(len(self._pairs))

    def estimate(self, residuals: np.ndarray, scale: float) -> None:
        products = _sums_by_waves(residuals, self.starts, self._waves, self._n_waves)[self._upper]
        self.alpha = (
            products / self._scales(residuals, scale) / np.where(self._pairs > 0, self._pairs, np.nan)
        )
        self._inverses = np.linalg.inv(self._matrices())

    def _scales(self, residuals: np.ndarray, scale: float) -> np.ndarray | float:
        return scale

    def _matrices(self) -> np.ndarray:
        """For each pattern, its correlations, padded with the identity."""
        upper = np.zeros((self._n_waves, self._n_waves))
        upper[self._upper] = np.nan_to_num(self.alpha)
        return (upper + upper.T) * self._present[:, None] * self._present[:, :, None] + np.eye(self._n_waves)

    def solve(self, rows: np.ndarray, first: int, last: int) -> np.ndarray:
        starts = self.starts[first : last + 1]
        return _solve_by_pattern(rows, starts, self._waves, self._patterns[first:last], self._inverses)

    def is_positive_definite(self) -> bool:
        return bool(np.linalg.eigvalsh(self._matrices()).min() > _NEARLY_SINGULAR)


class UnstructuredByPeriod(Unstructured):
    """Where the periods' variances differ, products over one pooled scale are no correlations."""

    def __init__(self, starts: np.ndarray, periods: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(starts, periods, weights)
        self._squared_weights = np.bincount(self._waves, weights**2)

    def _scales(self, residuals: np.ndarray, scale: float) -> np.ndarray:
        spreads = np.sqrt(np.bincount(self._waves, residuals**2) / self._squared_weights)
        return np.outer(spreads, spreads)[self._upper]


STRUCTURES = {
    "independence": Independence,
    "exchangeable": Exchangeable,
    "ar1": Autoregressive,
    "unstructured": Unstructured,
}


@_compiled
def _sum_of_pairs(values: np.ndarray, starts: np.ndarray) -> float:
    total = 0.0
    for cluster in range(len(starts) - 1):
        earlier = 0.0
        for row in range(starts[cluster], starts[cluster + 1]):
            total += earlier * values[row]
            earlier += values[row]
    return total


@_compiled
def _sums_by_distance(values: np.ndarray, starts: np.ndarray, periods: np.ndarray, span: int) -> np.ndarray:
    sums = np.zeros(span + 1)
    for cluster in range(len(starts) - 1):
        stop = starts[cluster + 1]
        for row in range(starts[cluster], stop - 1):
            value, later, distant = values[row], values[row + 1 : stop], sums[1:]
            if periods[stop - 1] - periods[row] == len(later):
                # No gaps follow, which lets the loop run on vectors.
                for at in range(len(later)):
                    distant[at] += value * later[at]
            else:
                for other in range(row + 1, stop):
                    sums[periods[other] - periods[row]] += value * values[other]
    return sums


@_compiled
def _sums_by_waves(values: np.ndarray, starts: np.ndarray, waves: np.ndarray, n_waves: int) -> np.ndarray:
    sums = np.zeros((n_waves, n_waves))
    for cluster in range(len(starts) - 1):
        for row in range(starts[cluster], starts[cluster + 1]):
            for other in range(row + 1, starts[cluster + 1]):
                sums[waves[row], waves[other]] += values[row] * values[other]
    return sums


@_compiled
def _refine_ar1(alpha: float, distances: np.ndarray, pairs: np.ndarray, products: np.ndarray) -> float:
    """Gauss-Newton steps on the squared differences between the products and alpha's powers."""
    for _ in range(100):
        score, information = 0.0, 0.0
        for at, distance in enumerate(distances):
            power = alpha ** (distance - 1)
            score += distance * power * (products[at] - pairs[at] * power * alpha)
            information += pairs[at] * (distance * power) ** 2
        step = min(max(score / max(information, 1e-300), -0.1), 0.1)
        alpha += step
        if abs(step) < 1e-14:
            break
    return alpha


@_compiled
def _solve_exchangeable(rows: np.ndarray, starts: np.ndarray, alpha: float) -> np.ndarray:
    width = rows.shape[1]
    solved, sums, factor = np.empty_like(rows), np.empty(width), 1 / (1 - alpha)
    for cluster in range(len(starts) - 1):
        start, stop = starts[cluster] - starts[0], starts[cluster + 1] - starts[0]
        share = alpha / (1 + (stop - start - 1) * alpha)
        if width == 1:
            total = 0.0
            for row in range(start, stop):
                total += rows[row, 0]
            for row in range(start, stop):
                solved[row, 0] = (rows[row, 0] - share * total) * factor
            continue
        sums[:] = 0
        for row in range(start, stop):
            for j in range(width):
                sums[j] += rows[row, j]
        for row in range(start, stop):
            for j in range(width):
                solved[row, j] = (rows[row, j] - share * sums[j]) * factor
    return solved


@_compiled
def _solve_chain(rows: np.ndarray, gaps: np.ndarray, by_gap: np.ndarray) -> np.ndarray:
    solved = np.empty_like(rows)
    for row in range(len(rows)):
        rho, before = by_gap[gaps[row]], max(row - 1, 0)
        factor = 1 / (1 - rho * rho)
        for j in range(rows.shape[1]):
            innovation = (rows[row, j] - rho * rows[before, j]) * factor
            solved[row, j] = innovation
            solved[before, j] -= rho * innovation
    return solved


@_compiled
def _solve_by_pattern(
    rows: np.ndarray, starts: np.ndarray, waves: np.ndarray, patterns: np.ndarray, inverses: np.ndarray
) -> np.ndarray:
    solved, first = np.zeros_like(rows), starts[0]
    for cluster, pattern in enumerate(patterns):
        for row in range(starts[cluster], starts[cluster + 1]):
            for other in range(starts[cluster], starts[cluster + 1]):
                entry = inverses[pattern, waves[row], waves[other]]
                for j in range(rows.shape[1]):
                    solved[row - first, j] += entry * rows[other - first, j]
    return solved
