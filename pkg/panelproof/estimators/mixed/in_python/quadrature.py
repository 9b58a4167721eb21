"""One random intercept: adaptive Gauss-Hermite quadrature (Liu and Pierce, 1994), with exact derivatives.

A group's integral is centred on its mode m and scaled by s = (1 + sd² x information)^(-1/2). Both move with
the parameters, and the derivatives follow them. One point gives the Laplace approximation.
"""

from functools import cache

import numpy as np

from panelproof.estimators.common.in_python.problem import Problem, group_runs, group_starts
from panelproof.estimators.common.in_python.terms import Term, natural_scales
from panelproof.estimators.mixed.in_python.likelihood import (
    LARGEST_EXPONENT,
    Likelihood,
    compiled,
    cumulant,
    higher_derivatives,
    inlined,
    mean_and_curvature,
)
from panelproof.estimators.mixed.in_python.optimiser import Objective


@cache
def normal_rule(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for a mean under the standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return nodes, weights / weights.sum()


class RandomIntercept(Objective):
    """Rows are sorted by group. The parameters are the coefficients, the standard deviation and any log(size)."""

    def __init__(self, problem: Problem, term: Term, likelihood: Likelihood, points: int) -> None:
        self.problem, self.terms, self.likelihood = problem, [term], likelihood
        self.n_fixed = problem.basis.shape[1]
        self._starts = group_starts(term.sizes)
        self._nodes, weights = normal_rule(points)
        self._log_weights = np.log(weights) + self._nodes**2 / 2
        # The mode, which is kept as the next start, its variance, and the log-likelihood.
        self._groups = np.zeros((len(term.sizes), 3))
        self._row_gradient = np.empty(len(term.codes))
        self._coef = np.empty(0)

    def _prepare(self, params: np.ndarray) -> None:
        log_size = params[-1] if self.likelihood.has_size else 0.0
        self._sd = params[self.n_fixed]
        coef = np.append(params[: self.n_fixed], log_size)
        if not np.array_equal(coef, self._coef):
            linear = self.problem.basis @ coef[:-1]
            linear += self.problem.offset
            linear += self.likelihood.shift(log_size)
            rows = self.likelihood.rows(log_size)
            self._coef, self._rows = coef, rows._replace(constants=rows.constants + rows.counts * linear)
            self._odds = np.exp(linear.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT, out=linear), out=linear)

    def _integrate(self, first: int, last: int, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rule, groups = (self._nodes, self._log_weights), self._groups[first:last]
        starts = self._starts[first : last + 1]
        return _integrate(*self._rows, self._odds, self._sd, starts, *rule, groups, self._row_gradient, basis)

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        self._prepare(params)
        (value, by_sd, by_size), _ = self._integrate(0, len(self._groups), self.problem.basis[:0])
        rest = [by_sd]
        if self.likelihood.has_size:
            rest.append(
                by_size + self.likelihood.derivative_of_constants(params[-1]) - self._row_gradient.sum()
            )
        return -value, -np.append(self._row_gradient @ self.problem.basis, rest)

    def by_cluster(self, params: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.evaluate(params)
        return self._groups[:, 2].copy(), self._row_gradient

    def fixed_block(self, params: np.ndarray, exact: bool) -> np.ndarray:
        self._prepare(params)
        block = np.zeros((self.n_fixed, self.n_fixed))
        for first, last in group_runs(self._starts, self.n_fixed):
            basis = self.problem.basis[self._starts[first] : self._starts[last]]
            block -= basis.T @ self._integrate(first, last, basis)[1]
        return block

    def scales(self, params: np.ndarray) -> np.ndarray:
        scale = natural_scales(self.terms, params[self.n_fixed :], self.likelihood.row_information)
        return np.append(scale, [1.0] * self.likelihood.has_size)

    def modes(self, params: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        self.evaluate(params)
        return [(self._groups[:, :1], self._groups[:, 1, None, None])]


@compiled
def _exponential(value: float) -> float:
    return np.exp(min(max(value, -LARGEST_EXPONENT), LARGEST_EXPONENT))


@inlined
def _find_mode(
    trials: np.ndarray, odds: np.ndarray, start: int, stop: int, total: float, sd: float, guess: float
) -> tuple[float, float]:
    """Of the group in those rows, whose counts sum to `total`: the mode, and exp(sd x mode)."""
    mode = guess if abs(sd * guess) < 50 else 0.0
    factor = _exponential(sd * mode)
    for _ in range(1000):
        score, curvature = total, 0.0
        for row in range(start, stop):
            mean, second = mean_and_curvature(trials[row], odds[row] * factor)
            score, curvature = score - mean, curvature + second
        step = (sd * score - mode) / (1 + sd * sd * curvature)
        # Newton's method is safe on these functions while it moves the predictor by at most one.
        step /= max(1.0, abs(sd * step))
        mode += step
        factor = _exponential(sd * mode)
        if abs(sd * step) < 1e-6:
            break
    return mode, factor


@inlined
def _multiply(
    diagonal: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    rank: int,
    basis: np.ndarray,
    first: int,
    count: int,
    products: np.ndarray,
    projection: np.ndarray,
) -> None:
    """Fill `count` rows of `products` from `first` on, with (diagonal + left' right) times those of the basis."""
    width = basis.shape[1]
    for at in range(count):
        for j in range(width):
            products[first + at, j] = diagonal[at] * basis[first + at, j]
    for pair in range(rank):
        projection[:] = 0
        for at in range(count):
            for j in range(width):
                projection[j] += right[pair, at] * basis[first + at, j]
        for at in range(count):
            for j in range(width):
                products[first + at, j] += left[pair, at] * projection[j]


@compiled
def _integrate(
    counts: np.ndarray,
    trials: np.ndarray,
    sizes: np.ndarray,
    constants: np.ndarray,
    odds: np.ndarray,
    sd: float,
    starts: np.ndarray,
    nodes: np.ndarray,
    log_weights: np.ndarray,
    groups: np.ndarray,
    row_gradient: np.ndarray,
    basis: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihood, with its derivatives in sd and log(size). `constants` include counts x fixed predictor.

    It fills `groups` and `row_gradient`. Given these groups' rows of the `basis`, it also returns Y, where the
    symmetric part of basis'Y is the Hessian in the coefficients.
    """
    n_nodes, width, curved = len(nodes), basis.shape[1], len(basis) > 0
    products, projection = np.empty_like(basis), np.empty(width)
    longest = np.max(starts[1:] - starts[:-1]) if curved else 0
    # The Hessian in a group's predictors is diagonal + sum of outer(left, right).
    left, right, diagonal = (
        np.empty((n_nodes + 2, longest)),
        np.empty((n_nodes + 2, longest)),
        np.empty(longest),
    )
    shares, factors, scores, cumulants = (
        np.empty(n_nodes),
        np.empty(n_nodes),
        np.empty(n_nodes),
        np.empty(n_nodes),
    )
    value = by_sd = by_size = 0.0
    for group in range(len(starts) - 1):
        start, stop = starts[group], starts[group + 1]
        total = constant = 0.0
        for row in range(start, stop):
            total, constant = total + counts[row], constant + constants[row]

        mode, factor = _find_mode(trials, odds, start, stop, total, sd, groups[group, 0])
        score, curvature, information, d_information = total, 0.0, 0.0, 0.0
        for row in range(start, stop):
            mean, second = mean_and_curvature(trials[row], odds[row] * factor)
            _, expected, d_expected, _ = higher_derivatives(trials[row], sizes[row], odds[row] * factor)
            score, curvature = score - mean, curvature + second
            information, d_information = information + expected, d_information + d_expected
        stiffness, variance = 1 / (1 + sd * sd * curvature), 1 / (1 + sd * sd * information)
        spread = np.sqrt(variance)
        groups[group, 0], groups[group, 1] = mode, variance

        highest = -np.inf
        for node in range(n_nodes):
            point = mode + spread * nodes[node]
            factors[node] = _exponential(sd * point) if n_nodes > 1 else factor
            scores[node], cumulants[node] = total, 0.0
            for row in range(start, stop):
                scores[node] -= mean_and_curvature(trials[row], odds[row] * factors[node])[0]
                cumulants[node] += cumulant(trials[row], odds[row] * factors[node])
            shares[node] = (
                log_weights[node] + constant + total * sd * point - cumulants[node] - point * point / 2
            )
            highest = max(highest, shares[node])
        mass = 0.0
        for node in range(n_nodes):
            shares[node] = np.exp(shares[node] - highest) if n_nodes > 1 else 1.0
            mass += shares[node]
        groups[group, 2] = highest + np.log(mass * spread)
        value += groups[group, 2]

        # The derivatives in the mode and in log(spread), and those of these two in each parameter.
        by_mode, by_spread = 0.0, 1.0
        for node in range(n_nodes):
            shares[node] /= mass
            point = mode + spread * nodes[node]
            by_sd += shares[node] * point * scores[node]
            scores[node] = sd * scores[node] - point
            by_mode += shares[node] * scores[node]
            by_spread += shares[node] * scores[node] * spread * nodes[node]
        d_log_spread = -sd * sd * variance / 2
        through_mode = by_mode + by_spread * d_log_spread * sd * d_information
        by_sd += through_mode * (score - sd * mode * curvature) * stiffness
        by_sd += by_spread * (d_log_spread * d_information * mode - sd * information * variance)
        if sizes[start] > 0:
            by_size += (by_spread * d_log_spread - through_mode * sd * stiffness) * information
            for node in range(n_nodes):
                for row in range(start, stop):
                    by_size -= shares[node] * cumulant(sizes[row], odds[row] * factors[node])

        in_mode, mixed, in_spread = -1.0, 0.0, 3 * by_spread - 1
        for row in range(start, stop):
            third, _, d_expected, d2_expected = higher_derivatives(
                trials[row], sizes[row], odds[row] * factor
            )
            mode_moves = -sd * mean_and_curvature(trials[row], odds[row] * factor)[1] * stiffness
            spread_moves = d_log_spread * (d_expected + sd * d_information * mode_moves)
            gradient = counts[row] + by_mode * mode_moves + by_spread * spread_moves
            for node in range(n_nodes):
                gradient -= shares[node] * mean_and_curvature(trials[row], odds[row] * factors[node])[0]
            row_gradient[row] = gradient
            if not curved:
                continue
            at, tilt = row - start, 0.0
            diagonal[at] = by_spread * d_log_spread * d2_expected - through_mode * sd * third * stiffness
            for node in range(n_nodes):
                mean, second = mean_and_curvature(trials[row], odds[row] * factors[node])
                distance = spread * nodes[node]
                diagonal[at] -= shares[node] * second
                tilt += shares[node] * second * distance
                in_spread -= shares[node] * second * (sd * distance) ** 2
                own = counts[row] - mean + scores[node] * (mode_moves + distance * spread_moves)
                right[2 + node, at] = own - gradient + spread_moves
                left[2 + node, at] = shares[node] * right[2 + node, at]
            in_mode, mixed = in_mode + sd * sd * diagonal[at], mixed - sd * sd * tilt
            left[0, at], left[1, at] = mode_moves, spread_moves
            right[0, at], right[1, at] = 2 * sd * diagonal[at], -2 * sd * tilt
        if not curved:
            continue

        for node in range(n_nodes):
            mixed -= shares[node] * spread * nodes[node]
            in_spread -= shares[node] * variance * nodes[node] ** 2
        for at in range(stop - start):
            right[0, at] += in_mode * left[0, at] + 2 * mixed * left[1, at]
            right[1, at] += in_spread * left[1, at]
        rank = n_nodes + 2 if n_nodes > 1 else 2
        _multiply(diagonal, left, right, rank, basis, start - starts[0], stop - start, products, projection)
    return np.array([value, by_sd, by_size]), products
