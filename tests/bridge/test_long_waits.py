"""A long wait for R is announced once, on standard error, with the quicker choice."""

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from panelproof import progress
from panelproof.engines.r import client, costs
from panelproof.formula.binding import bind

QUICKER = 'engine="python" and verify=False'


class Called(BaseException):
    """R is about to start its work."""


def panel(units, periods):
    rng, (unit, year) = np.random.default_rng(0), np.indices((units, periods)).reshape(2, -1)
    columns = dict(zip("yx", rng.normal(size=(2, len(unit))), strict=True))
    cohort, rater = np.array([np.nan, 2, 3, 4])[unit % 4], rng.integers(units // 2, size=len(unit))
    return pp.Panel(
        pd.DataFrame({"id": unit, "year": year, "g": cohort, "rater": rater, **columns}), "id", "year"
    )


@pytest.fixture(autouse=True)
def aloud(monkeypatch):
    monkeypatch.delenv("PANELPROOF_QUIET", raising=False)


@pytest.fixture
def said_before_r(monkeypatch, capsys):
    def call(*_):
        raise Called

    def said(estimator, *arguments, **options):
        with pytest.raises(Called):
            estimator(*arguments, **options)
        printed = capsys.readouterr()
        assert not printed.out
        return printed.err

    monkeypatch.setattr(client, "call", call)
    return said


@pytest.mark.parametrize(
    "estimator, formula, options, size",
    [
        (pp.gee, "y ~ x", {"corstr": "exchangeable"}, (30, 1000)),
        (pp.glmm, "y ~ x + (1 | id) + (1 | rater)", {}, (8000, 5)),
        (pp.glmm, "y ~ x + (1 | id)", {"df": "kenward-roger"}, (20, 1000)),
        (pp.gmm, "y ~ l(y) + x", {}, (2000, 25)),
        (pp.did, "y ~ 1", {"cohort": "g", "method": "imputation"}, (8000, 14)),
        (pp.feols, "y ~ factor(rater) | id", {}, (2000, 15)),
    ],
)
def test_a_large_problem_is_announced_at_once_and_a_small_one_never(
    said_before_r, estimator, formula, options, size
):
    said = said_before_r(estimator, formula, panel(*size), **options)
    assert said.count("R will take roughly") == 1 and QUICKER in said
    assert "R will" not in said_before_r(estimator, formula, panel(40, 6), **options)


def test_the_news_does_not_wait_for_the_choice_of_quadrature_points(said_before_r, monkeypatch):
    monkeypatch.setattr("panelproof.estimators.mixed.engines.fit_mixed", client.call)
    data = panel(20_000, 5).assign(event=lambda d: 1 * (d["y"] > 0))
    assert "R will take" in said_before_r(pp.glmm, "event ~ x + (x | id)", data, family="binomial")


def test_quiet_hides_it(said_before_r, monkeypatch):
    monkeypatch.setenv("PANELPROOF_QUIET", "1")
    assert not said_before_r(pp.gee, "y ~ x", panel(30, 1000), corstr="exchangeable")


def test_only_the_rows_of_a_subset_count(said_before_r):
    assert "R will" not in said_before_r(pp.gee, "y ~ x", panel(30, 1000), subset="year < 10")


def test_nested_terms_cost_far_less_than_crossed_ones():
    data = panel(8000, 5).data.assign(pair=lambda frame: frame.id // 2)
    nested, crossed = (
        costs.mixed(bind(f"y ~ x + (1 | id) + (1 | {other})", data), "gaussian", 1, False)
        for other in ("pair", "rater")
    )
    assert nested < progress.LONG_WAIT < crossed


def test_a_wait_that_was_not_foreseen_is_announced_once_for_all_the_fits(monkeypatch, capsys):
    monkeypatch.setattr(progress, "LONG_WAIT", 1e-3)
    monkeypatch.setattr(costs, "fixest", lambda *_: 0)
    pp.feols("y ~ x | sw(id, year)", panel(40, 6), engine="python", verify=False)
    assert QUICKER not in capsys.readouterr().err
    pp.feols("y ~ x | sw(id, year)", panel(40, 6))
    assert capsys.readouterr().err.count(f"so far. The quicker choice is to fit with {QUICKER}") == 1


def test_a_later_question_is_not_charged_for_the_fit(monkeypatch, capsys):
    monkeypatch.setattr(costs, "fixest", lambda *_: 170)
    fit = pp.feols("y ~ x | id", panel(40, 6))
    assert "R will take roughly 3 minutes." in capsys.readouterr().err
    fit.with_vcov("HC1").fixed_effects()
    assert "R will" not in capsys.readouterr().err
