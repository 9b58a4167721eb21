"""Prediction intervals from the errors that a model made on validation rows of its own training data."""

import numpy as np
import pandas as pd


def conformal_bounds(
    calibration: pd.DataFrame, test: pd.DataFrame, level: float, count: bool, forecasts: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Split-conformal bounds. They widen with the horizon and, for a count, with the prediction."""
    errors = (calibration["actual"] - calibration["predicted"]).abs().to_numpy()
    power = _growth(errors, calibration["horizon"].to_numpy()) if forecasts else 0.0

    def spread(rows: pd.DataFrame) -> np.ndarray:
        by_size = np.sqrt(rows["predicted"].to_numpy().clip(min=0) + 1) if count else 1
        return rows["horizon"].to_numpy(dtype=float) ** power * by_size

    scores = np.sort(errors / spread(calibration))
    rank = int(np.ceil((len(scores) + 1) * level - 1e-9))
    half = (scores[rank - 1] if rank <= len(scores) else np.inf) * spread(test)
    predicted = test["predicted"].to_numpy()
    return np.maximum(predicted - half, 0 if count else -np.inf), predicted + half


def _growth(errors: np.ndarray, horizons: np.ndarray) -> float:
    """The power of the horizon by which errors grow. With one horizon to go by, a random walk's."""
    means = pd.Series(errors).groupby(horizons).mean()
    means = means[means > 0]
    if len(means) < 2:
        return 0.5
    return float(np.polyfit(np.log(means.index), np.log(means), 1)[0].clip(0, 1.5))
