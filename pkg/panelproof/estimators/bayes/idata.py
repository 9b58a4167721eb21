"""A posterior as ArviZ's container."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from panelproof.errors import warn
from panelproof.estimators.bayes.in_python import predictive
from panelproof.estimators.bayes.in_python.chains import by_chain, container
from panelproof.estimators.bayes.in_python.likelihood import log_likelihood
from panelproof.estimators.bayes.in_python.problem import row_chunks

if TYPE_CHECKING:
    from panelproof.estimators.bayes.fit import Posterior

MAX_POINTWISE_CELLS = 25 * 10**7
_SAMPLE = ("chain", "draw")


def to_idata(post: "Posterior") -> Any:
    n_chains, draws, problem = post.settings.chains, post.run.draws, post.problem
    coords = {"chain": np.arange(n_chains), "draw": np.arange(post.settings.draws)}
    taken = {*_SAMPLE, "row"}

    def free(name: str) -> str:
        # Variables and dimensions share one set of names, and a DataTree reads a slash as a path.
        name = name.replace("/", "∕")
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    variables: dict[str, Any] = {
        free(name): (_SAMPLE, by_chain(values.to_numpy(), n_chains)) for name, values in post.draws.items()
    }
    labels = {block.label: block.groups for block in post.layout.blocks}
    dimensions = {label: free(label) for label in labels}
    for block, effects in zip(post.layout.blocks, draws.effects, strict=True):
        for position, term in enumerate(block.terms):
            values = by_chain(effects[:, :, position], n_chains)
            variables[free(f"{term} | {block.label}")] = ((*_SAMPLE, dimensions[block.label]), values)
    outcome = free(post.model.variables[post.model.response].label)
    rows = {"row": _coordinate(post.row_index)}
    groups = {
        "posterior": xr.Dataset(variables, coords | {dimensions[g]: _coordinate(labels[g]) for g in labels}),
        "sample_stats": xr.Dataset({name: (_SAMPLE, v) for name, v in post.run.statistics.items()}, coords),
        "observed_data": xr.Dataset({outcome: ("row", _as_observed(post, problem.outcome))}, rows),
    }
    if post.nobs * len(draws.coef) > MAX_POINTWISE_CELLS:
        warn(
            f"idata leaves out log_likelihood and posterior_predictive: rows times draws is over "
            f"{MAX_POINTWISE_CELLS:,}. The posterior's own loo() and check() do not need them."
        )
        return container(groups)
    densities = np.empty((len(draws.coef), post.nobs))
    for chunk in row_chunks(post.nobs, len(densities)):
        densities[:, chunk] = log_likelihood(problem.take(chunk), draws)
    replicates = _as_observed(post, predictive.outcomes(problem, draws, post.generator(None)))
    for group, values in ("log_likelihood", densities), ("posterior_predictive", replicates):
        groups[group] = xr.Dataset({outcome: ((*_SAMPLE, "row"), by_chain(values, n_chains))}, coords | rows)
    return container(groups)


def _as_observed(post: "Posterior", values: np.ndarray) -> np.ndarray:
    """ArviZ plots whole numbers as bars only if they have an integer type."""
    return np.minimum(values, 2.0**62).astype(np.int64) if post.problem.distribution.is_discrete else values


def _coordinate(labels: pd.Index) -> np.ndarray:
    values = labels.to_numpy()
    return np.array([str(value) for value in values]) if values.dtype == object else values
