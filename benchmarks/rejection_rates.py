"""Size and power of the default tests at the 5% level. Usage: rejection_rates.py [SIMULATIONS [WORD]]

Prints the table of docs/standard-errors.md, or only its rows that hold WORD. To add a row, add a `Design`.

In the linear and Poisson designs the model is y ~ x | id + year, and each unit is seen for 10 years. The
regressor and the error each follow an AR(1) of 0.8 within a unit, and half of their variance is the cluster's.
A cluster has three units on average, and unequal ones grow geometrically, the largest up to ten times the
smallest. In least squares the error's spread grows with |x|. A treated unit is its own cluster, and is treated
from its sixth year.
"""

import sys
import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import panelproof as pp

PERIODS = 10
QUICK = {"engine": "python", "verify": False}


class Design(NamedTuple):
    estimator: str
    name: str
    # From a generator, the default fit and the conventional one, on data where the coefficient of x is zero.
    fits: Callable


def series(rng, cluster):
    root = np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(np.arange(PERIODS), np.arange(PERIODS))))
    shocks = rng.normal(size=(cluster.max() + 1, PERIODS))[cluster] + rng.normal(size=(len(cluster), PERIODS))
    return (shocks @ root.T).ravel() / 2**0.5


def simulate(rng, clusters, unequal=False, treated=0):
    """Has x, a continuous y and an overdispersed count, neither of which x moves."""
    shares = 20 ** np.linspace(0, 1, clusters) if unequal else np.ones(clusters)
    units = np.maximum(1, np.round(3 * clusters * shares / shares.sum())).astype(int)
    cluster = np.repeat(np.arange(clusters), 1 if treated else units)
    unit, year = np.divmod(np.arange(len(cluster) * PERIODS), PERIODS)
    x = 1.0 * ((unit < treated) & (year >= 5)) if treated else series(rng, cluster)
    error = series(rng, cluster)
    y = error if treated else error * np.sqrt(0.5 + 0.5 * x**2)
    count = rng.poisson(np.exp(1.5 + 0.5 * error))
    return pd.DataFrame({"id": unit, "year": year, "cluster": cluster[unit], "x": x, "y": y, "count": count})


def fixed_effects(rng, estimator, cluster="cluster", **shape):
    outcome = "count" if estimator == "fepois" else "y"
    fit = getattr(pp, estimator)(
        f"{outcome} ~ x | id + year", simulate(rng, **shape), cluster=cluster, **QUICK
    )
    return fit, fit.with_vcov("CR1") if fit.conventional else fit


def linear(estimator, name, **options):
    return Design(estimator, name, partial(fixed_effects, estimator=estimator, **options))


def random_intercept(rng, family, groups, rows, between, size=np.inf):
    """Independent rows about an intercept whose standard deviation is 0.7. `size` overdisperses the counts."""
    group = np.repeat(np.arange(groups), rows)
    x, effects = group % 2 if between else rng.normal(size=len(group)), 0.7 * rng.normal(size=groups)[group]
    if family == "gaussian":
        y = rng.normal(effects)
    elif family == "binomial":
        y = rng.binomial(1, 1 / (1 + np.exp(-effects)))
    else:
        y = rng.poisson(np.exp(1 + effects) * (rng.gamma(size, 1 / size, len(group)) if size < np.inf else 1))
    fit = partial(
        pp.glmm, "y ~ x + (1 | id)", pd.DataFrame({"id": group, "x": x, "y": y}), family=family, **QUICK
    )
    return fit(), fit(vcov="model", df="z")


def mixed(name, *design, **options):
    return Design("glmm", name, lambda rng: random_intercept(rng, *design, **options))


def marginal(rng, family, groups, treated):
    """Eight rows about each cluster's intercept, whose standard deviation is 0.7. x marks the treated clusters."""
    group = np.repeat(np.arange(groups), 8)
    effects = 0.7 * rng.normal(size=groups)[group]
    y = rng.normal(effects) if family == "gaussian" else rng.poisson(np.exp(effects))
    data = pd.DataFrame({"id": group, "x": 1.0 * (group < treated), "y": y})
    fit = pp.gee("y ~ x", data, cluster="id", family=family, corstr="exchangeable", **QUICK)
    return fit, fit.with_vcov("robust")


def gee(family, groups, treated):
    name = f"{family.title()}, {treated} treated clusters of {groups}"
    return Design("gee", name, partial(marginal, family=family, groups=groups, treated=treated))


DESIGNS = [
    *(linear("feols", f"{count} equal clusters", clusters=count) for count in (6, 12, 25, 50)),
    *(
        linear("feols", f"{count} unequal clusters", clusters=count, unequal=True)
        for count in (6, 12, 25, 50)
    ),
    *(linear("feols", f"{count} treated units of 40", clusters=40, treated=count) for count in (3, 10)),
    linear("feols", "6 unequal clusters, and by year", clusters=6, unequal=True, cluster=["cluster", "year"]),
    linear("lsdv", "6 unequal clusters", clusters=6, unequal=True),
    *(linear("fepois", f"{count} equal clusters", clusters=count) for count in (6, 50)),
    *(linear("fepois", f"{count} unequal clusters", clusters=count, unequal=True) for count in (6, 25, 50)),
    linear("fepois", "3 treated units of 40", clusters=40, treated=3),
    *(gee("gaussian", count, treated) for count, treated in ((6, 3), (8, 4), (40, 3), (40, 20))),
    *(gee("poisson", count, treated) for count, treated in ((6, 3), (40, 20))),
    *(mixed(f"Gaussian, x between {count} groups", "gaussian", count, 10, between=True) for count in (6, 8)),
    mixed("Binomial, x between 6 groups", "binomial", 6, 20, between=True),
    mixed("Poisson, x between 6 groups", "poisson", 6, 10, between=True),
    *(
        mixed(f"Overdispersed Poisson, x within {count} groups", "poisson", count, 8, between=False, size=1)
        for count in (8, 40)
    ),
]


def rates(design, simulations):
    """The share of defaults that moved, then the conventional and the default test's size, then their power.

    Power is the share of intervals that exclude a value 2.8 true standard errors from the truth. A z test that
    knew the true standard error would have 80%.
    """
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    rng = np.random.default_rng(zlib.crc32(design.name.encode()))
    draws = [
        [(fit.coef["x"], *fit.conf_int().loc["x"]) for fit in design.fits(rng)] for _ in range(simulations)
    ]
    estimate, low, high = np.transpose(draws)[:, ::-1]
    moved = np.mean(~np.isclose(low[0], low[1], rtol=1e-9, atol=0))
    false = 2.8 * estimate.std(axis=1, keepdims=True)
    return [moved, *(rate for value in (0, false) for rate in ((low > value) | (high < value)).mean(axis=1))]


if __name__ == "__main__":
    simulations = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    chosen = [each for each in DESIGNS if "".join(sys.argv[2:3]) in f"{each.estimator} {each.name}"]
    found = Parallel(n_jobs=-1, return_as="generator")(delayed(rates)(each, simulations) for each in chosen)
    print(
        "| Estimator | Design | Moved | Size, conventional | Size, default | Power, conventional | Power, default |"
    )
    print("|---" * 7 + "|")
    for design, (moved, *shares) in zip(chosen, found, strict=True):
        cells = [
            f"{100 * moved:.0f}",
            *(f"{100 * s:.1f}" for s in shares[:2]),
            *(f"{100 * s:.0f}" for s in shares[2:]),
        ]
        print(f"| `{design.estimator}` | {design.name} | {' | '.join(cells)} |", flush=True)
    print(f"\nMonte Carlo standard error at 5%: {100 * (0.05 * 0.95 / simulations) ** 0.5:.2f} points.")
