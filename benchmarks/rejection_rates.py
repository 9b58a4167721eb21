"""Size and power of the default tests at the 5% level. Usage: rejection_rates.py [ESTIMATORS [DESIGNS]]

Prints the table of sizes in docs/benchmarks.md, or the part whose names match the two patterns. Every estimator meets
every design that it can fit. The whole table takes about a quarter of an hour of one core.
"""

import re
import sys
import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import panelproof as pp

PERIODS = 10
QUICK = {"engine": "python", "verify": False}
# A size is measured on more panels while it is above the bar, where chance could carry it past 8%.
BARS = {200: 0.07, 1000: 0.08, 4000: 1}


def with_outcomes(rng, cluster, x, error, y, size=np.inf):
    """A panel with a continuous, a count and a binary outcome, none of which x moves on average."""
    unit, year = np.divmod(np.arange(len(x)), PERIODS)
    spread = rng.gamma(size, 1 / size, len(x)) if size < np.inf else 1
    outcomes = {
        "y": y,
        "count": rng.poisson(np.exp(1.5 + 0.5 * error) * spread),
        "event": 1 * (1.5 * error + rng.logistic(size=len(x)) > 0),
    }
    frame = pd.DataFrame({"id": unit, "year": year, "cluster": cluster[unit], "x": x} | outcomes)
    return pp.Panel(frame, "id", "year")


def series(rng, cluster):
    """An AR(1) of 0.8 in each unit, half of whose variance is the cluster's."""
    root = np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(np.arange(PERIODS), np.arange(PERIODS))))
    shocks = rng.normal(size=(cluster.max() + 1, PERIODS))[cluster] + rng.normal(size=(len(cluster), PERIODS))
    return (shocks @ root.T).ravel() / 2**0.5


def serial(rng, clusters, unequal=False):
    shares = 20 ** np.linspace(0, 1, clusters) if unequal else np.ones(clusters)
    units = np.maximum(1, np.round(3 * clusters * shares / shares.sum())).astype(int)
    cluster = np.repeat(np.arange(clusters), units)
    x, error = series(rng, cluster), series(rng, cluster)
    return with_outcomes(rng, cluster, x, error, error * np.sqrt(0.5 + 0.5 * x**2))


def treated(rng, count, units=40):
    unit, year = np.divmod(np.arange(units * PERIODS), PERIODS)
    error = series(rng, np.arange(units))
    return with_outcomes(rng, np.arange(units), 1.0 * ((unit < count) & (year >= 5)), error, error)


def independent(rng, units, marked=0, slope_sd=0.0, size=np.inf):
    """Independent rows about each unit's intercept. x marks some units or, with none, varies from row to row."""
    unit = np.repeat(np.arange(units), PERIODS)
    x = 1.0 * (unit < marked) if marked else rng.normal(size=len(unit))
    effects = 0.7 * rng.normal(size=units)[unit] + slope_sd * rng.normal(size=units)[unit] * x
    return with_outcomes(rng, np.arange(units), x, effects, rng.normal(effects), size)


DESIGNS = {
    **{f"{count} equal clusters": partial(serial, clusters=count) for count in (6, 12, 25, 50)},
    **{
        f"{count} unequal clusters": partial(serial, clusters=count, unequal=True)
        for count in (6, 12, 25, 50)
    },
    **{f"{count} treated units of 40": partial(treated, count=count) for count in (3, 10)},
    **{
        f"{marked} marked units of {units}": partial(independent, units=units, marked=marked)
        for marked, units in ((3, 6), (4, 8), (3, 40), (20, 40))
    },
    "Independent rows, 20 units": partial(independent, units=20),
    **{f"Random slope, {units} units": partial(independent, units=units, slope_sd=0.4) for units in (8, 40)},
    **{f"Overdispersed, {units} units": partial(independent, units=units, size=1) for units in (8, 40)},
}


def absorbing(name, outcome):
    return lambda panel: getattr(pp, name)(f"{outcome} ~ x | id + year", panel, cluster="cluster", **QUICK)


def classic(name):
    return lambda panel: getattr(pp, name)("y ~ x", panel, cluster="cluster", **QUICK)


def marginal(outcome, family):
    options = {"family": family, "corstr": "exchangeable", "cluster": "cluster"}
    return lambda panel: pp.gee(f"{outcome} ~ x", panel, **options, **QUICK)


def mixed(outcome, family):
    return lambda panel: pp.glmm(f"{outcome} ~ x + (1 | cluster)", panel, family=family, **QUICK)


# Each estimator's fit, and a pattern for the designs that do not concern it.
ESTIMATORS = {
    "`feols`": (absorbing("feols", "y"), "marked|Overdispersed"),
    "`fepois`": (absorbing("fepois", "count"), "marked"),
    "`feglm`": (absorbing("feglm", "event"), "marked|Overdispersed"),
    "`random_effects`": (classic("random_effects"), "Overdispersed"),
    "`first_difference`": (classic("first_difference"), "marked|Overdispersed"),
    "`between`": (classic("between"), "Overdispersed"),
    "`gee`, Gaussian": (marginal("y", "gaussian"), "Overdispersed"),
    "`gee`, Poisson": (marginal("count", "poisson"), "^$"),
    "`gee`, binary": (marginal("event", "binomial"), "Overdispersed"),
    "`glmm`, Gaussian": (mixed("y", "gaussian"), "Overdispersed"),
    "`glmm`, Poisson": (mixed("count", "poisson"), "^$"),
    "`glmm`, binary": (mixed("event", "binomial"), "Overdispersed"),
    "`glmm`, negative binomial": (mixed("count", "negative_binomial"), "^$"),
}


def intervals(fit_to, simulate, rng, panels):
    """The estimate and the interval of x in each panel. A refused fit or a withheld test is not counted."""
    for _ in range(panels):
        try:
            fit = fit_to(simulate(rng))
        except pp.PanelproofError:
            continue
        if np.isfinite(row := (fit.coef["x"], *fit.conf_int().loc["x"])).all():
            yield row


def excluding(rows, value):
    return np.mean([not low <= value <= high for _, low, high in rows])


def cell(estimator, design):
    """Size / power. Power is against a null 2.8 true standard errors away, where knowing that error gives 80%."""
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    fit_to, others = ESTIMATORS[estimator]
    if re.search(others, design):
        return ""
    draw = partial(intervals, fit_to, DESIGNS[design], np.random.default_rng(zlib.crc32(design.encode())))
    rows, drawn = [], 0
    for panels, bar in BARS.items():
        rows += draw(panels - drawn)
        drawn = panels
        if excluding(rows, 0) <= bar:
            break
    false = 2.8 * np.std([estimate for estimate, *_ in rows])
    return f"{100 * excluding(rows, 0):.1f} / {100 * excluding(rows, false):.0f}"


if __name__ == "__main__":
    estimators, designs = (
        [name for name in names if re.search("".join(sys.argv[at : at + 1]), name)]
        for at, names in ((1, ESTIMATORS), (2, DESIGNS))
    )
    jobs = (delayed(cell)(estimator, design) for design in designs for estimator in estimators)
    cells = Parallel(n_jobs=-1, return_as="generator")(jobs)
    print(f"| Design | {' | '.join(estimators)} |\n{'|---' * (len(estimators) + 1)}|")
    for design in designs:
        print(f"| {design} | {' | '.join(next(cells) for _ in estimators)} |", flush=True)
