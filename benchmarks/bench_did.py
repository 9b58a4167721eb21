"""Staggered treatment against diff-diff (`pip install diff-diff`), and the verified call against R's did alone.

The optional arguments are the numbers of units and periods.
"""

import sys
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import diff_diff
import numpy as np

import panelproof as pp
from harness import header, row, timed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.direct_r import run_r
from support.rollouts import staggered

PYTHON = {"engine": "python", "verify": False}
KEYS = {"outcome": "y", "unit": "id", "time": "year", "first_treat": "g"}
COVARIATES = ["x", "w", "v"]


def simulate(units, periods=10):
    rng = np.random.default_rng(0)
    cohorts = np.where(rng.random(units) < 0.3, 0, rng.integers(3, periods - 1, units))
    frame = staggered(cohorts, periods)
    return frame.assign(v=rng.normal(size=units)[frame["id"]])


def ours(panel, formula="y ~ 1", bands=False, **options):
    events = pp.did(formula, panel, cohort="g", **options).by("event")
    return events.uniform_band() if bands else events


def their_callaway_santanna(frame, covariates=None, **options):
    model = diff_diff.CallawaySantAnna(control_group="not_yet_treated", base_period="universal", **options)
    return model.fit(frame, **KEYS, covariates=covariates, aggregate="event_study")


def against_diff_diff(frame):
    holed, long = frame.sample(frac=0.9, random_state=0).sort_index(), simulate(5000, 40)
    panel, holed_panel, long_panel = (pp.Panel(each, "id", "year") for each in (frame, holed, long))
    fast, theirs, adjusted = partial(ours, **PYTHON), their_callaway_santanna, "y ~ x + w + v"
    shapes = {
        "Callaway-Sant'Anna": (3, partial(fast, panel), partial(theirs, frame)),
        "Doubly robust": (3, partial(fast, panel, adjusted), partial(theirs, frame, COVARIATES)),
        "Uniform bands": (
            3,
            partial(fast, panel, bands=True),
            partial(theirs, frame, n_bootstrap=999, seed=0),
        ),
        "Doubly robust, 10% missing": (
            3,
            partial(fast, holed_panel, adjusted),
            partial(theirs, holed, COVARIATES),
        ),
        "5,000 x 40, 36 cohorts": (3, partial(fast, long_panel), partial(theirs, long)),
        "Imputation": (
            10,
            partial(fast, panel, method="imputation"),
            partial(diff_diff.ImputationDiD().fit, frame, **KEYS, aggregate="event_study"),
        ),
        "Sun-Abraham": (
            10,
            partial(fast, panel, method="sun_abraham"),
            partial(diff_diff.SunAbraham().fit, frame, **KEYS),
        ),
        "Goodman-Bacon": (
            10,
            partial(pp.bacon, "y ~ d", panel, **PYTHON),
            partial(diff_diff.BaconDecomposition().fit, frame, **KEYS),
        ),
    }
    for shape, (target, own, peer) in shapes.items():
        first, seconds, _ = timed(own, 3)
        row(shape, "diff-diff", timed(peer, 0 if target == 10 else 1)[1], seconds, first, at_least=target)


def against_r(frame):
    code = """
    for (run in 1:2) seconds <- system.time(did::aggte(type = "dynamic", did::att_gt(
      "y", "year", "id", "g", data = d, control_group = "notyettreated", base_period = "universal",
      bstrap = FALSE, cband = FALSE
    )))[["elapsed"]]
    emit("seconds", seconds)
    """
    first, seconds, result = timed(partial(ours, pp.Panel(frame, "id", "year")), 1)
    assert result.verification.ok
    theirs = run_r(code, d=frame[list(KEYS.values())])["seconds"].item()
    row("The default, verified call", "did, with no bootstrap", theirs, seconds, first, at_most=1.25)


def peak_memory():
    frame = simulate(1_000_000)[list(KEYS.values())]
    panel = pp.Panel(frame, "id", "year")
    for method in ("callaway_santanna", "imputation", "sun_abraham"):
        tracemalloc.start()
        ours(panel, method=method, **PYTHON)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        size = frame.memory_usage().sum()
        row(
            f"Peak memory at 10 million rows, {method}", "input", size / 1e6, peak / 1e6, at_most=4, unit="MB"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    units, periods = map(int, sys.argv[1:] or (100_000, 10))
    header(f"Staggered treatment, {units:,} units by {periods} periods")
    against_diff_diff(standard := simulate(units, periods))
    against_r(standard)
    if not sys.argv[1:]:
        peak_memory()
