"""The wild cluster bootstrap, after Roodman, MacKinnon, Nielsen and Webb.

A draw's estimate and its cluster scores are linear in the cluster weights v, and under a null whose
t statistic is t, the residuals are linear in t. So each draw reduces to five numbers, which give its
t* under any null: t*² = (n0 + t n1)² / (d00 + 2 t d01 + t² d11).
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numba import njit
from scipy import sparse

from panelproof.engines.limits import MAX_DUMMIES
from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.least_squares import Solution
from panelproof.engines.python.sample import Groups
from panelproof.engines.python.sandwich import signed_clusterings
from panelproof.errors import EstimationError
from panelproof.estimators.linear.bootstrap_records import BootstrapAnswer, BootstrapRequest
from panelproof.estimators.linear.draws import Draws
from panelproof.estimators.linear.in_python.covariance import count_parameters
from panelproof.estimators.linear.in_python.inversion import invert, p_values
from panelproof.estimators.linear.in_python.leverage import crossing_effects, full_basis, jackknife_adjusted
from panelproof.estimators.linear.records import CONVENTIONS
from panelproof.progress import progress_bar

_MOST_DRAWS_KEPT = 2**17

Terms = Sequence[tuple[Groups, float]]
ScoreMap = Callable[[np.ndarray], np.ndarray]  # draws x clusters -> draws x scores


def wild_bootstrap(
    solution: Solution, clusters: Sequence[Groups], request: BootstrapRequest
) -> BootstrapAnswer:
    drawn = min(clusters, key=lambda groups: groups.n)
    crossing = crossing_effects(solution, drawn)
    many_dummies = sum(effect.n for effect in crossing) > min(4 * drawn.n, MAX_DUMMIES)
    basis = (
        None
        if many_dummies and request.variant == "11" and drawn.n <= MAX_DUMMIES
        else full_basis(solution, crossing)
    )
    direction = solution.transform.T @ request.contrast
    on_outcome = solution.basis @ direction
    on_scores, terms = _studentisation(solution, clusters, basis, on_outcome, request)
    parts = [
        factor * np.square(np.bincount(groups.codes, on_scores * solution.residuals)).sum()
        for groups, factor in terms
    ]
    variance, length = sum(parts), direction @ direction
    if not variance > 1e-16 * length * solution.sums["total"] / len(on_outcome):
        raise EstimationError(
            "The clustered variance of this restriction is not positive, so it has no t statistic to bootstrap. "
            "Cluster one way, and check that more than one cluster identifies it."
        )
    se = float(np.sqrt(variance))
    observed = request.distance / se

    residuals = np.column_stack([solution.residuals, on_outcome * (se / length)])
    if not request.impose_null:
        residuals = residuals[:, :1]
    elif request.alpha is None:
        residuals = residuals @ [[1], [observed]]
    if request.variant[0] == "3":
        assert basis is not None
        if request.impose_null:
            basis_under_null = basis - np.outer(on_outcome / length, basis.T @ on_outcome)
        residuals = jackknife_adjusted(basis_under_null if request.impose_null else basis, drawn, residuals)

    numerators = group_sums(residuals, drawn.codes, drawn.n, on_outcome / se)
    scores, signs = _score_map(solution, basis, drawn, terms, on_scores / se, residuals)
    statistics = _Statistics(request.draws, numerators, scores, signs)
    if request.alpha is None:
        p_value = p_values(statistics, np.array([observed]))[0]
        return BootstrapAnswer(float(p_value), se, np.empty(0), np.empty((0, 2)), "the Python engine")
    p_value, bounds, curve = invert(statistics, observed, request.alpha)
    return BootstrapAnswer(p_value, se, bounds, curve, "the Python engine")


def _studentisation(
    solution: Solution,
    clusters: Sequence[Groups],
    basis: np.ndarray | None,
    on_outcome: np.ndarray,
    request: BootstrapRequest,
) -> tuple[np.ndarray, Terms]:
    """The variance is the sum over terms of factor * sum over clusters of (on_scores' residuals)²."""
    if request.variant[1] == "3":
        assert basis is not None
        (groups,) = clusters
        return jackknife_adjusted(basis, groups, on_outcome[:, None])[:, 0], [(groups, 1 - 1 / groups.n)]
    convention, n = CONVENTIONS[request.ssc], len(on_outcome)
    shrunk = (n - (convention.factor != "none")) / (
        n - count_parameters(solution, convention.effects, clusters)
    )
    return on_outcome, [
        (groups, factor * shrunk) for groups, factor in signed_clusterings(clusters, convention.factor)
    ]


def _score_map(
    solution: Solution,
    basis: np.ndarray | None,
    drawn: Groups,
    terms: Terms,
    on_scores: np.ndarray,
    residuals: np.ndarray,
) -> tuple[ScoreMap, np.ndarray]:
    """From draws to their cluster scores, for each column of residuals in turn; and each score's sign."""
    by_cluster = [
        sparse.csr_array((on_scores * abs(factor) ** 0.5, (groups.codes, np.arange(len(on_scores)))))
        for groups, factor in terms
    ]
    signs = [np.full(groups.n, np.sign(factor)) for groups, factor in terms]
    # Column g of each holds cluster g's residuals, and zeros elsewhere.
    spread = [sparse.csc_array((column, (np.arange(len(column)), drawn.codes))) for column in residuals.T]
    if basis is None:
        blocks = _scores_by_projection(solution, by_cluster, sparse.hstack(spread, format="csc"))
    else:
        loadings = [summing @ basis for summing in by_cluster]
        moments = [(column.T @ basis) for column in spread]
        if drawn.n > 8 * basis.shape[1]:
            return _low_rank_map(
                sparse.vstack(by_cluster), np.vstack(loadings), spread, moments
            ), np.concatenate(signs)
        stacked, all_moments = sparse.hstack(spread), np.vstack(moments)
        blocks = [
            (summing @ stacked).toarray() - loading @ all_moments.T
            for summing, loading in zip(by_cluster, loadings, strict=True)
        ]
    # Only sums of squares are needed, so a tall block can be replaced by its triangular factor.
    blocks = [
        np.asarray(np.linalg.qr(block, mode="r")) if len(block) > block.shape[1] else block
        for block in blocks
    ]
    matrix = np.hstack([part.T for part in np.hsplit(np.vstack(blocks), len(spread))])
    return (lambda draws: draws @ matrix), np.concatenate(
        [sign[: len(block)] for sign, block in zip(signs, blocks, strict=True)]
    )


def _low_rank_map(
    summing: sparse.csr_array,
    loadings: np.ndarray,
    spread: Sequence[sparse.csc_array],
    moments: Sequence[np.ndarray],
) -> ScoreMap:
    """With many clusters, no clusters x clusters matrix is formed."""
    own = [sparse.csr_array(summing @ column) for column in spread]
    return lambda draws: np.hstack(
        [
            (direct @ draws.T).T - draws @ moment @ loadings.T
            for direct, moment in zip(own, moments, strict=True)
        ]
    )


def _scores_by_projection(
    solution: Solution, by_cluster: Sequence[sparse.csr_array], spread: sparse.csc_array
) -> list[np.ndarray]:
    """With far more dummies than clusters, it is cheaper to project each cluster's residuals than to form them."""
    absorber = Absorber(solution.effects, solution.weights)
    root = 1.0 if solution.weights is None else np.sqrt(solution.weights)[:, None]
    blocks = [np.empty((summing.shape[0], spread.shape[1])) for summing in by_cluster]
    for start in range(0, spread.shape[1], 8):
        columns = spread[:, start : start + 8].toarray(order="F")
        columns /= root
        absorber.remove(columns)
        columns *= root
        columns -= solution.basis @ (solution.basis.T @ columns)
        for block, summing in zip(blocks, by_cluster, strict=True):
            block[:, start : start + 8] = summing @ columns
    return blocks


class _Statistics:
    """Blocks with rows n0, n1, d00, d01, d11 and each draw's weight. Many draws are made again, not kept."""

    def __init__(self, draws: Draws, numerators: np.ndarray, scores: ScoreMap, signs: np.ndarray) -> None:
        self._draws, self._numerators, self._scores, self._signs = draws, numerators, scores, signs
        self._kept = [np.hstack(list(self._compute()))] if draws.count <= _MOST_DRAWS_KEPT else None

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._kept) if self._kept else self._compute()

    def _compute(self) -> Iterator[np.ndarray]:
        values = self._draws.values
        with progress_bar("Bootstrap", self._draws.count, " draws") as bar:
            for codes, mass in self._draws.blocks():
                draws = _look_up(values, codes)
                block = np.zeros((6, len(draws)))
                block[: self._numerators.shape[1]] = (draws @ self._numerators).T
                _add_squares(np.ascontiguousarray(self._scores(draws)), self._signs, block)
                block[5] = mass
                bar.update(len(draws))
                yield block


@njit(cache=True, nogil=True)
def _look_up(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    found = np.empty(codes.shape)
    for draw in range(codes.shape[0]):
        for cluster in range(codes.shape[1]):
            found[draw, cluster] = values[codes[draw, cluster]]
    return found


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _add_squares(scores: np.ndarray, signs: np.ndarray, block: np.ndarray) -> None:
    width = len(signs)
    for draw in range(len(scores)):
        level, slope = scores[draw, :width], scores[draw, width:]
        d00, d01, d11 = 0.0, 0.0, 0.0
        for at in range(width):
            d00 += signs[at] * level[at] * level[at]
        for at in range(len(slope)):
            d01 += signs[at] * level[at] * slope[at]
            d11 += signs[at] * slope[at] * slope[at]
        block[2, draw], block[3, draw], block[4, draw] = d00, d01, d11
