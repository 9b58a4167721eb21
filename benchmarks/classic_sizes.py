"""How often the classic estimators' tests reject a true null at 5%. The argument is the number of draws.

Errors are normal, with a standard deviation for each unit that runs from 0.5 to 1.5, except for the two tests that
assume one variance. A tenth of the static panels' rows are missing. A test that is refused or withheld is not counted.
"""

import sys
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd

import panelproof as pp
from panelproof.results.distributions import two_sided_p

PYTHON = {"engine": "python", "verify": False}
BURN_IN = 30
GMM_FORMS = {
    "difference": {},
    "system": {"system": True, "collapse": False},
    "collapsed system": {"system": True, "collapse": True},
}


def as_panel(columns, missing, rng):
    periods, units = columns["x"].shape
    keys = {"id": np.tile(np.arange(units), periods), "year": np.repeat(np.arange(periods), units)}
    frame = pd.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})
    return pp.Panel(frame[rng.random(len(frame)) >= missing], "id", "year")


def static_tests(units, periods, rng):
    x, z = rng.normal(size=(2, periods, units)) + rng.normal(size=(2, 1, units))
    noise, effect = rng.normal(size=(periods, units)), rng.normal(size=units)
    outcomes = {"y": x + effect + noise * np.linspace(0.5, 1.5, units), "even": x + effect + noise}
    panel = as_panel({"x": x, "z": z, "pooled": x + noise, **outcomes}, 0.1, rng)

    def both(outcome):
        return pp.feols(f"{outcome} ~ x + z | id", panel, **PYTHON), random(outcome)

    def random(outcome):
        return pp.random_effects(f"{outcome} ~ x + z", panel, **PYTHON)

    fixed, mixed = both("y")
    return {
        "random effects, slope": lambda: mixed.pvalue["z"],
        "between, slope": lambda: pp.between("y ~ x + z", panel, **PYTHON).pvalue["z"],
        "first differences, slope": lambda: pp.first_difference("y ~ x + z", panel, **PYTHON).pvalue["z"],
        "Hausman, robust": lambda: pp.hausman(fixed, mixed).p_value,
        "Hausman, original": lambda: pp.hausman(*both("even"), robust=False).p_value,
        "Breusch-Pagan": lambda: random("pooled").breusch_pagan().p_value,
        "Wooldridge": lambda: fixed.serial_correlation().p_value,
        "Pesaran": lambda: fixed.cross_dependence().p_value,
    }


def p_value(fit, term, truth):
    return float(two_sided_p((fit.coef[term] - truth) / fit.se[term], fit.df[term]))


def dynamic_tests(units, periods, rng, persistence=0.5):
    x, noise = rng.normal(size=(2, periods + BURN_IN, units))
    y = x + rng.normal(size=units) + noise * np.linspace(0.5, 1.5, units)
    for period in range(1, len(y)):
        y[period] += persistence * y[period - 1]
    panel = as_panel({"x": x[BURN_IN:], "y": y[BURN_IN:]}, 0, rng)
    tests = {}
    for name, options in GMM_FORMS.items():
        fit = pp.gmm("y ~ l(y) + x", panel, **options, **PYTHON)
        own = {"lag": p_value(fit, "l(y)", persistence), "slope": p_value(fit, "x", 1)}
        own |= fit.specification_tests()["p_value"].drop("AR(1)").to_dict()
        tests |= {f"{name}, {test}": partial(float, value) for test, value in own.items()}
    return tests


def rejection_rates(make_tests, units, periods, draws):
    rng, found = np.random.default_rng(0), defaultdict(list)
    for _ in range(draws):
        for name, test in make_tests(units, periods, rng).items():
            try:
                found[name].append(test())
            except pp.PanelproofError:
                found[name].append(np.nan)
    p_values = pd.DataFrame(found)
    rates = (100 * (p_values < 0.05).sum() / p_values.count()).round(1).astype(str)
    return rates + " (" + p_values.count().astype(str) + ")"


if __name__ == "__main__":
    warnings.simplefilter("ignore", pp.PanelproofWarning)
    draws = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    designs = [("static", static_tests, shape) for shape in [(8, 10), (50, 7)]]
    for persistence in (0.5, 0.8):
        tests = partial(dynamic_tests, persistence=persistence)
        designs += [(f"persistence {persistence}", tests, shape) for shape in [(40, 6), (200, 6)]]
    for name, make_tests, (units, periods) in designs:
        print(f"{name}, {units} units by {periods} periods: percent rejected (draws counted)")
        print(rejection_rates(make_tests, units, periods, draws).to_string(), flush=True)
