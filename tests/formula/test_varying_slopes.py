"""id[year] against fixest, and against the same model written with dummies."""

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import FormulaError, PanelproofWarning, UnsupportedError
from support.direct_r import rscript, run_r
from support.panels import as_panel
from support.random_formulas import simulate

DATA = simulate(1).assign(visits=lambda d: np.random.default_rng(0).poisson(6 * np.exp(0.3 * d.x)))
PANEL = as_panel(DATA)
QUICK = {"engine": "python", "verify": False}
FITS = [
    ("feols", "y ~ x | id[year]"),
    ("feols", "y ~ x + g | id[year, slope] + year"),
    ("feols", "y ~ x | id[[slope]]"),
    ("feols", "y ~ x | id[[slope]] + year"),
    ("feols", "y ~ x | id + region^treat[gappy] + year[[z]]"),
    ("feols", "y ~ x | id[year] | endog ~ inst"),
    ("fepois", "visits ~ x | id[year] + year"),
    ("fepois", "visits ~ x | region[[slope]]"),
]


@pytest.fixture(scope="module")
def in_r():
    lines = ["library(fixest)"]
    for at, (estimator, text) in enumerate(FITS):
        tight = ", glm.tol = 1e-12" if estimator == "fepois" else ""
        lines += [
            f"fit <- {estimator}({text}, d, weights = ~w, cluster = ~id, fixef.tol = 1e-11, fixef.iter = 1e5{tight})",
            f'emit("table{at}", as.matrix(coeftable(fit))); emit("residuals{at}", resid(fit))',
            f'emit("r2{at}", r2(fit, c("r2", "ar2")))',
        ]
    lines.append('emit("effects", do.call(cbind, fixef(feols(y ~ x | id[slope], d))))')
    return run_r("\n".join(lines), d=DATA)


@pytest.mark.parametrize("at", range(len(FITS)))
def test_estimates_errors_and_predictions_are_fixests(at, in_r):
    estimator, text = FITS[at]
    fit = getattr(pp, estimator)(text, PANEL, weights="w", vcov="CR1")
    assert fit.verification.ok, fit.verification
    np.testing.assert_allclose(np.c_[fit.coef, fit.se], in_r[f"table{at}"][:, :2], rtol=2e-6)
    predicted = fit.predict(DATA[fit.used].iloc[::-1]).iloc[::-1]
    np.testing.assert_allclose(DATA[text.split()[0]][fit.used] - predicted, in_r[f"residuals{at}"], atol=1e-5)
    if estimator == "feols" and "endog" not in text:
        np.testing.assert_allclose([fit.r2, fit.statistics()["adjusted R²"]], in_r[f"r2{at}"], rtol=1e-7)


def test_the_slopes_are_fixests_and_are_reported(in_r, tmp_path):
    fit = pp.feols("y ~ x | id[slope]", PANEL)
    effects = fit.fixed_effects()
    np.testing.assert_allclose(np.c_[effects["id"], effects["id[[slope]]"]], in_r["effects"], atol=1e-6)
    assert "id[[slope]]" in str(fit.summary()) and "Slopes of slope by id" in pp.table(fit).to_frame().index
    assert fit.lag_check()["lagged_estimate"].item() == pytest.approx(
        pp.feols("y ~ l(x) | id[slope]", PANEL, **QUICK).coef.item()
    )
    fit.save(tmp_path / "fit.zip")
    pd.testing.assert_series_equal(pp.load(tmp_path / "fit.zip").predict(DATA), fit.predict(DATA))
    with pytest.warns(PanelproofWarning, match="not unique"):
        pp.feols("y ~ x | id[year] + year", PANEL, **QUICK).fixed_effects()


@pytest.mark.filterwarnings("ignore:One cluster alone")
@pytest.mark.parametrize("vcov", ["HC2", "CR2", "CR3"])
def test_leverages_and_the_bootstrap_are_those_of_the_dummies(vcov):
    absorbed = pp.feols("y ~ x | id[year] + g[z]", PANEL, weights="w", vcov=vcov)
    text = "y ~ x + factor(id):I(year - 2004) + g:z | id + g"
    dummies = pp.feols(text, PANEL, weights="w", vcov=vcov, **QUICK)
    assert absorbed.verification.ok, absorbed.verification
    assert absorbed.se["x"] == pytest.approx(dummies.se["x"], rel=1e-8)
    if vcov == "CR2":
        assert absorbed.df["x"] == pytest.approx(dummies.df["x"], rel=1e-8)
        found = pp.wild_bootstrap(absorbed, "x", null=0.8, reps=199, use_fwildclusterboot=False)
        assert found.verification.ok
        assert found.conf_int == pytest.approx(pp.wild_bootstrap(dummies, "x", reps=199).conf_int, rel=1e-6)


def test_the_units_of_a_slope_and_the_order_of_rows_play_no_part():
    plain = pp.feols("y ~ x | id[year] + year", PANEL, vcov="CR1", **QUICK)
    seconds = DATA.assign(stamp=1.7e9 + 60.0 * DATA.year).sample(frac=1, random_state=0)
    moved = pp.feols("y ~ x | id[stamp] + year", as_panel(seconds), vcov="CR1")
    assert moved.verification.ok, moved.verification
    np.testing.assert_allclose([moved.coef, moved.se], [plain.coef, plain.se], rtol=1e-8)


def test_a_slope_that_a_units_rows_do_not_determine_predicts_nothing_new():
    data = DATA.assign(slope=DATA.slope.mask(DATA.id == 1, 0.1))
    fit = pp.feols("y ~ x | id[slope]", as_panel(data), vcov="CR1")
    assert fit.verification.ok and fit.predict(data).notna().all()
    with pytest.warns(PanelproofWarning, match="do not determine"):
        assert fit.predict(data.assign(slope=2.0)).isna().tolist() == (data.id == 1).tolist()


def test_many_levels_on_both_sides_are_solved_by_iteration():
    rng = np.random.default_rng(0)
    n = 9000
    data = pd.DataFrame({"a": rng.integers(0, 700, n), "b": rng.integers(0, 600, n)})
    data[["x", "s", "y"]] = rng.normal(size=(n, 3))
    assert pp.feols("y ~ x | a[s] + b[s]", data, vcov="CR1").verification.ok


def test_scripts_reproduce_them(tmp_path):
    fits = [getattr(pp, name)(text, PANEL, weights="w", vcov="CR1", **QUICK) for name, text in FITS]
    fits += [pp.feols("y ~ x | id[year] + g[z]", PANEL, vcov=v, **QUICK) for v in ("HC3", "CR2", "DK")]
    fits.append(pp.feols("y ~ I(x * 1e9) | id[[slope]]", PANEL, vcov="CR1", **QUICK))
    for at, fit in enumerate(fits):
        fit.to_r_script(tmp_path, f"fit{at}")
    (tmp_path / "all.R").write_text('for (name in list.files(pattern = "^fit.*R$")) source(name, new.env())')
    assert rscript("all.R", cwd=tmp_path).count("Reproduced on") == len(fits)


def test_what_cannot_allow_for_slopes_refuses_them():
    fit = pp.feols("y ~ x | id[year]", PANEL, **QUICK)
    for method in (fit.r2_ladder, fit.vif, fit.mundlak, lambda: fit.with_vcov(ssc="stata")):
        with pytest.raises(UnsupportedError, match=r"(?i)varying slopes"):
            method()
    with pytest.raises(FormulaError, match="varying slopes"):
        pp.lsdv("y ~ x | id[year]", PANEL)
