"""Which random terms a quadrature grid integrates."""

from collections.abc import Sequence

import numpy as np

from panelproof.engines.python.sample import Groups, is_nested


def are_finest(groupings: Sequence[Groups]) -> np.ndarray:
    finest = max(groupings, key=lambda groups: groups.n)
    return np.array([is_nested(groups, finest) for groups in groupings])


def are_on_grid(groupings: Sequence[Groups], widths: Sequence[int]) -> np.ndarray:
    """The terms of the finest grouping and, if they leave just one effect, whose groups hold theirs, that too."""
    is_finest = are_finest(groupings)
    inner, outer = groupings[int(is_finest.argmax())], groupings[int(is_finest.argmin())]
    return is_finest | (np.dot(widths, ~is_finest) == 1 and is_nested(inner, outer))
