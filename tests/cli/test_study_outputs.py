import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import docx
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import panelproof as pp
from panelproof.preparing import Prepared, in_two_steps
from panelproof.registry import ESTIMATORS, Estimator
from panelproof.results.cautions import Caution
from panelproof.results.estimates import Estimates
from support.panels import simulate

DATA = 'data = { file = "data.csv", unit = "id", time = "year" }\n'
PLAIN = {"engine": "python", "verify": False, "vcov": "iid"}
OUT = Path("study-results")


def fits(*formulas):
    options = 'engine = "python"\nverify = false\nvcov = "iid"\n'
    return "".join(f'[[fit]]\nformula = "{formula}"\n{options}' for formula in formulas)


@pytest.fixture
def run(command):
    simulate().to_csv("data.csv", index=False)

    def run_study(text, *flags):
        Path("study.toml").write_text(DATA + text)
        return command("run", "study.toml", "--json", *flags)

    return run_study


def test_named_hypotheses_reach_every_output_and_a_second_run_spares_edits(run):
    study = f'r_scripts = true\n{fits("y ~ x", "y ~ x + z")}[table]\nformats = ["tex", "docx"]\n'
    study += 'tests = { Equal = "x = z" }'
    ran = run(study)
    expected = smf.ols("y ~ x + z", simulate()).fit().f_test("x = z")
    assert (ran.status, ran.json["fits"][0]["hypotheses"]) == (0, [])
    saved = pd.read_csv(OUT / "tables/2-fit_2-hypotheses.csv").iloc[0]
    for row in (saved, ran.json["fits"][1]["hypotheses"][0]):
        assert (row["hypothesis"], row["statistic"]) == ("Equal", pytest.approx(expected.fvalue))
    word = " ".join(
        cell.text for row in docx.Document(OUT / "table.docx").tables[0].rows for cell in row.cells
    )
    for text in (word, (OUT / "table.tex").read_text(), (OUT / "report.html").read_text()):
        assert f"{expected.fvalue:,.2f}" in text
    assert {entry.date_time[0] for entry in zipfile.ZipFile(OUT / "table.docx").infolist()} == {1980}
    assert sorted(path.name for path in (OUT / "r").iterdir()) == [
        "fit-1.R",
        "fit-1.csv",
        "fit-2.R",
        "fit-2.csv",
    ]
    assert run(study + "\ndigits = 5").status == 0
    for name in ("table.docx", "table.tex", "r/fit-2.R", "tables/2-fit_2-hypotheses.csv"):
        (OUT / name).write_text("mine")
        assert "has been edited" in run(study, "--check").err
        assert (run(study).status, (OUT / name).read_text()) == (1, "mine")
        (OUT / name).unlink()


def test_heads_and_cells_stay_with_their_fits_when_one_fails(run):
    table = '[table]\nformats = ["md"]\nnames = ["A", "B"]\nrows = { Mine = ["first", "second"] }'
    assert run(fits("y ~ l(x, 30)", "y ~ x") + table).status == 1
    text = (OUT / "table.md").read_text()
    assert re.search(r"\| B +\|", text)
    assert re.search(r"Mine +\| second", text)


def test_a_table_that_fails_loses_no_fit(run):
    ran = run(fits("y ~ x") + '[table]\nformats = ["md"]\nstatistics = ["none"]\ntests = { T = "log(x)" }')
    assert (ran.status, len(ran.json["failures"])) == (1, 2)
    assert (OUT / "tables/1-fit_1-fit.csv").exists()
    assert not (OUT / "table.md").exists()


def test_the_report_says_cautions_and_references_once(run, monkeypatch):
    fit = pp.feols("y ~ x", simulate(), **PLAIN)
    monkeypatch.setattr(type(fit), "_cautions", lambda _: [Caution("Mind the gap.", is_warned=True)])
    study = fits("y ~ x", "y ~ x + z").replace('"iid"', '"HC1"') + 'diagnostics = ["wald"]'
    assert run(study).status == 0
    shown = re.sub(r"<details>.*?</details>", "", (OUT / "report.html").read_text(), flags=re.DOTALL)
    assert shown.count("Mind the gap.") == shown.count("White H (") == 1
    assert shown.index("Mind the gap.") < shown.index("<table") < shown.index("<img") < shown.index("<pre")


@in_two_steps
def several(formula: str, data) -> Prepared[Mapping[str, Estimates]]:
    return lambda: {term: pp.feols(f"{formula} + {term}", data, **PLAIN) for term in ("z", "size")}


def scaled(fit, by: float):
    return replace(fit, coef=fit.coef * by)


def test_a_new_estimator_gives_several_fits_and_follow_ups_with_arguments(run, monkeypatch):
    monkeypatch.setitem(ESTIMATORS, "several", Estimator("several", __name__, follow_ups=("scaled",)))
    monkeypatch.setattr(pp, "scaled", scaled, raising=False)
    study = '[[fit]]\nestimator = "several"\nformula = "y ~ x"\n'
    assert "'by' is missing" in run(study + 'diagnostics = ["scaled"]', "--check").err
    study += 'diagnostics = [{ call = "scaled", by = 2 }, { call = "scaled", by = 3 }]\n'
    ran = run(study + '[table]\nnames = ["A", "B"]')
    assert (ran.status, [fit["name"] for fit in ran.json["fits"]]) == (0, ["Fit 1: z", "Fit 1: size"])
    path = OUT / "tables/1.2-fit_1-scaled_2.csv"
    expected = 3 * smf.ols("y ~ x + size", simulate()).fit().params["x"]
    assert pd.read_csv(path, index_col="term").loc["x", "estimate"] == pytest.approx(expected)
    path.write_text("mine")
    assert "has been edited" in run(study, "--check").err


@pytest.mark.parametrize("hypothesis", ["regionNorth America = x", "region*", "*America", "1e-3 * x = 2"])
def test_the_spelling_check_admits_levels_patterns_and_numbers(run, hypothesis):
    data = simulate()
    data.assign(region=["North America" if z > 0 else "Asia" for z in data["z"]]).to_csv(
        "data.csv", index=False
    )
    assert run(fits("y ~ x + region") + f'[table]\ntests = {{ T = "{hypothesis}" }}').status == 0
