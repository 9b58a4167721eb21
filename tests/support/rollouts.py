"""Panels in which units start a treatment at different times."""

import numpy as np
import pandas as pd


def staggered(cohorts, periods=6, seed=0, effect=1.0, growth=0.0, persistence=0.0):
    """`cohorts` has each unit's first treated year, from 1, or 0 for never."""
    rng, cohorts = np.random.default_rng(seed), np.asarray(cohorts)
    shape = (len(cohorts), periods)
    unit, year = np.indices(shape)
    year, first, noise = year + 1, cohorts[unit], rng.normal(size=shape)
    for at in range(1, periods):
        noise[:, at] += persistence * noise[:, at - 1]
    treated = (first > 0) & (year >= first)
    fixed = rng.normal(size=(3, len(cohorts)))[:, unit]
    columns = {
        "id": unit,
        "year": year,
        "g": first,
        "d": treated.astype(int),
        "x": fixed[0],
        "z": rng.normal(size=shape),
        "w": np.exp(fixed[1] / 2),
        "y": fixed[2] + 0.2 * year + treated * (effect + growth * (year - first)) + noise,
    }
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})
