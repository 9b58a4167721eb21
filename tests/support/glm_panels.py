"""Seeded panels and random specifications for GEE, mixed models and the lasso."""

import numpy as np
import pandas as pd
from scipy import special

import panelproof as pp

YEARS = np.array([2001, 2002, 2003, 2005, 2008, 2009, 2010, 2011])


def simulate(seed, units=60, waves=5, sd=0.7, slope_sd=0.3, level=0.3, size=2.0):
    """An unbalanced panel with gaps, in shuffled order, with an outcome for each family."""
    rng = np.random.default_rng(seed)
    unit = np.repeat(np.arange(units), waves)
    n = len(unit)
    frame = pd.DataFrame(
        {
            "id": unit + 1,
            "year": np.tile(YEARS[:waves], units),
            "region": unit % max(units // 5, 2),
            "rater": rng.integers(0, 8, n),
            "x": rng.normal(size=n),
            "z": rng.normal(size=units)[unit],
            "f": rng.choice(["a", "b", "c"], n),
            "w": rng.uniform(0.5, 2, n),
            "exposure": rng.uniform(0.5, 2, n),
            "trials": rng.integers(1, 9, n),
        }
    )
    effects = sd * rng.normal(size=units)[unit] + slope_sd * rng.normal(size=units)[unit] * frame["x"]
    effects += sd / 2 * (rng.normal(size=units)[frame["region"]] + rng.normal(size=8)[frame["rater"]])
    linear = (level + 0.4 * frame["x"] - 0.3 * frame["z"] + 0.3 * (frame["f"] == "b") + effects).to_numpy()
    frame = frame.assign(
        gaussian=linear + rng.normal(size=n),
        binomial=rng.binomial(1, special.expit(linear)),
        successes=rng.binomial(frame["trials"], special.expit(linear)),
        poisson=rng.poisson(np.exp(linear) * frame["exposure"]),
        negative_binomial=rng.poisson(np.exp(linear) * rng.gamma(size, 1 / size, n)),
        gamma=rng.gamma(4, np.exp(linear / 2) / 4),
    )
    return frame.sample(frac=0.85, random_state=seed).reset_index(drop=True)


def panel_of(frame):
    return pp.Panel(frame, "id", "year")


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _random_model(rng, seed, family):
    frame = simulate(
        seed,
        units=_pick(rng, 12, 30, 80, 200),
        waves=_pick(rng, 3, 4, 6, 8),
        sd=_pick(rng, 0, 0.3, 0.7, 1.5),
        slope_sd=_pick(rng, 0, 0.3, 0.6),
        level=_pick(rng, -1.5, 0.3, 0.3, 2, *[7] * (family in ("poisson", "negative_binomial"))),
        size=_pick(rng, 0.5, 2, 50),
    )
    frame["x"] = frame["x"] * _pick(rng, 1, 1, 1e-6, 1e7)
    frame["twice"] = 2 * frame["z"] + 1
    if family in ("gaussian", "gamma"):
        frame[family] = (frame[family] + _pick(rng, 0, 3)) * _pick(rng, 1, 1e-5, 1e8)
    frame.loc[rng.random(len(frame)) < _pick(rng, 0, 0.05), "z"] = np.nan
    frame["id"] = _pick(rng, frame["id"], "p" + frame["id"].astype(str))
    outcome = _pick(rng, family, "cbind(successes, trials - successes)") if family == "binomial" else family
    terms = _pick(rng, "x", "x + z + f", "x * f", "x + year + z + twice", "0 + f + x", "x + l(x)", "1")
    if family in ("poisson", "negative_binomial") and rng.random() < 0.4:
        terms += " + offset(log(exposure))"
    return f"{outcome} ~ {terms}", panel_of(frame)


def random_gee(seed):
    rng = np.random.default_rng([1, seed])
    family, link = _pick(
        rng,
        *[("gaussian", None), ("poisson", None), ("binomial", None), ("gamma", None)] * 3,
        *[("gaussian", "log"), ("binomial", "probit"), ("binomial", "cloglog"), ("gamma", "inverse")],
    )
    return *_random_model(rng, seed, family), {
        "family": family,
        "link": link,
        "corstr": _pick(rng, "independence", "exchangeable", "ar1", "unstructured"),
        "vcov": _pick(rng, None, "robust", "bias-corrected", "model"),
        "weights": _pick(rng, None, "w"),
        "precision_weights": True,
    }


def random_glmm(seed):
    rng = np.random.default_rng([2, seed])
    family = _pick(rng, "gaussian", "binomial", "poisson", "negative_binomial")
    formula, panel = _random_model(rng, seed, family)
    random = _pick(
        rng,
        *["(1 | id)"] * 4,
        *[
            "(x | id)",
            "(x || id)",
            "(year | id)",
            "(0 + x | id)",
            "(1 | region/id)",
            "(1 | id) + (1 | rater)",
        ],
        *["(1 | rater) + (x | id) + (1 | region)", "(f | region)"],
    )
    options = {"family": family, "reml": _pick(rng, True, False) if family == "gaussian" else None}
    if random == "(1 | id)" and family != "gaussian":
        options["nagq"] = _pick(rng, "auto", 1, 4, 11)
    return f"{formula} + {random}", panel, options


def random_lasso(seed):
    rng = np.random.default_rng([3, seed])
    family = _pick(rng, "gaussian", "binomial", "poisson")
    formula, panel = _random_model(rng, seed, family)
    options = {"family": family, "folds": _pick(rng, 3, 5), "rule": _pick(rng, "min", "1se")}
    return (
        formula.replace("0 + ", "") + " + factor(rater) + exposure",
        panel,
        options | {"weights": _pick(rng, None, "w")},
    )
