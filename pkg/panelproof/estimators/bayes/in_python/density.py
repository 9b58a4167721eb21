"""The log posterior and its gradient, in coordinates where it is close to a standard normal.

Given the other parameters, a normal approximation to the likelihood makes the random effects normal, with
precision P = L L' and mean inv(P) r, for a shift r. They are inv(L') (inv(L) r + z), and z is sampled. That is
an exact change of variables whatever the approximation (Tan, 2021), and it has no funnel. For a Gaussian
outcome z is exactly standard normal, so it leaves the sampler and is drawn afterwards.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from panelproof.estimators.bayes.in_python.cholesky import backpropagate, factorise, solve_lower, solve_upper
from panelproof.estimators.bayes.in_python.covariance import Covariance
from panelproof.estimators.bayes.in_python.latent import Latent
from panelproof.estimators.bayes.in_python.likelihood import Likelihood
from panelproof.estimators.bayes.in_python.priors import Prior, Priors
from panelproof.estimators.bayes.in_python.problem import Draws, Problem

_LARGEST_LOG = 40.0


class Density:
    """`outer` is the coefficients that are not latent, each block's covariance, and the log dispersion.

    Coefficients are measured from their priors' locations.
    """

    def __init__(self, problem: Problem, priors: Priors) -> None:
        self.locations = np.array([prior.location for prior in priors.coef])
        self.problem = replace(problem, offset=problem.offset + problem.design @ self.locations)
        self.likelihood, self.latent = Likelihood(problem), Latent(problem, priors)
        self.gaussian = problem.distribution.is_normal
        self.integrated = self.gaussian and self.latent.complete
        self.free = np.setdiff1d(np.arange(len(priors.coef)), self.latent.coefficients)
        self.design = np.asfortranarray(problem.design[:, self.free])
        self.scales = np.array([priors.coef[c].scale for c in self.free])
        shapes = [Prior(priors.coef[c].kind, shape=priors.coef[c].shape) for c in self.free]
        self._shapes = {s: np.flatnonzero([s == other for other in shapes]) for s in dict.fromkeys(shapes)}
        self.covariances: list[tuple[Covariance, slice]] = []
        end = len(self.free)
        for block, sds, correlation in zip(problem.blocks, priors.sds, priors.correlations, strict=True):
            covariance = Covariance(problem.n_groups(block.grouping), sds, correlation)
            self.covariances.append((covariance, slice(end, end := end + covariance.size)))
        self.dispersion_prior = priors.dispersion
        self.n_outer = end + (priors.dispersion is not None)
        self.n_noise = 0 if self.integrated else self.latent.size
        self._prior_entries = self.latent.pattern.find(self.latent.prior_rows, self.latent.prior_columns)
        self._halves = np.where(self.latent.prior_rows == self.latent.prior_columns, 0.5, 1.0)

    def approximate(self, weights: np.ndarray, weighted: np.ndarray, outer: np.ndarray) -> None:
        """Take the likelihood to be normal, with these precisions and precision-weighted working outcomes."""
        latent, pattern = self.latent, self.latent.pattern
        information = latent.transposed @ sparse.diags_array(weights) @ latent.design
        sides = np.column_stack([weighted - weights * self.problem.offset, weights[:, None] * self.design])
        shifts = latent.transposed @ sides
        if not latent.complete:
            shifts, information = self._decouple(information.tocoo(), shifts, outer)
        lower = sparse.tril(information, format="coo")
        self._information = np.zeros(len(pattern.rows))
        self._information[pattern.find(lower.row, lower.col)] = lower.data
        self._shift, self._shift_by_coef = shifts[:, 0].copy(), np.asfortranarray(shifts[:, 1:])
        if self.integrated:
            self._gram = sides.T @ sides

    def _decouple(
        self, information: sparse.coo_array, shifts: np.ndarray, outer: np.ndarray
    ) -> tuple[np.ndarray, sparse.csr_array]:
        """Each grouping on its own, with the others held at their conditional means."""
        whole = information + self.latent.prior_precision(self._slots(outer)) / self._row_precision(outer)
        jacobi = sparse.diags_array(1 / whole.diagonal())
        means = np.column_stack(
            [cg(whole, shift, rtol=1e-8, maxiter=1000, M=jacobi)[0] for shift in shifts.T]
        )
        across = information.copy()
        across.data[self.latent.owners[across.row] == self.latent.owners[across.col]] = 0
        return shifts - across @ means, information - across

    def log_dispersion(self, outer: np.ndarray) -> float:
        return float(outer[-1]) if self.dispersion_prior else 0.0

    def _row_precision(self, outer: np.ndarray) -> float:
        return math.exp(-2 * outer[-1]) if self.gaussian else 1.0

    def _slots(self, outer: np.ndarray) -> np.ndarray:
        blocks = [covariance.precision(outer[place]) for covariance, place in self.covariances]
        return np.concatenate([*blocks, self.latent.fixed_precision])

    def _condition(self, outer: np.ndarray, noise: np.ndarray | float) -> tuple[np.ndarray, ...]:
        """The prior precision's entries, L, r, inv(L) r and the latent vector."""
        starts, rows, _, targets = self.latent.pattern
        precision = self._row_precision(outer)
        prior = self._slots(outer)[self.latent.prior_slots]
        factor = precision * self._information
        factor[self._prior_entries] += prior
        factorise(starts, targets, factor)
        shift = precision * (self._shift - self._shift_by_coef @ outer[: len(self.free)])
        whitened = shift.copy()
        solve_lower(starts, rows, factor, whitened)
        effects = whitened + noise
        solve_upper(starts, rows, factor, effects)
        return prior, factor, shift, whitened, effects

    def linear_predictor(self, outer: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return self._linear(outer[: len(self.free)], self._condition(outer, noise)[-1])

    def _linear(self, coef: np.ndarray, effects: np.ndarray) -> np.ndarray:
        return self.design @ coef + self.latent.design @ effects + self.problem.offset

    def __call__(self, outer: np.ndarray, noise: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log density up to a constant, and its gradients in `outer` and in z."""
        latent, k = self.latent, len(self.free)
        gradient, coef = np.zeros(self.n_outer), outer[:k]
        if not all(abs(x) < _LARGEST_LOG for x in outer[k:].tolist()):
            return -np.inf, gradient, np.zeros_like(noise)
        starts, rows, columns, targets = latent.pattern
        precision = self._row_precision(outer)
        prior, factor, shift, whitened, effects = self._condition(outer, 0.0 if self.integrated else noise)
        if self.integrated:
            combination = np.concatenate([[1.0], -coef])
            moments = precision * (self._gram @ combination)
            squares, n = combination @ moments, len(self.design)
            value = 0.5 * (whitened @ whitened - squares) - n * outer[-1]
            gradient[:k], by_dispersion, by_noise, by_shift = moments[1:], squares - n, noise, effects
            by_factor = -effects[rows] * whitened[columns]
            backpropagate(starts, targets, factor, by_factor)
            by_prior = by_factor[self._prior_entries]
        else:
            linear = self._linear(coef, effects)
            value, score, by_dispersion = self.likelihood.total(linear, self.log_dispersion(outer))
            gradient[:k] = score @ self.design
            left, right = self._halves * effects[latent.prior_rows], effects[latent.prior_columns]
            value -= (prior * left) @ right
            by_noise = latent.transposed @ score
            by_noise -= np.bincount(latent.prior_columns, prior * left, latent.size)
            by_noise -= np.bincount(latent.prior_rows, prior * self._halves * right, latent.size)
            solve_lower(starts, rows, factor, by_noise)
            by_shift = by_noise.copy()
            solve_upper(starts, rows, factor, by_shift)
            by_factor = -effects[rows] * by_noise[columns] - by_shift[rows] * whitened[columns]
            backpropagate(starts, targets, factor, by_factor)
            by_prior = by_factor[self._prior_entries] - left * right
        value -= np.log(factor[starts[:-1]]).sum()
        gradient[:k] -= precision * (by_shift @ self._shift_by_coef)
        if self.gaussian:
            by_dispersion -= 2 * (precision * (by_factor @ self._information) + by_shift @ shift)
        value += self._add_priors(outer, gradient, np.bincount(latent.prior_slots, by_prior), by_dispersion)
        return (value if math.isfinite(value) else -np.inf), gradient, by_noise

    def _add_priors(
        self, outer: np.ndarray, gradient: np.ndarray, by_slot: np.ndarray, by_dispersion: float
    ) -> float:
        value, k = 0.0, len(self.free)
        for shape, members in self._shapes.items():
            scales = self.scales[members]
            densities, derivatives = shape.log_kernel(outer[members] / scales)
            value += densities.sum()
            gradient[members] += derivatives / scales
        for covariance, place in self.covariances:
            value += covariance.log_prior(
                outer[place], by_slot[place.start - k : place.stop - k], gradient[place]
            )
        if self.dispersion_prior:
            density, derivative = self.dispersion_prior.on_log_scale(outer[-1])
            value += density
            gradient[-1] = by_dispersion + derivative
        return value

    def to_draws(self, outers: np.ndarray, noises: np.ndarray) -> Draws:
        """The model's parameters at each of the sampler's points. Writes over `noises`."""
        for outer, noise in zip(outers, noises, strict=True):
            noise[:] = self._condition(outer, noise)[-1]
        coef = np.tile(self.locations, (len(outers), 1))
        coef[:, self.free] += outers[:, : len(self.free)]
        coef[:, self.latent.coefficients] += noises[:, self.latent.n_effects :]
        return Draws(
            coef,
            tuple(np.array([block.root(x) for x in outers[:, place]]) for block, place in self.covariances),
            tuple(noises[:, places] for places in self.latent.positions),
            np.exp(outers[:, -1]) if self.dispersion_prior else np.ones(len(outers)),
        )
