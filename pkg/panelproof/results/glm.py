"""What the answers about GEE, mixed models and the lasso share."""

from typing import NamedTuple

import numpy as np

from panelproof.formula.model import ColumnKey

MAX_EFFECTS_PER_ROW = 20


class Design(NamedTuple):
    """The rows and columns that an engine settled on."""

    used: np.ndarray
    dropped: dict[str, int]
    keys: list[ColumnKey]
    collinear: list[ColumnKey]
    versions: dict[str, str]
