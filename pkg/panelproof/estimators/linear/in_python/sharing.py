"""Least-squares fits on the same rows and fixed effects, with each column demeaned once for all of them."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from panelproof.engines.python.design import check_size, fill_columns, plan_columns
from panelproof.engines.python.kernels import centre
from panelproof.engines.python.least_squares import Solution, partial_out, project, refuse_constant
from panelproof.engines.python.rank import orthonormalise
from panelproof.engines.python.sample import Groups, Sample
from panelproof.errors import PanelproofError
from panelproof.estimators.linear.in_python.fitting import PythonLinear, State, refuse_absorbed_outcome
from panelproof.estimators.linear.records import Covariance, CovarianceRequest
from panelproof.formula.model import BoundModel, ColumnKey, Expression, Grouping


def _identity(model: BoundModel, variable: int | None) -> Hashable:
    """Equal for the variables of two models only if they do the same to the same arrays."""

    def resolved(expression: Expression) -> Expression:
        if expression[0] == "column":
            return ("column", id(model.columns[expression[1]].values))
        return tuple(resolved(part) if isinstance(part, tuple) else part for part in expression)

    if variable is None:
        return None
    described = model.variables[variable]
    return resolved(described.expression), described.levels is None, _identity(model, described.by)


def _column_identity(model: BoundModel, key: ColumnKey) -> Hashable:
    return tuple((_identity(model, variable), level) for variable, level in key)


def _outcome_identity(model: BoundModel) -> Hashable:
    return "outcome", *(_identity(model, variable) for variable in (model.response, *model.offsets))


class SharedWork:
    """The models are of one call, so they have the same data and options."""

    def __init__(self, models: Sequence[BoundModel]) -> None:
        self._models = [
            model
            for model in models
            if model.fixed_effects and not (model.endogenous or model.varying_slopes)
        ]

    @cached_property
    def _rows(self) -> dict[BoundModel, "_SameRows"]:
        is_complete: dict[Hashable, np.bool_] = {}
        by_rows: dict[Hashable, list[BoundModel]] = {}
        for model in self._models:
            everything, gaps = Sample(model, np.ones(model.n_rows, dtype=bool)), []
            for variable in model.required():
                if (identity := _identity(model, variable)) not in is_complete:
                    values = everything.everywhere(variable)
                    is_complete[identity] = (
                        np.isfinite(values) if values.dtype.kind == "f" else values >= 0
                    ).all()
                if not is_complete[identity]:
                    gaps.append((identity, model.variables[variable].label))
            rows_and_weights = (*gaps, _identity(model, model.condition), _identity(model, model.weights))
            by_rows.setdefault((rows_and_weights, model.spec.fixed_effects), []).append(model)
        shared = [_SameRows(models) for models in by_rows.values() if len(models) > 1]
        return {model: rows for rows in shared for model in rows.models}

    def engine(self, model: BoundModel) -> PythonLinear | None:
        """None for a model that shares nothing, or that is better left to meet its error alone."""
        rows = self._rows.get(model)
        if rows is None:
            return None
        try:
            return _Sharing(model, rows)
        except PanelproofError:
            model.cache.pop("python", None)
            return None


class _SharedSample(Sample):
    def __init__(self, model: BoundModel, used: np.ndarray, groups: dict[Hashable, Groups]) -> None:
        super().__init__(model, used)
        self._shared = groups

    def groups(self, grouping: Grouping) -> Groups:
        identity = tuple(_identity(self.model, variable) for variable in grouping.variables)
        if identity not in self._shared:
            self._shared[identity] = super().groups(grouping)
        return self._shared[identity]


class _SameRows:
    def __init__(self, models: list[BoundModel]) -> None:
        self.models = models
        self._groups: dict[Hashable, Groups] = {}
        self._keys: dict[BoundModel, list[ColumnKey]] = {}
        self._positions: list[int] | None = None  # of the regressors last used
        self._widest: list[int] = []  # of those last made orthonormal
        self.support: dict[CovarianceRequest, Covariance] = {}  # for those regressors

    @cached_property
    def settled(self) -> Sample:
        sample = Sample(self.models[0])
        sample.drop_singletons()
        for grouping in sample.model.fixed_effects:
            self._groups[tuple(_identity(sample.model, v) for v in grouping.variables)] = sample.groups(
                grouping
            )
        return sample

    def sample(self, model: BoundModel) -> Sample:
        return _SharedSample(model, self.settled.used, self._groups)

    def keys(self, model: BoundModel) -> list[ColumnKey]:
        if model not in self._keys:
            self._keys[model] = plan_columns(self.sample(model), model.regressors, absorbed_intercept=True)
        return self._keys[model]

    @cached_property
    def _demeaned(self) -> tuple[dict[Hashable, int], Any, Any, Any, Any]:
        """Each column's position; the columns; and their negligible norms, within squares and total squares."""
        wanted: dict[Hashable, tuple[Sample, ColumnKey | None]] = {}
        for model in self.models:
            sample = self.sample(model)
            wanted.setdefault(_outcome_identity(model), (sample, None))
            for regressor in self.keys(model):
                wanted.setdefault(_column_identity(model, regressor), (sample, regressor))
        check_size(self.settled.n, len(wanted))
        columns, totals = np.empty((self.settled.n, len(wanted)), order="F"), np.zeros(len(wanted))
        weights = self.settled.weights()
        for at, (sample, key) in enumerate(wanted.values()):
            column = fill_columns(sample, [key or ((sample.model.response, None),)], columns[:, at : at + 1])
            if key is None:
                if sample.model.offsets:
                    column[:, 0] -= sample.offset()
                refuse_constant(column)
                totals[at] = centre(column, weights, subtract=False)[1][0]
        negligible, spread, _ = partial_out(columns, self._effects, weights, False)
        return {identity: at for at, identity in enumerate(wanted)}, columns, negligible, spread, totals

    @property
    def _effects(self) -> list[Groups]:
        return [self.settled.groups(grouping) for grouping in self.models[0].fixed_effects]

    @cached_property
    def _designs(self) -> dict[BoundModel, list[int]]:
        """The positions of each model's regressors."""
        places = self._demeaned[0]
        return {m: [places[_column_identity(m, key)] for key in self.keys(m)] for m in self.models}

    def _basis_of(self, positions: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A basis is built from the left, so the first steps of csw() take a part of the last one's."""
        if not self._widest or self._widest[: len(positions)] != positions:
            _, columns, negligible, _, _ = self._demeaned
            longer = (design for design in self._designs.values() if design[: len(positions)] == positions)
            self._widest = max(longer, key=len)
            self._whole = orthonormalise(columns.T[self._widest].T, negligible[self._widest])
        basis, kept, transform = self._whole
        k = np.count_nonzero(kept < len(positions))
        return basis[:, :k], kept[:k], transform[:k, :k]

    def solve(self, model: BoundModel) -> Solution:
        places, columns, _, spread, totals = self._demeaned
        positions = self._designs[model]
        if positions != self._positions:
            self._basis = self._basis_of(positions)
            self._positions, self.support = positions, {}
        basis, kept, transform = self._basis
        outcome = places[_outcome_identity(model)]
        residuals = np.empty(len(columns))
        coef = transform @ project(basis, columns[:, outcome], residuals)
        sums = {"residual": residuals @ residuals, "total": totals[outcome], "within": spread[outcome]}
        sums = {name: float(value) for name, value in sums.items()}
        weights = self.settled.weights()
        return Solution(
            basis, transform, coef, residuals, kept, self._effects, weights, spread[positions][kept], sums
        )


class _Sharing(PythonLinear):
    def __init__(self, model: BoundModel, rows: _SameRows) -> None:
        self._rows, sample = rows, rows.sample(model)
        if "python" not in model.cache:
            solution, keys = rows.solve(model), rows.keys(model)
            refuse_absorbed_outcome(solution)
            model.cache["python"] = State(solution, keys, sample.used, dict(rows.settled.dropped), None)
        super().__init__(model, "feols")
        self.sample = sample

    def _with_support(self, found: Covariance, request: CovarianceRequest) -> Covariance:
        """It depends on the regressors alone, so the outcomes share it."""
        if request not in self._rows.support:
            self._rows.support[request] = super()._with_support(found, request)
        known = self._rows.support[request]
        return found._replace(one_cluster=known.one_cluster, effective=known.effective)
