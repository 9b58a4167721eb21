"""Means and outcomes for rows of known and of new groups. A new group has the code -1."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from panelproof.estimators.bayes.in_python.problem import Draws, Problem, linear_predictor, row_chunks


def _unknown_variance(rows: Problem, draws: Draws) -> np.ndarray:
    """Draws x rows: the variance of the effects of the groups that are new."""
    total = np.zeros((len(draws.coef), len(rows.offset)))
    for block, root in zip(rows.blocks, draws.roots, strict=True):
        columns = block.columns * (rows.groupings[block.grouping] < 0)[:, None]
        for direction in root.transpose(2, 0, 1):
            total += (direction @ columns.T) ** 2
    return total


def _is_new(rows: Problem) -> np.ndarray:
    return np.any([np.zeros(len(rows.offset), dtype=bool), *(codes < 0 for codes in rows.groupings)], axis=0)


def mean_linear(rows: Problem, draws: Draws) -> np.ndarray:
    average = Draws(
        draws.coef.mean(axis=0, keepdims=True),
        (),
        tuple(effects.mean(axis=0, keepdims=True) for effects in draws.effects),
        draws.dispersion[:1],
    )
    return linear_predictor(rows, average)[0]


def mean_response(rows: Problem, draws: Draws) -> np.ndarray:
    """The expected outcome, or probability, averaged over the effects of new groups."""
    family = rows.distribution
    if family.is_normal:
        return mean_linear(rows, draws)
    n_draws, means = len(draws.coef), np.empty(len(rows.offset))
    # One normal quantile for each draw does the work of a quadrature for each.
    nodes = special.ndtri((np.random.default_rng(0).permutation(n_draws)[:, None] + 0.5) / n_draws)
    for chunk in row_chunks(len(means), n_draws):
        part = rows.take(chunk)
        linear, new = linear_predictor(part, draws), _is_new(part)
        means[chunk] = family.link().invert(linear).mean(axis=0)
        linear, variance = linear[:, new], _unknown_variance(part.take(new), draws)
        if family.has_trials:
            shift = nodes * np.sqrt(variance)
            means[chunk][new] = (special.expit(linear + shift) + special.expit(linear - shift)).mean(
                axis=0
            ) / 2
        else:
            # With few groups exp(variance / 2) has no posterior mean, and one draw would decide the average.
            means[chunk][new] = np.exp(np.median(linear + variance / 2, axis=0))
    return means


def content_order(rows: Problem, draws: Draws) -> np.ndarray:
    """An order for handing out random numbers that does not depend on how the rows are sorted."""
    linear = mean_linear(rows, draws.take(slice(1)))
    # Single precision hides the last bit, which depends on a row's place in a matrix product.
    loadings = [np.abs(block.columns).sum(axis=1) for block in rows.blocks]
    return np.lexsort([rows.outcome, rows.trials, *loadings, linear.astype(np.float32)])


def quantiles(
    rows: Problem, draws: Draws, shares: Sequence[float], of_outcome: bool, rng: np.random.Generator
) -> np.ndarray:
    """Shares x rows: of a new outcome, or of the row's own mean."""
    order, found = content_order(rows, draws), np.empty((len(shares), len(rows.offset)))
    for chunk in row_chunks(len(order), len(draws.coef)):
        part = rows.take(order[chunk])
        linear = linear_predictor(part, draws)
        if _is_new(part).any():
            linear += np.sqrt(_unknown_variance(part, draws)) * rng.standard_normal((len(linear), 1))
        values = rows.distribution.link().invert(linear)
        if of_outcome:
            values = rows.distribution.simulate(rng, values, part.trials, draws.dispersion[:, None])
        found[:, order[chunk]] = np.quantile(values, shares, axis=0, method="inverted_cdf")
    return found


def with_new_groups(
    rows: Problem, draws: Draws, strangers: Sequence[np.ndarray], rng: np.random.Generator
) -> tuple[Problem, Draws]:
    """Draw the effects of new groups. For each grouping, `strangers` numbers the rows' new groups from 0."""
    effects, groupings = [], list(rows.groupings)
    for block, root, known in zip(rows.blocks, draws.roots, draws.effects, strict=True):
        codes, numbers = rows.groupings[block.grouping], strangers[block.grouping]
        noise = rng.standard_normal((len(root), numbers[codes < 0].max(initial=-1) + 1, root.shape[1]))
        effects.append(np.concatenate([known, noise @ root.transpose(0, 2, 1)], axis=1))
        groupings[block.grouping] = np.where(codes < 0, known.shape[1] + numbers, codes)
    return replace(rows, groupings=tuple(groupings)), draws._replace(effects=tuple(effects))


def outcomes(rows: Problem, draws: Draws, rng: np.random.Generator) -> np.ndarray:
    """Draws x rows of new outcomes, where no group is new."""
    order, found = content_order(rows, draws), np.empty((len(draws.coef), len(rows.offset)))
    for chunk in row_chunks(len(order), len(found)):
        part = rows.take(order[chunk])
        means = rows.distribution.link().invert(linear_predictor(part, draws))
        found[:, order[chunk]] = rows.distribution.simulate(
            rng, means, part.trials, draws.dispersion[:, None]
        )
    return found
