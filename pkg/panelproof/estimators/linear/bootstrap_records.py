"""What the engines are asked in a wild cluster bootstrap, and what they answer."""

from typing import NamedTuple

import numpy as np

from panelproof.estimators.linear.draws import Draws

VARIANTS = ("11", "13", "31", "33")

# A draw counts only if its |t*| passes the observed |t| by TIE * (1 + |t|)², which is more than rounding could.
# One whose variance is no more than that has no t*, and is left out.
TIE = 1e-9

# The p-value curve is computed at these t statistics, and each end of the interval is then bisected
# in the outermost cell where the curve crosses the level.
_POSITIVE = np.concatenate([np.arange(1, 61) / 10, 6 * 1.25 ** np.arange(1, 34)])
GRID = np.concatenate([-_POSITIVE[::-1], [0.0], _POSITIVE])
BISECTIONS = 36


class BootstrapRequest(NamedTuple):
    contrast: np.ndarray  # the restriction's weight on each coefficient
    distance: float  # its estimate less its value under the null
    impose_null: bool
    variant: str
    alpha: float | None  # one less the level; None for the p-value alone
    ssc: str
    draws: Draws
    use_fwildclusterboot: bool


class WaldRequest(NamedTuple):
    """For a joint test, or a fit with instruments."""

    contrasts: np.ndarray  # restrictions x coefficients
    distances: np.ndarray  # nulls x restrictions: the estimates less their values under each null
    impose_null: bool
    draws: Draws


class BootstrapAnswer(NamedTuple):
    """A null is placed by its t statistic: (estimate - null) / se."""

    p_value: float
    se: float
    bounds: np.ndarray  # the lowest and highest t that is not rejected; empty if not asked for
    curve: np.ndarray  # rows of t and p
    implementation: str
    own_draws: bool = False  # the draws were not the request's
    versions: dict[str, str] | None = None
