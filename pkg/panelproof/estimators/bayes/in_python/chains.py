"""What ArviZ computes from draws, in the terms that its versions 0 and 1 share."""

import warnings
from typing import Any

import arviz
import numpy as np
import xarray as xr

_SUSPECTS = 10


def by_chain(values: np.ndarray, n_chains: int) -> np.ndarray:
    return values.reshape(n_chains, len(values) // n_chains, *values.shape[1:])


def container(groups: dict[str, Any]) -> Any:
    """An InferenceData in ArviZ 0, and the DataTree that replaces it in ArviZ 1."""
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)


def _dataset(values: np.ndarray, n_chains: int) -> xr.Dataset:
    return xr.Dataset({"x": (("chain", "draw", "position"), by_chain(values, n_chains))})


def convergence(values: np.ndarray, n_chains: int) -> dict[str, np.ndarray]:
    """Rank-normalised split R-hat, and the bulk and tail effective sample sizes, of each column."""
    draws = _dataset(values, n_chains)
    with np.errstate(all="ignore"):
        found = {
            "r_hat": arviz.rhat(draws),
            "ess_bulk": arviz.ess(draws),
            "ess_tail": arviz.ess(draws, method="tail", prob=(0.05, 0.95)),
        }
    return {name: result["x"].to_numpy() for name, result in found.items()}


def suspects(values: np.ndarray, n_chains: int) -> np.ndarray:
    """The few columns that move the slowest or differ most between chains, out of perhaps thousands."""
    chains = by_chain(values, n_chains)
    spread = values.var(axis=0) + np.finfo(float).tiny
    jumps = sum(np.square(np.diff(chain, axis=0)).sum(axis=0) for chain in chains) / spread
    agreement = -chains.mean(axis=1).var(axis=0) / spread
    return np.union1d(np.argsort(jumps)[:_SUSPECTS], np.argsort(agreement)[:_SUSPECTS])


def smoothed_loo(
    log_likelihood: np.ndarray, n_chains: int, efficiency: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's leave-one-out log density by Pareto-smoothed importance sampling, and its Pareto k."""
    draws = _dataset(log_likelihood, n_chains)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # The caller judges k, once for all the rows.
        warnings.simplefilter("ignore")
        found = arviz.loo(
            container({"posterior": draws, "log_likelihood": draws}), pointwise=True, reff=efficiency
        )
    densities = found.loo_i if arviz.__version__.startswith("0.") else found.elpd_i
    return densities.to_numpy(), found.pareto_k.to_numpy()
