"""The size of feglm's default test, and the bias of its binary fits. Usage: feglm_simulations.py [size bias lags]"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import panelproof as pp

ALONE = {"engine": "python", "verify": False}
ERRORS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_r}


def rejection_rate(family, clusters, treated, draws):
    """A policy with no effect, in clusters of unequal size whose shocks last. 4 to 20 units each, 8 years."""
    rng, rejected = np.random.default_rng(0), []
    formula, options = {
        "conditional": ("y ~ d + factor(year) | id", {"conditional": True}),
        "cloglog": ("y ~ d | id + year", {"link": "cloglog"}),
    }.get(family, ("y ~ d | id + year", {"family": family}))
    for _ in range(draws):
        cluster = np.repeat(np.arange(clusters), 8 * rng.integers(4, 21, clusters))
        unit, year = np.divmod(np.arange(len(cluster)), 8)
        shocks = 0.2 * rng.normal(size=(clusters, 8)).cumsum(axis=1)
        index = shocks[cluster, year] + 0.5 * rng.normal(size=unit[-1] + 1)[unit]
        if family == "gamma":
            y = rng.gamma(2, np.exp(index))
        elif family == "negative_binomial":
            y = rng.poisson(rng.gamma(1, np.exp(1 + index)))
        else:
            noise = {"probit": rng.normal, "cloglog": rng.gumbel}.get(family, rng.logistic)
            y = index + noise(size=len(unit)) > 0
        policy = (cluster < treated) & (year >= 4)
        frame = pd.DataFrame({"y": y * 1.0, "d": policy * 1.0, "id": unit, "year": year, "g": cluster})
        rejected.append(pp.feglm(formula, frame, cluster="g", **options, **ALONE).pvalue["d"] < 0.05)
    return np.mean(rejected)


def size(draws=500):
    print("Rejections of a true null at 5%, by clusters (treated)")
    designs = ((6, 3), (12, 3), (30, 15), (60, 30))
    for family in ("negative_binomial", "gamma", "logit", "probit", "cloglog", "conditional"):
        rates = {f"{g} ({t})": rejection_rate(family, g, t, draws) for g, t in designs}
        print(family, {design: f"{rate:.1%}" for design, rate in rates.items()}, flush=True)


def binary_panel(rng, link, units, periods, carry_over=0.0):
    """A slope of one, on a regressor that is correlated with the unit effects. Also gives its true average effect."""
    effects, y, rows, slopes = rng.normal(size=units), np.zeros(units), [], []
    for year in range(-5, periods):
        x = 0.5 * effects + 0.7 * rng.normal(size=units)
        index = x + 0.5 * effects + carry_over * y - 0.5
        y = 1.0 * (index + ERRORS[link].rvs(size=units, random_state=rng) > 0)
        if year >= 0:
            rows.append(pd.DataFrame({"y": y, "x": x, "id": range(units), "year": year}))
            slopes.append(ERRORS[link].pdf(-index).mean())
    return pp.Panel(pd.concat(rows, ignore_index=True), "id", "year"), np.mean(slopes)


def report(name, estimates):
    """Each of `estimates` is a row of tidy() over the true value."""
    table = pd.DataFrame(estimates)
    covered = ((table.conf_low < 1) & (table.conf_high > 1)).mean()
    return f"{name} {table.estimate.mean() - 1:+.1%} (covered {covered:.0%})"


def relative(result, term, truth):
    return result.tidy().set_index("term").loc[term, ["estimate", "conf_low", "conf_high"]] / truth


def bias(units=500, draws=150):
    print(f"Bias, and coverage of 95% intervals, with {units} units")
    designs = [("logit", periods, True) for periods in (2, 4)]
    designs += [(link, periods, False) for link in ERRORS for periods in (5, 10)]
    for link, periods, conditional in designs:
        rng, slopes, averages = np.random.default_rng(1), [], []
        for _ in range(draws):
            panel, average = binary_panel(rng, link, units, periods)
            fit = pp.feglm("y ~ x | id", panel, link=link, conditional=conditional, **ALONE)
            slopes.append(relative(fit, "x", 1))
            if not conditional:
                averages.append(relative(pp.margins(fit), "x", average))
        name = "conditional logit" if conditional else link
        print(
            name,
            periods,
            report("slope", slopes),
            report("average", averages) if averages else "",
            flush=True,
        )


def lags(units=500, draws=60):
    print(f"The coefficient of a lagged outcome, which is one, with {units} units")
    for periods in (10, 20):
        rng, found = np.random.default_rng(0), {bandwidth: [] for bandwidth in (0, 1, 2)}
        for _ in range(draws):
            panel, _ = binary_panel(rng, "logit", units, periods + 1, carry_over=1)
            for bandwidth, estimates in found.items():
                fit = pp.feglm("y ~ l(y) + x | id", panel, bandwidth=bandwidth, **ALONE)
                estimates.append(relative(fit, "l(y)", 1))
        print(
            periods,
            *(report(f"bandwidth {each}", estimates) for each, estimates in found.items()),
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    for name in sys.argv[1:] or ["size", "bias", "lags"]:
        globals()[name]()
