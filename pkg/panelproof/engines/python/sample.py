"""The rows that a model is fitted on, settled before any factor is coded or cluster counted."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from panelproof.engines.python.expressions import Evaluator
from panelproof.errors import DataError, EstimationError
from panelproof.formula.model import BoundModel, Grouping


class Groups(NamedTuple):
    codes: np.ndarray  # int32, from 0, with every group present
    sizes: np.ndarray

    @property
    def n(self) -> int:
        return len(self.sizes)


class Slopes(Groups):
    """Groups that each have a slope of `by`, in place of an intercept."""

    by: np.ndarray

    @classmethod
    def of(cls, groups: Groups, by: np.ndarray) -> "Slopes":
        slopes = cls(*groups)
        slopes.by = by
        return slopes


def combine(codes: Sequence[np.ndarray]) -> Groups:
    """The groups that combinations of codes form, numbered in their lexical order."""
    groups = _renumber(codes[0])
    for more in codes[1:]:
        groups = _renumber(groups.codes * (np.int64(more.max()) + 1) + more)
    return groups


def _renumber(codes: np.ndarray) -> Groups:
    if codes.max() > 8 * len(codes) + 10**6:
        _, ranks, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        return Groups(ranks.astype(np.int32), sizes)
    sizes = np.bincount(codes)
    if sizes.all():
        return Groups(codes.astype(np.int32, copy=False), sizes)
    return Groups((np.cumsum(sizes > 0, dtype=np.int32) - np.int32(1))[codes], sizes[sizes > 0])


def is_nested(inner: Groups, outer: Groups) -> bool:
    """Whether each group of `inner` lies within one group of `outer`."""
    if inner.codes is outer.codes or inner.n < outer.n:
        return inner.n >= outer.n
    owners = np.empty(inner.n, dtype=np.int32)
    owners[inner.codes] = outer.codes
    return bool((owners[inner.codes] == outer.codes).all())


class Sample:
    """The usable rows of a model. Given `used`, it takes those rows as they are."""

    def __init__(self, model: BoundModel, used: np.ndarray | None = None) -> None:
        self.model = model
        self.dropped: dict[str, int] = {}
        self._evaluator = Evaluator(model)
        self._values: dict[int, np.ndarray] = {}
        self._groups: dict[tuple[int, ...], Groups] = {}
        self._take(np.ones(model.n_rows, dtype=bool) if used is None else used)
        if used is None:
            self._drop_unusable()

    def _take(self, used: np.ndarray) -> None:
        self.used = used  # a mask over the model's rows
        self.n = int(np.count_nonzero(used))
        self._rows = None if self.n == len(used) else np.flatnonzero(used)
        self._groups = {}

    def only(self, used: np.ndarray) -> "Sample":
        """Other rows of the same model, with no variable computed again."""
        other = copy.copy(self)
        other._take(used)
        return other

    def select(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The sample's part of an array over all of the model's rows."""
        if self._rows is not None:
            return values.take(self._rows, out=out, mode="clip")
        if out is None:
            return values
        out[:] = values
        return out

    def everywhere(self, variable: int) -> np.ndarray:
        if variable not in self._values:
            self._values[variable] = self._evaluator.values(variable)
        return self._values[variable]

    def values(self, variable: int) -> np.ndarray:
        """A variable's numbers or codes on the sample. Do not write to them."""
        return self.select(self.everywhere(variable))

    def weights(self) -> np.ndarray | None:
        return None if self.model.weights is None else self.values(self.model.weights)

    def offset(self) -> np.ndarray | None:
        return np.sum([self.values(v) for v in self.model.offsets], axis=0) if self.model.offsets else None

    def groups(self, grouping: Grouping) -> Groups:
        if grouping.variables not in self._groups:
            self._groups[grouping.variables] = combine([self.values(v) for v in grouping.variables])
        return self._groups[grouping.variables]

    def effects(self) -> list[Groups]:
        """All that the model absorbs: its fixed effects, and then its varying slopes."""
        slopes = (
            Slopes.of(self.groups(s.grouping), self.values(s.variable)) for s in self.model.varying_slopes
        )
        return [*map(self.groups, self.model.fixed_effects), *slopes]

    def drop(self, unwanted: np.ndarray, reason: str) -> bool:
        """Drop the rows of a mask over the sample, and say whether there were any."""
        if not unwanted.any():
            return False
        self.dropped[reason] = self.dropped.get(reason, 0) + int(np.count_nonzero(unwanted))
        used = self.used.copy()
        used[self.used] = ~unwanted
        self._take(used)
        self._refuse_if_empty()
        return True

    def drop_singletons(self) -> None:
        """Drop the rows that are alone in a fixed effect, until that leaves no other row alone."""
        if self.model.keeps_singletons:
            return
        effects = [self.groups(grouping) for grouping in self.model.fixed_effects]
        sizes = [groups.sizes.copy() for groups in effects]
        alone = np.zeros(self.n, dtype=bool)
        while any((left == 1).any() for left in sizes):
            for groups, left in zip(effects, sizes, strict=True):
                rows = np.flatnonzero((left == 1)[groups.codes] & ~alone)
                alone[rows] = True
                for other, other_left in zip(effects, sizes, strict=True):
                    np.subtract.at(other_left, other.codes[rows], 1)
        self.drop(alone, "alone in a fixed effect")

    def _drop_unusable(self) -> None:
        model = self.model
        used = self.used if model.subset is None else model.subset

        def exclude(unwanted: np.ndarray, reason: str) -> None:
            nonlocal used
            if count := np.count_nonzero(unwanted & used):
                self.dropped[reason] = self.dropped.get(reason, 0) + int(count)
                used = used & ~unwanted

        if model.condition is not None:
            exclude(self.everywhere(model.condition) != 1, "outside the subset")
        for variable in model.required():
            values, label = self.everywhere(variable), model.variables[variable].label
            present = np.isfinite(values) if values.dtype.kind == "f" else values >= 0
            if not present.all():
                exclude(~present & self._evaluator.lacks_input(variable), f"missing {label}")
                exclude(~present, f"not finite: {label}")
        if model.weights is not None:
            weights = self.everywhere(model.weights)
            if (weights[used] < 0).any():
                label = model.variables[model.weights].label
                raise DataError(f"The weights {label} hold negative values. Weights must be zero or more.")
            exclude(weights == 0, "zero weight")
        self._take(used)
        self._refuse_if_empty()

    def _refuse_if_empty(self) -> None:
        if self.n == 0:
            reasons = "; ".join(f"{count} {reason}" for reason, count in self.dropped.items())
            raise EstimationError(
                f"No rows are left to fit ({reasons or 'the data are empty'}). "
                "Check those columns and, for lags, the panel's step=."
            )
