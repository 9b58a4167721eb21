"""Priors, options, and data that cannot be fitted."""

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import (
    DataError,
    EstimationError,
    FormulaError,
    LimitError,
    OptionError,
    PanelproofWarning,
)

FORMULA = "y ~ x + (1 | id)"


@pytest.fixture(scope="module")
def frame(simulate):
    return simulate("poisson").assign(row=lambda f: f.index, one=1, kind=lambda f: f.year % 3)


def test_default_priors_follow_the_data(frame):
    table = pp.bayes_priors("y ~ x + exposure + (1 | id)", frame)["prior"]
    own = frame.x - np.polyval(np.polyfit(frame.exposure, frame.x, 1), frame.exposure)
    spread = frame.y.std(ddof=0)
    assert table["(Intercept)"] == f"normal({frame.y.mean():.4g}, {5 * spread:.4g})"
    assert table["x"] == f"normal(0, {2.5 * spread / own.std(ddof=0):.4g})"
    assert table["sd((Intercept) | id)"] == table["sigma"] == f"half_normal({2.5 * spread:.4g})"
    rates = pp.bayes_priors("y ~ 1", frame, family="poisson", offset="log(exposure)")["prior"]
    assert rates["(Intercept)"] == f"normal({np.log((frame.y.sum() + 0.5) / frame.exposure.sum()):.4g}, 5)"


def test_the_narrower_name_wins(frame):
    priors = {
        "factor(kind)": "normal(0, 3)",
        "factor(kind)2": "Student_T(3, 0, 1)",
        "sd(id)": "exponential(4)",
        "sd(x|id)": "HalfNormal(0.1)",
        "cor(id)": "lkj(5)",
    }
    table = pp.bayes_priors("y ~ factor(kind) + (1 + x | id)", frame, family="poisson", priors=priors)
    expected = ["normal(0, 3)", "student_t(3, 0, 1)", "exponential(4)", "half_normal(0.1)", "lkj(5)"]
    assert table["prior"][table["source"] == "user"].tolist() == expected


def test_the_priors_shown_are_the_priors_used(frame, short_run):
    data, formula = frame.assign(x=100 * frame.x + 500), "y ~ x + (1 + x | id)"
    post = short_run(formula, data, draws=600, tune=100)
    again = short_run(formula, data, draws=600, tune=100, priors=post.priors["prior"].to_dict())
    assert ((again.draws.mean() - post.draws.mean()).abs() < 0.25 * post.draws.std()).all()
    tight = {"x": "normal(0.02, 1e-6)", "sd(x | id)": "gamma(10000, 1e6)"}
    pinned = short_run(formula, data, draws=200, priors=tight).draws.mean()
    assert pinned[list(tight)].tolist() == pytest.approx([0.02, 0.01], rel=0.02)


def test_dummies_in_place_of_an_intercept(frame, short_run):
    data = frame.assign(y=frame.y + 2.0 * frame.year)
    post = short_run("y ~ 0 + factor(kind) + year", data, draws=300, tune=100)
    design = np.column_stack([pd.get_dummies(data.kind, dtype=float), data.year])
    assert (np.abs(post.coef - np.linalg.lstsq(design, data.y)[0]) < 0.2 * post.se).all()


@pytest.mark.parametrize(
    ("formula", "options", "error", "words"),
    [
        (FORMULA, {"priors": {"xx": "normal(0, 1)"}}, OptionError, "Did you mean 'x'"),
        (FORMULA, {"priors": {"x": "half_normal(1)"}}, OptionError, r"normal\(location, scale\)"),
        (FORMULA, {"priors": {"sd(id)": "normal(0, 1)"}}, OptionError, r"half_normal\(scale\)"),
        (FORMULA, {"priors": {"x": "normal(1)"}}, OptionError, "a number for each"),
        (FORMULA, {"priors": {"x": "normal(0, -1)"}}, OptionError, "scale must be positive"),
        (FORMULA, {"priors": {"x": 3}}, OptionError, "as text"),
        (FORMULA, {"priors": "normal(0, 1)"}, OptionError, "dictionary"),
        (FORMULA, {"family": "gamma"}, OptionError, "negative_binomial"),
        (FORMULA, {"family": "binomial"}, DataError, "cbind"),
        (FORMULA, {"chains": 1}, OptionError, "chains=1"),
        (FORMULA, {"draws": 1e3}, OptionError, "whole number"),
        (FORMULA, {"target_accept": 95}, OptionError, "between 0 and 1"),
        (FORMULA, {"draws": 10**8}, LimitError, "Lower draws"),
        ("y ~ x | id", {}, FormulaError, "fixed effects"),
        ("y ~ x + (1 | id) + (x | id)", {}, FormulaError, "appears twice"),
        ("y ~ x + (1 | one)", {}, EstimationError, "one has one"),
        ("y ~ x + (1 | row)", {}, EstimationError, "no more rows"),
        ("y ~ x + (1 + one | id)", {}, EstimationError, "constant or collinear"),
        ("y ~ I(2 * y) + (1 | id)", {}, EstimationError, "exactly"),
        ("effect ~ x + (1 | id)", {}, EstimationError, "exactly"),
    ],
)
def test_refusals(frame, formula, options, error, words):
    with pytest.raises(error, match=words):
        pp.bayes(formula, frame, **options)


def test_separation_needs_a_prior_of_the_users(frame, short_run):
    data = frame.assign(closed=(frame.y == 0) & (frame.year < 2003))
    with pytest.raises(EstimationError, match=r"separation in 'closedTRUE'.*priors="):
        pp.bayes("y ~ x + closed + (1 | id)", data, family="poisson")
    post = short_run("y ~ x + closed", data, family="poisson", priors={"closed": "normal(0, 1)"})
    assert -5 < post.coef["closedTRUE"] < -1


def test_dropped_rows_and_columns(frame, short_run):
    data = frame.assign(twice=2 * frame.x, y=frame.y.where(frame.index > 3))
    with pytest.warns(PanelproofWarning, match="'twice': collinear"):
        post = short_run("y ~ x + twice + (1 | id)", data)
    assert post.draws.equals(short_run(FORMULA, frame[4:]).draws)
    assert post.nobs == 176 and "4 missing y" in post.summary()
    assert post.idata.observed_data["row"].to_numpy().tolist() == list(range(4, 180))
