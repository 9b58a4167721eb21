"""Effects whose dummies are multiplied by a variable, as in id[year]."""

from collections.abc import Sequence

import numpy as np

from panelproof.engines.python.kernels import group_sums, subtract_by_group
from panelproof.engines.python.sample import Groups, Slopes, combine

_NOTHING_LEFT = 1e-22  # of a slope's sum of squares in a group


def slope_of(effect: Groups) -> np.ndarray | None:
    return effect.by if isinstance(effect, Slopes) else None


def spans_constant(effects: Sequence[Groups]) -> bool:
    return any(slope_of(effect) is None for effect in effects)


def same_groups(first: Groups, second: Groups) -> bool:
    return first.codes is second.codes or (first.n == second.n and np.array_equal(first.codes, second.codes))


def times(*factors: np.ndarray | None) -> np.ndarray | None:
    """The product of vectors, where None stands for ones."""
    product = None
    for factor in factors:
        if factor is not None:
            product = factor if product is None else product * factor
    return product


def on_rows(effect: Groups, rows: np.ndarray) -> Groups:
    groups, by = combine([effect.codes[rows]]), slope_of(effect)
    return groups if by is None else Slopes.of(groups, by[rows])


def masses(effect: Groups, weights: np.ndarray | None) -> np.ndarray:
    """Each level's weighted sum of squares. A slope that nothing is left of gets 1, which keeps it at zero."""
    by = slope_of(effect)
    if by is None:
        return effect.sizes if weights is None else _sums(weights, effect, None)
    squares = _sums(by, effect, times(by, weights))
    return np.where(squares > 0, squares, 1)


def orthogonalise(
    effects: Sequence[Groups], weights: np.ndarray | None
) -> tuple[list[Groups], list[tuple[int, int, np.ndarray]]]:
    """The same span, with each slope orthogonal, group by group, to the earlier effects on its groups.

    Also returns what was taken out: the slope's position, the earlier effect's, and each group's share.
    """
    found, taken = list(effects), []
    for at, effect in enumerate(effects):
        if not isinstance(effect, Slopes):
            continue
        by = effect.by.copy()
        earlier = [
            (other, masses(found[other], weights)) for other in range(at) if same_groups(found[other], effect)
        ]
        # A second pass removes what rounding left of a large mean.
        for other, mass in earlier * 2:
            share = _sums(by, effect, times(slope_of(found[other]), weights)) / mass
            subtract_by_group(by[:, None], effect.codes, share[:, None], slope_of(found[other]))
            taken.append((at, other, share))
        before, after = (_sums(values, effect, times(values, weights)) for values in (effect.by, by))
        if (spent := after <= _NOTHING_LEFT * before).any():
            by[spent[effect.codes]] = 0
        found[at] = Slopes.of(effect, by)
    return found, taken


def _sums(values: np.ndarray, groups: Groups, weights: np.ndarray | None) -> np.ndarray:
    return group_sums(values[:, None], groups.codes, groups.n, weights)[:, 0]
