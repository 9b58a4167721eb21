import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import OptionError, PanelproofWarning
from panelproof.figures import to_png

PYTHON = {"engine": "python", "verify": False}


@pytest.fixture(scope="module")
def panel(simulate):
    return pp.Panel(simulate("poisson", units=60).assign(odd=lambda f: f.id % 2), "id", "year")


@pytest.fixture(scope="module")
def fits(panel, short_run):
    with pytest.warns(PanelproofWarning, match="collinear"):
        within = pp.fepois("y ~ x + odd | id", panel, **PYTHON)
    return [
        short_run("y ~ x + odd + (1 | id)", panel, family="poisson", draws=500, tune=100),
        pp.glmm("y ~ x + odd + (1 | id)", panel, family="poisson", vcov="model", **PYTHON),
        pp.gee("y ~ x + odd", panel, family="poisson", **PYTHON),
        within,
    ]


def test_four_kinds_of_fit(fits):
    side = pp.side_by_side(fits, level=0.9, exponentiate=True)
    assert side.about.estimand.to_dict() == {
        "Bayes": "subject-specific",
        "GLMM": "subject-specific",
        "GEE": "population-averaged",
        "Fixed effects": "within",
    }
    assert side.about.interval.tolist() == ["credible", "model-based", "robust", "robust"]
    shown = side.estimates.query("term == 'x'")
    np.testing.assert_allclose(shown.conf_low, [np.exp(fit.conf_int(0.9).conf_low["x"]) for fit in fits])
    assert side.table.loc["odd", "Fixed effects"] == ""
    notes = " ".join(side.notes)
    assert (
        "only the intercept differs" in notes and f"{fits[1].re_sd ** 2 / 2:.3g} above that in GLMM" in notes
    )
    assert "Fixed effects cannot estimate 'odd'" in notes and "mundlak" in notes
    assert "different scales" not in notes and "lacks" not in notes
    assert to_png(side.plot()).startswith(b"\x89PNG")


def test_the_posterior_is_near_the_likelihoods_answer(fits):
    post, fit = fits[:2]
    assert (np.abs(post.coef - fit.coef) < 0.2 * fit.se).all()
    np.testing.assert_allclose(post.se, fit.se, rtol=0.15)
    assert post.re_sd == pytest.approx(fit.re_sd, rel=0.08)
    keys = ["group", "term", "level"]
    assert post.random_effects()[keys].astype(str).equals(fit.random_effects()[keys].astype(str))


def test_the_logit_gap_is_as_stated(simulate):
    panel = pp.Panel(simulate("binomial", units=1500, sd=2), "id", "year")
    formula = "cbind(y, trials - y) ~ x"
    given = pp.glmm(formula + " + (1 | id)", panel, family="binomial", nagq=1, **PYTHON)
    averaged = pp.gee(formula, panel, family="binomial", corstr="exchangeable", **PYTHON)
    (note,) = (note for note in pp.side_by_side([given, averaged]).notes if "nearer zero" in note)
    stated = float(note.split("about ")[1].split()[0])
    assert stated == pytest.approx(averaged.coef["x"] / given.coef["x"], abs=0.07)


def test_other_differences_are_named(fits, panel, short_run):
    mix = {
        "short": short_run("y ~ x + offset(log(exposure))", panel, family="poisson"),
        "logs": pp.feols("log(y + 1) ~ x + l(x) | year", panel, **PYTHON),
        "dummies": pp.feols("y ~ x + factor(id)", panel, vcov="iid", **PYTHON),
    }
    side = pp.side_by_side(mix, keep="x")
    assert side.about.estimand.tolist() == ["population-averaged", "population-averaged", "within"]
    notes = " ".join(side.notes)
    for words in (
        "short: NOT CONVERGED",
        "different scales",
        "offsets differ",
        "60 missing l(x)",
        "'year effects'",
    ):
        assert words in notes
    assert pp.side_by_side([fits[2], fits[2]]).notes == ()
    assert list(pp.side_by_side([fits[2], fits[2]]).table) == ["GEE (1)", "GEE (2)"]
    with pytest.raises(OptionError, match="got a str"):
        pp.side_by_side([fits[0], "y ~ x"])
