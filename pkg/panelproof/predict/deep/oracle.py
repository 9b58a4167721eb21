"""Which settings to try next: a Gaussian process of the losses, and a grid around the best trials."""

import itertools
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from panelproof.thread_pools import one_thread

# A point holds, for each setting, the position of its value in that setting's list.
Point = tuple[int, ...]
MOST_CANDIDATES = 4096
GRID_CENTRES = 2
DEVIATIONS = 2.6  # how far the confidence bound lies below the forecast


class Oracle:
    """Proposals in rounds, which depend on the seed and the losses so far and on nothing else."""

    def __init__(self, sizes: Sequence[int], seed: int) -> None:
        self.gpr = GaussianProcessRegressor(
            Matern(length_scale_bounds=(0.3, 10), nu=2.5),
            alpha=0.02,  # validation losses are noisy
            n_restarts_optimizer=2,
            normalize_y=True,
            random_state=seed % 2**31 + 1,
        )
        self.sizes = tuple(sizes)
        self.rng = np.random.default_rng(seed)

    def at_random(self, count: int, tried: Mapping[Point, Any]) -> list[Point]:
        return self._candidates(tried)[:count]

    def by_bound(self, count: int, losses: Mapping[Point, float]) -> list[Point]:
        """The untried points with the lowest confidence bound."""
        candidates = self._candidates(losses)
        chosen: list[Point] = []
        with one_thread():
            points, ranks = self._learn(losses)
            places, model = self._places(candidates), self.gpr
            while candidates and len(chosen) < count:
                mean, deviation = model.predict(places, return_std=True)
                best = int(np.argmin(np.round(mean - DEVIATIONS * deviation, 9)))
                chosen.append(candidates.pop(best))
                # Taking the forecast as the result moves the rest of the round elsewhere.
                points, ranks = np.vstack([points, places[best]]), np.append(ranks, mean[best])
                places = np.delete(places, best, axis=0)
                model = clone(self.gpr).set_params(kernel=self.gpr.kernel_, optimizer=None).fit(points, ranks)
        return chosen

    def around_best(self, count: int, losses: Mapping[Point, float]) -> list[Point]:
        """The untried points within one step of the best trials in every setting, most promising first."""
        grid: dict[Point, None] = {}
        for centre in sorted(losses, key=losses.__getitem__)[:GRID_CENTRES]:
            steps = [
                [at + step for step in (0, -1, 1) if 0 <= at + step < size]
                for at, size in zip(centre, self.sizes, strict=True)
            ]
            grid.update(dict.fromkeys(itertools.islice(itertools.product(*steps), 8 * MOST_CANDIDATES)))
        fresh = [point for point in grid if point not in losses]
        if not fresh:
            return []
        with one_thread():
            self._learn(losses)
            promise = np.round(self.gpr.predict(self._places(fresh)), 9)
        return [fresh[index] for index in np.argsort(promise, kind="stable")[:count]]

    def _candidates(self, tried: Mapping[Point, Any]) -> list[Point]:
        if math.prod(self.sizes) <= MOST_CANDIDATES:
            drawn = self.rng.permutation(list(itertools.product(*map(range, self.sizes))))
        else:
            drawn = self.rng.integers(self.sizes, size=(MOST_CANDIDATES, len(self.sizes)))
        return [point for point in dict.fromkeys(map(tuple, drawn.tolist())) if point not in tried]

    def _places(self, points: Sequence[Point]) -> np.ndarray:
        """The points in the unit cube, each at the centre of its cell."""
        return (np.reshape(points, (len(points), len(self.sizes))) + 0.5) * (1 / np.array(self.sizes))

    def _learn(self, losses: Mapping[Point, float]) -> tuple[np.ndarray, np.ndarray]:
        """Fit the Gaussian process to ranks, so that one diverged trial does not flatten all the others."""
        points = self._places(list(losses))
        ranks = np.argsort(np.argsort(list(losses.values()), kind="stable")).astype(float)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.gpr.fit(points, ranks)
        return points, ranks
