"""What a fitted mixed model says about groups, given their rows, and means over what is left uncertain."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, special

from panelproof.estimators.mixed.in_python.factorisation import Coupling, Factor
from panelproof.estimators.mixed.in_python.laplace import find_modes
from panelproof.estimators.mixed.in_python.likelihood import Likelihood, Rows
from panelproof.estimators.mixed.in_python.optimiser import not_converged
from panelproof.estimators.mixed.records import MixedEstimate
from panelproof.results.families import POISSON, Family

# The trapezoid rule converges geometrically on smooth integrands that vanish at both ends.
_GRID = np.linspace(-14, 14, 141)


class Evidence:
    """Rows with outcomes, under a fit's parameters. `fixed` is the predictor without the effects to be found."""

    def __init__(
        self,
        family: Family,
        estimate: MixedEstimate,
        outcome: np.ndarray,
        trials: np.ndarray,
        fixed: np.ndarray,
    ) -> None:
        self._sigma, self._rows, self._fixed, self._outcome = estimate.sigma, None, fixed, outcome
        self._weights = trials
        if not family.is_normal:
            family = POISSON if family.has_size and np.isinf(estimate.size) else family
            likelihood = Likelihood(family, np.array(outcome), np.array(trials))
            log_size = np.log(estimate.size) if likelihood.has_size else 0.0
            self._rows, self._fixed = likelihood.rows(log_size), fixed + likelihood.shift(log_size)

    def modes(self, codes: Sequence[np.ndarray], loadings: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each term, its groups' conditional modes on the standard normal scale."""
        coupling = Coupling(codes, [part.shape[1] for part in loadings])
        joined = np.ascontiguousarray(np.hstack(loadings))
        if self._rows is None:
            weights = self._weights / self._sigma**2
            scores = weights * (self._outcome - self._fixed) @ coupling.matrix(joined)
            modes = Factor(coupling, joined, weights).solve(scores)
        else:
            try:
                modes = find_modes(coupling, joined, self._rows, self._fixed, np.zeros(coupling.n_effects))[0]
            except np.linalg.LinAlgError:
                raise not_converged() from None
        return [modes[block] for block in coupling.blocks]

    def posterior(self, codes: np.ndarray, sd: float) -> tuple[np.ndarray, np.ndarray]:
        """Of one random intercept outside the Gaussian family: points and their shares, both points x groups."""
        rows: Rows = self._rows  # type: ignore[assignment]
        modes = self.modes([codes], [np.full((len(codes), 1), sd)])[0][:, 0]
        total = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        scratch = np.empty((5, len(codes)))
        curvatures = total @ rows.derivatives(self._fixed + sd * modes[codes], scratch)[2]
        points = modes + _GRID[:, None] / np.sqrt(1 + sd**2 * curvatures)
        densities = -(points**2) / 2
        for density, point in zip(densities, points, strict=True):
            linear = self._fixed + sd * point[codes]
            density += total @ rows.derivatives(linear, scratch)[0]
        return sd * points, special.softmax(densities, axis=0)
