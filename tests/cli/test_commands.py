import shlex
from pathlib import Path

import pandas as pd
import pytest

from contract.test_contract import corrupt
from panelproof.cli.arguments import build_parser
from panelproof.engines.r import client
from support import CASES, load_case

KEYS = ["--unit", "id", "--time", "year"]
CASE, DATA = load_case("lag-gaps")
FIT = ["fit", CASES / "lag-gaps" / "data.csv", CASE["formula"], *KEYS]


@pytest.mark.parametrize("name", ["demo", "fit", "audit", "describe", "run", "setup", "doctor"])
def test_help_has_examples_that_parse(name, command, capsys):
    with pytest.raises(SystemExit):
        command(name, "--help")
    examples = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  panelproof ")]
    assert examples
    for example in examples:
        assert build_parser().parse_args(shlex.split(example)[1:]).handler.endswith(name)


@pytest.mark.parametrize("engine", ["r", "python"])
def test_fit_as_json(command, engine):
    ran = command(*FIT, "--json", "--vcov", "CR1", "--engine", engine)
    assert (ran.status, ran.json["verification"]["ok"], ran.json["engine"]) == (0, True, engine)
    assert {row["term"]: row["std_error"] for row in ran.json["terms"]} == pytest.approx(CASE["expect"]["se"])


def test_fit_on_a_european_spreadsheets_file_with_every_output(command):
    case, data = load_case("boot-interval")
    Path("my data.csv").write_text("My study\n\n" + data.to_csv(sep=";", decimal=",", index=False))
    ran = command(
        "fit",
        "my data.csv",
        case["formula"],
        *KEYS,
        "--bootstrap",
        "x",
        "--table",
        "t.tex",
        "--r-script",
        "r",
    )
    assert ran.status == 0
    assert f"{case['bootstrap'][0]['p_value']:.4f}" in ran.out
    assert "0.783" in Path("t.tex").read_text()
    assert list(Path("r").glob("*.R"))


@pytest.mark.parametrize(
    ("name", "options"), [("gee-ar1-gaps", ["--corstr", "ar1"]), ("glmm-singular", ["--family", "binomial"])]
)
def test_the_estimator_follows_the_options(command, name, options):
    case, _ = load_case(name)
    ran = command("fit", CASES / name / "data.csv", case["formula"], *KEYS, *options, "--json")
    assert {row["term"]: row["estimate"] for row in ran.json["terms"]} == pytest.approx(
        case["expect"]["coef"], rel=1e-4
    )


def test_a_failed_verification_exits_with_3(command, monkeypatch):
    hold = client.Held.__init__
    monkeypatch.setattr(client.Held, "__init__", lambda held, get: hold(held, lambda: corrupt(get())))
    ran = command(*FIT)
    assert ran.status == 3
    assert "FAILED" in ran.out
    assert "covariance" in ran.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", "y ~ x", *KEYS], "absent.csv"),
        ([*FIT[:2], "y ~ xx", *KEYS], "Did you mean 'x'"),
        ([*FIT, "--family", "poisson"], "feols takes no --family"),
        ([*FIT, "--option", "vcvo=iid"], "Did you mean 'vcov'"),
        ([*FIT, "--option", "lag=two"], "must be a whole number"),
        ([*FIT, "--option", "vcov=iid", "--vcov", "HC1"], "given twice"),
        ([*FIT, "--estimator", "fepois", "--bootstrap"], "The bootstrap is for"),
        ([*FIT, "--table", FIT[1]], "the data file itself"),
        (["setup", "--r-package", "x"], "--repo"),
        (["setup", "--r-package", "x); system('y'", "--repo", "."], "not the name of an R package"),
    ],
)
def test_errors_are_one_clear_line(command, arguments, message):
    ran = command(*arguments, "--json")
    assert ran.status == 1
    assert message in ran.json["error"]
    assert ran.err.startswith("error: ")


def test_describe_saves_the_long_form_and_overwrites_nothing(command):
    Path("wide.csv").write_text("id,bmi_w1,bmi_w2\n007,20.5,21.5\n008,30.5,\n")
    arguments = ["describe", "wide.csv", "--unit", "id", "--time", "wave", "--out", "long.parquet", "--json"]
    assert command(*arguments).json["units"] == 2
    assert pd.read_parquet("long.parquet").dropna().values.tolist() == [
        ["007", 1, 20.5],
        ["007", 2, 21.5],
        ["008", 1, 30.5],
    ]
    assert command(*arguments).status == 1


def test_audit_passes_true_numbers_and_fails_altered_ones(command):
    coef, se = CASE["expect"]["coef"], CASE["expect"]["se"]
    for factor, status in ((1, 0), (0.7, 3)):
        typed = [
            word
            for term in coef
            for word in ("--term", term, f"{coef[term]:.4f}", f"{se[term] * factor:.4f}")
        ]
        ran = command("audit", *FIT[1:], *typed, "--json")
        assert (ran.status, ran.json["ok"]) == (status, status == 0)
