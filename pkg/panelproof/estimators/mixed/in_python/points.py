"""How many quadrature points a fit takes."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from panelproof.errors import EstimationError, LimitError
from panelproof.estimators.common.in_python.problem import Problem
from panelproof.estimators.common.in_python.terms import Term
from panelproof.estimators.mixed.in_python.integrated import most_points
from panelproof.estimators.mixed.in_python.optimiser import Optimum
from panelproof.estimators.mixed.in_python.peaks import Landscape, Peak
from panelproof.estimators.mixed.records import (
    GRID_LADDER,
    GRID_SETTLED,
    LAPLACE_SETTLED,
    QUADRATURE_LADDER,
    QUADRATURE_SETTLED,
    MixedEstimate,
    MixedRequest,
)

# Where no grid is small enough to measure the Laplace approximation's error, it is trusted past these rows an effect.
_MANY_ROWS = 30
# Where a grid finer than this has no maximum, the data are to blame, and still finer ones would waste minutes.
_COARSE = 7


class Rung(NamedTuple):
    peaks: list[Peak]
    points: int
    shift: float = 0.0  # of the highest peak


def along_ladder(
    problem: Problem, terms: Sequence[Term], request: MixedRequest, hint: MixedEstimate | None
) -> Rung:
    """For one intercept, and for the Gaussian family, which names one point."""
    points = request.nagq or 1
    peaks = Landscape(problem, terms, request, points).search(hint)
    shifts = [0.0] * len(peaks)
    # Every peak is followed, since more points can change their order, or show that one was an artefact.
    for points in QUADRATURE_LADDER if request.nagq is None else ():
        coarse, peaks = peaks, Landscape(problem, terms, request, points).follow(peaks)
        shifts = [min(_shift(old.optimum, peak.optimum, problem) for old in coarse) for peak in peaks]
        if max(shifts) < QUADRATURE_SETTLED:
            break
    settled = [peak for peak, shift in zip(peaks[1:], shifts[1:], strict=True) if shift < QUADRATURE_SETTLED]
    return Rung([peaks[0], *settled], points, shifts[0])


def _shift(coarse: Optimum, fine: Optimum, problem: Problem) -> float:
    """The largest move of a coefficient or of the standard deviation, in standard errors."""
    p, transform = problem.basis.shape[1], problem.transform
    errors = np.sqrt(((transform @ fine.inverse[:p, :p]) * transform).sum(axis=1))
    moves = np.abs(transform @ (fine.params[:p] - coarse.params[:p])) / errors
    return float(max(*moves, abs(abs(fine.params[p]) - abs(coarse.params[p])) / np.sqrt(fine.inverse[p, p])))


def along_grids(
    problem: Problem, terms: Sequence[Term], request: MixedRequest, hint: MixedEstimate | None
) -> Rung:
    """For any other random effects. The finest grid only measures the error of the one before."""

    def on_grid(points: int, coarser: list[Peak]) -> list[Peak]:
        try:
            return Landscape(problem, terms, request, points).follow(coarser, hint)
        except EstimationError:
            if points > (request.nagq or GRID_LADDER[0]):
                raise
            # The Laplace approximation can peak at absurd variances, from which no climb returns.
            return Landscape(problem, terms, request, points).from_usual_start()

    most = most_points(terms)
    if (request.nagq or 1) > max(most, 1):
        raise LimitError(f"These random effects allow at most nagq={max(most, 1)}. Leave it out.")
    found = Rung(Landscape(problem, terms, request, 1).search(hint), 1)
    if request.nagq == 1:
        return found
    if request.nagq:
        return Rung(on_grid(request.nagq, found.peaks), request.nagq)
    if most < 3:
        has_many_rows = len(problem.outcome) > _MANY_ROWS * sum(len(t.sizes) * t.width for t in terms)
        return found._replace(shift=0.0 if has_many_rows else np.nan)
    ladder = [points for points in GRID_LADDER if points <= most] or [3]
    for points, finer in itertools.pairwise([1, *ladder]):
        try:
            peaks = on_grid(points, found.peaks) if points > 1 else found.peaks
        except EstimationError:
            if points > _COARSE:
                break
            continue
        check = Landscape(problem, terms, request, finer)
        shifts, limit = list(map(check.would_move, peaks)), LAPLACE_SETTLED if points == 1 else GRID_SETTLED
        found = Rung(peaks, points, shifts[0])
        if shifts[0] < limit:
            return found._replace(
                peaks=[peak for peak, shift in zip(peaks, shifts, strict=True) if shift < 1]
            )
    return found
