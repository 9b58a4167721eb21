"""How often the 95% intervals of pp.did hold the true effect, and how often pretrends() rejects at 5%.

Run as `python benchmarks/did_coverage.py [draws]`. Panels have eight periods and AR(1) noise of 0.5.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import signal, special

import panelproof as pp
from panelproof.estimators.did.fit import estimate_effects

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.rollouts import staggered

SMALL = [3] + [4] * 2 + [6] * 7 + [0] * 40
DESIGNS = {
    "50 units, cohorts of 1, 2 and 7": (SMALL, "y ~ 1", "callaway_santanna", 1),
    "The same, treated units twice as noisy": (SMALL, "y ~ 1", "callaway_santanna", 2),
    "The same noise for all, two covariates": (SMALL, "y ~ x + z", "callaway_santanna", 1),
    "The same, no covariates, imputation": (SMALL, "y ~ 1", "imputation", 1),
    "The same, Sun-Abraham": (SMALL, "y ~ 1", "sun_abraham", 1),
    "500 units, cohorts of 10, 20 and 70": (SMALL * 10, "y ~ 1", "callaway_santanna", 1),
}


def draw(template, noisiness, rng):
    """The template's design with new noise and covariates, and an effect of 1."""
    rollout = template.design.rollout
    onsets = rollout.by_unit(rollout.onsets, np.inf)
    noise = signal.lfilter([1], [1, -0.5], rng.normal(size=rollout.seen.shape), axis=0)
    outcome = noise * np.where(np.isfinite(onsets), noisiness, 1) + (rollout.periods[:, None] >= onsets)
    rollout = rollout._replace(outcome=outcome, covariates=rng.normal(size=rollout.covariates.shape))
    # Only verification reads the model, and there is none here.
    effect = estimate_effects(
        None, template.design._replace(rollout=rollout), template.request, "python", False
    )
    found, events = effect.estimate, effect.by("event")
    covers = np.abs(found.coef - 1) < special.stdtrit(found.df, 0.975) * np.sqrt(np.diag(found.vcov))
    cohorts = dict(zip(found.places[found.kinds == 2], covers[found.kinds == 2], strict=True))
    truth, (low, high) = found.places[events.positions] >= 0, events.uniform_band().to_numpy().T
    return [
        covers[0],
        *(cohorts.get(onset, np.nan) for onset in rollout.onsets[:2]),
        ((low < truth) & (high > truth)).all(),
        effect.pretrends().p_value < 0.05,
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    draws = int(sys.argv[1]) if sys.argv[1:] else 500
    print("| Design | ATT | Smallest cohort | Next cohort | Uniform band | Pre-trend test rejects |")
    print("|---" * 6 + "|")
    for name, (cohorts, formula, method, noisiness) in DESIGNS.items():
        panel, rng = pp.Panel(staggered(cohorts, periods=8), "id", "year"), np.random.default_rng(0)
        template = pp.did(formula, panel, treated="d", method=method, engine="python", verify=False)
        rates = np.nanmean(
            np.array([draw(template, noisiness, rng) for _ in range(draws)], dtype=float), axis=0
        )
        print(f"| {name} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |", flush=True)
