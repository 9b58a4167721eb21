"""A fault planted in one engine is caught by the other."""

import shutil

import numpy as np
import pytest

import panelproof as pp
from panelproof.engines.python import expressions
from panelproof.engines.python.sample import Sample
from panelproof.engines.r import client
from panelproof.errors import VerificationWarning
from panelproof.estimators.linear.bootstrap_checks import compare_bootstraps
from panelproof.estimators.linear.bootstrap_records import GRID, BootstrapAnswer, BootstrapRequest
from panelproof.estimators.linear.draws import Draws
from panelproof.estimators.linear.in_python import covariance, inversion
from panelproof.estimators.linear.in_python import fitting as linear
from support import load_case
from support.panels import ENGINES, as_panel, simulate

PANEL = as_panel(simulate(missing=0.3))
FORMULA = "y ~ x + l(z) + g | id + year"


def failed(fit):
    assert not fit.verification.ok
    assert "FAILED" in str(fit.verification)
    return set(fit.verification.table.query("not ok")["quantity"])


def only_off_the_diagonal(original):
    return lambda *arguments: (matrix := original(*arguments)) * (1 + 1e-4 * (1 - np.eye(len(matrix))))


def one_more_degree_of_freedom(original):
    return lambda *arguments: (found := original(*arguments))._replace(df=found.df + 1)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("owner", "name", "fault", "quantity"),
    [
        (
            expressions.Evaluator,
            "rows_earlier",
            lambda _: lambda self, k: np.arange(self.model.n_rows) - k,
            "rows used",
        ),
        (linear, "plan_columns", lambda plan: lambda *a, **k: plan(*a, **k)[:-1], "terms"),
        (
            linear,
            "fill_columns",
            lambda fill: lambda *a: fill(*a).astype("f4").round(3).astype(float),
            "coefficients",
        ),
        (covariance, "count_parameters", lambda count: lambda *a: count(*a) + 1, "parameters counted"),
        (covariance, "_sandwich", only_off_the_diagonal, "covariance"),
        (covariance, "_sandwich", lambda sandwich: lambda *a: sandwich(*a) * np.nan, "covariance"),
        (linear, "covariance", one_more_degree_of_freedom, "degrees of freedom"),
    ],
)
@pytest.mark.filterwarnings("ignore:The standard error")
def test_a_fault_in_python(monkeypatch, engine, owner, name, fault, quantity):
    monkeypatch.setattr(owner, name, fault(getattr(owner, name)))
    with pytest.warns(VerificationWarning, match=quantity):
        fit = pp.feols(FORMULA, PANEL, engine=engine)
    assert quantity in failed(fit)


def test_kept_singletons_are_caught(monkeypatch):
    case, data = load_case("singleton-chain")
    monkeypatch.setattr(Sample, "drop_singletons", lambda self: None)
    with pytest.warns(VerificationWarning, match="R used 60"):
        pp.feols(case["formula"], as_panel(data))


def test_a_fault_in_r(monkeypatch, tmp_path):
    shutil.copytree(client.R_CODE, tmp_path / "r")
    (tmp_path / "r" / "zz.R").write_text("cluster_factor <- function(count, rule) rep(1, length(count))")
    monkeypatch.setattr(client, "R_CODE", tmp_path / "r")
    client.stop()
    try:
        with pytest.warns(VerificationWarning, match="covariance"):
            assert failed(pp.feols(FORMULA, PANEL)) == {"covariance"}
    finally:
        client.stop()


def test_a_fault_in_the_bootstrap(monkeypatch):
    fit = pp.feols("y ~ x + z | id + year", PANEL)
    monkeypatch.setattr(inversion, "BISECTIONS", 3)
    with pytest.warns(VerificationWarning, match="interval"):
        pp.wild_bootstrap(fit, "z", reps=999, use_fwildclusterboot=False)


def test_other_draws_must_agree_within_monte_carlo_error():
    request = BootstrapRequest(np.ones(1), 1, True, "11", 0.05, "fixest", Draws("webb", 30, 9999, 0), True)
    python = BootstrapAnswer(
        0.3, 1, np.array([-3.0, 3.0]), np.column_stack([GRID, np.exp(-np.abs(GRID))]), ""
    )

    def agrees(**changes):
        return all(
            check.ok
            for check in compare_bootstraps(request, python._replace(own_draws=True, **changes), python)
        )

    assert agrees(p_value=0.31, bounds=np.array([-3.05, 2.95]))
    assert not agrees(p_value=0.34)
    assert not agrees(bounds=np.array([-2.6, 3.0]))


def test_an_engine_that_cannot_check_says_so_and_does_not_stand_in(monkeypatch):
    monkeypatch.setattr(linear, "least_squares", lambda *_: 1 / 0)
    with pytest.warns(VerificationWarning, match="not verified.*ZeroDivisionError"):
        fit = pp.feols(FORMULA, PANEL)
    assert (fit.verification.ok, fit.verification.status, fit.engine) == (False, "not verified", "r")
    with pytest.raises(ZeroDivisionError):
        pp.feols(FORMULA, PANEL, engine="python")


def test_unchecked_is_not_ok():
    fit = pp.feols(FORMULA, PANEL, verify=False)
    assert not fit.verification.ok
    assert "not verified: verify=False" in fit.summary()
