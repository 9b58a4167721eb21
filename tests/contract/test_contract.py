"""What every estimator in the registry must do. Its example is the file of its name in examples/.

An example has FORMULA and OPTIONS. It may also have `data()`, a frame with the columns id and year; EXTRA, the
extra that it needs; CALLED, its name in messages; and ROW_ORDER_TOLERANCE, in standard errors.
"""

import inspect
import json
import runpy
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof.cli.main import main
from panelproof.engines.r import client
from panelproof.errors import DisagreementWarning, FormulaError, UnsupportedError
from panelproof.preparing import prepare
from panelproof.records import plain
from panelproof.registry import ESTIMATORS
from panelproof.results.estimates import Estimates
from panelproof.results.fit import Fit
from support import need_extra
from support.direct_r import rscript
from support.panels import as_panel, simulate

FORMULA_WITH = {
    "fixed_effects": "y ~ x | id",
    "endogenous": "y ~ x | endog ~ inst",
    "random_effects": "y ~ x + (1 | id)",
}


class Example:
    def __init__(self, name, settings):
        if "EXTRA" in settings:
            need_extra(settings["EXTRA"])
        self.name, self.estimator, self.function = name, ESTIMATORS[name], ESTIMATORS[name].load()
        self.formula, self.options = settings["FORMULA"], settings["OPTIONS"]
        self.data = settings["data"]() if "data" in settings else simulate(units=40, periods=6)
        self.called = settings.get("CALLED", name)
        self.tolerance = settings.get("ROW_ORDER_TOLERANCE", 1e-4)
        self.has_two_engines = "verify" in inspect.signature(self.function).parameters
        self.fit = self.fit_to(self.data)

    def fit_to(self, data):
        return self.function(self.formula, as_panel(data), **self.options)

    def agrees_with(self, terms):
        """`terms` is a tidy table, in any form."""
        found, own = pd.DataFrame(terms).set_index("term"), self.fit.tidy().set_index("term")
        gaps = (found - own)[["estimate", "std_error"]].abs().div(own["std_error"], axis=0)
        return bool((gaps <= self.tolerance).all(axis=None))


def corrupt(value):
    """The same arguments, with every measured number a little off."""
    if isinstance(value, dict):
        return {name: corrupt(item) for name, item in value.items()}
    if isinstance(value, list):
        return [corrupt(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype == float and (value % 1 > 0).any():
        return value * (1 + 0.1 * np.sin(np.arange(value.size))).reshape(value.shape)
    return value


class Contract:
    """A subclass gives the fixture `example`."""

    @pytest.fixture
    def command(self, example, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)
        example.data.to_csv("data.csv", index=False)

        def run(*arguments):
            status, printed = main([*arguments, "--json"]), capsys.readouterr()
            assert status == 0, printed
            return json.loads(printed.out, parse_constant=pytest.fail)

        return run

    def test_summary(self, example):
        fit = example.fit
        assert isinstance(fit, Estimates)
        assert (fit.estimator, fit.verification.ok, fit.failures) == (
            example.name,
            example.has_two_engines,
            [],
        )
        assert shown_terms(fit)[0] in str(fit.summary())
        assert all(set(caution.terms) <= set(fit.coef.index) and caution.text for caution in fit.cautions)

    def test_table(self, example):
        assert f"{example.fit.coef[shown_terms(example.fit)[0]]:.3f}".lstrip("-") in str(
            pp.table([example.fit])
        )

    def test_plot(self, example):
        labels = [label.get_text() for label in pp.coefplot([example.fit]).axes[0].get_yticklabels()]
        assert shown_terms(example.fit)[0] in labels

    def test_methods(self, example):
        assert f"panelproof {pp.__version__}" in example.fit.methods()

    def test_r_script_runs_or_is_refused_by_name(self, example, tmp_path):
        try:
            script = example.fit.to_r_script(tmp_path)
        except UnsupportedError as refusal:
            assert example.called in str(refusal)
        else:
            assert "Reproduced" in rscript(script)

    def test_json(self, example):
        data = json.loads(json.dumps(plain(example.fit.as_data()), allow_nan=False))
        assert example.agrees_with(data["terms"])
        assert [caution["text"] for caution in data["cautions"]] == [c.text for c in example.fit.cautions]

    def test_save_and_load(self, example, tmp_path):
        fit, loaded = example.fit, pp.load(example.fit.save(tmp_path / "fit.zip"))
        assert type(loaded) is type(fit)
        pd.testing.assert_frame_equal(loaded.tidy(), fit.tidy(), check_exact=True)
        pd.testing.assert_frame_equal(loaded.vcov, fit.vcov, check_exact=True)
        assert (loaded.summary(), loaded.methods()) == (fit.summary(), fit.methods())
        assert (loaded.cautions, str(pp.table([loaded]))) == (fit.cautions, str(pp.table([fit])))
        with suppress(UnsupportedError):
            script = fit.to_r_script(tmp_path / "before").read_text()
            assert loaded.to_r_script(tmp_path / "after").read_text() == script
        if isinstance(fit, Fit):
            with suppress(UnsupportedError):
                expected = fit.predict(example.data)
                pd.testing.assert_series_equal(loaded.predict(example.data), expected)

    def test_study_file_with_every_follow_up(self, example, command):
        keys = {"estimator": example.name, "formula": example.formula, **example.options}
        # The examples have no instruments, which these two need.
        diagnostics = [d for d in example.estimator.diagnostics if d not in ("diagnostics", "anderson_rubin")]
        keys["diagnostics"] = diagnostics
        lines = ['data = { file = "data.csv", unit = "id", time = "year" }', "[[fit]]"]
        lines += [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        if example.estimator.bootstrap:
            lines.append(f"bootstrap = {{ term = {json.dumps(shown_terms(example.fit)[0])}, reps = 99 }}")
        Path("study.toml").write_text("\n".join(lines))
        assert set(diagnostics) <= set(command("run", "study.toml")["fits"][0])
        assert example.agrees_with(pd.read_csv("study-results/tables/1-fit_1-fit.csv"))

    def test_command_line(self, example, command):
        options = [f"--option={key}={json.dumps(value)}" for key, value in example.options.items()]
        keys = ["--unit", "id", "--time", "year", "--estimator", example.name]
        assert example.agrees_with(command("fit", "data.csv", example.formula, *keys, *options)["terms"])

    def test_row_order(self, example):
        assert example.agrees_with(example.fit_to(example.data.sample(frac=1, random_state=0)).tidy())

    def test_preparing_computes_nothing(self, example, monkeypatch):
        monkeypatch.setattr(client, "call", lambda *_: pytest.fail("R was called"))
        assert callable(prepare(example.function, example.formula, as_panel(example.data), **example.options))

    def test_parts_that_it_does_not_list_are_refused(self, example):
        for part in FORMULA_WITH.keys() - set(example.estimator.parts):
            with pytest.raises(FormulaError):
                prepare(example.function, FORMULA_WITH[part], as_panel(example.data), **example.options)

    @pytest.mark.filterwarnings("ignore::panelproof.errors.PanelproofWarning")
    def test_a_planted_fault_is_caught(self, example, monkeypatch):
        if not example.has_two_engines:
            assert example.fit.verification.status == "not verified"
            return
        call, hold = client.call, client.Held.__init__
        monkeypatch.setattr(client, "call", lambda name, given, *rest: call(name, corrupt(given), *rest))
        monkeypatch.setattr(client.Held, "__init__", lambda held, get: hold(held, lambda: corrupt(get())))
        with pytest.warns(DisagreementWarning):
            fit = example.fit_to(example.data)
        assert any(caution.is_failure for caution in fit.cautions)
        assert "failed" in str(pp.table([fit])).lower()


def shown_terms(fit):
    hidden = ("(Intercept)", *fit.nuisance_terms)
    return [term for group, terms in fit.term_groups.items() if group not in hidden for term in terms]


class TestRegistered(Contract):
    @pytest.fixture(scope="class", params=list(ESTIMATORS))
    @classmethod
    def example(cls, request):
        name = request.param
        return Example(name, runpy.run_path(str(Path(__file__).with_name("examples") / f"{name}.py")))
