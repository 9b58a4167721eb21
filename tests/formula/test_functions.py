"""Curves, rounding, fixest's i() options and subsets, against R called on the formula's text."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import DataError, FormulaError, OptionError
from support.direct_r import rscript, run_r
from support.panels import ENGINES, as_panel
from support.random_formulas import simulate

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")

DATA = simulate(0).assign(cents=lambda d: (np.arange(len(d)) * 10 - 995) / 1000)
PANEL = as_panel(DATA)
NEW = DATA.head(40).assign(x=lambda d: 2.5 * d.x, z=lambda d: d.z - 2, id=lambda d: d.id + 100)
QUICK = {"engine": "python", "verify": False}

AS_IN_LM = [
    "y ~ poly(x, 3) * g + scale(gappy)",
    "y ~ bs(x, df = 5) + ns(z, 3):treat",
    "y ~ 0 + bs(x, knots = c(-0.5, 1), degree = 2, intercept = TRUE) + splines::ns(gappy, df = 1)",
    "y ~ 0 + ns(x, df = 4, intercept = TRUE, Boundary.knots = c(-1, 1.5)) + poly(z, 1):poly(w, 2)",
    "y ~ cut(x, c(-Inf, 0, 1.2345, Inf), right = FALSE) + cut(gappy, 3) + scale(z, center = FALSE)",
    'y ~ cut(k, 1:3, include.lowest = TRUE) + cut(w, c(0, 1, 2), labels = c("light", "heavy")):x',
    "y ~ round(cents, 2) + cents + round(year/2) + floor(x) + pmin(x, gappy, 1) + ifelse(z > 0, gappy, 2)",
    "y/size - z ~ as.integer(3 * x) + factor(round(w)) + ifelse(x > 0, flag, FALSE) + I(scale(x)^2)",
]
AS_IN_FIXEST = [
    "y ~ x + i(year, treat, keep = 2004:2020) | id",
    "y ~ i(year, keep = 2001:2003) + poly(x, 2):I(z > 0)",
    "y ~ i(year, bin = list(late = 2006:2007, `2002` = 2002:2003), ref = 2002) | id",
    'y ~ i(g, bin = list(z = c("a", "c"))) + i(year, x, bin = "bin::2") + i(k, bin = 2:3)',
    "y ~ i(g, h) + x",
    'y ~ i(g, i.year, ref2 = 2001, keep = c("b", "c")) | id',
    "y ~ i(year - 2004, treat, ref = -1) | id + year",
    "y ~ l(gappy, 1:2, fill = 0) + d(x, 1, fill = 0) | id",
    "y ~ x | id | endog ~ poly(inst, 2) + i(g, w, keep = 'b')",
]
SUBSETS = [
    (pp.feols, "y ~ ns(x, 2) + factor(year) | id", "feols({}, d, subset = ~ {})"),
    (pp.fepois, "size ~ scale(x) | id", "fepois({}, d, subset = ~ {}, glm.tol = 1e-11)"),
    (pp.lsdv, "y ~ ns(x, 2)", "lm({}, d, subset = {})"),
    (pp.gee, "y ~ x + z", "geepack::geeglm({}, data = d, id = id, subset = {})"),
    (pp.glmm, "y ~ scale(x) + (1 | id)", "lme4::lmer({}, d, subset = {})"),
]
CONDITION = 'year >= 2003 & k != 2 | g == "a"'


@pytest.fixture(scope="module")
def in_r():
    calls = [f"lm({text}, d)" for text in AS_IN_LM]
    calls += [f"feols({text}, d, panel.id = ~ id + year, fixef.tol = 1e-10)" for text in AS_IN_FIXEST]
    calls += [call.format(text, CONDITION) for _, text, call in SUBSETS]
    lines = [
        "library(fixest); library(splines)",
        'd$flag <- d$flag == "True"; new$flag <- new$flag == "True"',
    ]
    for text, call in zip([*AS_IN_LM, *AS_IN_FIXEST, *(text for _, text, _ in SUBSETS)], calls, strict=True):
        name = json.dumps(text)
        lines += [
            f"fit <- {call}; found <- if (isS4(fit)) lme4::fixef(fit) else coef(fit)",
            f'emit({name}, found); emit(paste("names", {name}), names(found))',
            f'emit(paste("n", {name}), length(resid(fit)))',
        ]
        if text in AS_IN_LM[:4]:
            lines.append(f'emit(paste("new", {name}), suppressWarnings(predict(fit, new)))')
    return run_r("\n".join(lines), d=DATA, new=NEW)


def assert_same(fit, in_r, text, tolerance=1e-7):
    assert fit.verification.ok, fit.verification
    assert fit.nobs == in_r[f"n {text}"].item()
    names = [name.removeprefix("fit_") for name in in_r[f"names {text}"]]
    if "I(z > 0)" in text:
        # fixest puts a basis's column numbers at the end of the term.
        names = [f"poly(x, 2){name[-1]}:I(z > 0)" if "poly" in name else name for name in names]
    assert fit.coef.to_dict() == pytest.approx(dict(zip(names, in_r[text], strict=True)), rel=tolerance)


@pytest.mark.parametrize("text", AS_IN_LM)
def test_functions_give_rs_names_and_estimates_and_keep_their_knots(text, in_r):
    fit = pp.lsdv(text, PANEL)
    assert_same(fit, in_r, text)
    assert fit.summary() and pp.table(fit).to_frame().size
    if f"new {text}" in in_r:
        np.testing.assert_allclose(fit.predict(NEW), in_r[f"new {text}"], rtol=1e-8)


@pytest.mark.parametrize("text", AS_IN_FIXEST)
def test_indicators_and_filled_lags_are_fixests(text, in_r):
    fit = pp.feols(text, PANEL)
    assert_same(fit, in_r, text)
    assert fit.summary() and pp.table(fit).to_frame().size
    np.testing.assert_allclose(fit.predict(DATA.iloc[::-1]).loc[fit.fitted.index], fit.fitted, atol=1e-8)


@pytest.mark.parametrize(("estimator", "text", "call"), SUBSETS)
def test_a_subset_is_that_of_the_r_package(estimator, text, call, in_r):
    assert_same(estimator(text, PANEL, subset=CONDITION), in_r, text, 1e-5)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_subset_keeps_lags_from_the_rows_outside_it(engine):
    data = pd.read_csv(Path(__file__).with_name("subset_keeps_lags.csv"))
    fit = pp.feols("y ~ l(x) | id", as_panel(data), subset=data.year % 2 == 0, vcov="CR1", engine=engine)
    # From fixest 0.14.2, with the lag built by hand.
    assert (fit.coef.item(), fit.se.item(), fit.nobs) == pytest.approx((-0.0771963, 0.0738930, 80), abs=5e-8)
    assert fit.verification.ok and fit.dropped == {"outside the subset": 80}
    assert fit.lag_check()["lagged_nobs"].item() == 60


def test_scripts_reproduce_them(tmp_path):
    fits = [pp.lsdv(text, PANEL, **QUICK) for text in AS_IN_LM]
    fits += [pp.feols(text, PANEL, **QUICK) for text in AS_IN_FIXEST]
    fits.append(pp.feols("y ~ l(x) | id", PANEL, subset="k == 1", keep_singletons=True, **QUICK))
    for at, fit in enumerate(fits):
        fit.to_r_script(tmp_path, f"fit{at}")
    (tmp_path / "all.R").write_text('for (name in list.files(pattern = "^fit.*R$")) source(name, new.env())')
    assert rscript("all.R", cwd=tmp_path).count("Reproduced on") == len(fits)


def test_r_finds_its_own_knots_in_large_data_and_a_saved_fit_keeps_them(tmp_path):
    many = pd.concat(
        [DATA.assign(id=DATA.id + 100 * at, x=DATA.x + at / 7) for at in range(8)], ignore_index=True
    )
    fit = pp.feols("y ~ ns(x, 3) + i(k, keep = 2) | id", as_panel(many), subset="year > 2001")
    assert fit.verification.ok
    assert fit.wald("ns(x, 3)").statistic == fit.wald([f"ns(x, 3){at}" for at in (1, 2, 3)]).statistic
    fit.save(tmp_path / "fit.zip")
    pd.testing.assert_series_equal(pp.load(tmp_path / "fit.zip").predict(DATA), fit.predict(DATA))


def test_the_lasso_selects_a_curve_whole():
    found = pp.lasso_select("y ~ poly(x, 3) + z", PANEL, family="gaussian", **QUICK)
    assert found.selected[0] == "poly(x, 3)" and len(found.selected + found.rejected) == 2


def test_other_spellings_are_the_same_model():
    ours = pp.feols("y ~ np.maximum(x, 0) + np.where(z > 0, 1, w) + np.power(w, 2) + f(x, lead = 2)", PANEL)
    plain = pp.feols("y ~ pmax(x, 0) + ifelse(z > 0, 1, w) + I(w^2) + f(x, 2)", PANEL, **QUICK)
    assert ours.verification.ok
    np.testing.assert_allclose(ours.coef, plain.coef)
    assert pp.glmm("y ~ 1 | id", PANEL, **QUICK).formula == "y ~ (1 | id)"


@pytest.mark.parametrize("feature", ["scale(x)", "poly(x, 2)", "I(scale(x)^2)", "cut(x, 3)", "ns(x, 1)"])
def test_a_comparison_takes_no_constants_from_test_rows(feature):
    with pytest.raises(OptionError, match="test rows"):
        pp.compare(PANEL, "y", features=[feature], models=["ols"], split=pp.TimeSplit(last_train=2005))


@pytest.mark.parametrize(
    ("text", "options", "error", "message"),
    [
        ("y ~ log(poly(x, 2))", {}, FormulaError, "term of its own"),
        ("y ~ poly(treat, 2)", {}, DataError, "distinct values"),
        ("y ~ ns(treat, 4)", {}, FormulaError, "knots="),
        ("y ~ bs(x, df = 10000)", {}, FormulaError, "from 3 to 200"),
        ("y ~ cut(x)", {}, FormulaError, "give the breaks"),
        ("y ~ i(g, keep = 'zz')", {}, FormulaError, "no level 'zz'"),
        ("y ~ i(k, bin = list(a = 1:2, b = 2:3))", {}, FormulaError, "two bins"),
        ("y ~ x", {"subset": "year"}, DataError, "true or false"),
        ("y ~ x", {"subset": "year > 3000"}, DataError, "No row"),
    ],
)
def test_mistakes_are_named(text, options, error, message):
    with pytest.raises(error, match=message):
        pp.feols(text, PANEL, **options, **QUICK)
