"""Type III contrasts: each term, averaged equally over the levels of the factors that it interacts with.

That is what the term's coefficients mean under sum-to-zero contrasts. A number that it interacts with is at zero.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from panelproof.engines.python.sample import Sample
from panelproof.formula.model import BoundModel, ColumnKey


def positions_by_term(keys: Sequence[ColumnKey]) -> dict[frozenset[int], list[int]]:
    found: dict[frozenset[int], list[int]] = {}
    for at, key in enumerate(keys):
        found.setdefault(frozenset(v for v, _ in key), []).append(at)
    return found


def type_three_contrasts(
    sample: Sample, kept: Sequence[ColumnKey], collinear: Sequence[ColumnKey]
) -> np.ndarray:
    """A row for each coefficient. It is NaN where the average needs a column that has no estimate."""
    model, keys, p = sample.model, [*kept, *collinear], len(kept)
    by_term = positions_by_term(keys)
    factors = {v for key in keys for v, level in key if level is not None}
    present = {v: np.flatnonzero(np.bincount(sample.values(v))) for v in factors}
    by_numbers: dict[frozenset[int], list[frozenset[int]]] = {}
    for term in by_term:
        by_numbers.setdefault(_numbers(model, term), []).append(term)

    contrasts = np.eye(len(keys))
    for term, other in itertools.chain.from_iterable(
        itertools.permutations(one, 2) for one in by_numbers.values()
    ):
        own, theirs = by_term[term], by_term[other]
        is_inside = term & factors < other & factors
        if not is_inside and (other & factors <= term or own[-1] >= p):
            continue
        weights = np.ones((len(own), len(theirs))) / np.prod(
            [len(present[v]) for v in (other - term) & factors]
        )
        for v in term & factors:
            levels = np.array([dict(keys[at])[v] for at in own])
            baselines = np.setdiff1d(present[v], levels)
            if v in other:
                their_levels = np.array([dict(keys[at])[v] for at in theirs])
                baseline = np.isin(their_levels, baselines) / max(len(baselines), 1)
                weights *= (levels[:, None] == their_levels) - baseline
            elif len(baselines):
                weights[:] = 0
        contrasts[np.ix_(own, theirs)] = weights
    contrasts[contrasts[:, p:].any(axis=1)] = np.nan
    return contrasts[:p, :p]


def level_products(sample: Sample, keys: Sequence[ColumnKey]) -> np.ndarray:
    """The inner products of those contrasts, as weights on the cells. Those that share a reference level overlap."""
    products = np.zeros((len(keys), len(keys)))
    for own in positions_by_term(keys).values():
        block = np.ones((len(own), len(own)))
        for v in (v for v, level in keys[own[0]] if level is not None):
            levels = np.array([dict(keys[at])[v] for at in own])
            baselines = len(np.setdiff1d(np.flatnonzero(np.bincount(sample.values(v))), levels))
            block *= (levels[:, None] == levels) + (1 / baselines if baselines else 0)
        products[np.ix_(own, own)] = block
    return products


def _numbers(model: BoundModel, term: frozenset[int]) -> frozenset[int]:
    """The numeric variables that its columns are multiples of."""
    found = (v if model.variables[v].levels is None else model.variables[v].by for v in term)
    return frozenset(v for v in found if v is not None)
