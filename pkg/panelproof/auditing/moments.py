"""statsmodels' estimating equations for a GEE, with its own estimators of the correlation and the scale."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, optimize

from panelproof.auditing.arrays import unsupported
from panelproof.errors import EstimationError
from panelproof.results.families import family_named, link_named


class Equations:
    """The rows are sorted by cluster, and otherwise left in their order."""

    def __init__(self, result: Any, family: str, link: str, corstr: str) -> None:
        self.model = model = result.model
        self.family, self.link, self.corstr = family, link, corstr
        self.on_grid = corstr != "ar1" or result.cov_struct.grid
        codes = np.unique(model.groups, return_inverse=True)[1]
        order, n = np.argsort(codes, kind="stable"), len(codes)
        self.clusters, self.sizes = codes[order], np.bincount(codes)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.positions = np.arange(n) - self.starts[self.clusters]
        self.design = np.asarray(model.exog, dtype=float)[order]
        self.outcome = np.asarray(model.endog, dtype=float)[order]
        self.offset = np.broadcast_to(model._offset_exposure, n)[order]
        self.times = np.concatenate(model.time_li)[:, 0].astype(float)
        weights = np.ones(n) if model.weights is None else np.asarray(model.weights, dtype=float)
        self.weights, self.cluster_weights = weights[order], weights[: len(self.sizes)]
        varies = (self.weights != self.weights[self.starts][self.clusters]).any()
        if (
            varies and (corstr != "independence" or result.cov_type == "bias_reduced")
        ) or not self.weights.all():
            raise unsupported("a GEE with weights of zero, or that vary within correlated clusters")

    def describe(self) -> str:
        ddof = self.model.ddof_scale
        text = {
            "exchangeable": f"it takes {ddof} degrees of freedom from the counts of rows and of pairs",
            "unstructured": f"it scales each pair of periods by their own variances, less {ddof} degrees of freedom",
            "ar1": ("it uses neighbouring rows alone" if self.on_grid else "it regresses pairs of residuals")
            + ", and counts distance by rows and not by the calendar",
        }[self.corstr]
        if self.corstr != "ar1" and not np.array_equal(self.cluster_weights, self.weights[self.starts]):
            text += ", and weights the i-th cluster by the i-th row's weight, so that it depends on row order"
        return text

    def solve(self, coef: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """The correlations, the scale, and the whitened working outcome and regressors."""
        alpha, roots = np.zeros(1), np.sqrt(self.weights)
        for _ in range(500):
            means, slopes = link_named(self.link).means_and_slopes(self.design @ coef + self.offset)
            spreads = np.sqrt(family_named(self.family).variance(means))
            residuals, before = (self.outcome - means) / spreads, alpha
            alpha, whiten = methodcaller(f"_{self.corstr}", residuals, alpha)(self)
            working = whiten(
                np.column_stack([residuals, self.design * (slopes / spreads)[:, None]]) * roots[:, None]
            )
            if not np.isfinite(working).all():
                break
            sizes = np.linalg.norm(working, axis=0)
            step = np.linalg.lstsq(working[:, 1:] / sizes[1:], working[:, 0])[0] / sizes[1:]
            moved = np.linalg.norm(working[:, 1:] @ step) / sizes[0] * np.sqrt(len(working))
            if moved < 1e-7 and np.nanmax(np.abs(alpha - before)) < 1e-7:
                working[:, 0] += working[:, 1:] @ coef
                return alpha, self._scale(residuals), working
            coef = coef + step
        raise EstimationError("Under statsmodels' moment estimator, the equations have no valid solution.")

    def _scale(self, residuals: np.ndarray) -> float:
        declared, n = self.model.scaletype, len(residuals)
        if isinstance(declared, float) or (declared is None and not family_named(self.family).dispersion):
            return declared or 1.0
        return float(np.average(residuals**2, weights=self.weights) * n / (n - self.model.ddof_scale))

    # Each structure gives its estimate from the Pearson residuals, and the function that whitens columns.

    def _independence(self, residuals: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, Callable]:
        return alpha, np.asarray

    def _exchangeable(self, residuals: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, Callable]:
        totals, squares = (np.add.reduceat(values, self.starts) for values in (residuals, residuals**2))
        weights, n, ddof = self.cluster_weights, len(residuals), self.model.ddof_scale
        pairs = self.sizes * (self.sizes - 1) / 2
        scale = weights @ squares / (weights @ self.sizes * (n - ddof) / n)
        n_pairs = weights @ pairs * (pairs.sum() - ddof) / pairs.sum()
        alpha = weights @ (totals**2 - squares) / 2 / scale / n_pairs

        def whiten(columns: np.ndarray) -> np.ndarray:
            with np.errstate(invalid="ignore"):
                shares = (1 - np.sqrt((1 - alpha) / (1 + (self.sizes - 1) * alpha))) / self.sizes
                return (
                    columns - (np.add.reduceat(columns, self.starts) * shares[:, None])[self.clusters]
                ) / np.sqrt(1 - alpha)

        return np.array([alpha]), whiten

    def _ar1(self, residuals: np.ndarray, before: np.ndarray) -> tuple[np.ndarray, Callable]:
        later, sizes = np.flatnonzero(self.positions > 0), self.sizes[self.clusters]
        if self.on_grid:
            products = residuals[later] * residuals[later - 1] / (sizes[later] - 1)
            alpha = products.sum() / (residuals**2 / sizes)[sizes > 1].sum()
        else:
            alpha = self._regress_pairs(residuals, before[0])

        def whiten(columns: np.ndarray) -> np.ndarray:
            with np.errstate(invalid="ignore"):
                columns[later] = (columns[later] - alpha * columns[later - 1]) / np.sqrt(1 - alpha**2)
            return columns

        return np.array([alpha]), whiten

    def _regress_pairs(self, residuals: np.ndarray, before: float) -> float:
        parts = []
        for apart in range(1, self.sizes.max()):
            later = np.flatnonzero(self.positions >= apart)
            moments = {
                "cross": residuals[later] * residuals[later - apart],
                "square": residuals[later - apart] ** 2,
            }
            parts.append(
                pd.DataFrame(moments).groupby(np.abs(self.times[later] - self.times[later - apart])).sum()
            )
        sums = pd.concat(parts).groupby(level=0).sum()
        distances, (cross, square) = sums.index.to_numpy(), sums.to_numpy().T
        weights = 1 / (1 - before ** (2 * distances))

        def slope(alpha: float) -> float:
            return float(
                weights @ (distances * alpha ** (distances - 1) * (alpha**distances * square - cross))
            )

        grid = np.linspace(1e-9, 1 - 1e-9, 201)
        losses = [weights @ (each**distances * (each**distances * square - 2 * cross)) for each in grid]
        best = int(np.argmin(losses))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        return (
            optimize.brentq(slope, low, high, xtol=1e-14)
            if slope(low) < 0 < slope(high)
            else round(grid[best], 6)
        )

    def _unstructured(self, residuals: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, Callable]:
        periods = np.unique(self.times, return_inverse=True)[1]
        wide, seen = np.zeros((2, len(self.sizes), periods.max() + 1))
        wide[self.clusters, periods], seen[self.clusters, periods] = residuals, 1
        with np.errstate(all="ignore"):
            moments = (wide.T * self.cluster_weights @ wide) / (
                seen.T * self.cluster_weights @ seen - self.model.ddof_scale
            )
            correlation = moments / np.sqrt(np.outer(np.diag(moments), np.diag(moments)))

        def whiten(columns: np.ndarray) -> np.ndarray:
            for rows in np.split(np.arange(len(columns)), self.starts[1:]):
                try:
                    root = np.linalg.cholesky(correlation[np.ix_(periods[rows], periods[rows])])
                except np.linalg.LinAlgError:
                    return columns * np.nan
                columns[rows] = linalg.solve_triangular(root, columns[rows], lower=True, check_finite=False)
            return columns

        return correlation[np.triu_indices(len(correlation), 1)], whiten
