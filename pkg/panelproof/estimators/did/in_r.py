"""Staggered treatment in the R engine."""

import numpy as np

from panelproof.engines.r import client, costs
from panelproof.engines.r.models import read_versions
from panelproof.estimators.did.records import Decomposition, DidEstimate, DidRequest, Rollout
from panelproof.progress import expect_r_to_take


def long_columns(rollout: Rollout) -> dict[str, np.ndarray]:
    """The rows as `did_panel` takes them, by period and then unit."""
    times, units = np.nonzero(rollout.seen)
    clusters = units if rollout.clusters is None else rollout.clusters[units]
    return {
        "unit": units.astype(np.int32) + 1,
        "period": rollout.periods[times].astype(np.int32),
        "onset": rollout.by_unit(rollout.onsets, np.inf)[units],
        "outcome": rollout.outcome[rollout.seen],
        "weight": rollout.weights[units],
        "cluster": clusters.astype(np.int32) + 1,
    }


def fit_did(rollout: Rollout, request: DidRequest) -> DidEstimate:
    rows, periods, cohorts = int(rollout.seen.sum()), len(rollout.periods), len(rollout.onsets)
    expect_r_to_take(costs.did(request.method, rows, periods, cohorts, len(rollout.covariates)))
    reply = client.call(
        "fit_did",
        {
            "columns": long_columns(rollout),
            "covariates": [values[rollout.seen] for values in rollout.covariates],
            "request": request._asdict(),
        },
    )
    numbers = ("coef", "vcov", "df", "analytic_errors", "treated_clusters", "control_clusters", "cells")
    return DidEstimate(
        kinds=reply["kinds"].astype(int) - 1,
        places=reply["places"].astype(int),
        **{name: np.array(reply[name]) for name in numbers},
        no_overlap=reply["no_overlap"].astype(bool).reshape(reply["cells"].shape),
        collinear=tuple(int(at) - 1 for at in reply["collinear"]),
        versions=read_versions(reply["versions"]),
        package=reply["package"][0],
        own_summary=reply.get("own_summary"),
    )


def decompose(outcome: np.ndarray, starts: np.ndarray) -> Decomposition:
    reply = client.call("fit_bacon", {"outcome": outcome.ravel(), "starts": starts.astype(np.int32)})
    return Decomposition(
        reply["coefficient"].item(),
        reply["variance"].item(),
        **{name: np.array(reply[name]) for name in ("treated", "control", "estimates", "weights")},
        versions=read_versions(reply["versions"]),
    )
