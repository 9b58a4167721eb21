"""SHAP values of a fitted ensemble. A player is one feature at one wave, with all of its channels."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from panelproof.errors import DataError, LimitError, check_choice, whole
from panelproof.extras import require
from panelproof.predict.deep.encoding import Inputs, SequenceEncoder
from panelproof.predict.deep.examples import Sequences
from panelproof.predict.deep.explanation import CURRENT, SEEN, STATIC, Explanation
from panelproof.predict.deep.fitting import SeedEnsemble
from panelproof.predict.deep.settings import Shape
from panelproof.progress import progress_bar

EVALUATIONS = {"gradient": 400, "kernel": 1000}
CELLS_PER_BLOCK = 1_000_000


def explain(
    ensemble: SeedEnsemble,
    data: Sequences,
    background: Sequences,
    method: str,
    n_background: int,
    evaluations: int | None,
    seed: int,
) -> Explanation:
    method = check_choice("method", method, EVALUATIONS)
    evaluations = (
        EVALUATIONS[method] if evaluations is None else whole("evaluations", evaluations, most=10**6)
    )
    if not len(data) or not len(background):
        raise DataError("An explanation needs at least one row to explain and one background row.")
    rng, encoder, order = np.random.default_rng(seed), ensemble.encoder, data.order
    sample = rng.permutation(background.order)[: whole("n_background", n_background)]
    inputs, reference = encoder.encode(data).take(order), encoder.encode(background[sample])
    players, owner = _players(encoder)
    predicted, base = ensemble.predict(inputs), float(ensemble.predict(reference).mean())
    rows, others = _flatten(inputs), _flatten(reference)
    if method == "gradient":
        blocks = _expected_gradients(ensemble, rows, others, owner, evaluations, rng)
    else:
        blocks = _kernel_values(ensemble, rows, others, owner, evaluations, rng)
    found = []
    with progress_bar("Explaining", len(data), " rows") as bar:
        for block in blocks:
            found.append(block)
            bar.update(len(block[0]))
    values, scatter = (np.concatenate(parts) for parts in zip(*found, strict=True))
    # Sampling leaves a gap in the sum. It goes to the players whose samples scattered most.
    gap = predicted - base - values.sum(axis=1)
    values += gap[:, None] * scatter / np.maximum(scatter.sum(axis=1, keepdims=True), 1e-300)
    back = np.argsort(order)
    table = pd.DataFrame(values[back], pd.MultiIndex.from_frame(data.rows), players)
    if inputs.seen.all() and reference.seen.all():
        table = table.drop(columns=SEEN, level="feature")
    given = np.column_stack([_value_of(data, *player) for player in table.columns])
    raw = pd.DataFrame(given, table.index, table.columns, dtype=float)
    return Explanation(table, base, predicted[back], gap[back], data.target, method, raw)


def _value_of(data: Sequences, name: str, wave: str) -> np.ndarray:
    if wave not in data.waves and name in data.static_names:
        return data.static[:, data.static_names.index(name)]
    position = data.waves.index(wave) if wave in data.waves else -1
    return data.values[:, position, data.names.index(name)] if name in data.names else data.seen[:, position]


def _flatten(inputs: tuple[np.ndarray, ...]) -> np.ndarray:
    sequence, seen, static = inputs
    return np.concatenate([sequence.reshape(len(seen), -1), seen, static], axis=1)


def _unflatten(cells: np.ndarray, shape: Shape) -> Inputs:
    sequence, seen, static = np.split(cells, np.cumsum([shape.waves * shape.features, shape.waves]), axis=1)
    return Inputs(sequence.reshape(-1, shape.waves, shape.features), seen, static)


def _players(encoder: SequenceEncoder) -> tuple[pd.MultiIndex, np.ndarray]:
    """The players, and the one that owns each flattened cell."""
    cells = [
        (code.name, wave) for wave in encoder.waves for code in encoder.varying for _ in range(code.width)
    ]
    cells += [(SEEN, wave) for wave in encoder.waves]
    varying = {code.name for code in encoder.varying}
    for code in encoder.static:
        cells += [(code.name, CURRENT if code.name in varying else STATIC)] * code.width
    owner, players = pd.MultiIndex.from_tuples(cells).factorize()
    return players.set_names(["feature", "wave"]), owner


def _slopes(ensemble: SeedEnsemble, inputs: Inputs) -> np.ndarray:
    """The derivative of the prediction by each cell."""
    total = np.float32(0)
    for outcome, weights, *_ in ensemble.members:
        scores, *slopes = ensemble.graphs.scores_and_slopes(weights, inputs)
        if outcome.slopes:
            slopes[0][:, :, 0] += np.array(outcome.slopes) / outcome.spread
        # The target's scale stays out until the values are float64, so that it cannot overflow.
        chain = outcome.steepness(outcome.predict(scores, inputs)) * outcome.spread / _unit(ensemble)
        total = total + _flatten(tuple(slopes)) * chain.astype(np.float32)[:, None]
    return np.asarray(total / len(ensemble.members))


def _unit(ensemble: SeedEnsemble) -> float:
    return ensemble.members[0].outcome.scale


def _expected_gradients(
    ensemble: SeedEnsemble,
    rows: np.ndarray,
    others: np.ndarray,
    owner: np.ndarray,
    evaluations: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The gradient integrated along the line from each background row (Erion and others, 2021)."""
    points = math.ceil(evaluations / len(others))
    starts = np.repeat(others, points, axis=0)
    # Each line is cut into equal stretches, and the lines together cover a stretch evenly.
    offsets = (rng.permutation(len(others)) + 0.5) / len(others)
    along = ((np.arange(points) + offsets[:, None]) / points).reshape(-1, 1).astype(np.float32)
    firsts = np.flatnonzero(np.diff(owner, prepend=-1))
    at_once = max(1, CELLS_PER_BLOCK // starts.size)
    for first in range(0, len(rows), at_once):
        moves = rows[first : first + at_once, None] - starts
        stops = (starts + along * moves).reshape(-1, rows.shape[1])
        shares = _slopes(ensemble, _unflatten(stops, ensemble.encoder.shape)).reshape(moves.shape) * moves
        values, scatter = (
            np.add.reduceat(part.mean(axis=1, dtype=float), firsts, axis=1) for part in (shares, shares**2)
        )
        yield values * _unit(ensemble), scatter


def _kernel_values(
    ensemble: SeedEnsemble,
    rows: np.ndarray,
    others: np.ndarray,
    owner: np.ndarray,
    evaluations: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Kernel SHAP on coalitions: a player is present with the row's values, or absent with the background's."""
    require("explain", "method='kernel'")
    import shap

    at_once = max(1, CELLS_PER_BLOCK // others.size)
    seed = int(rng.integers(2**31))
    for row in rows:
        # A player that equals the background everywhere has no effect, and would only take up samples.
        active = np.unique(owner[(row != others).any(axis=0)])
        if evaluations < min(2 * len(active), 2 ** len(active) - 2):
            raise LimitError(
                f"The kernel explainer needs evaluations={2 * len(active):,} or more for these "
                f"{len(active):,} features and waves. Raise it, or use method='gradient'."
            )

        def worth(coalitions: np.ndarray, row: np.ndarray = row, active: np.ndarray = active) -> np.ndarray:
            present = np.zeros((len(coalitions), owner[-1] + 1), dtype=bool)
            present[:, active] = coalitions
            means = []
            for first in range(0, len(present), at_once):
                mixed = np.where(present[first : first + at_once, None, owner], row, others)
                predicted = ensemble.predict(_unflatten(mixed.reshape(-1, len(row)), ensemble.encoder.shape))
                means.append(predicted.reshape(-1, len(others)).mean(axis=1))
            return np.concatenate(means) / _unit(ensemble)

        values = np.zeros((1, owner[-1] + 1))
        if len(active):
            with _borrowed_global_generator(seed):
                explainer = shap.KernelExplainer(worth, np.zeros((1, len(active))))
                values[0, active] = explainer.shap_values(
                    np.ones(len(active)), nsamples=evaluations, l1_reg=0
                )
        yield values * _unit(ensemble), np.abs(values)


@contextmanager
def _borrowed_global_generator(seed: int) -> Iterator[None]:
    """shap draws from NumPy's global generator. The user gets it back as it was."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
