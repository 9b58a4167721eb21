"""What must agree in a bootstrap: everything under shared draws, and otherwise up to Monte Carlo error."""

import numpy as np

from panelproof.estimators.common.checks import close
from panelproof.estimators.linear.bootstrap_records import BootstrapAnswer, BootstrapRequest
from panelproof.results.verification import Check

# A false alarm once in about two million checks.
MONTE_CARLO_ERRORS = 5.0


def compare_bootstraps(request: BootstrapRequest, r: BootstrapAnswer, python: BootstrapAnswer) -> list[Check]:
    checks = [close("standard error", r.se, python.se)]
    if not r.own_draws:
        checks.append(close("p-value (same draws)", r.p_value, python.p_value, 1, 1e-12))
        if request.alpha is not None:
            checks.append(
                close("interval (same draws)", r.bounds, python.bounds, np.maximum(1, np.abs(r.bounds)))
            )
        return checks

    def error(p: float) -> float:
        """Of the difference between two independent runs."""
        count = request.draws.count
        return float(np.sqrt(2 * max(p * (1 - p), 1 / count) / count))

    scale = error((r.p_value + python.p_value) / 2)
    checks.append(
        close("p-value (in Monte Carlo errors)", r.p_value, python.p_value, scale, MONTE_CARLO_ERRORS)
    )
    if request.alpha is not None:
        at_ends = np.interp(r.bounds, *python.curve.T)
        quantity = "p-value at the interval's ends (in Monte Carlo errors)"
        checks.append(close(quantity, [request.alpha] * 2, at_ends, error(request.alpha), MONTE_CARLO_ERRORS))
    return checks
