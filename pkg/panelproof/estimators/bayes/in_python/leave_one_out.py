"""Each row's predictive density given all the other rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from panelproof.estimators.bayes.in_python.chains import smoothed_loo
from panelproof.estimators.bayes.in_python.conditional import Group
from panelproof.estimators.bayes.in_python.likelihood import log_likelihood
from panelproof.estimators.bayes.in_python.problem import Draws, Problem, linear_predictor, row_chunks

# Bridge sampling's error in a log density is about one over the root of this.
_LEAST_OVERLAP = 10


class RowDensities(NamedTuple):
    left_out: np.ndarray
    in_sample: np.ndarray
    pareto_k: np.ndarray
    integrated: np.ndarray  # a mask: where the group's effect was integrated out


def largest_good_k(n_draws: int) -> float:
    """The limit of Vehtari, Simpson, Gelman, Yao and Gabry (2024)."""
    return float(min(0.7, 1 - 1 / np.log10(n_draws)))


def row_densities(
    problem: Problem, draws: Draws, n_chains: int, efficiency: float, advance: Callable[[int], object]
) -> RowDensities:
    """Importance sampling fails for a row that moves its own group's effect, so there that is integrated out."""
    n, n_draws = len(problem.outcome), len(draws.coef)
    found = RowDensities(np.empty(n), np.empty(n), np.empty(n), np.zeros(n, dtype=bool))
    for chunk in row_chunks(n, n_draws):
        values = log_likelihood(problem.take(chunk), draws)
        found.in_sample[chunk] = special.logsumexp(values, axis=0) - np.log(n_draws)
        found.left_out[chunk], found.pareto_k[chunk] = smoothed_loo(values, n_chains, efficiency)
        doubtful = chunk.start + np.flatnonzero(found.pareto_k[chunk] > largest_good_k(n_draws) - 0.1)
        if problem.blocks and len(doubtful):
            values = _integrated(problem, draws, doubtful)
            found.left_out[doubtful], found.pareto_k[doubtful] = smoothed_loo(values, n_chains, efficiency)
            found.integrated[doubtful] = True
        advance(len(found.left_out[chunk]))
    return found


def refitted_density(
    problem: Problem, draws: Draws, row: int, sample: Callable[[Problem], Draws], rng: np.random.Generator
) -> float:
    """One row's log density, from the posteriors with and without it. NaN where they do not determine it."""
    rest = problem.take(np.delete(np.arange(len(problem.outcome)), row))
    if any(
        np.linalg.matrix_rank(columns / np.abs(columns).max(axis=0).clip(min=1e-300)) < columns.shape[1]
        for columns in (rest.design, *(block.columns for block in rest.blocks))
    ):
        return np.nan
    renumbered = tuple(np.unique(codes, return_inverse=True)[1] for codes in rest.groupings)
    without = sample(replace(rest, groupings=renumbered))
    effects = list(without.effects)
    for at, (block, root) in enumerate(zip(problem.blocks, without.roots, strict=True)):
        if effects[at].shape[1] < problem.n_groups(block.grouping):
            # The row was its group's only one, so the group is a new one.
            new = np.einsum("dij,dj->di", root, rng.standard_normal(root.shape[:2]))
            effects[at] = np.insert(effects[at], problem.groupings[block.grouping][row], new, axis=1)
    rows = np.array([row])
    with_row, without_row = (
        _integrated(problem, each, rows) if problem.blocks else log_likelihood(problem.take(rows), each)
        for each in (draws, without._replace(effects=tuple(effects)))
    )
    return _bridge(with_row.ravel(), without_row.ravel())


def _bridge(with_row: np.ndarray, without_row: np.ndarray) -> float:
    """Meng and Wong's (1996) optimal bridge between the row's log likelihoods in equally many draws.

    The plain mean over the draws without the row would rest on a few of them, since the row is far in their tail.
    """
    both = np.concatenate([with_row, without_row]).clip(min=-1e10)
    density = optimize.brentq(
        lambda at: special.expit(both - at).mean() - 0.5, both.min() - 1, both.max() + 1
    )
    shares = special.expit(both - density)
    return float(density) if shares @ (1 - shares) >= _LEAST_OVERLAP else np.nan


def _integrated(problem: Problem, draws: Draws, rows: np.ndarray) -> np.ndarray:
    """Draws x rows: the density given the rest of the group, without the first effect of the finest grouping."""
    finest = max(range(len(problem.blocks)), key=lambda b: draws.effects[b].shape[1])
    block, root = problem.blocks[finest], draws.roots[finest]
    codes, first_of_inverse = problem.groupings[block.grouping], np.linalg.inv(root)[:, 0]
    values = np.empty((len(root), len(rows)))
    for code in np.unique(codes[rows]):
        members = np.flatnonzero(codes == code)
        own = problem.take(members)
        drawn = (first_of_inverse * draws.effects[finest][:, code]).sum(axis=1, keepdims=True)
        loadings = root[:, :, 0] @ block.columns[members].T
        base = linear_predictor(own, draws) - loadings * drawn
        group = Group(own, base, loadings[..., None], draws.dispersion[:, None])
        whole = group.log_evidence(drawn)
        for position in np.flatnonzero(codes[rows] == code):
            rest = group.without(int(np.searchsorted(members, rows[position])))
            values[:, position] = whole - rest.log_evidence(drawn)
    return values
