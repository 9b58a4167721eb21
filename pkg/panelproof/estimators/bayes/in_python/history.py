"""The effects of new groups, learnt from their own rows without a refit."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from panelproof.errors import LimitError
from panelproof.estimators.bayes.in_python.conditional import Group
from panelproof.estimators.bayes.in_python.problem import Draws, Problem, linear_predictor

MAX_LINKED_EFFECTS = 60
_MAX_CELLS = 10**8


def learn_effects(
    rows: Problem,
    draws: Draws,
    generator: Callable[[], np.random.Generator],
    advance: Callable[[int], object],
) -> Draws:
    """The draws with further groups, which `rows` numbers on from the known ones."""
    firsts = {block.grouping: known.shape[1] for block, known in zip(rows.blocks, draws.effects, strict=True)}
    effects = tuple(
        np.pad(known, [(0, 0), (0, max(0, rows.n_groups(block.grouping) - known.shape[1])), (0, 0)])
        for block, known in zip(rows.blocks, draws.effects, strict=True)
    )
    draws = draws._replace(effects=effects)
    fresh = [np.where(codes >= firsts[at], codes, -1) for at, codes in enumerate(rows.groupings)]
    for members in _linked_rows(fresh):
        own = rows.take(members)
        places = [
            (b, code)
            for b, block in enumerate(own.blocks)
            for code in np.unique(fresh[block.grouping][members])
            if code >= 0
        ]
        if places:
            widths = [own.blocks[b].columns.shape[1] for b, _ in places]
            _check_size(sum(widths), len(members), len(draws.coef))
            loadings = [
                (own.blocks[b].columns * (own.groupings[own.blocks[b].grouping] == code)[:, None])
                @ draws.roots[b]
                for b, code in places
            ]
            group = Group(own, linear_predictor(own, draws), np.dstack(loadings), draws.dispersion[:, None])
            drawn = np.split(group.draw(generator()), np.cumsum(widths)[:-1], axis=1)
            for (b, code), standard in zip(places, drawn, strict=True):
                effects[b][:, code] = np.einsum("dab,db->da", draws.roots[b], standard)
        advance(len(members))
    return draws


def _linked_rows(fresh: list[np.ndarray]) -> list[np.ndarray]:
    """Sets of rows that share new groups, as the pupils of a new school do."""
    memberships = sparse.hstack(
        [
            sparse.coo_array((codes >= 0, (np.arange(len(codes)), codes + 1)), dtype=float).tocsr()
            for codes in fresh
        ]
    ).tocsr()
    memberships.eliminate_zeros()
    graph = sparse.block_array([[None, memberships], [memberships.T, None]])
    labels = connected_components(graph, directed=False)[1][: len(fresh[0])]
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _check_size(n_effects: int, n_rows: int, n_draws: int) -> None:
    if n_effects > MAX_LINKED_EFFECTS or n_effects * n_rows * n_draws > _MAX_CELLS:
        raise LimitError(
            f"history= links {n_effects:,} effects of new groups through {n_rows:,} rows. The limits are "
            f"{MAX_LINKED_EFFECTS} effects, and {_MAX_CELLS:,} for effects times rows times draws. "
            "Add those rows to the data and fit again."
        )
