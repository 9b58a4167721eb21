"""A model's outcome and a well-conditioned basis of its regressors, with each group's rows together."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.kernels import centre
from panelproof.engines.python.rank import negligible_norms, orthonormalise
from panelproof.engines.python.sample import Sample
from panelproof.engines.python.versions import VERSIONS
from panelproof.errors import DataError, EstimationError
from panelproof.estimators.common.empty_levels import REASON
from panelproof.estimators.common.in_python.separation import refuse_separation
from panelproof.estimators.common.records import Design
from panelproof.formula.model import BoundModel, ColumnKey
from panelproof.results.families import Family, family_named

_CELLS_AT_ONCE = 32_768  # a run of rows that stays in the processor's cache


class Problem(NamedTuple):
    family: Family
    design: Design
    basis: np.ndarray  # row-major, with orthogonal columns whose mean square is one
    transform: np.ndarray  # from the basis's coefficients to the regressors'
    outcome: np.ndarray  # a share, where there are trials
    weights: np.ndarray  # times the trials
    offset: np.ndarray


def usable_sample(model: BoundModel, family: str, whole: bool) -> Sample:
    """The rows to fit, once the outcome suits the family. `whole` demands counts, as a likelihood does."""
    return settle_outcome(Sample(model), family, whole)


def settle_outcome(sample: Sample, family: str, whole: bool) -> Sample:
    model = sample.model
    check_outcome(sample, family, whole)
    if model.failures is not None:
        sample.drop(sample.values(model.response) + sample.values(model.failures) == 0, "no trials")
    outcome = outcome_and_weights(sample)[0]
    has_information = model.offsets and not family_named(family).has_trials and outcome[0] != 0
    if outcome.min() == outcome.max() and not has_information:
        label = model.variables[model.response].label
        raise DataError(f"The outcome {label} is the same in every row, so there is nothing to explain.")
    return sample


def drop_levels_without_events(sample: Sample, family: Family) -> None:
    """Drop a factor's levels whose outcomes all lie at one end of the range, unless just one level would stay."""
    model, before = sample.model, None
    factors = [term[0] for term in model.regressors.terms if len(term) == 1 and family.is_discrete]
    while sample.n != before:
        before = sample.n
        for position in factors:
            variable = model.variables[position]
            if (
                variable.levels is None
                or variable.by is not None
                or (variable.indicators and variable.references)
            ):
                continue
            codes, sides = sample.values(position), family.sides(outcome_and_weights(sample)[0])
            sizes = np.bincount(codes)
            never_varies = np.abs(np.bincount(codes, sides)) == sizes
            if np.count_nonzero(~never_varies) > 1:
                sample.drop(never_varies[codes], REASON.format(variable.label))


def check_outcome(sample: Sample, family: str, whole: bool) -> None:
    model = sample.model
    for variable in (v for v in (model.response, model.failures) if v is not None):
        if need := family_named(family).unmet_need(
            sample.values(variable), whole, model.failures is not None
        ):
            raise DataError(
                f"In the {family} family {model.variables[variable].label} must be {need}. "
                "Recode it, or choose another family."
            )


def outcome_and_weights(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    outcome, weights = sample.values(sample.model.response), sample.weights()
    weights = np.ones(sample.n) if weights is None else weights
    if sample.model.failures is None:
        return outcome, weights
    trials = outcome + sample.values(sample.model.failures)
    return outcome / np.where(trials > 0, trials, 1), weights * trials


def sorting_order(ranks: np.ndarray) -> np.ndarray | None:
    """None where the rows are in order already."""
    return None if (ranks[1:] >= ranks[:-1]).all() else np.argsort(ranks, kind="stable")


def standard_basis(
    sample: Sample, keys: Sequence[ColumnKey], order: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row-major basis, the columns kept, and T with basis = columns[:, kept] @ T."""
    matrix = fill_columns(sample, keys)
    if order is not None:
        for column in matrix.T:
            column[:] = column[order]
    has_intercept = () in keys
    means, squares = centre(matrix, None, has_intercept)
    negligible = negligible_norms(means, squares, sample.n, has_intercept)
    if has_intercept:
        matrix[:, 0], means[0] = 1, 0
    basis, kept, transform = orthonormalise(matrix, negligible)
    if has_intercept:
        transform[0] -= means[kept] @ transform
    root = np.sqrt(sample.n)
    return np.multiply(basis, root, order="C"), kept, transform * root


def build_problem(sample: Sample, family: Family, order: np.ndarray | None) -> Problem:
    planned = plan_columns(sample, sample.model.regressors)
    basis, kept, transform = standard_basis(sample, planned, order)
    if not 0 < len(kept) < sample.n:
        raise EstimationError(
            f"The model has {len(kept)} coefficients for {sample.n} rows. It needs at least one, and more rows."
        )
    design = describe_design(sample, planned, kept.tolist())
    offset = sample.offset()
    vectors = (*outcome_and_weights(sample), np.zeros(sample.n) if offset is None else offset)
    # Copies, since Numba compiles anew for the read-only arrays that a frame may lend.
    outcome, weights, offset = (vector.copy() if order is None else vector[order] for vector in vectors)
    if family.is_discrete:
        refuse_separation(sample, design.keys, basis, transform, family.sides(outcome))
    return Problem(family, design, basis, transform, outcome, weights, offset)


def describe_design(sample: Sample, planned: Sequence[ColumnKey], kept: Sequence[int]) -> Design:
    collinear = [planned[at] for at in sorted(set(range(len(planned))) - set(kept))]
    return Design(sample.used, sample.dropped, [planned[at] for at in kept], collinear, VERSIONS)


def group_starts(sizes: np.ndarray) -> np.ndarray:
    """Each group's first row, and then the number of rows."""
    return np.concatenate([[0], np.cumsum(sizes)])


def group_runs(starts: np.ndarray, width: int, fewest: int = 512) -> list[tuple[int, int]]:
    """Runs of whole groups, as first and past-the-last, of about the `fewest` rows or more."""
    cuts = np.searchsorted(starts, np.arange(0, starts[-1], max(_CELLS_AT_ONCE // width, fewest)))
    return list(itertools.pairwise(np.unique(np.append(cuts, len(starts) - 1)).tolist()))
