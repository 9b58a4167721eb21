"""Covariates in one two-period comparison, after Sant'Anna and Zhao (2020).

Each list holds the treated units' array, and then the controls'. A design has a row for each covariate.
"""

import numpy as np

_NO_OVERLAP = 0.999  # a propensity score that leaves the comparison without an estimate
_TRIMMED = 0.995  # one that leaves a control out
_MOST_STEPS = 100


class Adjustment:
    """The propensity score and the outcome regression's design, which serve any outcome of these units."""

    def __init__(
        self, designs: list[np.ndarray], weights: list[np.ndarray], kind: str, similar: "Adjustment | None"
    ) -> None:
        self.designs, self.weights, self.kind = designs, weights, kind
        self.slopes = np.zeros(len(designs[0]))
        self.weighted = designs[1] * weights[1]
        self.gram = self.weighted @ designs[1].T
        spectrum = np.linalg.eigvalsh(self.gram)
        self.has_overlap = spectrum[0] > 1e-12 * spectrum[-1]
        self.shares = [weights[0] / weights[0].sum(), np.zeros(len(weights[1]))]
        if self.has_overlap and kind != "regression":
            if similar is not None and similar.has_overlap and np.abs(similar.slopes[1:]).max() < 2:
                self.slopes = similar.slopes.copy()
            self._fit_propensity()
        self.imbalance = designs[0] @ self.shares[0] - designs[1] @ self.shares[1]

    def _fit_propensity(self) -> None:
        designs, weights = self.designs, self.weights
        centre = self.gram[0] / self.gram[0, 0]
        self.slopes[0] += np.log(weights[0].sum() / weights[1].sum()) - centre @ self.slopes
        for _ in range(_MOST_STEPS):
            odds = [np.exp((self.slopes @ design).clip(-100, 100)) for design in designs]
            complements = [1 / (1 + side) for side in odds]
            self.residuals = [weights[0] * complements[0], -weights[1] * odds[1] * complements[1]]
            curvatures = [self.residuals[0] * odds[0] * complements[0], -self.residuals[1] * complements[1]]
            hessian = sum((x * curvature) @ x.T for x, curvature in zip(designs, curvatures, strict=True))
            self.inverse_hessian = np.linalg.pinv(hessian, rcond=1e-14, hermitian=True)
            gradient = designs[0] @ self.residuals[0] + designs[1] @ self.residuals[1]
            step = self.inverse_hessian @ gradient
            if step @ gradient < 1e-13 * weights[0].max():
                break
            # A full step can overshoot where a cohort is small and far from its controls.
            self.slopes += step / max(1, np.abs(step[1:]).max() / max(2, np.abs(self.slopes[1:]).max()))
        highest = max(
            np.max(side, where=kept > 0, initial=0) for side, kept in zip(odds, weights, strict=True)
        )
        self.has_overlap = highest < _NO_OVERLAP / (1 - _NO_OVERLAP)
        reweighted = weights[1] * odds[1] * (odds[1] < _TRIMMED / (1 - _TRIMMED))
        if self.has_overlap:
            self.shares[1] = reweighted / reweighted.sum()

    def effect(self, changes: list[np.ndarray], influence: list[np.ndarray]) -> float:
        """The estimate from the units' changes in outcome. Their influence is written to `influence`."""
        designs, errors = self.designs, changes
        if self.kind != "weighting":
            coefficients = np.linalg.solve(self.gram, self.weighted @ changes[1])
            errors = [change - coefficients @ design for change, design in zip(changes, designs, strict=True)]
        means = [share @ error for share, error in zip(self.shares, errors, strict=True)]
        np.multiply(self.shares[0], errors[0] - means[0], out=influence[0])
        np.multiply(self.shares[1], means[1] - errors[1], out=influence[1])
        if self.kind != "regression":
            direction = self.inverse_hessian @ (designs[1] @ influence[1])
            for side in (0, 1):
                influence[side] += self.residuals[side] * (direction @ designs[side])
        if self.kind != "weighting":
            influence[1] -= errors[1] * (np.linalg.solve(self.gram, self.imbalance) @ self.weighted)
        return means[0] - means[1]
