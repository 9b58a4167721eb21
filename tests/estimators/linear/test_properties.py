"""What must not change a result, and the inputs that trip other packages."""

import pickle
from decimal import Decimal
from fractions import Fraction
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.sparse.linalg import lsmr

import panelproof as pp
from panelproof.errors import DataError, EstimationError, LimitError
from support.panels import ENGINES, as_panel, simulate
from support.random_specs import outcome

DATA = simulate(seed=8)
MODELS = [
    (pp.feols, "y ~ x + l(z) + g | id + year"),
    (pp.feols, "y ~ x | id | endog ~ inst"),
    (pp.fepois, "count ~ x + d(z) | id"),
]
CHANGES = {
    "row order": lambda d: d.sample(frac=1, random_state=1),
    "repeated index": lambda d: d.set_axis([0] * len(d)),
    "text ids": lambda d: d.assign(id="é " + d.id.astype(str)),
    "huge ids": lambda d: d.assign(id=d.id + 2**60),
    "categorical ids with unused levels": lambda d: d.assign(
        id=pd.Categorical(d.id, categories=range(99, -1, -1))
    ),
    "dates": lambda d: d.assign(year=pd.to_datetime(d.year.astype(str))),
    "quarters": lambda d: d.assign(year=[f"{y // 4}Q{y % 4 + 1}" for y in d.year + 6000]),
    "every fifth year": lambda d: d.assign(year=d.year * 5),
    "nullable types": lambda d: d.convert_dtypes(),
    "Arrow types": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "decimals": lambda d: d.assign(x=d.x.map(Decimal)),
    "Polars": pl.from_pandas,
    "Arrow": pa.Table.from_pandas,
    "rows of zero weight": lambda d: pd.concat([d, d[d.id == 1].assign(id=99, w=0.0, g="A")]),
    "the weights' units": lambda d: d.assign(w=d.w * 1e-12),
}
both_engines = pytest.mark.parametrize("engine", ENGINES)


def verified_once(engine):
    """Verification runs both engines, so one of a test's two cases is enough for it."""
    return {"engine": engine, "verify": engine == "r"}


def weighted_table(estimator, formula, engine, data):
    return estimator(formula, as_panel(data), weights="w", **verified_once(engine)).tidy()


@cache
def unchanged_table(estimator, formula, engine):
    return weighted_table(estimator, formula, engine, DATA)


@both_engines
@pytest.mark.parametrize("change", CHANGES)
def test_results_do_not_depend_on(change, engine):
    for model in MODELS:
        after = weighted_table(*model, engine, CHANGES[change](DATA))
        pd.testing.assert_frame_equal(unchanged_table(*model, engine), after, rtol=1e-7, atol=0)


@both_engines
@pytest.mark.parametrize(("scale", "shift"), [(1e-14, 0), (1e14, 0), (1, 1e6)])
def test_units_change_only_the_coefficient(engine, scale, shift):
    for estimator, formula in MODELS:
        changed = DATA.assign(x=DATA.x * scale + shift, y=DATA.y / scale + shift, count=DATA["count"] * scale)
        before, after = (estimator(formula, as_panel(d), **verified_once(engine)) for d in (DATA, changed))
        np.testing.assert_allclose(after.statistic, before.statistic, rtol=1e-7)


@both_engines
def test_a_raw_cubic_in_years_matches_exact_arithmetic(engine):
    data = simulate(5, 30, missing=0)
    fit = pp.feols("y ~ year + I(year^2) + I(year^3) | id", as_panel(data), engine=engine)
    centred = np.polyfit(data.year - 2015, data.y, 3)
    linear = float(
        sum(Fraction(c) * k for c, k in zip(centred[:3], (3 * 2015**2, -2 * 2015, 1), strict=True))
    )
    assert [fit.coef["I(year^3)"], fit.coef["year"]] == pytest.approx([centred[0], linear], rel=1e-7)


@both_engines
def test_three_large_effects_on_a_sparse_graph(engine):
    rng = np.random.default_rng(0)
    worker = np.repeat(np.arange(4000), 4)
    firm = (worker // 3 + (rng.random(len(worker)) < 0.3) * rng.integers(-5, 6, len(worker))) % 1300
    data = pd.DataFrame({"worker": worker, "firm": firm, "job": rng.integers(0, 60, len(worker))})
    data["x"] = rng.normal(size=len(data)) + np.sin(firm)
    data["absorbed"] = rng.normal(size=4000)[worker] + rng.normal(size=1300)[firm]
    data["y"] = data.x + np.cos(firm) + rng.normal(size=len(data))
    with pytest.warns(pp.PanelproofWarning, match="'absorbed'"):
        fit = pp.feols("y ~ x + absorbed | worker + firm + job", data, **verified_once(engine))
    rows = np.arange(len(data))
    effects = sparse.hstack(
        [sparse.csr_array((np.ones(len(data)), (rows, data[c]))) for c in ("worker", "firm", "job")]
    )
    effects = effects @ sparse.diags_array(1 / np.sqrt(effects.sum(axis=0).clip(min=1)))
    x = data.x - effects @ lsmr(effects, data.x, atol=1e-13, btol=1e-13, maxiter=10**5)[0]
    assert fit.coef["x"] == pytest.approx(x @ data.y / (x @ x), rel=1e-8)
    assert fit.verification.ok == (engine == "r")


@both_engines
@pytest.mark.parametrize(
    "name", ["a b", "a:b", "a^b", "x.[1]", "é`\\", "if", "v0002_", "l(x)", "system('touch hacked')", "a\0b"]
)
def test_any_column_name(engine, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    quoted = "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
    expected = pp.feols("y ~ x + z | id", DATA, engine=engine)
    fit = pp.feols(f"y ~ {quoted} + z | id", DATA.rename(columns={"x": name}), engine=engine)
    as_effect = pp.feols(f"y ~ x + z | {quoted}", DATA.rename(columns={"id": name}), engine=engine)
    assert list(fit.coef.index) == [name if name == "v0002_" else quoted, "z"]
    np.testing.assert_allclose([fit.se, as_effect.se], [expected.se] * 2)
    assert fit.wald(f"{quoted} = 0").p_value == pytest.approx(expected.pvalue["x"])
    assert not list(tmp_path.iterdir())


@both_engines
def test_dropped_rows_are_counted_by_reason_and_emptied_levels_are_no_baseline(engine):
    data = simulate(missing=0)
    data.loc[data.g == "a", "y"] = np.nan
    data.loc[data.index[data.g == "b"][:3], "size"] = [0, -1, np.nan]
    with pytest.warns(pp.PanelproofWarning, match="2 rows where log"):
        fit = pp.feols("y ~ log(size) + g", as_panel(data), engine=engine)
    assert fit.dropped == {
        "missing y": (data.g == "a").sum(),
        "missing log(size)": 1,
        "not finite: log(size)": 2,
    }
    assert list(fit.coef.index) == ["(Intercept)", "log(size)", "gc"]
    assert "2 not finite: log(size)" in fit.summary()


def test_default_clusters():
    assert "clustered by id (14)" in pp.feols("y ~ x | year", as_panel(DATA)).covariance
    assert "clustered by year (7)" in pp.feols("y ~ x | year + id", DATA).covariance
    assert pp.feols("y ~ x", DATA).covariance.startswith("HC1")


@both_engines
@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("y ~ l(x, 40)", {}, EstimationError, r"No rows are left.*missing l\(x, 40\)"),
        ("y ~ x", {"weights": "z"}, DataError, "weights z hold negative"),
        ("y ~ x", {"cluster": "one"}, EstimationError, "one has one cluster"),
        ("one ~ x", {}, EstimationError, "constant"),
        ("year ~ x | year", {}, EstimationError, "does not vary"),
        ("y ~ x | id | endog + z ~ inst", {}, EstimationError, "not identified"),
        ("y ~ x | id | endog ~ I(2 * x)", {}, EstimationError, "not identified"),
        ("y ~ factor(x):factor(z)", {}, LimitError, "5,000 columns"),
        ("l(y) ~ C(year, ref = 2001)", {}, EstimationError, "reference level of C"),
    ],
)
def test_refusals_name_the_users_columns(engine, formula, options, error, message):
    with pytest.raises(error, match=message):
        pp.feols(formula, as_panel(DATA.assign(one=1)), engine=engine, **options)


def test_a_pickled_fit_works_and_holds_only_its_own_columns():
    fit = pp.feols("y ~ x + l(z) | id + year", as_panel(DATA.assign(patient="Confidential")))
    saved = pickle.dumps(fit)
    assert b"Confidential" not in saved
    loaded = pickle.loads(saved)
    pd.testing.assert_frame_equal(loaded.with_vcov("CR3").tidy(), fit.with_vcov("CR3").tidy())
    pd.testing.assert_series_equal(loaded.predict(DATA[fit.used]), fit.predict(DATA[fit.used]))


def test_later_edits_to_the_data_do_not_reach_a_fit():
    data = DATA.copy()
    expected = pp.feols("y ~ x | id", DATA).with_vcov("CR3").se
    fit = pp.feols("y ~ x | id", data, engine="python", verify=False)
    fit.model.cache.clear()
    data.loc[:, "x"] = 0.0
    np.testing.assert_allclose(fit.with_vcov("CR3").se, expected)


def test_notebook_display_keeps_text_as_text():
    fit = pp.feols("y ~ `<script>` | `<b>`", DATA.rename(columns={"x": "<script>", "id": "<b>"}))
    shown = fit._repr_html_()
    assert "&lt;script&gt;" in shown
    assert "<script>" not in shown


@pytest.mark.parametrize("seed", [*range(80), 545, 585, 669, 963, 1067, 1286, 1319, 1463, 2512, 5181])
def test_random_specifications_agree(seed):
    assert outcome(seed) in ("verified", "refused")


def test_a_panels_value_labels_reach_its_tables():
    data = DATA.assign(sex=DATA.flag + 1)
    panel = pp.Panel(data, "id", "year", value_labels={"sex": {1: "Male", 2: "Female"}})
    assert "Female" in pp.table([pp.feols("y ~ factor(sex) | id", panel)]).to_markdown()
