"""A posterior's variance components and group effects, and how far each group is pulled towards the rest."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import OptionError, UnsupportedError, check_level, did_you_mean
from panelproof.estimators.bayes.in_python import predictive
from panelproof.estimators.bayes.in_python.likelihood import derivatives
from panelproof.estimators.bayes.layout import BlockLayout

if TYPE_CHECKING:
    from panelproof.estimators.bayes.fit import Posterior


def credible_interval(values: Any, level: float) -> dict[str, np.ndarray]:
    tail = (1 - check_level(level)) / 2
    return dict(zip(("conf_low", "conf_high"), np.quantile(values, [tail, 1 - tail], axis=0), strict=True))


def describe_skewed(draws: pd.DataFrame, level: float) -> pd.DataFrame:
    return pd.DataFrame(
        {"estimate": draws.median(), "std_error": draws.std(), **credible_interval(draws, level)}
    )


def variance_components(post: "Posterior", level: float) -> pd.DataFrame:
    names = pd.DataFrame(post.layout.components(), columns=["group", "term", "other"])
    draws = post.draws.iloc[:, len(post.keys) : len(post.keys) + len(names)]
    values = dict(zip(post.layout.components(), draws.to_numpy().T, strict=True))
    names["covariance"] = [
        np.median(own * values[group, term, ""] * values[group, other, ""] if other else own**2)
        for (group, term, other), own in values.items()
    ]
    described = describe_skewed(draws, level).rename(columns={"estimate": "sd_or_correlation"})
    return names.join(described.reset_index(drop=True))


def _blocks(post: "Posterior") -> list[BlockLayout]:
    if not post.layout.blocks:
        raise UnsupportedError("The model has no random effects. Add one to the formula, such as (1 | id).")
    return post.layout.blocks


def _describe(post: "Posterior", block: int, position: int, level: float) -> pd.DataFrame:
    values = post.run.draws.effects[block][:, :, position]
    columns = {"estimate": values.mean(axis=0), "std_error": values.std(axis=0, ddof=1)}
    return pd.DataFrame(columns | credible_interval(values, level), index=post.layout.blocks[block].groups)


def random_effects(post: "Posterior", level: float) -> pd.DataFrame:
    parts = {
        (block.label, term): _describe(post, b, at, level)
        for b, block in enumerate(_blocks(post))
        for at, term in enumerate(block.terms)
    }
    return pd.concat(parts, names=["group", "term", "level"]).reset_index()


def shrinkage(
    post: "Posterior", group: str | None, term: str | None, level: float
) -> tuple[pd.DataFrame, str]:
    """The table, and the term that it shows."""
    blocks = _blocks(post)
    if (group := blocks[0].label if group is None else group) not in post.n_groups:
        raise OptionError(f"The model has no grouping {group!r}. {did_you_mean(group, post.n_groups)}")
    places = {
        name: (b, at)
        for b, block in enumerate(blocks)
        for at, name in enumerate(block.terms)
        if block.label == group
    }
    if (term := next(iter(places)) if term is None else term) not in places:
        raise OptionError(f"{term!r} does not vary by {group}. {did_you_mean(term, places)}")
    b, at = places[term]
    table = _describe(post, b, at, level)
    table.insert(0, "unpooled", _unpooled_effects(post, b)[:, at])
    table.insert(0, "rows", np.bincount(post.problem.groupings[blocks[b].grouping]))
    return table, term


def _unpooled_effects(post: "Posterior", position: int) -> np.ndarray:
    """Groups x terms: each group's maximum likelihood effects, with all else at its posterior mean.

    Infinite where the likelihood has no maximum, and NaN where a group's rows cannot separate the terms.
    """
    problem, draws = post.problem, post.run.draws
    block = problem.blocks[position]
    codes, effects = problem.groupings[block.grouping], draws.effects[position].mean(axis=0)
    linear, dispersion = predictive.mean_linear(problem, draws), np.median(draws.dispersion)
    basis, triangle = np.linalg.qr(block.columns)

    def by_group(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(effects), *values.shape[1:]))
        np.add.at(sums, codes, values)
        return sums

    squares = basis[:, :, None] * basis[:, None, :]
    identified = np.linalg.matrix_rank(by_group(squares), rtol=1e-10, hermitian=True) == basis.shape[1]
    moved = np.zeros_like(effects)
    for _ in range(1 if problem.distribution.is_normal else 25):
        score, weights = derivatives(problem, linear + (basis * moved[codes]).sum(axis=1), dispersion)
        inverse = np.linalg.pinv(by_group(squares * weights[:, None, None]), hermitian=True)
        step = np.einsum("gab,gb->ga", inverse, by_group(basis * score[:, None]))
        reach = np.zeros(len(effects))
        if not problem.distribution.is_normal:
            np.maximum.at(reach, codes, np.abs((basis * step[codes]).sum(axis=1)))
        moved += step / np.maximum(reach, 1)[:, None]
    moved = np.linalg.solve(triangle, moved.T).T
    estimates = np.where((reach > 1e-3)[:, None], np.copysign(np.inf, moved), effects + moved)
    return np.where(identified[:, None], estimates, np.nan)
