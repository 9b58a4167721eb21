"""Asking the engines for the wild bootstrap of a joint hypothesis, or of a fit with instruments."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.errors import OptionError
from panelproof.estimators.common.checks import close
from panelproof.estimators.linear.bootstrap_records import BootstrapAnswer, WaldRequest
from panelproof.estimators.linear.bootstrap_results import JointBootstrap
from panelproof.estimators.linear.confidence_sets import accepted_ranges
from panelproof.estimators.linear.draws import Draws
from panelproof.estimators.linear.records import CovarianceRequest
from panelproof.results.verification import Check, Provenance, Verification
from panelproof.results.wald import refuse_singular, wald_chi2

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit

# The t statistics of the nulls that are tried first. Each costs a pass over the draws.
_POSITIVE = np.array([0.4, 0.8, 1.2, 1.6, 2, 2.5, 3, 4, 6, 10, 20, 50, 200, 1000])
_GRID = np.concatenate([-_POSITIVE[::-1], [0.0], _POSITIVE])
_IMPLEMENTATIONS = {"r": "panelproof's R code", "python": "the Python engine"}


class WaldBootstrap:
    """Its statistics are studentised by CR1, whatever the fit's covariance."""

    def __init__(self, fit: "LinearFit", draws: Draws, impose_null: bool, variant: str) -> None:
        if variant != "11" or len(fit.model.clusters) > 1:
            raise OptionError(
                'With instruments or joint=True, the bootstrap is one-way and of variant "11". '
                "Give one cluster= column, and leave out variant=."
            )
        self._fit, self._draws, self._impose_null = fit, draws, impose_null
        self._covariance = fit.refit(fit.model, CovarianceRequest("CR1", fit.request.ssc)).vcov.to_numpy()

    def joint(self, contrasts: np.ndarray, values: np.ndarray, labels: Sequence[str]) -> JointBootstrap:
        fit = self._fit
        distances = contrasts @ fit.coef.to_numpy() - values
        covariance = contrasts @ self._covariance @ contrasts.T
        chi2 = wald_chi2(distances, covariance)
        if np.isnan(chi2):
            raise refuse_singular(len(values))
        errors = np.sqrt(np.diag(covariance))
        (p_value,), verification = self._p_values(contrasts / errors[:, None], (distances / errors)[None])
        return JointBootstrap(
            restrictions=pd.DataFrame({"estimate": distances, "std_error": errors}, index=list(labels)),
            statistic=chi2 / len(values),
            p_value=float(p_value),
            impose_null=self._impose_null,
            draws=self._draws,
            cluster=fit.model.clusters[0].label,
            is_instrumented=bool(fit.model.endogenous),
            verification=verification,
            provenance=Provenance(fit.engine, _IMPLEMENTATIONS[fit.engine], fit.provenance.versions),
        )

    def single(
        self, contrast: np.ndarray, distance: float, alpha: float | None
    ) -> tuple[BootstrapAnswer, Verification]:
        se = float(np.sqrt(contrast @ self._covariance @ contrast))
        verifications = []

        def p_values(statistics: np.ndarray) -> np.ndarray:
            found, verification = self._p_values(contrast[None] / se, statistics[:, None])
            verifications.append(verification)
            return found

        grid = _GRID if alpha is not None else _GRID[:0]
        found, bounds = p_values(np.append(grid, distance / se)), np.empty(0)
        if alpha is not None:
            accepted = (found[:-1] > alpha) | (grid == 0)
            # The interval runs between the outermost nulls that are not rejected.
            accepted = np.maximum.accumulate(accepted) & np.maximum.accumulate(accepted[::-1])[::-1]
            (bounds,) = accepted_ranges(lambda t: p_values(t) > alpha, grid, accepted, rounds=3)
        answer = BootstrapAnswer(
            float(found[-1]),
            se,
            bounds,
            np.column_stack([grid, found[:-1]]),
            _IMPLEMENTATIONS[self._fit.engine],
            versions=self._fit.provenance.versions,
        )
        return answer, next((each for each in verifications if not each.ok), verifications[0])

    def _p_values(self, contrasts: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, Verification]:
        request = WaldRequest(contrasts, distances, self._impose_null, self._draws)
        answer, _, verification = self._fit.ask(lambda on: on.wald_p_values(request), _compare)
        return answer, verification


def _compare(r: np.ndarray, python: np.ndarray) -> list[Check]:
    return [close("p-value (same draws)", r, python, 1, 1e-12)]
