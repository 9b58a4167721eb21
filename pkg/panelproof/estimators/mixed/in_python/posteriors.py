"""The posterior of each group's effects on a grid of adaptive Gauss-Hermite nodes, for a run of whole groups.

Arrays have a column for each node. The effects of other groupings, called outer, are given.
"""

import itertools
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from panelproof.estimators.common.in_python.problem import group_starts
from panelproof.estimators.mixed.in_python.likelihood import Rows
from panelproof.estimators.mixed.in_python.quadrature import normal_rule

_NUDGE = 1e-3  # of a row's predictor


@cache
def grid(points: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and the logs of their weights over the normal density."""
    nodes, weights = (np.array(list(itertools.product(part, repeat=width))) for part in normal_rule(points))
    return nodes, (np.log(weights) + nodes**2 / 2).sum(axis=1)


class Run:
    """Some rows, in the order of their groups. A link is a pair of a group and an outer effect that it has."""

    def __init__(self, rows: np.ndarray, groups: slice, sizes: np.ndarray, outer_effects: np.ndarray) -> None:
        self.rows, self.groups, self.codes = rows, groups, np.arange(len(sizes)).repeat(sizes)
        self.members = sparse.csr_array((np.ones(len(rows)), np.arange(len(rows)), group_starts(sizes)))
        count = outer_effects.max(initial=0) + np.int64(1)
        keys, links = np.unique(self.codes[:, None] * count + outer_effects, return_inverse=True)
        self.links = links.reshape(outer_effects.shape)
        self.link_groups, self.link_effects = np.divmod(keys, count)

    def by_link(self, loadings: np.ndarray) -> sparse.csr_array:
        starts = loadings.shape[1] * np.arange(len(self.rows) + 1)
        return sparse.csr_array((loadings[self.rows].ravel(), self.links.ravel(), starts))

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Every two links of one group."""
        count = len(self.link_groups)
        groups = sparse.csr_array((np.ones(count), self.link_groups, np.arange(count + 1)))
        return (groups @ groups.T).nonzero()


class Sensitivities(NamedTuple):
    """The derivatives of some total in what the nodes hold."""

    logliks: np.ndarray  # a row for each group; the others have one for each of its rows
    scores: np.ndarray | None = None
    curvatures: np.ndarray | None = None


class Posterior:
    """A group's nodes are `modes + spreads @ node`. The arguments are those of all rows and groups."""

    def __init__(
        self,
        run: Run,
        rows: Rows,
        at_modes: np.ndarray,
        loadings: np.ndarray,
        modes: np.ndarray,
        curvatures: np.ndarray,
        points: int,
    ) -> None:
        self.run, self._modes, loadings = run, modes[run.groups], loadings[run.rows]
        self._nodes, log_weights = grid(points, width := modes.shape[1])
        products = loadings[:, :, None] * (loadings * curvatures[run.rows, None])[:, None, :]
        precisions = (run.members @ products.reshape(len(loadings), -1)).reshape(-1, width, width)
        self._spreads = np.linalg.inv(np.linalg.cholesky(precisions + np.eye(width))).transpose(0, 2, 1)
        reach = np.einsum("ia,iab->ib", loadings, self._spreads[run.codes])
        self._rows, self._linear = rows.take(run.rows), at_modes[run.rows, None] + reach @ self._nodes.T
        logliks, self.scores, self._curvatures = self._rows.on_grid(self._linear)
        effects = self._modes[:, :, None] + self._spreads @ self._nodes.T
        heights = run.members @ logliks - np.einsum("gak,gak->gk", effects, effects) / 2 + log_weights
        self.shares = special.softmax(heights, axis=1)
        self.logliks = heights.max(axis=1) - np.log(self.shares.max(axis=1))
        self.logliks += np.log(np.einsum("gaa->ga", self._spreads)).sum(axis=1)

    @cached_property
    def _row_shares(self) -> np.ndarray:
        return self.shares[self.run.codes]

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("ik,ik->i", self._row_shares, values)

    @cached_property
    def mean_scores(self) -> np.ndarray:
        return self._mean(self.scores)

    @cached_property
    def _deviations(self) -> np.ndarray:
        return self.scores - self.mean_scores[:, None]

    def _covary(self, values: np.ndarray) -> np.ndarray:
        """The derivative of each group's mean of `values` in its nodes' log-likelihoods."""
        return self.shares * (values - (self.shares * values).sum(axis=1, keepdims=True))

    def outer_information(self, outer: np.ndarray, n_effects: int) -> sparse.csr_array:
        """The mean curvature less the variance of the score (Louis, 1982). `outer` has the rows' loadings."""
        run, loadings, (count, width) = self.run, self.run.by_link(outer), self.shares.shape
        spread = loadings.T @ (self._deviations * np.sqrt(self._row_shares))
        cells = (run.link_groups[:, None] * width + np.arange(width)).ravel()
        spread = sparse.csr_array(
            (spread.ravel(), (run.link_effects.repeat(width), cells)), shape=(n_effects, count * width)
        )
        parts = (loadings.data, run.link_effects[loadings.indices], loadings.indptr)
        by_effect = sparse.csr_array(parts, shape=(len(run.rows), n_effects))
        return (by_effect.T * self._mean(self._curvatures)) @ by_effect - spread @ spread.T

    def of_determinant(self, outer: np.ndarray, covariances: np.ndarray) -> tuple[Sensitivities, np.ndarray]:
        """For minus half the log-determinant of the outer information, with its derivatives in the loadings.

        `covariances` are the entries of the inverse information at the run's pairs.
        """
        run, loadings = self.run, self.run.by_link(outer)
        inverse, spread = sparse.csr_array((covariances, run.pairs)), loadings.T @ self._deviations
        solved, everyone = inverse @ spread, np.arange(len(run.rows))
        own = np.column_stack([(loadings @ inverse)[everyone, links] for links in run.links.T])
        leverages = (own * outer[run.rows]).sum(axis=1, keepdims=True)
        carried = loadings @ solved
        traces = run.members @ (leverages * self._curvatures - carried * self._deviations)
        by_loading = np.column_stack([self._mean(self._deviations * solved[links]) for links in run.links.T])
        return (
            Sensitivities(
                -self._covary(traces) / 2, self._row_shares * carried, -self._row_shares * leverages / 2
            ),
            by_loading - own * self._mean(self._curvatures)[:, None],
        )

    def with_scores(self, others: Sensitivities, weights: np.ndarray) -> Sensitivities:
        """Those, plus the log-likelihood's, plus those of the rows' mean scores times their `weights`."""
        weights = weights[self.run.rows, None]
        logliks = others.logliks + self.shares + self._covary(self.run.members @ (weights * self.scores))
        return Sensitivities(logliks, others.scores + self._row_shares * weights, others.curvatures)

    @cached_property
    def _curvature_slopes(self) -> np.ndarray:
        up, down = (self._rows.on_grid(self._linear + nudge)[2] for nudge in (_NUDGE, -_NUDGE))
        return (up - down) / (2 * _NUDGE)

    def by_predictor(self, total: Sensitivities) -> np.ndarray:
        found = total.logliks[self.run.codes] * self.scores
        if total.scores is not None:
            found += total.curvatures * self._curvature_slopes - total.scores * self._curvatures
        return found

    def derivatives(self, total: Sensitivities) -> np.ndarray:
        """In each row's predictor, in the trials of a negative binomial's logistic form, and in the loadings."""
        codes, by_predictor = self.run.codes, self.by_predictor(total)
        by_row = by_predictor.sum(axis=1, keepdims=True)
        along_nodes = np.einsum("iab,ib->ia", self._spreads[codes], by_predictor @ self._nodes)
        by_trials = self._by_trials(total) if self._rows.sizes.any() else np.zeros(len(codes))
        return np.column_stack([by_row, by_trials, by_row * self._modes[codes] + along_nodes])

    def _by_trials(self, total: Sensitivities) -> np.ndarray:
        found = -total.logliks[self.run.codes] * np.logaddexp(0, self._linear)
        if total.scores is not None:
            found += total.curvatures * self._curvatures / self._rows.trials[:, None]
            found -= total.scores * special.expit(self._linear)
        return found.sum(axis=1)
