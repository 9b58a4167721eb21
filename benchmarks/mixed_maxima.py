"""Whether glmm finds the highest maximum, against lme4 on a grid and called plainly.

    python benchmarks/mixed_maxima.py [FITS] [FITS_WITH_R]

The Python engine makes every fit alone. The default call, which is slower, makes the first FITS_WITH_R, or all.
"""

import sys
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
import pandas as pd

import panelproof as pp
from panelproof.errors import EstimationError
from support.rival_maxima import LME4_ERROR, draw_trial, lme4_logliks

BATCH = 50


def judge(trial, plain, grid, with_r):
    best = np.fmax(plain, grid)
    try:
        alone = pp.glmm(trial.formula, trial.frame, **trial.options, engine="python", verify=False)
        fit = pp.glmm(trial.formula, trial.frame, **trial.options) if with_r else alone
    except EstimationError:
        return {"refused": True}
    return {
        "verified": fit.verification.ok,
        "not verified": with_r and not fit.verification.ok,
        "several maxima": len(alone.maxima) > 1,
        "plain lme4 lower": plain < fit.loglik - 0.1,
        "default lower": with_r and fit.loglik < best - LME4_ERROR,
        "Python alone lower": alone.loglik < np.fmax(best, fit.loglik) - LME4_ERROR,
    }


def sweep(count=1000, count_with_r=np.inf):
    rows = []
    for first in range(0, count, BATCH):
        seeds = range(first, min(first + BATCH, count))
        trials = [draw_trial(seed) for seed in seeds]
        for seed, trial, references in zip(seeds, trials, lme4_logliks(trials), strict=True):
            verdict = judge(trial, *references, seed < count_with_r)
            faults = ("refused", "not verified", "default lower", "Python alone lower")
            if found := [fault for fault in faults if verdict.get(fault)]:
                print(
                    f"{seed}: {trial.family}, {trial.formula}, {trial.source}: {', '.join(found)}", flush=True
                )
            rows.append({"family": trial.family, "fits": 1, "real": trial.source != "simulated"} | verdict)
        print(f"{len(rows)} of {count}", file=sys.stderr, flush=True)
    return pd.DataFrame(rows).set_index("family").astype(float).groupby("family").sum().astype(int)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    table = sweep(*map(int, sys.argv[1:]))
    print(table.to_string())
    sys.exit(bool(table[["default lower", "Python alone lower"]].any(axis=None)))
