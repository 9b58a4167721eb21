import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag

import panelproof as pp
from panelproof.errors import (
    EstimationError,
    FormulaError,
    LimitError,
    OptionError,
    PanelproofWarning,
    UnsupportedError,
)
from support.direct_r import rscript, run_r
from support.panels import as_panel, simulate
from support.textbook import employment

REFERENCES = json.loads(Path(__file__).with_name("references.json").read_text())
GAPS = pd.read_csv(Path(__file__).with_name("gaps.csv")).rename(columns={"t": "year"})
PYTHON = {"engine": "python", "verify": False}
COLUMN_A = "n ~ l(n, 1:2) + l(w, 0:1) + l(k, 0:2) + l(ys, 0:2)"
MODELS = {
    "ab_table4_a1": (COLUMN_A, {"steps": 1}),
    "ab_table4_a2": (COLUMN_A, {}),
    "ab_table4_b": ("n ~ l(n, 1:2) + l(w, 0:1) + k + l(ys, 0:1)", {"instruments": "l(n, 2:99)"}),
    "ab_xtabond2": ("n ~ l(n, 1:2) + w + k", {"instruments": "l(n, 2:4) + l(w, 1:3)", "time_effects": False}),
    "bb_empluk": (
        "n ~ l(n, 1) + l(w, 0:1) + l(k, 0:1)",
        {"instruments": "l(n, 2:99) + l(w, 2:99) + l(k, 2:99)", "system": True, "steps": 1},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_published_models(name):
    (formula, options), expected = MODELS[name], REFERENCES[name]["results"]
    fit = pp.gmm(formula, employment(), **options)
    assert (fit.verification.ok, fit.n_instruments) == (True, expected["instruments"])
    np.testing.assert_allclose(fit.coef, expected["coefficients"]["estimate"], rtol=1e-6)
    np.testing.assert_allclose(fit.se, expected["coefficients"]["robust_se"], rtol=1e-6)
    for key, test in {"hansen": fit.hansen, "ar1": fit.ar(1), "ar2": fit.ar(2)}.items():
        wanted = expected["tests"][key]
        assert (test.statistic, test.p_value) == pytest.approx((wanted["statistic"], wanted["p_value"]))
        assert test.df == wanted.get("df")


def test_a_lag_that_the_user_built_is_instrumented():
    (formula, options), expected = MODELS["ab_table4_b"], REFERENCES["ab_table4_b"]["results"]
    panel = employment()
    by_firm = panel.data.sort_values(panel.time).groupby(panel.unit)["n"]
    panel, formula = (
        panel.assign(n1=by_firm.shift(), n2=by_firm.shift(2)),
        formula.replace("l(n, 1:2)", "n1 + n2"),
    )
    np.testing.assert_allclose(
        pp.gmm(formula, panel, **options).coef, expected["coefficients"]["estimate"], rtol=1e-6
    )
    with pytest.raises(OptionError, match="cannot be its own instrument"):
        pp.gmm(formula, panel, instruments="l(w, 2:4)")


def test_tables_of_one_step_report_the_two_step_hansen():
    tests = pp.gmm(COLUMN_A, employment(), steps=1, **PYTHON).specification_tests()
    expected = REFERENCES["ab_table4_a2"]["results"]["tests"]["hansen"]["statistic"]
    assert tests.loc["Hansen", "statistic"] == pytest.approx(expected)


def test_gaps_collapsing_and_the_constant_equal_pgmm():
    expected = run_r(
        """
        library(plm)
        d$one <- 1
        report <- function(name, formula, ...) {
          fit <- suppressWarnings(pgmm(formula, d, index = c("id", "year"), model = "twosteps", ...))
          vcov <- suppressWarnings(vcovHC(fit))
          emit(name, c(coef(fit)[1:2], sqrt(diag(vcov))[1:2], mtest(fit, 3, vcov = vcov)$statistic))
        }
        report("plain", y ~ lag(y, 1) + x | lag(y, 2:99))
        report("collapsed", y ~ lag(y, 1) + x | lag(y, 2:99), collapse = TRUE)
        report("system", y ~ lag(y, 1) + x + one | lag(y, 2:99), effect = "individual", transformation = "ld")
        """,
        d=GAPS,
    )
    options = {
        "plain": {},
        "collapsed": {"collapse": True},
        "system": {"system": True, "time_effects": False},
    }
    for name, own in options.items():
        fit = pp.gmm("y ~ l(y) + x", as_panel(GAPS), **own)
        assert fit.verification.ok
        np.testing.assert_allclose(
            [*fit.coef[:2], *fit.se[:2], fit.ar(3).statistic], expected[name], rtol=1e-6
        )


def test_system_gmm_by_the_textbook_where_pgmm_has_other_instruments():
    """Three lags, and instruments from lags 3 and 1, built unit by unit."""
    frame = simulate(units=80, periods=7, missing=0)
    differences = np.diff(np.eye(4), axis=0)
    stacking, rows = np.vstack([differences, np.eye(4)]), []
    for _, unit in frame.groupby("id"):
        y, x = unit.y.to_numpy(), unit.x.to_numpy()
        levels = np.array([[y[t - 1], y[t - 2], y[t - 3], x[t], 1, y[t]] for t in range(3, 7)])
        of_changes = [[y[t - 3], y[t - 4], x[t - 1], x[t - 2]] for t in range(4, 7)]
        of_levels = [[y[t - 2] - y[t - 3], x[t] - x[t - 1], 1] for t in range(3, 7)]
        rows.append((block_diag(of_changes, of_levels), stacking @ levels))

    def solve(covariance, chosen=slice(None)):
        products = sum(z.T @ data for z, data in rows)[chosen]
        square = products.T @ np.linalg.solve(covariance[chosen, chosen], products)
        coef = np.linalg.solve(square[:-1, :-1], square[:-1, -1])
        return coef, square[-1, -1] - coef @ square[:-1, -1]

    first, _ = solve(sum(z.T @ stacking @ stacking.T @ z for z, _ in rows))
    moments = np.array([z.T @ data @ np.r_[-first, 1] for z, data in rows])
    second, hansen = solve(moments.T @ moments)
    options = {"system": True, "collapse": True, "time_effects": False}
    fit = pp.gmm("y ~ l(y, 1:3) + x", as_panel(frame), instruments="l(y, 3:4) + l(x, 1:2)", **options)
    assert fit.verification.ok
    np.testing.assert_allclose([*fit.coef, fit.hansen.statistic], [*second, hansen], rtol=1e-7)
    # Without the level equation's two instruments the model is exactly identified, and its J is zero.
    assert fit.difference_in_hansen.loc["level equation"].tolist()[:2] == pytest.approx([hansen, 2])


@pytest.mark.parametrize("system", [False, True])
def test_a_period_that_everyone_lacks(system, tmp_path):
    fit = pp.gmm("y ~ l(y) + x", as_panel(GAPS[GAPS.year != 5]), system=system)
    assert fit.verification.ok and not fit.collinear
    assert "Reproduced" in rscript(fit.to_r_script(tmp_path))


@pytest.mark.parametrize("system", [False, True])
def test_three_periods(system):
    fit = pp.gmm("y ~ l(y) + x", as_panel(GAPS[GAPS.year <= 3]), system=system)
    assert fit.verification.ok and np.isnan(fit.ar(1).p_value)
    assert np.isnan(fit.hansen.p_value) != system


@pytest.mark.parametrize("system", [False, True])
def test_units_ids_and_row_order_do_not_matter(system):
    frame = employment().data
    other = frame.assign(w=frame.w * 1e5, k=frame.k / 1e7, n=frame.n * 1e3, firm="f" + frame.firm.astype(str))
    fits = [
        pp.gmm(
            "n ~ l(n, 1:2) + w + k",
            pp.Panel(each, "firm", "year"),
            instruments="l(n, 2:4) + l(w, 1:3)",
            system=system,
        )
        for each in (frame, other.sample(frac=1, random_state=0))
    ]
    assert all(fit.verification.ok for fit in fits)
    np.testing.assert_allclose(fits[0].statistic, fits[1].statistic, rtol=1e-7)
    pd.testing.assert_frame_equal(*(fit.specification_tests() for fit in fits))


def test_more_instruments_than_units():
    frame = simulate(units=20, periods=10, missing=0)
    with pytest.warns(PanelproofWarning, match="45 instruments for 20 units"):
        fit, scaled = (
            pp.gmm("y ~ l(y) + x", as_panel(each)) for each in (frame, frame.assign(x=frame.x * 1e5))
        )
    assert fit.verification.ok and np.isnan(fit.hansen.p_value) and fit.difference_in_hansen.empty
    assert fit.se["l(y)"] == pytest.approx(scaled.se["l(y)"])
    with pytest.warns(PanelproofWarning, match="instruments for 20 units"):
        assert np.isnan(pp.gmm("y ~ l(y) + x", as_panel(frame), steps=1, **PYTHON).pvalue["l(y)"])


def test_with_few_units_the_tests_lose_degrees_of_freedom():
    fit = pp.gmm("y ~ l(y) + x", as_panel(simulate(units=40, periods=5, missing=0)), **PYTHON)
    assert (fit.df == 8).all()
    assert any("t(8) in place of t(39)" in caution.text for caution in fit.cautions)


def test_a_crowded_system_has_tests_of_its_instrumented_terms_only_on_request():
    default, named = (
        pp.gmm("y ~ l(y) + x", as_panel(GAPS), system=True, **options, **PYTHON)
        for options in ({}, {"collapse": False})
    )
    assert default.coef.equals(named.coef) and default.pvalue["x"] == named.pvalue["x"]
    assert np.isnan(default.pvalue["l(y)"]) and np.isfinite(named.pvalue["l(y)"])


def test_reports_and_long_run_effects():
    fit = pp.gmm("y ~ l(y) + x", as_panel(GAPS), system=True, **PYTHON)
    for text in (str(fit.summary()), str(pp.table([fit]))):
        assert all(word in text for word in ("Instruments", "Hansen", "level equation", "AR(1)", "AR(2)"))
    lag, slope = fit.coef[:2]
    gradient = np.array([slope / (1 - lag), 1]) / (1 - lag)
    long_run = fit.combine({"x": "x / (1 - `l(y)`)"})
    assert long_run.se["x"] == pytest.approx(np.sqrt(gradient @ fit.vcov.iloc[:2, :2] @ gradient))
    with pytest.raises(UnsupportedError, match="cannot predict"):
        fit.predict()


def test_what_the_time_effects_absorb_is_dropped():
    with pytest.warns(PanelproofWarning, match="Dropped 'year'"):
        assert pp.gmm("y ~ l(y) + year + x", as_panel(GAPS)).verification.ok


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"instruments": "l(y, 1:3)"}, OptionError, "Start from 2"),
        ({"instruments": "l(x, 2:3)"}, OptionError, "its own instrument"),
        ({"instruments": "l(y, 2:3) + x"}, FormulaError, "needs its lags"),
        ({"instruments": "l(y, c(2, 4))"}, FormulaError, "unbroken"),
        ({"steps": 3}, OptionError, "1 or 2"),
        *(
            ({"instruments": "l(y, 20:30)", "engine": on}, EstimationError, "No unit")
            for on in ("r", "python")
        ),
        *(
            ({"instruments": "l(y, 2)", "collapse": True, "engine": on}, EstimationError, "do not identify")
            for on in ("r", "python")
        ),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        pp.gmm("y ~ l(y, 1:2) + x", as_panel(GAPS), **options)


def test_a_long_panel_is_refused_quickly():
    with pytest.raises(LimitError, match="collapse=True"):
        pp.gmm("y ~ l(y)", as_panel(simulate(units=5, periods=100)))
