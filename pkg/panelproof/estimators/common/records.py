"""What the answers about GEE, mixed models and the lasso share."""

from typing import NamedTuple

import numpy as np

from panelproof.formula.model import BoundModel, ColumnKey

MAX_EFFECTS_PER_ROW = 20


class Design(NamedTuple):
    """The rows and columns that an engine settled on."""

    used: np.ndarray
    dropped: dict[str, int]
    keys: list[ColumnKey]
    collinear: list[ColumnKey]
    versions: dict[str, str]


def has_one_intercept(model: BoundModel) -> bool:
    """Whether the random effects are a single intercept, which alone allows quadrature."""
    return len(model.random_effects) == 1 and not model.random_effects[0].effects.terms
