"""Prediction intervals from the errors that a model made on validation rows of its own training data."""

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

# Before any evidence, errors grow a little faster with the horizon than a random walk's.
USUAL_GROWTH = 0.6
PRIOR_ROWS = 3
FEWEST_DF = 2
MEMORY = 0.5  # the weight of a backtest against the next one


def conformal_bounds(
    calibration: pd.DataFrame, test: pd.DataFrame, level: float, forecasts: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Split-conformal bounds, in proportion to the error that is to be expected of each row.

    Both tables hold `predicted`, `horizon` and `volatility`. `calibration` adds `actual` and `wave`, and
    `test` the outcome's `lowest` and `highest`.
    """
    errors = (calibration["actual"] - calibration["predicted"]).to_numpy()
    spread = _expected_errors(pd.concat([calibration, test]), np.abs(errors), forecasts)
    scaled = errors / spread[: len(errors)]
    scores = np.sort(np.abs(scaled))
    rank = int(np.ceil((len(scores) + 1) * level - 1e-9))
    half = (scores[rank - 1] if rank <= len(scores) else np.inf) * spread[len(errors) :]
    # Release 0.1.0 saved no waves.
    if forecasts and "wave" in calibration:
        # Capped, so that one wild error neither hides what the others share nor passes for a wild period.
        capped = scaled.clip(-3, 3)
        half *= _for_recent_errors(calibration, capped)
        half *= _for_few_periods(calibration, capped, test["horizon"].to_numpy(), level)
    predicted, limits = test["predicted"].to_numpy(), test[["lowest", "highest"]].to_numpy().T
    return (predicted - half).clip(*limits), (predicted + half).clip(*limits)


def _for_recent_errors(calibration: pd.DataFrame, errors: np.ndarray) -> float:
    """The factor by which the latest errors exceed the usual ones. It is at least 1, since a calm may not last."""
    # Only the shortest horizon tells in which period an error arose.
    shortest = (calibration["horizon"] == calibration["horizon"].min()).to_numpy()
    _, wave = np.unique(calibration["wave"].to_numpy()[shortest], return_inverse=True)
    sizes = np.abs(errors[shortest])
    if not sizes.any():
        return 1.0
    return max(float(np.average(sizes, weights=MEMORY ** (wave.max() - wave)) / sizes.mean()), 1.0)


def _for_few_periods(
    calibration: pd.DataFrame, errors: np.ndarray, horizons: np.ndarray, level: float
) -> np.ndarray:
    """The factor by which Student's t is wider than the normal, at each horizon.

    However many units there are, what their errors share, in sign or in size, has been seen once in each period,
    and only once in every h periods by forecasts h ahead, which overlap. The degrees of freedom are Satterthwaite's.
    """
    doubt = max(_correlation(calibration, errors) ** 2, _unsteadiness(calibration, errors))
    if doubt == 0:
        return np.ones(len(horizons))
    distinct, which = np.unique(horizons, return_inverse=True)
    df = np.maximum(calibration["wave"].nunique() / distinct, 1) / doubt
    return stdtrit(np.maximum(df, FEWEST_DF), (1 + level) / 2)[which] / ndtri((1 + level) / 2)


def _correlation(calibration: pd.DataFrame, errors: np.ndarray) -> float:
    """That of two units' errors at the same period and horizon, held between 0 and 1."""
    cell = calibration.groupby(["wave", "horizon"]).ngroup().to_numpy()
    sizes, squares = np.bincount(cell), errors @ errors
    products = np.sum(np.bincount(cell, errors) ** 2) - squares
    if products <= 0 or sizes.max() == 1:
        return 0.0
    return float(min(products / (sizes @ (sizes - 1)) / (squares / len(errors)), 1))


def _unsteadiness(calibration: pd.DataFrame, errors: np.ndarray) -> float:
    """One over the degrees of freedom of a chi-squared that varies as the periods' mean squared errors do."""
    _, wave, sizes = np.unique(calibration["wave"], return_inverse=True, return_counts=True)
    if len(sizes) == 1 or not errors.any():
        return 0.0
    relative = np.bincount(wave, errors**2) / sizes / np.mean(errors**2)
    return float(np.cov(relative, aweights=sizes) / 2)


def _expected_errors(rows: pd.DataFrame, errors: np.ndarray, forecasts: bool) -> np.ndarray:
    """Powers of each row's size, volatility and horizon. They are learned from the first rows' `errors`."""
    size, known = rows["predicted"].abs().to_numpy(), slice(len(errors))
    size = np.log(size + (np.quantile(size[known], 0.1) / 2 or size[known].mean() / 10 or 1))
    columns, prior = [size], [0.0]
    volatility = rows["volatility"].to_numpy(dtype=float)
    seen = np.flatnonzero(~np.isnan(volatility[known]))
    if volatility[seen].any():
        # A few changes say little, so they are averaged with what is usual at the unit's size.
        usual = _power_law(size[:, None], seen, volatility[seen], np.zeros(1))
        columns.append(np.log(np.where(np.isnan(volatility), 1, 0.3 + 0.7 * volatility / usual)))
        prior.append(0.5)
    if forecasts:
        columns.append(np.log(rows["horizon"].to_numpy(dtype=float)))
        prior.append(USUAL_GROWTH)
    return _power_law(np.column_stack(columns), np.arange(len(errors)), errors, np.array(prior))


def _power_law(logs: np.ndarray, known: np.ndarray, y: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The fitted means of a gamma regression on the `known` rows, with powers shrunk to the `prior`."""
    if not y.any():
        return np.ones(len(logs))
    logs = logs - logs[known].mean(axis=0)
    x, powers, level = logs[known], prior, y.mean()
    information = x.T @ x + PRIOR_ROWS * np.eye(len(prior))
    for _ in range(15):
        # Capped, so that one wild error does not set the width of all rows like it.
        ratios = np.minimum(y / (level * np.exp(x @ powers)), 5)
        level *= ratios.mean()
        gradient = x.T @ (ratios / ratios.mean() - 1) - PRIOR_ROWS * (powers - prior)
        powers = (powers + 0.7 * np.linalg.solve(information, gradient)).clip(-1.5, 1.5)
    return level * np.exp(logs @ powers)
