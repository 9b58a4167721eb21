"""feols, fepois and lsdv in the R engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from panelproof.engines.limits import MAX_DUMMIES, MAX_DUMMY_CELLS
from panelproof.engines.r import costs
from panelproof.engines.r.models import call_on, call_on_each, column_keys, read_sample, read_versions
from panelproof.errors import LimitError
from panelproof.estimators.linear.bootstrap_records import (
    BISECTIONS,
    GRID,
    TIE,
    BootstrapAnswer,
    BootstrapRequest,
    WaldRequest,
)
from panelproof.estimators.linear.draws import Draws
from panelproof.estimators.linear.records import (
    CONVENTIONS,
    ENOUGH_FOR_Z,
    Covariance,
    CovarianceRequest,
    Estimate,
    Influence,
    ReducedForm,
    Specification,
    Values,
)
from panelproof.formula.model import BoundModel
from panelproof.progress import expect_r_to_take

MAX_DRAWN_CELLS = 10**9


def _describe_request(request: CovarianceRequest) -> dict[str, Any]:
    return request._asdict() | CONVENTIONS[request.ssc]._asdict() | {"enough": float(ENOUGH_FOR_Z)}


def _describe_draws(draws: Draws) -> dict[str, Any]:
    if draws.count * draws.n_clusters > MAX_DRAWN_CELLS:
        raise LimitError(
            f"The R engine takes {MAX_DRAWN_CELLS:,} draws times clusters at most. "
            'Lower reps, or fit with engine="python" and verify=False.'
        )
    codes, mass = (np.concatenate(parts) for parts in zip(*draws.blocks(), strict=True))
    return {
        "kind": draws.kind,
        "seed": draws.seed % 2**31,
        "enumerated": draws.enumerated,
        "values": draws.values,
        "codes": codes.T,
        "mass": mass,
    }


def _read_covariance(reply: dict[str, Any]) -> Covariance:
    return Covariance(
        matrix=reply["matrix"],
        df=reply["df"].astype(float),
        n_parameters=int(reply["n_parameters"].item()),
        n_clusters=tuple(map(int, reply["n_clusters"])),
        lag=int(reply["lag"].item()),
        repaired=reply["repaired"].item(),
        one_cluster=tuple(int(at) - 1 for at in reply["one_cluster"]),
        effective=tuple(reply["effective"].tolist()),
    )


def fit_together(engines: Sequence["RLinear"], requests: Sequence[CovarianceRequest]) -> None:
    """Fit all in one trip to R, and leave each answer with its engine."""
    questions = [
        engine.arguments("describe_fit", {"request": _describe_request(request)})
        for engine, request in zip(engines, requests, strict=True)
    ]
    expect_r_to_take(sum(engine.seconds_to_fit() for engine in engines))
    replies = call_on_each([engine.model for engine in engines], engines[0].function, questions)
    for engine, request, reply in zip(engines, requests, replies, strict=True):
        engine.replies[request] = reply


class RLinear:
    """The worker keeps the last few fits, and fits again by itself if it is asked about an older one."""

    function = "ask_linear"

    def __init__(self, model: BoundModel, estimator: str) -> None:
        self.model, self.estimator = model, estimator
        self.replies: dict[CovarianceRequest, dict[str, Any] | None] = {}  # from `fit_together`

    def arguments(self, question: str, own: dict[str, Any]) -> dict[str, Any]:
        limits = {"levels": MAX_DUMMIES, "cells": float(MAX_DUMMY_CELLS)}
        return {"estimator": self.estimator, "limits": limits, "question": question, "arguments": own}

    @property
    def family(self) -> str:
        return "poisson" if self.estimator == "fepois" else "gaussian"

    def seconds_to_fit(self) -> float:
        """None are needed where the worker has the fit."""
        is_held = "r" in (self.model.same_fit_as or self.model).cache
        return 0 if is_held else costs.fixest(self.model, self.family)

    def ask(self, question: str, **arguments: Any) -> Any:
        """Call an R function whose first argument is the fitted state."""
        expect_r_to_take(self.seconds_to_fit())
        return call_on(self.model, self.function, **self.arguments(question, arguments))

    def fit(self, request: CovarianceRequest) -> tuple[Estimate, Covariance]:
        reply = self.replies.get(request) or self.ask("describe_fit", request=_describe_request(request))
        estimate = Estimate(
            *read_sample(self.model, reply["sample"]),
            keys=column_keys(reply["columns"]),
            collinear=column_keys(reply["collinear"]),
            coef=reply["coef"],
            inverse_information=reply["inverse_information"],
            spread=reply["spread"],
            effect_levels=tuple(map(int, reply["effect_levels"])),
            slope_levels=tuple(map(int, reply["slope_levels"])),
            sums={name: value.item() for name, value in reply["sums"].items()},
            versions=read_versions(reply["versions"]),
        )
        return estimate, _read_covariance(reply["covariance"])

    def first_stages(self, request: CovarianceRequest) -> list[tuple[np.ndarray, Covariance]]:
        replies = self.ask("describe_first_stages", request=_describe_request(request))
        return [(reply["coef"], _read_covariance(reply["covariance"])) for reply in replies]

    def reduced_form(self, request: CovarianceRequest, with_residual: bool) -> ReducedForm:
        reply = self.ask("reduced_form", request=_describe_request(request), with_residual=with_residual)
        q, count = reply["coef"].shape
        return ReducedForm(
            reply["coef"],
            np.reshape(reply["covariances"], (count, count, q, q)),
            reply["unexplained"],
            is_testable=bool(reply["is_testable"].item()),
            **{name: float(reply[name].item()) for name in ("residual_df", "df", "shrinkage")},
        )

    def specification(self, request: CovarianceRequest) -> Specification:
        reply = self.ask("specification", request=_describe_request(request))
        return Specification(**reply | {name: float(reply[name].item()) for name in ("df", "shrinkage")})

    def wald_p_values(self, request: WaldRequest) -> np.ndarray:
        described = request._asdict() | {"draws": _describe_draws(request.draws)}
        expect_r_to_take(
            costs.bootstrap(
                request.draws.count,
                request.draws.n_clusters,
                request.contrasts.shape[1],
                request.distances.size,
            )
        )
        return self.ask("wald_p_values", request=described, rules={"tie": TIE})

    def inflation_factors(self) -> np.ndarray:
        return self.ask("inflation_factors")

    def values(self) -> Values:
        return Values(**self.ask("fitted_values"))

    def influence(self) -> Influence:
        return Influence(**self.ask("cluster_influence"))

    def effective_clusters(self) -> np.ndarray:
        return self.ask("effective_clusters")

    def hotelling_df(self, contrasts: np.ndarray) -> float:
        return self.ask("hotelling_df", contrasts=contrasts).item()

    def bootstrap(self, request: BootstrapRequest) -> BootstrapAnswer:
        described = request._asdict() | CONVENTIONS[request.ssc]._asdict()
        described["draws"] = _describe_draws(request.draws)
        expect_r_to_take(
            costs.bootstrap(request.draws.count, request.draws.n_clusters, len(request.contrast))
        )
        rules = {"grid": GRID, "bisections": BISECTIONS, "tie": TIE}
        reply = self.ask("wild_bootstrap", request=described, rules=rules)
        return BootstrapAnswer(
            p_value=reply["p_value"].item(),
            se=reply["se"].item(),
            bounds=reply["bounds"],
            curve=reply["curve"],
            implementation=reply["implementation"][0],
            own_draws=reply["own_draws"].item(),
            versions=read_versions(reply["versions"]),
        )
