"""How often the 95% intervals of pp.compare's scores hold the population's value.

Run as `python benchmarks/score_coverage.py [draws] [seed]`. The errors are simulated, so no model is fitted. Units have
five rows unless the design says otherwise. A blank interval is not counted.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from panelproof.predict.board import scoring
from panelproof.predict.inputs.targets import NUMBER, YES_NO

UNITS = (10, 30, 100, 1000)


def frame(unit, actual, error):
    return pd.DataFrame({"unit": unit, "actual": actual, "predicted": actual + error, "error": error})


def numbers(rng, n, sigma=0.0, rows=5, df=None):
    """Three models whose errors scale with a lognormal size. Two are equally good, and the third is 20% better."""
    unit = np.repeat(np.arange(n), rows or np.ceil(rng.lognormal(1, 1, n)).astype(int))
    noise = rng.standard_t(df, (4, len(unit))) if df else rng.normal(size=(4, len(unit)))
    errors = (0.8 * noise[0] + 0.6 * noise[1:]) * rng.lognormal(0, sigma, n)[unit] * [[1], [1], [0.8]]
    actual = rng.normal(0, 2 * np.exp(sigma**2), n)[unit]
    return [frame(unit, actual, error) for error in errors]


def events(rng, n, share, clustering=0.5):
    """Three models of a yes/no outcome. The first two are equally good, and the third is better."""
    unit = np.repeat(np.arange(n), 5)
    signal, *noise = rng.normal(size=(4, len(unit)))
    latent = signal + clustering * rng.normal(size=n)[unit] + rng.normal(size=len(unit))
    cut = special.ndtri(share) * np.sqrt(2 + clustering**2)
    actual = (latent + cut > 0).astype(float)
    chances = special.ndtr((cut + signal + np.multiply(noise, [[0.7], [0.7], [0.1]])) / 1.2)
    return [frame(unit, actual, chance - actual) for chance in chances]


DESIGNS = {
    "Equal units": (NUMBER, numbers),
    "Equal units, one row each": (NUMBER, partial(numbers, rows=1)),
    "Equal scales, unequal rows": (NUMBER, partial(numbers, rows=None)),
    "t errors, 5 df": (NUMBER, partial(numbers, df=5)),
    "Scales lognormal 0.5": (NUMBER, partial(numbers, sigma=0.5)),
    "Scales lognormal 1": (NUMBER, partial(numbers, sigma=1)),
    "The same, unequal rows": (NUMBER, partial(numbers, sigma=1, rows=None)),
    "Scales lognormal 1.5": (NUMBER, partial(numbers, sigma=1.5)),
    "30% events": (YES_NO, partial(events, share=0.3)),
    "2% events": (YES_NO, partial(events, share=0.02)),
    "5% events, in few units": (YES_NO, partial(events, share=0.05, clustering=2)),
}


def population(kind, draw):
    """Each model's true scores. Those of lognormal scales are exact, since no sample is large enough for them."""
    sigma = getattr(draw, "keywords", {}).get("sigma", 0)
    frames = (partial(draw, sigma=0) if sigma else draw)(np.random.default_rng(0), 400_000)
    truth = scoring.score(frames, kind, scoring.Resampling(0.95, 0, 0))
    truth.iloc[1] = truth.iloc[0]
    truth = truth.assign(rmse=truth["rmse"] * np.exp(sigma**2), mae=truth["mae"] * np.exp(sigma**2 / 2))
    bands = scoring.calibration(frames[0], 5, scoring.Resampling(0.95, 0, 0))["observed"]
    return truth.assign(share=frames[0]["actual"].mean(), low_band=bands[0], top_band=bands[4])


def trial(frames, kind, truth, resampling):
    """For each quantity, the true value and the ends of its interval."""
    own, gaps = (scoring.score(frames, kind, resampling, against) for against in (None, 0))
    found = {}
    for metric in kind.metrics:
        ends, true = [f"{metric}_low", f"{metric}_high"], truth[metric]
        found[metric] = true[0], *own[ends].to_numpy()[0]
        found[f"{metric} tie"] = 0, *gaps[ends].to_numpy()[1]
        found[f"{metric} gap"] = true[2] - true[0], *gaps[ends].to_numpy()[2]
    if kind is YES_NO:
        share = scoring.mean_of(frames[0]["actual"].to_numpy(), frames[0]["unit"], resampling)
        found["share"] = truth["share"][0], *share[1:]
        bands = scoring.calibration(frames[0], 5, resampling)[["observed_low", "observed_high"]].to_numpy()
        found["low band"], found["top band"] = (
            (truth["low_band"][0], *bands[0]),
            (truth["top_band"][0], *bands[4]),
        )
    return found


def main(draws=500, seed=2):
    tables = {NUMBER.name: {}, YES_NO.name: {}}
    for name, (kind, draw) in DESIGNS.items():
        truth = population(kind, draw)
        for n in UNITS:
            rng = np.random.default_rng([seed, n, *name.encode()])
            trials = [
                trial(draw(rng, n), kind, truth, scoring.Resampling(0.95, 1000, i)) for i in range(draws)
            ]
            true, low, high = np.transpose([list(each.values()) for each in trials])
            covered = ((low <= true) & (true <= high)).sum(axis=1) / np.isfinite(low).sum(axis=1)
            tables[kind.name][name, n] = dict(zip(trials[0], 100 * covered, strict=True))
    print("A tie is a paired difference that is truly zero, and a gap is one that is not.")
    for table in tables.values():
        print(pd.DataFrame(table).T.to_string(float_format="%.0f"), end="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
