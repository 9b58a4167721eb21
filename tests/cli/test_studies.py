import csv
import json
import random
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import panelproof as pp
from panelproof.engines.r import client
from panelproof.errors import warn
from panelproof.predict.running.runner import Runner
from panelproof.preparing import in_two_steps, prepare
from panelproof.registry import Estimator
from panelproof.results.cautions import Caution
from panelproof.study.plan import read_study
from panelproof.study.running import prepare_study
from support import absent, load_case
from support.panels import simulate

STUDY = """
title = "A <b>study</b>"
[data]
file = "data.csv"
unit = "id"
time = "year"
derive = { twice = "2 * x" }
keep = "year > 2001"
[[fit]]
formula = "y ~ twice + z | id + year"
vcov = "CR1"
bootstrap = { reps = 999 }
diagnostics = ["vif", "wald"]
[[fit]]
estimator = "gee"
formula = "count ~ x"
family = "poisson"
[table]
digits = 2
formats = ["md"]
rows = { Controls = ["Yes", "No"] }
tests = { Equal = "twice = z" }
[[compare]]
target = "y"
features = ["x"]
models = ["persistence", "ols"]
split = { kind = "time", last_train = 2005 }
"""


def write(study=STUDY, data=None):
    (simulate() if data is None else data).to_csv("data.csv", index=False)
    Path("study.toml").write_text(study, encoding="utf-8")
    return "study.toml"


def test_the_demo(command):
    ran = command("demo", "--out", "out", "--json")
    assert ran.status == 0
    assert [fit["verification"]["ok"] for fit in ran.json["fits"]] == [True, True]
    data = pp.datasets.load("gapminder").data.pivot(
        index="year", columns="country", values="infant_mortality"
    )
    by_hand = ((data.loc[2007:2011] - data.loc[2006]).stack() ** 2).mean() ** 0.5
    scores = {row["model"]: row["rmse"] for row in ran.json["comparisons"][0]["scores"]}
    assert scores["persistence"] == pytest.approx(by_hand)
    page = Path("out/report.html").read_text()
    assert page.count("data:image/png") >= 5
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_joined_files_give_the_reference_numbers(command):
    case, data = load_case("singleton-chain")
    data[["id", "year", "z"]].to_csv("more.csv", index=False)
    keys = 'unit = "id"\ntime = "year"'
    study = f'[data]\nfile = "data.csv"\n{keys}\n[[data.join]]\nfile = "more.csv"\n{keys}\n'
    study += f'[[fit]]\nvcov = "CR1"\nformula = "{case["formula"]}"'
    assert command("run", write(study, data.drop(columns="z"))).status == 0
    saved = pd.read_csv("study-results/tables/1-fit_1-fit.csv", index_col="term")
    assert saved["std_error"].to_dict() == pytest.approx(case["expect"]["se"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("vcov =", "vcvo =", r"In \[\[fit\]\] number 1: there is no key 'vcvo'. Did you mean 'vcov'"),
        ("[[compare]]", "[[compair]]", "Did you mean 'compare'"),
        ("reps =", "rep =", "bootstrap of .*Did you mean 'reps'"),
        ("reps = 999", "reps = 0", "reps=0"),
        ("reps = 999", 'reps = "999"', "must be a whole number"),
        ("last_train", "lasttrain", "Did you mean 'last_train'"),
        ('target = "y"', "", "'target' is missing"),
        ('"poisson"', '"poison"', r"number 2: family='poison'"),
        ('"count ~ x"', '"cuont ~ x"', "number 2: .*Did you mean 'count'"),
        ('"ols"]', '"osl"]', r"In \[\[compare\]\] number 1: .*osl"),
        ('["x"]', '["xx"]', "Did you mean 'x'"),
        ("digits = 2", "digit = 2", r"In \[table\]: .*Did you mean 'digits'"),
        ("digits = 2", "digits = 99", "from 0 to 15"),
        ('"md"', '"pdf"', "formats='pdf'"),
        ('["Yes", "No"]', '["Yes"]', "has 1 cell"),
        ("twice = z", "twise = z", "Did you mean 'twice'"),
        ('"wald"', '{ call = "lag_check", step = 2 }', "Did you mean 'steps'"),
        ("2005", "2050", r"In \[\[compare\]\]"),
        ("year > 2001", "year", "must be a condition"),
        ('"wald"', '"rank_terms"', "feols has no diagnostic"),
        ('"A <b>study</b>"', "“A study”", "not valid TOML.*straight quotes"),
        ('"data.csv"', '"$NO_SUCH_FOLDER/data.csv"', "environment variable"),
        ('"A <b>study</b>"', "[" * 2000 + "]" * 2000, "nests over"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_are_found_before_any_long_work(command, monkeypatch, old, new, message):
    monkeypatch.setattr(client, "call", lambda *_: pytest.fail("R was called"))
    monkeypatch.setattr(Runner, "run", lambda *_: pytest.fail("a model was fitted"))
    assert command("run", write(), "--check").status == 0
    ran = command("run", write(STUDY.replace(old, new)))
    assert ran.status == 1
    assert re.search(message, ran.err)


@pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")
def test_fuzzed_study_files_give_only_our_errors(command):
    path, rng = Path(write()), random.Random(0)
    values = [
        "0",
        "-1",
        "1e99",
        "nan",
        "2.5",
        "true",
        '""',
        '"x"',
        '"\\u0000"',
        "[]",
        "[1]",
        '["x"]',
        '[["x"]]',
        "{}",
        "{ a = 1 }",
        "[{}]",
        "2001-01-01",
    ]
    keys = [
        "name",
        "keep",
        "step",
        "where",
        "cluster",
        "weights",
        "lag",
        "history",
        "known",
        "seed",
        "n_jobs",
        "join",
        "complete",
        "labels",
        "offset",
        "explain",
        "trim",
    ]
    for _ in range(400):
        lines = STUDY.splitlines()
        at = rng.randrange(1, len(lines))
        change = rng.randrange(4)
        if change == 0:
            del lines[at]
        elif change == 1:
            lines.insert(at, f"{rng.choice(keys)} = {rng.choice(values)}")
        else:
            start = rng.choice([found.end() for found in re.finditer("= ", lines[at])] or [0])
            lines[at] = lines[at][:start] + rng.choice(values) + " }" * ("{" in lines[at][:start])
        path.write_text("\n".join(lines))
        try:
            prepare_study(read_study(path))
        except pp.PanelproofError:
            continue
        except Exception as error:
            pytest.fail(f"{error!r} from {set(lines) - set(STUDY.splitlines())}")


def test_a_part_that_fails_keeps_the_others(command):
    ran = command("run", write(STUDY.replace("count ~ x", "count ~ l(x, 30)")), "--json")
    assert ran.status == 1
    assert "No rows are left" in ran.json["fits"][1]["failures"][0]
    assert Path("study-results/tables/3-comparison_1-scores.csv").exists()
    assert "No rows are left" in Path("study-results/report.html").read_text()


def test_only_an_earlier_runs_files_are_replaced(command):
    short = STUDY.split("[[fit]]\nestimator")[0]
    Path("report.html").write_text("mine")
    assert command("run", write(short), "--out", ".").status == 1
    assert Path("report.html").read_text() == "mine"
    assert command("run", "study.toml").status == 0
    Path("study-results/tables/notes.csv").write_text("mine")
    assert command("run", write(short.replace('"vif", ', ""))).status == 0
    assert {path.stem for path in Path("study-results/tables").iterdir()} == {
        "notes",
        "1-fit_1-fit",
        "1-fit_1-bootstrap",
        "1-fit_1-wald",
    }


SHORT = STUDY.split("vcov =")[0] + 'engine = "python"\nverify = false\n'


@pytest.mark.parametrize("name", ["report.html", "tables/1-fit_1-fit.csv"])
def test_an_edited_file_is_never_overwritten(command, name):
    assert command("run", write(SHORT)).status == 0
    edited = Path("study-results", name)
    edited.write_text("mine")
    ran = command("run", "study.toml")
    assert (ran.status, edited.read_text()) == (1, "mine")
    assert "has been edited" in ran.err
    kept = edited.rename(edited.with_stem(f"{edited.stem}-mine"))
    assert (command("run", "study.toml").status, kept.read_text()) == (0, "mine")


def test_a_folder_of_the_first_release_stays_usable_and_loses_nothing(command):
    Path("out").mkdir()
    Path("out/.panelproof-files").write_text("report.html\ntables/1-gone-fit.csv")
    Path("out/report.html").write_text("perhaps edited")
    assert [command("run", write(SHORT), "--out", "out").status for _ in range(2)] == [0, 0]
    assert [path.read_text() for path in Path("out").glob("earlier-*/*")] == ["perhaps edited"]


def test_a_part_is_prepared_once_and_its_warnings_reach_the_report(command, monkeypatch):
    prepared, feols = [], pp.feols

    @in_two_steps
    def warning_feols(formula, data, engine, verify):
        prepared.append(formula)
        warn("Said while preparing.")
        return prepare(feols, formula, data, engine=engine, verify=verify)

    monkeypatch.setattr(Estimator, "load", lambda _: warning_feols)
    assert command("run", write(SHORT)).status == 0
    assert len(prepared) == 1
    assert "Said while preparing." in Path("study-results/report.html").read_text()


def test_a_fit_that_did_not_converge_exits_with_3_and_says_so_everywhere(command, monkeypatch):
    cautions = [Caution("It did not converge.", failure="not converged"), Caution("On {terms}.", ("z",))]
    monkeypatch.setattr(
        type(pp.feols("y ~ x", simulate(), engine="python", verify=False, vcov="iid")),
        "_cautions",
        lambda _: cautions,
    )
    ran = command("run", write(SHORT + 'diagnostics = ["wald"]'), "--json")
    assert ran.status == 3
    assert ran.json["fits"][0]["cautions"][0]["is_failure"]
    fit, wald = (pd.read_csv(f"study-results/tables/1-fit_1-{what}.csv") for what in ("fit", "wald"))
    assert fit["cautions"].str.startswith("It did not converge.").all()
    assert list(fit["cautions"].str.contains("On 'z'.")) == [False, True]
    assert wald["cautions"].item().startswith("It did not converge. On 'z'.")
    assert command("fit", "data.csv", "y ~ z", "--unit", "id", "--time", "year").status == 3


def test_awkward_names_stay_text_in_a_real_browser_and_in_the_tables(command):
    names = {"x": "<script>document.title='run'</script>", "z": "=1+1", "size": "50%_a&b $x$"}
    data = simulate().rename(columns=names).assign(id=lambda d: "=cmd" + d.id.astype(str))
    study = f"""
        title = "A <b>study</b>"
        data = {{ file = "data.csv", unit = "id", time = "year" }}
        [[fit]]
        name = "../../<i>"
        formula = {json.dumps("y ~ " + " + ".join(f"`{name}`" for name in names.values()) + " | id")}
        bootstrap = true
        diagnostics = ["vif", "influence", "mundlak", "lag_check", "r2_ladder"]
        [[compare]]
        target = "y"
        features = {json.dumps(list(names.values()))}
        models = ["persistence", "ols"]
        split = {{ kind = "time", last_train = 2005 }}"""
    assert command("run", write(study, data)).status == 0
    cells = {
        cell
        for path in Path("study-results/tables").iterdir()
        for row in csv.reader(path.read_text().splitlines())
        for cell in row
    }
    assert any("=cmd1" in cell for cell in cells)
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]
    if not (chromium := shutil.which("chromium")):
        absent("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        for width in (1280, 375):
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.goto(Path("study-results/report.html").absolute().as_uri())
            assert page.title() == "A <b>study</b>"
            assert all(name in page.inner_text("body") for name in names.values())
            assert page.locator("script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate(
                "document.images.length > 3 && [...document.images].every(i => i.naturalWidth)"
            )
        browser.close()
