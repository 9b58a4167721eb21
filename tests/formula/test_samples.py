"""The samples of a split, powers of sums and lme4's names for covariances, against the R packages."""

import numpy as np
import pytest

import panelproof as pp
from panelproof.errors import FormulaError, OptionError
from support.direct_r import run_r
from support.panels import as_panel
from support.random_formulas import simulate

DATA = simulate(2).assign(area=lambda d: np.array(["north", "northeast", "south", "west"])[d.id % 4])
QUICK = {"engine": "python", "verify": False}
CURVES = "y ~ poly(x, 2) + scale(w) | id"
DIAGONAL = "y ~ x + diag(1 + x | id) + us(1 | year)"

CROSSED = "y ~ (x + w + g + year)^2 - x:w"


@pytest.fixture(scope="module")
def in_r():
    return run_r(
        f"fits <- fixest::feols({CURVES}, d, subset = ~year > 2001, split = ~area %drop% 'we')\n"
        'emit("curves", t(sapply(as.list(fits), coef)))\n'
        f'found <- coef(lm({CROSSED}, d)); emit("crossed", found); emit("names", names(found))\n'
        f'emit("diagonal", coef(summary(lme4::lmer({DIAGONAL}, d)))[, 1:2])',
        d=DATA,
    )


def test_the_samples_of_a_split_share_their_curves(in_r):
    fits = pp.feols(CURVES, as_panel(DATA), subset="year > 2001", split="area %drop% 'we'", vcov="iid")
    assert all(fit.verification.ok for fit in fits.values())
    np.testing.assert_allclose([fit.coef for fit in fits.values()], in_r["curves"], rtol=1e-8)


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("area %keep% c('north', 'w')", ["north", "west"]),
        ("~area %drop% '@th$'", ["northeast", "west"]),
        ("year %keep% 2002:2003", ["2002", "2003"]),
    ],
)
def test_keep_and_drop(split, expected):
    assert [name.split(" = ")[-1] for name in pp.feols("y ~ x", DATA, split=split, **QUICK)] == expected


@pytest.mark.parametrize(
    ("choice", "why"),
    [
        ("%keep% 'nor'", "could mean"),
        ("%drop% 'east'", "no sample"),
        ("%drop% '@.'", "leaves no"),
        ("%keep% '@('", "no regular"),
    ],
)
def test_a_choice_that_is_unclear_is_refused(choice, why):
    with pytest.raises(OptionError, match=why):
        pp.feols("y ~ x", DATA, split=f"area {choice}", **QUICK)


def test_a_power_of_a_sum_crosses_its_terms_as_in_lm(in_r):
    fit = pp.lsdv(CROSSED, DATA, vcov="iid")
    assert fit.verification.ok, fit.verification
    assert list(fit.coef.index) == in_r["names"]
    np.testing.assert_allclose(fit.coef, in_r["crossed"], rtol=1e-6)
    for estimator, text in [(pp.feols, CROSSED), (pp.lsdv, "y ~ (x + 1)^2"), (pp.lsdv, "y ~ (x - w)^2")]:
        with pytest.raises(FormulaError, match=r"in I\(\)"):
            estimator(text, DATA)


@pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")
def test_lme4s_names_for_covariances(in_r):
    fit = pp.glmm(DIAGONAL, as_panel(DATA), vcov="model", df="z")
    assert fit.verification.ok, fit.verification
    np.testing.assert_allclose(np.c_[fit.coef, fit.se], in_r["diagonal"], rtol=1e-3)
    for term, why in {
        "diag(g | id)": "one column",
        "diag(poly(x, 2) | id)": "one column",
        "ar1(x | id)": "not offered",
    }.items():
        with pytest.raises(FormulaError, match=why):
            pp.glmm(f"y ~ x + {term}", as_panel(DATA))
