"""The integral of the likelihood over any random effects, with its derivatives (Pinheiro and Chao, 2006).

The Laplace approximation errs in groups with few rows, so the effects of the finest grouping, called inner, are
integrated on a grid. That leaves a likelihood of the outer effects. One nested effect gets a grid too, and any others
the Laplace approximation. The derivatives are the quadrature of the exact ones, so they match the value's only as
closely as the grid does the integral.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from panelproof.engines.python.sample import Groups
from panelproof.estimators.common.in_python.problem import group_runs, group_starts
from panelproof.estimators.mixed.in_python.factorisation import Coupling
from panelproof.estimators.mixed.in_python.laplace import find_modes
from panelproof.estimators.mixed.in_python.likelihood import Rows
from panelproof.estimators.mixed.in_python.posteriors import Posterior, Run, Sensitivities, grid


class Point(NamedTuple):
    rows: Rows
    fixed: np.ndarray
    inner: np.ndarray  # the loadings
    outer: np.ndarray


class Integral(NamedTuple):
    logliks: np.ndarray  # one for each row, though only their sums over clusters mean anything
    derivatives: np.ndarray  # in each row's predictor, trials, inner loadings and outer loadings


class _Inverse:
    """Of a sparse positive definite matrix. Nested terms make it small blocks, which are all solved at once."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix = matrix
        self.factor = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        self.pivots = self.factor.U.diagonal()[self.factor.perm_c]
        if not (self.pivots > 0).all():
            raise np.linalg.LinAlgError("The outer effects' information is not positive definite.")

    def entries(self, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
        blocks = connected_components(self._matrix != 0, directed=False)[1]
        order, places = np.argsort(blocks, kind="stable"), np.empty_like(blocks)
        places[order] = np.arange(len(blocks)) - group_starts(np.bincount(blocks))[blocks[order]]
        solved = self.factor.solve(1.0 * (places[:, None] == np.arange(places.max() + 1)))
        return [solved[first, places[second]] * (blocks[first] == blocks[second]) for first, second in pairs]


class OneGrouping:
    def __init__(self, groups: Groups, width: int, points: int, outer: Coupling | None = None) -> None:
        self._groups, self._points, self._inner = groups, points, Coupling([groups.codes], [width])
        effects = outer.columns if outer else np.empty((len(groups.codes), 0), dtype=int)
        order, starts = np.argsort(groups.codes, kind="stable"), group_starts(groups.sizes)
        self._runs = []
        for first, last in group_runs(starts, points**width, fewest=16):
            rows = order[starts[first] : starts[last]]
            self._runs.append(Run(rows, slice(first, last), groups.sizes[first:last], effects[rows]))
        self.forget_modes()

    def forget_modes(self) -> None:
        """They are kept as the next start."""
        self._inner_modes = np.zeros(self._inner.n_effects)

    def at(self, point: Point) -> Integral:
        return self._collect(point, ((each, Sensitivities(each.shares)) for each in self._posteriors(point)))

    def _posteriors(self, point: Point) -> Iterator[Posterior]:
        modes, _, at_modes, _ = find_modes(
            self._inner, point.inner, point.rows, point.fixed, self._inner_modes
        )
        self._inner_modes, linear = modes, point.fixed + self._inner.matrix(point.inner) @ modes
        modes = modes.reshape(self._groups.n, -1)
        for run in self._runs:
            yield Posterior(run, point.rows, linear, point.inner, modes, at_modes[2], self._points)

    def _collect(self, point: Point, totals: Iterable[tuple[Posterior, Sensitivities]]) -> Integral:
        logliks = np.empty(self._groups.n)
        derivatives = np.empty((len(point.fixed), 2 + point.inner.shape[1]))
        for posterior, total in totals:
            logliks[posterior.run.groups] = posterior.logliks
            derivatives[posterior.run.rows] = posterior.derivatives(total)
        return Integral((logliks / self._groups.sizes)[self._groups.codes], derivatives)


class SeveralGroupings(OneGrouping):
    def __init__(self, groups: Groups, width: int, points: int, outer: Coupling) -> None:
        self._outer, self._outer_sizes = outer, np.bincount(outer.columns.ravel())
        super().__init__(groups, width, points, outer)

    def forget_modes(self) -> None:
        super().forget_modes()
        self._outer_modes = np.zeros(self._outer.n_effects)

    def at(self, point: Point) -> Integral:
        matrix, effects = self._outer.matrix(point.outer), self._outer.columns
        posteriors, inverse = self._at_outer_modes(point, 1e-9)
        pairs = ((run.link_effects[run.pairs[0]], run.link_effects[run.pairs[1]]) for run in self._runs)
        totals, by_outer, by_row, scores = [], np.empty_like(point.outer), *np.empty((2, len(point.fixed)))
        for posterior, covariances in zip(posteriors, inverse.entries(pairs), strict=True):
            rows = posterior.run.rows
            total, by_outer[rows] = posterior.of_determinant(point.outer, covariances)
            by_row[rows], scores[rows] = posterior.by_predictor(total).sum(axis=1), posterior.mean_scores
            totals.append(total)
        # The determinant also changes because the modes move.
        adjoint = inverse.factor.solve(by_row @ matrix)
        carried, paired = matrix @ adjoint, zip(posteriors, totals, strict=True)
        logliks, derivatives = self._collect(
            point, ((p, p.with_scores(total, carried)) for p, total in paired)
        )
        by_outer += scores[:, None] * adjoint[effects] + derivatives[:, :1] * self._outer_modes[effects]
        penalties = (self._outer_modes**2 + np.log(inverse.pivots)) / self._outer_sizes
        return Integral(logliks - penalties[effects].sum(axis=1) / 2, np.hstack([derivatives, by_outer]))

    def _given(self, point: Point, effects: np.ndarray) -> Point:
        return point._replace(fixed=point.fixed + self._outer.matrix(point.outer) @ effects)

    def _at_outer_modes(self, point: Point, tolerance: float) -> tuple[list[Posterior], _Inverse]:
        matrix, scores, reach = self._outer.matrix(point.outer), np.empty(len(point.fixed)), np.inf
        for _ in range(100):
            posteriors = list(self._posteriors(self._given(point, self._outer_modes)))
            information = sparse.eye_array(self._outer.n_effects, format="csr")
            for posterior in posteriors:
                scores[posterior.run.rows] = posterior.mean_scores
                information += posterior.outer_information(point.outer, self._outer.n_effects)
            inverse = _Inverse(information)
            step = inverse.factor.solve(scores @ matrix - self._outer_modes)
            last, reach = reach, np.abs(matrix @ step).max()
            self._outer_modes = self._outer_modes + step / max(1, reach)
            # With large counts, the steps stop shrinking at the scores' rounding.
            if reach < tolerance or last <= reach < 1e-4:
                return posteriors, inverse
        raise np.linalg.LinAlgError("The outer modes were not found.")


class TwoLevels(SeveralGroupings):
    """Each inner group lies in a group that has one effect."""

    def at(self, point: Point) -> Integral:
        # The place of the nodes matters only as much as the grid's error does.
        spreads, clusters = self._at_outer_modes(point, 1e-7)[1].pivots ** -0.5, self._outer.columns[:, 0]
        logliks, means = np.full(len(spreads), -np.inf), np.zeros(1)
        for node, log_weight in zip(*grid(self._points, 1), strict=True):
            effects = self._outer_modes + spreads * node
            own, derivatives = OneGrouping.at(self, self._given(point, effects))
            heights = np.bincount(clusters, own) - effects**2 / 2 + np.log(spreads) + log_weight
            logliks = np.logaddexp(logliks, heights)
            derivatives = np.column_stack([derivatives, derivatives[:, 0] * effects[clusters]])
            means = means + np.exp(heights - logliks)[clusters, None] * (derivatives - means)
        return Integral((logliks / self._outer_sizes)[clusters], means)
