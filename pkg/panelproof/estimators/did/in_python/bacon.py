"""Goodman-Bacon's (2021) decomposition, from each cohort's mean outcome in each period."""

import numpy as np

from panelproof.engines.python.versions import VERSIONS
from panelproof.estimators.did.records import Decomposition


def decompose(outcome: np.ndarray, starts: np.ndarray) -> Decomposition:
    """`outcome` is periods by units. A unit's start is its number of untreated periods."""
    periods, units = outcome.shape
    sizes = np.bincount(starts, minlength=periods + 1)
    cohorts = np.flatnonzero(sizes)
    outcome = outcome - outcome.mean(axis=0)
    means = np.array([np.bincount(starts, values)[cohorts] for values in outcome]) / sizes[cohorts]
    totals = np.vstack([np.zeros(len(cohorts)), means.cumsum(axis=0)])

    changes = (cohorts > 0) & (cohorts < periods)
    treated, control = np.nonzero(changes[:, None] & ~np.eye(len(cohorts), dtype=bool))
    # The window is the stretch in which the control's status does not change.
    start, other = cohorts[treated], cohorts[control]
    first, end = np.where(other < start, other, 0), np.where(other < start, periods, other)
    before, at_start, at_end = (totals[edge, treated] - totals[edge, control] for edge in (first, start, end))
    estimates = (at_end - at_start) / (end - start) - (at_start - before) / (start - first)
    weights = sizes[start].astype(float) * sizes[other] * (end - start) * (start - first)

    paths = (np.arange(periods)[:, None] >= np.arange(periods + 1)).astype(float)
    paths -= paths.mean(axis=0)
    paths -= (paths @ sizes / units)[:, None]
    squares = (paths**2).sum(axis=0)
    products = np.einsum("ti,ti->i", paths[:, starts], outcome) - (outcome.mean(axis=1) @ paths)[starts]
    coefficient = products.sum() / (squares @ sizes)
    scores = (products - coefficient * squares[starts]) / (squares @ sizes)
    correction = units / (units - 1) * (outcome.size - 1) / (outcome.size - periods - 1)
    variance = scores @ scores * correction
    return Decomposition(coefficient, variance, start, other, estimates, weights / weights.sum(), VERSIONS)
