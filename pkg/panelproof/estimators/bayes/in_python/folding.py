"""Several modes folded onto one, so that a chain has no valley to cross (Wang, Jones and Meng, 2022).

Smooth weights that add up to one split the posterior into a part for each mode. Each part is written in its
own mode's coordinates, where it is near a standard normal, and the sampler moves on their sum. A point then
goes back to a mode in proportion to that part's density there. This is exact whatever the weights are.
"""

import numpy as np
from scipy import linalg

from panelproof.estimators.bayes.in_python.approximation import Whitened
from panelproof.estimators.bayes.in_python.modes import Mode
from panelproof.estimators.bayes.in_python.problem import Draws, join_draws


class Folded:
    def __init__(self, modes: list[Mode]) -> None:
        self.targets = [mode.target for mode in modes]
        self.density, self.n_head = self.targets[0].density, self.targets[0].n_head
        self._log_volumes = [np.linalg.slogdet(target.root)[1] for target in self.targets]
        # The weights come from a mixture of normals in the variances, which are what tells modes apart.
        self._variances = slice(len(self.density.free), None)
        roots = [target.root[self._variances] for target in self.targets]
        self._centres = np.array([target.centre[self._variances] for target in self.targets])
        self._precisions = np.array([linalg.inv(root @ root.T) for root in roots])
        self._log_heights = [mode.log_mass for mode in modes] + np.linalg.slogdet(self._precisions)[1] / 2

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = self._parts(point)
        total = np.logaddexp.reduce(values)
        return total, (np.exp(values - total) @ gradients if np.isfinite(total) else np.zeros_like(point))

    def unfold(
        self, points: np.ndarray, noises: np.ndarray, rng: np.random.Generator
    ) -> tuple[Draws, np.ndarray]:
        """The draws that the sampler's points stand for, and each mode's share of the posterior."""
        values = np.array([self._parts(point)[0] for point in points])
        chances = np.exp(values - np.logaddexp.reduce(values, axis=1, keepdims=True))
        chosen = np.argmax(values + rng.gumbel(size=values.shape), axis=1)
        members = [np.flatnonzero(chosen == at) for at in range(len(self.targets))]
        parts = [
            target.to_draws(points[own, : self.n_head], noises[own])
            for target, own in zip(self.targets, members, strict=True)
            if len(own)
        ]
        return join_draws(parts).take(np.argsort(np.concatenate(members))), chances.mean(axis=0)

    def _parts(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each part's log density, and its gradient."""
        values, gradients = np.full(len(self.targets), -np.inf), np.zeros((len(self.targets), len(point)))
        for at, target in enumerate(self.targets):
            value, gradient = target(point)
            if np.isfinite(value + gradient.sum()):
                root = target.root[self._variances]
                log_weight, by_point = self._weight(at, self._centres[at] + root @ point[: self.n_head])
                gradient[: self.n_head] += by_point @ root
                values[at], gradients[at] = value + log_weight + self._log_volumes[at], gradient
        return values, gradients

    def _weight(self, at: int, variances: np.ndarray) -> tuple[float, np.ndarray]:
        """The log of one part's weight, and its gradient."""
        gaps = self._centres - variances
        gradients = np.einsum("mab,mb->ma", self._precisions, gaps)
        logs = self._log_heights - (gaps * gradients).sum(axis=1) / 2
        logs -= np.logaddexp.reduce(logs)
        return logs[at], gradients[at] - np.exp(logs) @ gradients


Target = Whitened | Folded
