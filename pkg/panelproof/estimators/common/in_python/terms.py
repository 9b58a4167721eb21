"""Random-effects terms on standardised columns, and their parameters.

A term's effects are `basis @ factor @ u` with u standard normal. The lower triangle of each factor is free,
signs included, so a variance of zero is an ordinary stationary point and needs no bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from panelproof.engines.python.design import plan_columns
from panelproof.engines.python.sample import Groups, Sample
from panelproof.errors import EstimationError, LimitError
from panelproof.estimators.common.in_python.problem import Problem, standard_basis
from panelproof.estimators.common.records import MAX_EFFECTS_PER_ROW
from panelproof.formula.model import ColumnKey, RandomBlock


@dataclass(frozen=True, eq=False)
class Term:
    label: str
    keys: list[ColumnKey]
    codes: np.ndarray
    sizes: np.ndarray
    typical_size: float  # of the group of a row drawn at random
    first_basis: np.ndarray
    transform: np.ndarray  # from the basis's effects to the columns'
    turn: np.ndarray | None = None  # from the first basis to the present one

    @cached_property
    def basis(self) -> np.ndarray:
        return self.first_basis if self.turn is None else self.first_basis @ self.turn

    def by_row(self, effects: np.ndarray) -> np.ndarray:
        """What the groups' effects, on the basis, add to each row's predictor."""
        on_first = effects if self.turn is None else effects @ self.turn.T
        return (self.first_basis * on_first.take(self.codes, axis=0)) @ np.ones(self.width)

    def turned(self, axes: np.ndarray) -> "Term":
        return replace(
            self, transform=self.transform @ axes, turn=axes if self.turn is None else self.turn @ axes
        )

    @property
    def width(self) -> int:
        return len(self.keys)

    @property
    def groups(self) -> Groups:
        return Groups(self.codes, self.sizes)


def build_terms(sample: Sample, order: np.ndarray | None) -> list[Term]:
    blocks = sample.model.random_effects
    planned = [plan_columns(sample, block.effects) for block in blocks]
    if (count := sum(map(len, planned))) > MAX_EFFECTS_PER_ROW:
        raise LimitError(
            f"Each row has {count} random effects, and the limit is {MAX_EFFECTS_PER_ROW}. "
            "Write a factor's effects as (1 | group:factor)."
        )
    return [_build_term(sample, block, keys, order) for block, keys in zip(blocks, planned, strict=True)]


def _build_term(sample: Sample, block: RandomBlock, keys: list[ColumnKey], order: np.ndarray | None) -> Term:
    groups, label = sample.groups(block.grouping), block.grouping.label
    if groups.n < 2:
        raise EstimationError(
            f"A random effect needs two groups or more, and {label} has one. Remove the term."
        )
    basis, kept, transform = standard_basis(sample, keys, order)
    if len(kept) < len(keys) or not keys:
        raise EstimationError(f"The random effects of {label} are constant or collinear. Remove one.")
    codes = groups.codes if order is None else groups.codes[order]
    return Term(label, keys, codes, groups.sizes, groups.sizes @ groups.sizes / sample.n, basis, transform)


def refuse_unidentified(terms: Sequence[Term], problem: Problem) -> None:
    for term in terms:
        if problem.family.is_normal and len(term.sizes) * term.width >= len(term.codes):
            raise EstimationError(
                f"There are no more rows than random effects of {term.label}, so those cannot be told from the "
                "residual. Remove or simplify the term."
            )
        if problem.family.has_trials and () in term.keys:
            shares = np.bincount(term.codes, problem.outcome) / term.sizes
            if ((shares == 0) | (shares == 1)).all():
                raise EstimationError(
                    f"The outcome never varies within {term.label}, so its variance has no finite estimate. "
                    "Remove the term."
                )


def count_entries(terms: Sequence[Term]) -> int:
    """Of all the factors' lower triangles."""
    return sum(term.width * (term.width + 1) // 2 for term in terms)


@cache
def _lower(width: int) -> np.ndarray:
    return np.tri(width, dtype=bool)


def pack(factors: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([factor[_lower(len(factor))] for factor in factors])


def unpack(terms: Sequence[Term], theta: np.ndarray) -> list[np.ndarray]:
    factors, start = [], 0
    for term in terms:
        factor, count = np.zeros((term.width, term.width)), term.width * (term.width + 1) // 2
        factor[_lower(term.width)] = theta[start : start + count]
        factors.append(factor)
        start += count
    return factors


def principal_axes(
    terms: Sequence[Term], theta: np.ndarray
) -> tuple[list[Term], np.ndarray, list[np.ndarray]]:
    """The same model on bases turned so that each factor is diagonal, largest first, and how u turns with them.

    Where a factor's first variance is near zero, its other entries can trade off along a curved ridge, on
    which Newton's method crawls. On these axes there is none.
    """
    turned, factors, turns = [], [], []
    for term, factor in zip(terms, unpack(terms, theta), strict=True):
        left, spreads, right = np.linalg.svd(factor)
        turned.append(term.turned(left))
        factors.append(np.diag(spreads))
        turns.append(right.T)
    return turned, pack(factors), turns


def natural_scales(terms: Sequence[Term], theta: np.ndarray, row_information: float) -> np.ndarray:
    """How far each parameter must move to change the likelihood's shape."""
    scales, start = [], 0
    for term in terms:
        floor = 1 / (row_information * term.typical_size)
        # Each row of a factor ends on the diagonal.
        for length in range(1, term.width + 1):
            start += length
            scales += [theta[start - 1] ** 2 + floor] * length
    return np.sqrt(scales)
