"""The scripts run under plain Rscript, and their own last step compares R's numbers with the fit's."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.errors import OptionError, PanelproofError, UnsupportedError
from panelproof.estimators.bayes.fit import Posterior
from panelproof.estimators.linear.records import COVARIANCES
from panelproof.report.r_script import HELPERS, write_r_script
from panelproof.report.r_script.shared import reported_facts
from panelproof.results.script import Script
from support import load_case
from support.direct_r import rscript, run_r
from support.panels import as_panel, simulate
from support.random_specs import random_spec

pytestmark = pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")

# Fitted in Python, the numbers that a script checks owe nothing to R.
IN_PYTHON = {"engine": "python", "verify": False}
TERMS = "`<script>` + l(`=1+1`) + log(`50%_a&b`) + g"
WEIGHTS = 'w\nstop("run")'


def reproduces(fit, folder):
    printed = rscript(fit.to_r_script(folder))
    assert f"Reproduced on {fit.nobs} rows" in printed
    return printed


def all_reproduce(fits, folder):
    """As `reproduces`, in one R process."""
    for at, fit in enumerate(fits):
        fit.to_r_script(folder, f"fit{at}")
    driver = 'for (name in list.files(pattern = "^fit.*R$")) { message(name); source(name, new.env()) }'
    (folder / "all.R").write_text(driver)
    assert rscript("all.R", cwd=folder).count("Reproduced on") == len(fits)


@pytest.mark.parametrize("vcov", COVARIANCES)
def test_every_covariance(awkward, tmp_path, vcov):
    fit = pp.feols(f"y ~ {TERMS} | id + year", awkward, vcov=vcov, weights=WEIGHTS, **IN_PYTHON)
    printed = reproduces(fit, tmp_path / "a folder")
    row = next(line.split() for line in printed.splitlines() if line.strip().startswith("`<script>`"))
    expected = fit.tidy().loc[0, ["estimate", "std_error", "p_value"]].tolist()
    assert [float(row[at]) for at in (1, 2, 4)] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("estimator", "formula"),
    [
        (pp.feols, f"y ~ {TERMS} | id | endog ~ inst + inst2"),
        (pp.fepois, f"count ~ {TERMS} + offset(inst) | id"),
        (pp.lsdv, f"y ~ {TERMS} | id + year"),
    ],
)
def test_every_linear_estimator_with_every_covariance(awkward, tmp_path, estimator, formula):
    fit = estimator(formula, awkward, **IN_PYTHON)
    conventions = [
        fit.with_vcov(cluster=["id", "year"], ssc=ssc) for ssc in ("fixest", "lsdv", "linearmodels")
    ]
    all_reproduce([*map(fit.with_vcov, COVARIANCES), *conventions], tmp_path)


def test_random_specifications_in_awkward_units(tmp_path):
    fits = []
    for estimator, formula, panel, options in map(random_spec, range(40)):
        try:
            fits.append(estimator(formula, panel, **options, **IN_PYTHON))
        except PanelproofError:
            continue
    fits = [fit for fit in fits if fit.keys]
    assert len(fits) > 30
    all_reproduce(fits, tmp_path)


def test_variances_of_zero(tmp_path):
    panel = as_panel(simulate(12, 5, seed=1).eval("exact = 2 * x + id"))
    exact = pp.feols("exact ~ x + z | id", panel, **IN_PYTHON)
    estimator, formula, small, options = random_spec(692)
    saturated = estimator(formula, small, **options, **IN_PYTHON)
    assert saturated.estimate.sums["residual"] < 1e-20
    all_reproduce([saturated, *map(exact.with_vcov, COVARIANCES)], tmp_path)
    with pytest.raises(AssertionError, match="NOT reproduced: estimates differ"):
        rscript(replace(exact, coef=exact.coef + 1e-8).to_r_script(tmp_path))


def test_the_reference_cases(tmp_path):
    fits = []
    for name in (
        "twoway-not-psd",
        "tiny-regressor",
        "absorbed-regressor",
        "singleton-chain",
        "lag-gaps",
        "cluster-missing",
        "gee-ar1-gaps",
        "gee-unsorted-text-ids",
    ):
        case, frame = load_case(name)
        fitter, panel = getattr(pp, case["model"]), pp.Panel(frame, **case["panel"])
        fits.append(fitter(case["formula"], panel, **case.get("options", {}), **IN_PYTHON))
    assert fits[0].details.repaired
    all_reproduce(fits, tmp_path)


def test_expressions_dates_and_a_categoricals_order(tmp_path):
    frame = simulate(20, 8, seed=4)
    frame["g"] = pd.Categorical(frame.g, ["c", "a", "b"])
    frame["year"] = pd.PeriodIndex([pd.Period("2001Q1") + (year - 2001) for year in frame.year])
    formulas = [
        "d(y) ~ g + f(x, 2) + I(-z^2 / (1 + size)) | id",
        "I(y > 0) ~ l(g) + I(region %in% c('east', 'West') & !flag) + I(g != 'a'):x + log(size, 2)",
        "y ~ 0 + g + i(region, x, ref = 'east') + interaction(flag, region)",
        "y ~ x | region^year | endog ~ i(g, inst) + flag:inst2",
    ]
    fits = [pp.feols(formula, as_panel(frame), **IN_PYTHON) for formula in formulas]
    assert list(fits[0].coef.index[:2]) == ["ga", "gb"]
    all_reproduce([*fits, pp.feols("y ~ x", frame, weights=frame.w.to_numpy(), **IN_PYTHON)], tmp_path)


def test_columns_named_as_r_or_the_script_name_things(tmp_path):
    names = [
        "data",
        "n",
        "w",
        "c",
        "l",
        "i",
        "if",
        "T",
        "basis",
        "X",
        "formula",
        "fit",
        "zcor",
        "period",
        "é",
        "e",
    ]
    frame = simulate(30, 5, seed=7)
    frame[names] = np.random.default_rng(0).uniform(1, 2, (len(frame), len(names)))
    terms, panel = " + ".join(f"`{name}`" for name in names), as_panel(frame)
    fits = [
        pp.feols(f"y ~ {terms} + l(x) | id", panel, weights="n", vcov="NW", **IN_PYTHON),
        pp.lsdv(f"y ~ {terms} | id", panel, weights="data", **IN_PYTHON),
        pp.gee(f"y ~ {terms}", panel, corstr="ar1", **IN_PYTHON),
    ]
    all_reproduce(fits, tmp_path)


@pytest.fixture(scope="module")
def subjects():
    frame, rng = simulate(40, 5, seed=6), np.random.default_rng(0)
    effect = rng.normal(size=41)[frame.id]
    wins = rng.binomial(6, 1 / (1 + np.exp(-effect)))
    visits = rng.poisson(np.exp(1 + 0.5 * effect) * rng.gamma(2, 0.5, len(frame)))
    frame = frame.assign(
        wins=wins, losses=6 - wins, visits=visits, y=frame.y + effect * frame.z, id=frame.id + 2**60
    )
    return as_panel(frame.rename(columns={"x": "<script>"}).sample(frac=1, random_state=0))


def test_gee_with_every_correlation_and_covariance(subjects, tmp_path):
    outcomes = {
        "gaussian": "I(y * 1e9)",
        "binomial": "cbind(wins, losses)",
        "poisson": "visits",
        "gamma": "size",
    }
    fits = [
        pp.gee(
            f"{y} ~ `<script>` + g",
            subjects,
            family=family,
            corstr=corstr,
            vcov=vcov,
            weights="w",
            precision_weights=True,
            **IN_PYTHON,
        )
        for (family, y), corstr in zip(
            outcomes.items(), ["ar1", "exchangeable", "independence", "unstructured"], strict=True
        )
        for vcov in ("robust", "bias-corrected", "model")
    ]
    reproduces(fits[0], tmp_path / "alone")
    all_reproduce(fits, tmp_path)


def test_mixed_models_in_every_family(subjects, tmp_path):
    models = [
        ("y ~ `<script>` + g + (1 + z | id)", {}),
        ("y ~ year + (z || id)", {"reml": False}),
        ("cbind(wins, losses) ~ `<script>` + (1 | id)", {"family": "binomial"}),
        ("visits ~ l(z) + (1 | region/id)", {"family": "poisson", "offset": "log(w)"}),
        ("visits ~ z + (1 | id)", {"family": "negative_binomial"}),
        ("count ~ `<script>` + z + (1 | id) + (1 | year)", {"family": "poisson"}),
    ]
    fits = [pp.glmm(formula, subjects, **options, **IN_PYTHON) for formula, options in models]
    assert fits[-1].singular and np.isfinite(fits[-2].size) and fits[-2].nagq > 1
    all_reproduce(fits, tmp_path)


def test_the_script_stops_where_numbers_differ(awkward_fit, tmp_path):
    wrong = {
        "estimates": {"coef": awkward_fit.coef * 1.0001},
        "std_errors": {"vcov": awkward_fit.vcov * 1.0001},
    }
    for name, changes in wrong.items():
        with pytest.raises(AssertionError, match=f"NOT reproduced: {name} differ"):
            rscript(replace(awkward_fit, **changes).to_r_script(tmp_path))


def test_the_files_hold_only_what_is_needed_and_only_as_text(awkward, tmp_path):
    script = pp.feols(f"y ~ {TERMS} | id", awkward, weights=WEIGHTS, vcov="CR1", **IN_PYTHON).to_r_script(
        tmp_path
    )
    data = pd.read_csv(tmp_path / "replicate.csv", dtype=str, keep_default_na=False)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["replicate.R", "replicate.csv"]
    assert len(data.columns) == 9 and all(name.isidentifier() for name in data.columns)
    assert set(data.id) == set(awkward.data.id.astype(str))
    assert not data.g.str.startswith("=").any()
    text = script.read_text(encoding="ascii")
    assert "feols(" in text and "source(" not in text
    assert "row_before <- function" in text and "sandwich_parts" not in text
    assert all(line.startswith("#") for line in text.splitlines() if 'stop("run' in line)


@pytest.mark.parametrize("name", ["replicate.R", "replicate.csv"])
def test_only_its_own_unedited_files_are_replaced(awkward, awkward_fit, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(PanelproofError, match="was not written by panelproof"):
        awkward_fit.to_r_script(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    (tmp_path / name).unlink()
    awkward_fit.to_r_script(tmp_path)
    assert "y ~ inst" in pp.feols("y ~ inst", awkward, **IN_PYTHON).to_r_script(tmp_path).read_text()
    edited = (tmp_path / name).read_bytes() + b"# my note\n"
    (tmp_path / name).write_bytes(edited)
    with pytest.raises(PanelproofError, match="has been edited"):
        awkward_fit.to_r_script(tmp_path)
    assert (tmp_path / name).read_bytes() == edited


def test_the_files_of_the_first_release_are_kept_when_replaced(awkward_fit, tmp_path):
    seal = "# panelproof replaces this script and its data only while they match: 0123 4567\n"
    old = {"replicate.R": f"# my note\n{seal}", "replicate.csv": "y\n1\n"}
    for name, text in old.items():
        (tmp_path / name).write_text(text)
    with pytest.warns(pp.PanelproofWarning, match="kept in"):
        assert "feols(" in awkward_fit.to_r_script(tmp_path).read_text()
    assert {path.name: path.read_text() for path in tmp_path.glob("earlier-*/*")} == old


def test_a_result_with_no_model_supplies_its_own_script(tmp_path):
    frame = pd.DataFrame({"y": [1.0, 4.0, 2.0, 9.0, 3.0], "id": list("abcde")})
    mean = SimpleNamespace(
        title="A mean",
        covariance="iid",
        provenance="hand",
        nobs=None,
        coef=pd.Series({"mean": frame.y.mean()}),
        vcov=pd.DataFrame([[frame.y.var() / 5]]),
        df=pd.Series([4.0]),
        statistic=pd.Series([np.nan]),
    )
    template = tmp_path / "mean.R.jinja"
    template.write_text(
        '{% extends "base.R.jinja" %}{% block model %}\n'
        "n <- nrow(data); estimate <- mean(data$y); V <- matrix(var(data$y) / n); df <- n - 1\n{% endblock %}"
    )
    script = Script(template, reported_facts(mean, "y", 1e-12), frame)
    *_, row, verdict = rscript(write_r_script(script, tmp_path)).splitlines()
    assert verdict.startswith("Reproduced on 5 rows")
    assert row.split()[-1] == "NA"  # a p-value that the result withholds


@pytest.mark.parametrize("slopes", [False, True])
def test_the_helpers_define_each_name_once_and_use_no_unknown_one(slopes):
    files = [path for path in HELPERS.glob("*.R") if path.stem not in ("slopes", "grid")]
    files += [HELPERS / "../mixed/mixed_clusters.R", *[HELPERS / "slopes.R"] * slopes]
    found = run_r(f"""
        files <- c({", ".join(json.dumps(str(path)) for path in files)})
        code <- new.env()
        for (file in files) sys.source(file, code)
        names <- unlist(lapply(files, function(file) sapply(parse(file), function(line) as.character(line[[2]]))))
        emit("twice", names[duplicated(names)])
        emit("faults", capture.output(codetools::checkUsageEnv(code)))
        emit("names", names)""")
    assert "read_data" in found.pop("names")
    if slopes:  # that file replaces three functions, and no others
        assert found.pop("twice") == ["net_of", "basis_with_dummies", "leverage_covariance"]
    assert [line for lines in found.values() for line in lines if line] == []


def test_names_and_refusals(awkward, awkward_fit, tmp_path):
    assert awkward_fit.to_r_script(tmp_path / "table 2.R") == tmp_path / "table 2.R"
    with pytest.raises(OptionError, match="plain file name"):
        awkward_fit.to_r_script(tmp_path, '../a"b')
    with pytest.raises(UnsupportedError, match="no coefficient"):
        pp.feols("y ~ 1 | id", awkward, **IN_PYTHON).to_r_script(tmp_path)
    with pytest.raises(UnsupportedError, match="posterior"):
        object.__new__(Posterior).to_r_script(tmp_path)  # refused whatever it holds, so none is sampled
