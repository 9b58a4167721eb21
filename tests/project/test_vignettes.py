"""The vignettes and their study files, at a small budget."""

import ast
from pathlib import Path

import jupytext
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from panelproof.cli.main import main
from panelproof.figures import to_png
from support import need_extra

VIGNETTES = Path(__file__).parents[2] / "vignettes"
EXTRAS = {"2": "explain", "4": "deep", "6": "bayes"}
# The tests of the networks run every architecture and ablation, so the study file runs one of each.
SMALLER = {
    "resamples = 400": "n_jobs = 1",
    "year >= 1985": "year >= 1985 & id <= 1000",
    '"dnn", "cnn", "lstm", "gru", "cnn_lstm", ': "",
    '"optimizer", "depth", "kernel", "regularisation"': "{ learning_rate = [0.001, 0.01] }",
    '"glm", "gee", "glmm", "gru", "cnn_gru"': '"glm"',
}
pytestmark = pytest.mark.filterwarnings(
    "default::panelproof.errors.PanelproofWarning", "error::panelproof.errors.VerificationWarning"
)


def run(path, monkeypatch, tmp_path):
    """Each cell as a notebook runs it, its last value shown. Returns the variables."""
    if path.name[0] in EXTRAS:
        need_extra(EXTRAS[path.name[0]])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PANELPROOF_BUDGET", "small")
    variables, figures = {}, 0
    for cell in jupytext.read(path).cells:
        if cell.cell_type == "code":
            tree = ast.parse(cell.source)
            last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, path.name, "exec"), variables)
            shown = last and eval(compile(ast.Expression(last.value), path.name, "eval"), variables)
            figures += hasattr(shown, "savefig") and bool(to_png(shown))
            repr(shown)
    assert figures >= 3
    return variables


@pytest.mark.parametrize("path", sorted(VIGNETTES.glob("*.py")), ids=lambda path: path.stem)
def test_on_installable_data(path, monkeypatch, tmp_path):
    monkeypatch.delenv("PANELPROOF_DATA", raising=False)
    run(path, monkeypatch, tmp_path)


def test_infant_mortality_on_the_studys_data(real_data, monkeypatch, tmp_path):
    found = run(VIGNETTES / "2_infant_mortality.py", monkeypatch, tmp_path)
    scores = found["board"].scores.set_index("model")["rmse"].round(3)
    assert (scores["persistence"], scores["unit_mean"], found["fit"].nobs) == (
        0.534,
        2.094,
        454 - 1,
    )  # 2022 has one row
    # statsmodels' f_test of the ten slopes, on the same dummies and clusters.
    assert found["joint"].p_value == pytest.approx(0.014, abs=5e-4)


def test_life_expectancy_on_the_studys_data(real_data, monkeypatch, tmp_path):
    found = run(VIGNETTES / "3_life_expectancy.py", monkeypatch, tmp_path)
    assert (len(found["panel"]), found["panel"].n_units) == (1742, 166)
    at_random, by_country = found["r2"].loc["forest"].iloc[:2]
    assert at_random > by_country + 0.1


@pytest.mark.parametrize(
    "path", sorted(VIGNETTES.glob("studies/*/*.toml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_study_files(path, request, tmp_path):
    if path.stem == "published":
        # The vignettes run these analyses on the same files.
        request.getfixturevalue("real_data")
        assert main(["run", str(path), "--check"]) == 0
        return
    text, has_networks = path.read_text(), path.parent.name == "doctor_visits"
    if has_networks:
        need_extra("deep")
        assert main(["run", str(path), "--check"]) == 0
        for whole, part in SMALLER.items():
            assert whole in text
            text = text.replace(whole, part)
    (tmp_path / "study.toml").write_text(text)
    assert main(["run", str(tmp_path / "study.toml"), "--budget", "small", "--out", str(tmp_path)]) == 0
    assert list(tmp_path.glob("tables/*scores.csv"))
    if has_networks:
        shap, predictions, ablation = (
            pd.read_csv(next(tmp_path.glob(f"tables/3-*-{name}*.csv")))
            for name in ("values_of", "predictions", "ablation")
        )
        predicted = predictions.query("model == 'cnn_gru'").set_index("unit")["predicted"]
        totals = shap.set_index(["unit", "time"]).sum(axis=1)
        np.testing.assert_allclose(totals, predicted[shap["unit"]], rtol=1e-4)
        assert ablation["learning_rate"].tolist() == [0.001, 0.01] and ablation["chosen"].sum() == 1
    if path.parent.name == "infant_mortality":
        joint = pd.read_csv(next(tmp_path.glob("tables/*wald.csv"))).iloc[0]
        countries = pd.read_csv(next(tmp_path.glob("tables/*predictions.csv")))["unit"].nunique()
        assert joint["p_value"] == pytest.approx(stats.f.sf(joint["statistic"], 2, countries - 1))
