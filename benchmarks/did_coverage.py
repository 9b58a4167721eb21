"""How often the 95% intervals of pp.did hold the true effect, and how often pretrends() rejects at 5%.

Run as `python benchmarks/did_coverage.py [draws]`. Panels have eight periods and AR(1) noise of 0.5.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import signal

import panelproof as pp

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.rollouts import staggered

PERIODS = 8
SMALL = [3] + [4] * 2 + [6] * 7 + [0] * 40
# The cohorts, the formula, the method, the treated units' noise over the controls', and any weights.
DESIGNS = {
    "50 units, cohorts of 1, 2 and 7": (SMALL, "y ~ 1", "callaway_santanna", 1),
    "The same, two covariates": (SMALL, "y ~ x + z", "callaway_santanna", 1),
    "Treated units three times as noisy": (SMALL, "y ~ 1", "callaway_santanna", 3),
    "The same, imputation": (SMALL, "y ~ 1", "imputation", 3),
    "The same, Sun-Abraham": (SMALL, "y ~ 1", "sun_abraham", 3),
    "The same noise, cohorts of 3, 3 and 4": (
        [3, 4, 6] * 3 + [6] + [0] * 40,
        "y ~ 1",
        "callaway_santanna",
        3,
    ),
    "The same, lognormal weights": ([3, 4, 6] * 3 + [6] + [0] * 40, "y ~ 1", "callaway_santanna", 3, "w^2"),
    "500 units, cohorts of 10, 20 and 70": (SMALL * 10, "y ~ 1", "callaway_santanna", 1),
}


def draw(rng, cohorts, formula, method, noisiness, weights=None):
    """Whether each interval holds the effect, which is 1, and whether the pre-trend test rejects."""
    frame = staggered(cohorts, PERIODS, seed=rng.integers(2**32))
    noise = signal.lfilter([1], [1, -0.5], rng.normal(size=(len(cohorts), PERIODS))).ravel()
    frame["y"] = frame["d"] + noise * np.where(frame["g"] > 0, noisiness, 1)
    panel = pp.Panel(frame, "id", "year")
    effect = pp.did(
        formula, panel, treated="d", method=method, weights=weights, engine="python", verify=False
    )
    ends = effect.by("cohort", "ATT").conf_int()
    covers = (ends["conf_low"] < 1) & (ends["conf_high"] > 1)
    band = effect.by("event").uniform_band()
    truth = ~band.index.str.contains("-")
    return [
        *covers.reindex(["ATT", "cohort::3", "cohort::4"]),
        ((band["conf_low"] < truth) & (band["conf_high"] > truth)).all(),
        effect.pretrends().p_value < 0.05,
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    draws = int(sys.argv[1]) if sys.argv[1:] else 500
    print("| Design | ATT | Smallest cohort | Next cohort | Uniform band | Pre-trend test rejects |")
    print("|---" * 6 + "|")
    for name, design in DESIGNS.items():
        rng = np.random.default_rng(0)
        rates = np.nanmean(np.array([draw(rng, *design) for _ in range(draws)], dtype=float), axis=0)
        print(f"| {name} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |", flush=True)
