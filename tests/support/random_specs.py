"""Seeded random linear and Poisson specifications on awkward data, run through both engines."""

import warnings

import numpy as np

import panelproof as pp
from panelproof.errors import RError, VerificationWarning
from panelproof.formula.syntax import quote_name
from support.panels import simulate

_NAMES = ["x", "x 1", "a:b", "a^b", "é%", "if", "x`y", "v0001_", "x.[1]", "1", "back\\slash"]
_TERMS = [
    "{x}",
    "z",
    "log(size)",
    "g",
    "flag",
    "l({x})",
    "d(z)",
    "f(z, 1)",
    "I(z^2)",
    "{x}:g",
    "z*flag",
    "i(g, z)",
    "twin",
    "static",
    "sqrt(z)",
    "g:flag",
]
_TERMS += [
    "C(g, ref = 'b')",
    "factor(region)",
    "year",
    "I(year^2)",
    "l(g)",
    "I(z > 0)",
    "i(year, flag, ref = 2002)",
]
_EFFECTS = [
    "",
    "id",
    "id",
    "id + year",
    "id + year",
    "year",
    "id + region^year",
    "id + year + g",
    "region + g",
]
_COVARIANCES = ["CR1"] * 5 + ["CR0", "CR2", "CR3", "HC0", "HC1", "HC2", "HC3", "iid", "DK", "NW"]


def random_spec(seed):
    rng = np.random.default_rng(seed)
    frame = simulate(rng.integers(6, 40), rng.integers(3, 10), seed, missing=rng.choice([0, 0.1, 0.4]))
    frame["static"] = rng.normal(size=frame.id.max() + 1)[frame.id] * 1e9
    frame["twin"] = 2 * frame.z - frame.x
    frame["count"] *= rng.random(len(frame)) > rng.choice([0, 0, 0.6])
    for column in ("x", "z", "y", "w", "inst"):
        frame[column] *= 10.0 ** rng.choice([0, 0, 0, -9, -3, 4, 11])
    frame["x"] += frame.x.std() * rng.choice([0, 0, 0, 1e4])
    frame["w"] *= rng.random(len(frame)) > rng.choice([0, 0.1])
    for column in ("x", "y", "g", "region"):
        frame[column] = frame[column].mask(rng.random(len(frame)) < rng.choice([0, 0, 0.08]))
    if rng.random() < 0.5:
        frame["id"] = "unit " + frame.id.astype(str)
    name = str(rng.choice(_NAMES))
    frame = frame.rename(columns={"x": name}).sample(frac=1, random_state=seed)

    terms = " + ".join(rng.choice(_TERMS, rng.integers(1, 5), replace=False)).format(x=quote_name(name))
    effects, kind = rng.choice(_EFFECTS), rng.choice(["feols"] * 5 + ["iv", "fepois", "fepois", "lsdv"])
    formula = (
        f"{'count' if kind == 'fepois' else 'y'} ~ {terms}{' - 1' * (rng.random() < 0.1)} | {effects or 0}"
    )
    options = {
        "vcov": str(rng.choice(_COVARIANCES)),
        "ssc": str(rng.choice(["fixest", "fixest", "lsdv", "statsmodels", "stata", "linearmodels"])),
        "weights": "w" if rng.random() < 0.4 else None,
    }
    if options["vcov"].startswith("CR"):
        options["cluster"] = ["id", "id", "region", "year", ["id", "year"]][
            rng.integers(4 + (options["vcov"] < "CR2"))
        ]
    if kind == "iv":
        formula, kind = f"{formula} | endog ~ inst{' + inst2' * rng.integers(2)}", "feols"
    return getattr(pp, kind), formula, pp.Panel(frame, "id", "year"), options


def outcome(seed):
    """'verified'; 'refused', by both engines and for the same reason; or what went wrong."""
    estimator, formula, panel, options = random_spec(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = estimator(formula, panel, **options)
        except pp.PanelproofError as in_r:
            try:
                estimator(formula, panel, **options, engine="python", verify=False)
            except pp.PanelproofError as in_python:
                if str(in_r)[:22] == str(in_python)[:22] and not isinstance(in_r, RError):
                    return "refused"
                return f"{formula} {options}: R said {in_r}, and Python {in_python}"
            return f"{formula} {options}: only R refused: {in_r}"
        str(fit)
        fit.predict(panel)
        if fit.n_clusters and fit.estimator == "feols" and not fit.model.endogenous and len(fit.coef):
            variant = "11" if len(fit.model.clusters) > 1 else ("11", "13", "31", "33")[seed % 4]
            try:
                pp.wild_bootstrap(
                    fit, fit.coef.index[-1], reps=199, variant=variant, impose_null=seed % 3 > 0
                )
            except pp.errors.EstimationError as error:
                untestable = fit.coef.index[-1] not in fit.testable_terms
                assert ("no valid test" if untestable else "not positive") in str(error)
    ours = [
        w
        for w in caught
        if w.category is VerificationWarning
        or not issubclass(w.category, pp.PanelproofWarning)
        or "R warns" in str(w.message)
    ]
    return (
        f"{formula} {options}: {ours[0].message} ({ours[0].filename}:{ours[0].lineno})"
        if ours
        else "verified"
    )
