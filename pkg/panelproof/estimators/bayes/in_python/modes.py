"""The posterior's modes, found by scanning its standard deviations.

Where a regressor's effects within and between groups differ, small group effects go with one slope and large
ones with another. A chain cannot cross the valley between them, and an optimiser may step over either.
"""

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from panelproof.estimators.bayes.in_python.approximation import (
    Whitened,
    climb,
    expected_likelihood,
    fixed_noises,
    saturated_likelihood,
    settle,
    whiten,
)
from panelproof.estimators.bayes.in_python.density import Density
from panelproof.estimators.bayes.in_python.problem import Draws

_STEP = 0.5  # in the log of a standard deviation
# The top of a scan: on the link's scale or, for a Gaussian outcome, in residual standard deviations.
_LARGEST_SD, _LARGEST_RATIO = 15.0, 1000.0
_NEGLIGIBLE_LOG_MASS = 15.0
# A mass is a lower bound, which each effect that is not quite normal loosens.
_DOUBT_FOR_AN_EFFECT = 0.1

Normal = tuple[np.ndarray, np.ndarray]  # a normal likelihood, as `Density.approximate` takes it


class Mode(NamedTuple):
    target: Whitened
    log_mass: float  # approximate, and up to a constant that all modes share

    def peak(self) -> Draws:
        target = self.target
        return target.to_draws(np.zeros((1, target.n_head)), np.zeros((1, target.density.latent.size)))

    def holds(self, outer: np.ndarray) -> bool:
        """Whether the variances in `outer` are too near this mode's to be another's."""
        density, centre, root = self.target
        near = np.abs(outer - centre) < np.maximum(np.linalg.norm(root, axis=1), _STEP)
        return bool(near[len(density.free) :].all())


def find_modes(density: Density) -> list[Mode]:
    """The heaviest first. Each has its own copy of the density, with the approximation that suits it."""
    modes = [_weigh(whiten(density))]
    # The list grows, so that scans also lead to each new mode.
    for known in modes:
        for start, normal in _scans(known.target):
            if not any(mode.holds(start) for mode in modes):
                found = _weigh(settle(Whitened(copy.copy(density), start, known.target.root), *normal))
                if math.isfinite(found.log_mass) and not any(m.holds(found.target.centre) for m in modes):
                    modes.append(found)
    return sorted(modes, key=lambda mode: -mode.log_mass)


def worth_sampling(modes: list[Mode]) -> list[Mode]:
    margin = _NEGLIGIBLE_LOG_MASS + _DOUBT_FOR_AN_EFFECT * modes[0].target.density.n_noise
    return [mode for mode in modes if mode.log_mass >= modes[0].log_mass - margin]


def _weigh(target: Whitened) -> Mode:
    """Laplace's approximation, averaged over z."""
    density, centre, root = target
    heights = [density(centre, noise)[0] + noise @ noise / 2 for noise in fixed_noises(density)]
    return Mode(target, float(np.mean(heights) + np.linalg.slogdet(root)[1]))


def _scans(known: Whitened) -> Iterator[tuple[np.ndarray, Normal]]:
    """Rough peaks on the way to a known mode from above and below, in each standard deviation and in all."""
    density = known.density
    sds = [place.start + at for covariance, place in density.covariances for at in range(covariance.width)]
    paths = [[sd] for sd in sds]
    if len(sds) > 1:
        paths.append(sds)
    # Effects this small are lost in the noise of the overall mean.
    smallest = 0.3 / math.sqrt(saturated_likelihood(density)[0].sum())
    for held in paths:
        for end in (_LARGEST_RATIO if density.gaussian else _LARGEST_SD), smallest:
            yield from _scan(known, held, math.log(end))


def _scan(known: Whitened, held: list[int], end: float) -> Iterator[tuple[np.ndarray, Normal]]:
    """Step the held parameters from `end` to the known mode's values, with the others at their best."""
    density = copy.copy(known.density)
    noises = fixed_noises(density)
    way = np.zeros(density.n_outer)
    way[held] = known.centre[held] - end - (known.centre[-1] if density.gaussian else 0)
    n_steps = math.ceil(np.abs(way).max() / _STEP)
    target = Whitened(density, known.centre - way, _free_directions(known, held))
    normal, rising = saturated_likelihood(density), True
    for step in range(n_steps + 1):
        # The first point is far from the start, so its approximation takes longer to settle.
        for _ in range(4 if step == 0 and not density.integrated else 1):
            if not density.integrated:
                density.approximate(*normal, target.centre)
            target = climb(target, noises[:2], tolerance=0.1)[0]
            if not density.gaussian:
                normal = expected_likelihood(density, target.centre, noises[:4])
        derivative = sum(density(target.centre, noise)[1] @ way for noise in noises[:2])
        if rising and (derivative < 0 or step == n_steps):
            yield target.centre, normal
        rising = derivative >= 0
        target = target._replace(centre=target.centre + way / max(n_steps, 1))


def _free_directions(known: Whitened, held: list[int]) -> np.ndarray:
    """A root for the parameters that are not held, with unit curvature at the known mode."""
    directions = np.eye(known.n_head)
    if known.density.gaussian:
        # It is the ratio to sigma that is held, since that leaves the rest a single maximum.
        directions[held, -1] = 1
    basis = linalg.qr(linalg.solve(known.root, np.delete(directions, held, axis=1)), mode="economic")[0]
    return known.root @ basis
