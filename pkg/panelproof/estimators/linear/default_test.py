"""When the default test leaves the conventional one, and where it goes.

The rule reads only numbers that both engines give and that are checked, so it is the same whichever ran.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.engines.python.sample import Sample, is_nested
from panelproof.errors import LimitError, UnsupportedError, listing
from panelproof.estimators.linear.records import ENOUGH_FOR_T, ENOUGH_FOR_Z, Covariance, CovarianceRequest
from panelproof.formula.model import INTERCEPT
from panelproof.results.distributions import two_sided_p

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit

# Rows times the square of the columns that leverages need. Past it, CR2 would take many times as long as the fit.
MAX_DEFAULT_CR2_WORK = 2 * 10**8


def enough_clusters(covariance: Covariance) -> int:
    return ENOUGH_FOR_Z if np.isinf(covariance.df).any() else ENOUGH_FOR_T


def thinly_informed(fit: "LinearFit", conventional: Covariance) -> pd.Series:
    """The effective clusters of the terms that have too few for the conventional test."""
    if not conventional.effective or min(conventional.effective) >= ENOUGH_FOR_Z:
        return pd.Series(dtype=float)
    # Equal clusters give a whole number, which rounding must not put on either side of the limit.
    effective = pd.Series(conventional.effective, index=fit.coef.index).round(5)
    # Weak instruments withhold tests only after the default has moved.
    read = fit.coef.index.isin((replace(fit, weak=None) if fit.weak else fit).testable_terms)
    if len(fit.coef) > 1:
        dummies = [name for term in fit.nuisance_terms for name in fit.term_groups.get(term, ())]
        read &= ~fit.coef.index.isin([INTERCEPT, *dummies])
    return effective[read & (effective < fit.method.enough_clusters(conventional))]


def holding_its_size(fit: "LinearFit", under: Callable[[CovarianceRequest], "LinearFit"]) -> "LinearFit":
    """A conventional fit as it is or, if it is a default whose test would fail, `under` a small-sample one."""
    if fit.failures or thinly_informed(fit, fit.details).empty:
        return fit
    moved = None
    if len(fit.model.clusters) == 1 and _cr2_work(fit) <= MAX_DEFAULT_CR2_WORK:
        with contextlib.suppress(LimitError, UnsupportedError):
            moved = under(fit.request._replace(kind="CR2", df=None))
    return replace(moved or under(fit.request._replace(df="effective")), conventional=fit.details)


def _cr2_work(fit: "LinearFit") -> int:
    sample = Sample(fit.model, fit.used)
    clusters = sample.groups(fit.model.clusters[0])
    effects = sample.effects()
    return fit.nobs * (len(fit.coef) + sum(e.n for e in effects if not is_nested(e, clusters))) ** 2


def conventional_p_values(fit: "LinearFit") -> pd.Series:
    covariance = fit.conventional or fit.details
    tested = fit.coef.index.isin(fit.testable_terms)
    statistics = fit.coef.to_numpy()[tested] / np.sqrt(np.diag(covariance.matrix)[tested])
    return pd.Series(two_sided_p(statistics, covariance.df[tested]), index=fit.coef.index[tested])


def reason(fit: "LinearFit") -> str:
    """Why the default moved, as a clause."""
    assert fit.conventional is not None
    few = thinly_informed(fit, fit.conventional)
    return (
        f"fewer than {fit.method.enough_clusters(fit.conventional)} effective clusters inform "
        f"{listing(few.index)}, where the conventional CR1 test rejects too often"
    )
