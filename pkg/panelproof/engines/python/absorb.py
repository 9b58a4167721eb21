"""Projecting out fixed effects.

The effect with most levels has a diagonal normal matrix, so it is swept out exactly. That leaves a
system in the other effects' levels alone, which is solved directly when small and by conjugate
gradients when not. The rows are visited twice, however many iterations that takes.

Varying slopes are first made orthogonal within their groups, so that all of one grouping's are swept out together.
"""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import linalg, sparse

from panelproof.engines.limits import MAX_DUMMIES
from panelproof.engines.python.kernels import (
    cross_table,
    dense_gram,
    group_sums,
    sparse_cross_tables,
    subtract_by_group,
)
from panelproof.engines.python.sample import Groups
from panelproof.engines.python.slopes import masses, orthogonalise, same_groups, slope_of, times
from panelproof.errors import EstimationError, LimitError

_MOST_SOLVED_DIRECTLY = 1000
_TOLERANCE = 1e-13


def dense_table(rows: Sequence[Groups], columns: Sequence[Groups], weights: np.ndarray | None) -> np.ndarray:
    """The weighted products of two sets of effects' dummies."""
    return np.block(
        [[cross_table(a, b, times(weights, slope_of(a), slope_of(b))) for b in columns] for a in rows]
    )


def sparse_table(rows: Sequence[Groups], columns: Sequence[Groups], weights: np.ndarray | None) -> Any:
    tables = [
        sparse_cross_tables(a, columns, [times(weights, slope_of(a), slope_of(b)) for b in columns])
        for a in rows
    ]
    return tables[0] if len(tables) == 1 else sparse.vstack(tables, format="csr")


class Absorber:
    _links: Any  # dense or sparse, as its size suits

    def __init__(self, effects: Sequence[Groups], weights: np.ndarray | None, exact: bool = False) -> None:
        """`exact` solves directly at any size within the limit, which also gives the `rank`."""
        self.effects, self.weights = effects, weights
        orthogonal, self._taken = orthogonalise(effects, weights)
        swept = max(
            (_family(effects, at) for at in range(len(effects))), key=lambda f: len(f) * effects[f[0]].n
        )
        self._order = swept + sorted(
            set(range(len(effects))) - set(swept), key=lambda at: (-effects[at].n, at)
        )
        self._swept = [orthogonal[at] for at in swept]
        self._others = [orthogonal[at] for at in self._order[len(swept) :]]
        self._mass = np.concatenate([masses(effect, weights) for effect in self._swept])[:, None]
        self.rank: int | None = len(self._mass)
        if not self._others:
            return
        levels = sum(groups.n for groups in self._others)
        if exact and levels > MAX_DUMMIES:
            raise LimitError(
                f"Counting the dummies of three or more fixed effects exactly is limited to {MAX_DUMMIES:,} levels "
                f'beside the largest effect\'s, and there are {levels:,}. Use ssc="fixest" or ssc="stata".'
            )
        if exact or levels <= _MOST_SOLVED_DIRECTLY:
            self._factorise(is_dense=effects[swept[0]].n * levels <= 4 * len(effects[0].codes))
            return
        self.rank = None
        self._links = sparse_table(self._swept, self._others, weights)
        self._among = sparse_table(self._others, self._others, weights)
        self._shares = sparse.diags_array(1 / self._mass[:, 0]) @ self._links
        self._system: Any = None
        # The product is as large as the sum of each level's links squared.
        if (np.diff(self._links.indptr).astype(float) ** 2).sum() <= 40 * self._links.nnz:
            self._system = self._among - self._links.T @ self._shares

    def _factorise(self, is_dense: bool) -> None:
        if is_dense:
            self._links = dense_table(self._swept, self._others, self.weights)
            swept_out = self._links.T @ (self._links / self._mass)
        else:
            self._links = sparse_table(self._swept, self._others, self.weights)
            swept_out = dense_gram(self._links, self._mass[:, 0])
        among = dense_table(self._others, self._others, self.weights)
        diagonal = among.diagonal()
        self._scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))[:, None]
        system = (among - swept_out) * self._scale * self._scale.T
        factor, pivots, rank, _ = linalg.lapack.dpstrf(system, tol=1e-11)
        # LAPACK applies its tolerance only from the second pivot on.
        rank = rank if factor[0, 0] ** 2 > 1e-11 else 0
        self._free, self._factor = pivots[:rank] - 1, factor[:rank, :rank]
        self.rank = len(self._mass) + rank

    def remove(self, matrix: np.ndarray) -> list[np.ndarray]:
        """Make a column-major matrix its own residuals, and return each effect's levels x columns."""
        levels = self._sums(matrix, self._swept)
        levels /= self._mass
        if self._others:
            sides = self._sums(matrix, self._others) - self._links.T @ levels
            rest = self._iterate(sides, matrix) if self.rank is None else self._solve(sides)
            levels = np.vstack([levels - self._links @ rest / self._mass, rest])
        effects = [*self._swept, *self._others]
        solutions = np.split(levels, np.cumsum([effect.n for effect in effects])[:-1])
        for effect, solution in zip(effects, solutions, strict=True):
            subtract_by_group(matrix, effect.codes, solution, slope_of(effect))
        solutions = [solutions[self._order.index(at)] for at in range(len(solutions))]
        for slope, earlier, share in reversed(self._taken):
            solutions[earlier] -= share[:, None] * solutions[slope]
        return solutions

    def _sums(self, matrix: np.ndarray, effects: Sequence[Groups]) -> np.ndarray:
        return np.vstack(
            [group_sums(matrix, e.codes, e.n, times(self.weights, slope_of(e))) for e in effects]
        )

    def _solve(self, sides: np.ndarray) -> np.ndarray:
        solution = np.zeros_like(sides)
        if len(self._free):
            scaled = (sides * self._scale)[self._free]
            solution[self._free] = linalg.cho_solve((self._factor, False), scaled, check_finite=False)
        return solution * self._scale

    def _iterate(self, sides: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Conjugate gradients, preconditioned by the diagonal, with a column on each core."""
        diagonal = self._among.diagonal() - self._links.multiply(self._shares).sum(axis=0)
        # A level that the largest effect already spans has a zero diagonal, up to rounding.
        is_free = diagonal > 1e-11 * self._among.diagonal()
        inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=is_free)
        weights = np.ones(len(matrix)) if self.weights is None else self.weights
        goals = _TOLERANCE**2 * np.einsum("i,ij,ij->j", weights, matrix, matrix)
        abandoned = threading.Event()

        def solve(side: np.ndarray, goal: float) -> np.ndarray:
            solution, residual, direction = np.zeros(len(side)), side.copy(), side * inverse
            size = _dot(residual, direction)
            for _ in range(max(10_000, 3 * len(side))):
                if size <= goal or abandoned.is_set():
                    return solution
                image = self._times_system(direction)
                step = size / _dot(direction, image)
                solution += step * direction
                residual -= step * image
                preconditioned = residual * inverse
                previous, size = size, _dot(residual, preconditioned)
                direction = preconditioned + size / previous * direction
            raise EstimationError(
                "The fixed effects did not converge: they are barely connected. Drop one of them."
            )

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            try:
                return np.column_stack(list(pool.map(solve, sides.T, goals)))
            finally:
                abandoned.set()

    def _times_system(self, vector: np.ndarray) -> np.ndarray:
        if self._system is None:
            return self._among @ vector - self._links.T @ (self._shares @ vector)
        return self._system @ vector


def _family(effects: Sequence[Groups], first: int) -> list[int]:
    """The positions of an effect and of the later slopes on its groups."""
    later = range(first + 1, len(effects))
    return [
        first,
        *(
            at
            for at in later
            if slope_of(effects[at]) is not None and same_groups(effects[first], effects[at])
        ),
    ]


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    """Not through BLAS, whose own threads would fight ours."""
    return np.einsum("i,i", first, second)


def count_components(first: Groups, second: Groups) -> int:
    """The sets of levels that no row connects. Each costs the two effects one degree of freedom."""
    from scipy.sparse.csgraph import connected_components

    size = first.n + second.n
    edges = (np.ones(len(first.codes), dtype=bool), (first.codes, second.codes + first.n))
    return int(connected_components(sparse.coo_array(edges, shape=(size, size)), directed=False)[0])
