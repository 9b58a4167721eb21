"""Covariances from scores and bread, for any estimator that solves a sum of scores.

The bread takes a sum of scores to a change in the coefficients, and need not be square. Corrections for the
number of parameters, such as HC1's, are the caller's.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.sample import Groups, combine


class Scores(NamedTuple):
    """A row's score is its row of `basis` times its residual, or that row itself. Column-major is fastest."""

    basis: np.ndarray
    residuals: np.ndarray | None = None

    def by_row(self) -> np.ndarray:
        return self.basis if self.residuals is None else self.basis * self.residuals[:, None]

    def by_group(self, groups: Groups) -> np.ndarray:
        return group_sums(self.basis, groups.codes, groups.n, self.residuals)


def sandwich(bread: np.ndarray, meat: np.ndarray) -> np.ndarray:
    matrix = bread @ meat @ bread.T
    return (matrix + matrix.T) / 2


def plain_meat(scores: Scores, groups: Groups | None = None) -> np.ndarray:
    """Of independent rows (HC0) or clusters (CR0)."""
    sums = scores.by_row() if groups is None else scores.by_group(groups)
    return sums.T @ sums


def serial_meat(scores: Scores, periods: np.ndarray, units: np.ndarray | None, lag: int) -> np.ndarray:
    """Bartlett's kernel over calendar distance: within units (Newey-West) or, with none, Driscoll-Kraay."""
    times = np.unique(periods)
    if units is None:
        places, sums = times, scores.by_group(combine([periods - times[0]]))
    else:
        # Units are laid end to end on one line, further apart than any lag reaches.
        places = units * (times[-1] - times[0] + lag + 1) + periods
        order = np.argsort(places)
        places, sums = places[order], scores.by_row()[order]
    meat = sums.T @ sums
    for apart in range(1, min(lag, len(times) - 1) + 1):
        kernel = (1 - (places[apart:] - places[:-apart]) / (lag + 1)).clip(min=0)
        product = (sums[apart:] * kernel[:, None]).T @ sums[:-apart]
        meat += product + product.T
    return meat


def cluster_factor(count: int, rule: str) -> float:
    return 1 if rule == "none" else count / (count - 1)


def signed_clusterings(clusters: Sequence[Groups], rule: str) -> list[tuple[Groups, float]]:
    """The clusterings and then their intersections, each with its factor (Cameron, Gelbach and Miller, 2011).

    `rule` says whose G/(G-1) a term gets: the smallest clustering's ("min"), its own ("each") or "none".
    """
    fewest, terms = min(groups.n for groups in clusters), []
    for ways in range(1, len(clusters) + 1):
        for chosen in itertools.combinations(clusters, ways):
            groups = chosen[0] if ways == 1 else combine([groups.codes for groups in chosen])
            factor = cluster_factor(groups.n if rule == "each" else fewest, rule)
            terms.append((groups, factor if ways % 2 else -factor))
    return terms


def clustered(
    scores: Scores, bread: np.ndarray, information: np.ndarray, clusters: Sequence[Groups], rule: str
) -> tuple[np.ndarray, bool]:
    """By one clustering or more, and whether it had to be made positive semi-definite."""
    meats = [factor * plain_meat(scores, groups) for groups, factor in signed_clusterings(clusters, rule)]
    meat, one_way = np.sum(meats, axis=0), meats[: len(clusters)]
    matrix = sandwich(bread, meat)
    if len(clusters) == 1 or not len(meat):
        return matrix, False
    # Measured against the information, the eigenvalues, and so the repair, do not depend on any units.
    root = np.linalg.cholesky(information)
    whiten = np.linalg.inv(root)
    spectrum, axes = np.linalg.eigh(sandwich(whiten, meat))
    if spectrum[0] >= -1e-10 * np.trace(sandwich(whiten, np.sum(one_way, axis=0))):
        return matrix, False
    repaired = sandwich(bread @ root, axes * spectrum.clip(min=0) @ axes.T)
    # Clipping leaves next to nothing of a negative variance, which would read as great precision.
    largest = np.max([np.diag(sandwich(bread, meat)) for meat in one_way], axis=0)
    raised = np.where(np.diag(matrix) <= 0, np.maximum(largest - np.diag(repaired), 0), 0)
    return repaired + np.diag(raised), True
