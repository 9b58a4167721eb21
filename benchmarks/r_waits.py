"""The estimates of engines/r/costs.py beside the CPU time that R takes. Usage: r_waits.py [NAME ...]"""

import contextlib
import sys
import warnings
from functools import partial
from unittest import mock

import numpy as np
import psutil

import panelproof as pp
from panelproof import progress
from panelproof.engines.r import client
from shapes import REGRESSORS, panel_frame

FEW, MANY = " + ".join(REGRESSORS[:3]), " + ".join(REGRESSORS)
ALL_LAGS = "l(y, 2:99) + l(x0, 2:99)"
gee = partial(pp.gee, f"count ~ {FEW}", family="poisson")
did = partial(pp.did, cohort="cohort")


def bootstrap(panel, reps, formula=f"y ~ {FEW} | id", **options):
    return pp.wild_bootstrap(pp.feols(formula, panel), reps=reps, **options)


# name: (units, periods, call)
CALLS = {
    "feols": (60_000, 10, partial(pp.feols, f"y ~ {MANY} | id + year + rater")),
    "sunab": (10_000, 14, partial(pp.feols, "y ~ sunab(cohort, year) | id + year")),
    "fepois": (40_000, 10, partial(pp.fepois, f"count ~ {MANY} | id + year")),
    "negative_binomial": (
        8000,
        10,
        partial(pp.feglm, f"visits ~ {FEW} | id + year", family="negative_binomial"),
    ),
    "bootstrap": (400, 5, partial(bootstrap, reps=99_999, term="x0")),
    "bootstrap, joint": (400, 5, partial(bootstrap, reps=49_999, joint=True)),
    "bootstrap, instruments": (100, 5, partial(bootstrap, reps=9999, formula="y ~ x0 | x1 ~ x2", term="x1")),
    "gee, long": (10, 300, partial(gee, corstr="exchangeable")),
    "gee, short": (15_000, 6, partial(gee, corstr="ar1")),
    "gee, unstructured": (300, 10, partial(gee, corstr="unstructured")),
    "slope": (10_000, 8, partial(pp.glmm, f"y ~ {FEW} + (x0 | id)")),
    "crossed": (2000, 8, partial(pp.glmm, f"y ~ {FEW} + (1 | id) + (1 | rater)")),
    "kenward-roger": (200, 50, partial(pp.glmm, f"y ~ {FEW} + (1 | id)", df="kenward-roger")),
    "glmm": (3000, 5, partial(pp.glmm, f"count ~ {MANY} + (1 | id)", family="poisson")),
    "glmm, two terms": (800, 8, partial(pp.glmm, f"count ~ {FEW} + (1 | id) + (1 | year)", family="poisson")),
    "random_effects": (15_000, 10, partial(pp.random_effects, f"y ~ {MANY}")),
    "gmm": (2000, 10, partial(pp.gmm, "y ~ l(y) + x0", instruments=ALL_LAGS)),
    "gmm, system": (300, 14, partial(pp.gmm, "y ~ l(y) + x0", instruments=ALL_LAGS, system=True)),
    "did": (20_000, 14, partial(did, f"y ~ {FEW}")),
    "did, imputation": (3000, 10, partial(did, "y ~ 1", method="imputation")),
    "did, Sun-Abraham": (8000, 14, partial(did, "y ~ 1", method="sun_abraham")),
    "lasso": (10_000, 10, partial(pp.lasso_select, f"y ~ {MANY}", family="gaussian")),
    "lasso, Poisson": (2000, 10, partial(pp.lasso_select, f"count ~ {MANY}", family="poisson")),
}


def simulate(units, periods):
    frame, rng = panel_frame(units, periods), np.random.default_rng(1)
    cohort = rng.choice([0, 0, 2003, 2004, 2006, 2008], units)[frame.id]
    visits = rng.poisson(rng.gamma(1, 3, len(frame)))
    rater = rng.integers(units // 3, size=len(frame))
    return pp.Panel(frame.assign(cohort=cohort, rater=rater, visits=visits), "id", "year")


def measure(units, periods, call):
    worker = psutil.Process(client.start().process.pid)
    # The first call loads the R packages, whether or not its data are enough for a fit.
    with contextlib.suppress(pp.PanelproofError):
        call(simulate(max(units // 50, 10), min(periods, 10)))
    panel, before, expected = simulate(units, periods), sum(worker.cpu_times()[:2]), []
    with (
        mock.patch.object(progress, "LONG_WAIT", 0),
        mock.patch.object(progress, "_in_words", expected.append),
        mock.patch.object(progress, "_is_quiet", lambda: True),
    ):
        call(panel)
    return max(expected), sum(worker.cpu_times()[:2]) - before


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    print("| Call | Expected | Taken |\n|---|---|---|")
    for name in sys.argv[1:] or CALLS:
        print("| {} | {:.2g} s | {:.2g} s |".format(name, *measure(*CALLS[name])), flush=True)
