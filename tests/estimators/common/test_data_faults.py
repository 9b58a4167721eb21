"""Separation, collinearity, and what must not matter: row order, id type and units."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import panelproof as pp
from panelproof.errors import EstimationError
from panelproof.estimators.common.in_python.separation import escape_direction
from support.glm_panels import panel_of, simulate

FRAME = simulate(7, units=70, sd=1.2, slope_sd=0.6)
ENGINES = pytest.mark.parametrize("engine", ["r", "python"])
ESTIMATORS = pytest.mark.parametrize(("estimator", "random"), [("gee", ""), ("glmm", " + (1 | id)")])

TIED = FRAME.assign(x=FRAME["x"].round(), w=FRAME["w"].round(1) * 10)
SEPARATED = {
    "complete": (FRAME.assign(y=FRAME["x"] > 0.3), "y ~ z + x + f", "binomial", "'x': it"),
    "in millionths": (
        FRAME.assign(y=FRAME["x"] > 0, x=FRAME["x"] / 1e6 + 1),
        "y ~ z + x",
        "binomial",
        "'x': it",
    ),
    "quasi-complete": (
        TIED.assign(y=np.where(TIED["x"] == 1, TIED["binomial"], TIED["x"] > 1)),
        "y ~ z + x + f",
        "binomial",
        "'x': it",
    ),
    "combination": (
        FRAME.assign(y=FRAME["x"] > FRAME["w"]),
        "y ~ x + z + w + f",
        "binomial",
        "'x', 'w': together",
    ),
    "combination with ties": (
        TIED.assign(
            y=np.where(TIED["x"] * 5 + 10 == TIED["w"], TIED["binomial"], TIED["x"] * 5 + 10 > TIED["w"])
        ),
        "y ~ x + z + w",
        "binomial",
        "'x', 'w': together",
    ),
    "one row": (FRAME.assign(d=FRAME.index == 4), "binomial ~ x + d", "binomial", "'dTRUE': it"),
    "zero level": (
        FRAME.assign(y=FRAME["poisson"] * (FRAME["f"] != "c")),
        "y ~ x + f",
        "poisson",
        "'fc': it",
    ),
    "zero baseline": (
        FRAME.assign(y=FRAME["poisson"] * (FRAME["f"] != "a")),
        "y ~ x + f",
        "poisson",
        "'fb', 'fc'",
    ),
    "zero difference": (
        FRAME.assign(v=FRAME["x"] + (FRAME["poisson"] == 0) * FRAME["w"]),
        "poisson ~ x + z + v",
        "poisson",
        "'x', 'v': together",
    ),
    "all successes": (
        FRAME.assign(y=FRAME["successes"].where(FRAME["f"] != "b", FRAME["trials"])),
        "cbind(y, trials - y) ~ x + f",
        "binomial",
        "'fb': it",
    ),
}
EMPTY_LEVELS = {"zero level": "c", "zero baseline": "a", "all successes": "b"}


@ENGINES
@ESTIMATORS
@pytest.mark.parametrize(("kind", "level"), EMPTY_LEVELS.items())
def test_a_level_whose_outcome_never_varies_is_dropped(kind, level, estimator, random, engine):
    frame, formula, family, _ = SEPARATED[kind]
    fit = partial(getattr(pp, estimator), formula + random, family=family, engine=engine)
    with pytest.warns(pp.PanelproofWarning, match=f"where f is '{level}'"):
        whole = fit(panel_of(frame))
    assert whole.verification.ok
    pd.testing.assert_frame_equal(whole.tidy(), fit(panel_of(frame[frame["f"] != level])).tidy(), rtol=1e-6)


@ENGINES
@ESTIMATORS
@pytest.mark.parametrize("kind", [kind for kind in SEPARATED if kind not in EMPTY_LEVELS])
def test_separation_names_the_columns(kind, estimator, random, engine):
    frame, formula, family, named = SEPARATED[kind]
    with pytest.raises(EstimationError, match=f"separation in {named}"):
        getattr(pp, estimator)(formula + random, panel_of(frame), family=family, engine=engine)


def test_one_overlapping_pair_or_a_far_outlier_is_not_separation():
    frame = FRAME.assign(y=FRAME["x"] > 0)
    frame.loc[frame["x"].abs().nsmallest(6).index, "y"] ^= True
    assert pp.gee("y ~ x", panel_of(frame), family="binomial").coef["x"] > 10
    outlier = FRAME.copy()
    outlier.loc[0, ["x", "binomial"]] = 1e4, 1
    fits = (pp.gee("binomial ~ x", panel_of(rows), family="binomial") for rows in (outlier, outlier[1:]))
    assert_allclose(next(fits).coef, next(fits).coef, rtol=1e-6)


def test_separation_is_found_exactly_when_a_linear_programme_finds_it():
    rng, found = np.random.default_rng(0), []
    for _ in range(150):
        n, p = rng.integers(8, 30), rng.integers(1, 5)
        columns = np.column_stack([np.ones(n), rng.normal(size=(n, p)).round(rng.choice([0, 3]))])
        sides = np.sign(columns @ rng.normal(size=p + 1) + rng.normal(size=n)) * (
            rng.random(n) > rng.choice([0, 0.1])
        )
        signed, inner = columns * sides[:, None], columns[sides == 0]
        best = optimize.linprog(
            -signed.sum(axis=0), -signed, np.zeros(n), inner, np.zeros(len(inner)), (-1, 1)
        )
        found.append(best.fun < -1e-7)
        assert (escape_direction(np.linalg.qr(columns)[0] * np.sqrt(n), sides) is not None) == found[-1]
    assert 30 < sum(found) < 120


@ENGINES
@ESTIMATORS
def test_collinear_columns_are_named_and_dropped(estimator, random, engine):
    panel = panel_of(FRAME.assign(both=1e9 * (FRAME["x"] - FRAME["z"] + 3), nothing=0.0))
    with pytest.warns(pp.PanelproofWarning, match="Dropped 'both', 'nothing'"):
        fit = getattr(pp, estimator)(
            f"poisson ~ x + z + both + nothing + f{random}", panel, family="poisson", engine=engine
        )
    assert fit.collinear == ("both", "nothing") and fit.verification.ok
    assert_allclose(
        fit.coef,
        getattr(pp, estimator)(f"poisson ~ x + z + f{random}", panel, family="poisson").coef,
        rtol=1e-6,
    )


@ENGINES
@pytest.mark.parametrize(
    ("estimator", "formula", "options"),
    [
        (
            "gee",
            "poisson ~ x + z",
            {"family": "poisson", "corstr": "ar1", "weights": "w", "precision_weights": True},
        ),
        ("gee", "gaussian ~ x + z", {"corstr": "unstructured", "vcov": "bias-corrected"}),
        ("glmm", "binomial ~ x + z + (1 | id)", {"family": "binomial"}),
        ("glmm", "gaussian ~ x + z + (x | id) + (1 | rater)", {}),
        ("glmm", "poisson ~ x + z + (x | id)", {"family": "poisson"}),
    ],
)
def test_row_order_id_type_and_units_do_not_matter(estimator, formula, options, engine):
    other = FRAME.assign(
        id=FRAME["id"].map(lambda n: f"é{n * 37 % 71}"), x=FRAME["x"] * 1e-8, z=FRAME["z"] * 1e9 + 1e13
    )
    first, second = (
        getattr(pp, estimator)(formula, panel_of(frame), **options, engine=engine, verify=engine == "r")
        for frame in (FRAME, other.sample(frac=1, random_state=1))
    )
    units = pd.Series({"x": 1e-8, "z": 1e9})
    assert_allclose(second.coef[1:] * units, first.coef[1:], rtol=1e-5)
    assert_allclose(second.se[1:] * units, first.se[1:], rtol=1e-5)
    assert_allclose(second.fitted.sort_index(), first.fitted, rtol=1e-5, atol=1e-7)
    assert second.statistics()["QIC" if estimator == "gee" else "ICC"] == pytest.approx(
        first.statistics()["QIC" if estimator == "gee" else "ICC"], rel=1e-6
    )


@ESTIMATORS
def test_rows_without_trials_or_labels_are_counted(estimator, random):
    frame = FRAME.assign(
        trials=FRAME["trials"].mask(FRAME.index < 3, 0), id=FRAME["id"].mask(FRAME.index == 9)
    )
    frame["successes"] = frame[["successes", "trials"]].min(axis=1)
    options = {"cluster": "id"} if estimator == "gee" else {}
    fit = getattr(pp, estimator)(
        f"cbind(successes, trials - successes) ~ x{random}", frame, family="binomial", **options
    )
    assert fit.dropped == {"missing id": 1, "no trials": 3}
    assert fit.nobs == len(FRAME) - 4
