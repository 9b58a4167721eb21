"""gee, glmm and bayes as predictors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import panelproof as pp
from support import need_extra
from support.direct_r import run_r
from support.leakage import SCENARIOS, assert_no_leakage, simulate

DATA = simulate(units=40, count=True).dropna().reset_index(drop=True)
TRAIN, TEST = DATA[DATA["year"] <= 2006], DATA[DATA["year"] > 2006]


def race(models, data=DATA, features=("x", "policy"), **options):
    options = {"split": pp.TimeSplit(2006), "known": "all", "trend": False, "n_jobs": 1, **options}
    # The references carry no residual on. test_own_past.py has those of the default design.
    options = {"own_past": False, **options}
    board = pp.compare(pp.Panel(data, "id", "year"), "y", features, models, **options)
    assert board.ok, board.scores["note"].tolist()
    return board


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("model", ["gee", "glmm"])
def test_what_they_may_not_see_changes_nothing(model, scenario):
    engine = "r" if scenario == "unit, counts, history" else "python"
    assert assert_no_leakage((model, {"engine": engine}), scenario)


@pytest.mark.parametrize(("scenario", "yes_no"), [("time", True), ("unit, counts, history", False)])
def test_what_bayes_may_not_see_changes_nothing(scenario, yes_no):
    need_extra("bayes")
    assert assert_no_leakage("bayes", scenario, yes_no=yes_no)


def test_gee_predicts_geepacks_mean_for_new_units_and_ranks_by_its_wald_tests():
    board = race([("gee", {"select": False})], split=pp.UnitSplit(0.25))
    held = DATA["id"].isin(board.predictions["unit"])
    theirs = run_r(
        """fit <- geepack::geeglm(y ~ x + policy, poisson, train, id = id, corstr = "exchangeable",
                                  control = geepack::geese.control(epsilon = 1e-10))
        emit("mean", predict(fit, test, type = "response")); emit("wald", coef(summary(fit))$Wald)""",
        train=DATA[~held],
        test=DATA[held],
    )
    np.testing.assert_allclose(board.predictions["predicted"], theirs["mean"], rtol=1e-5)
    np.testing.assert_allclose(
        board.rankings().set_index("term")["estimate"][["x", "policy"]], theirs["wald"][1:], rtol=1e-4
    )


def test_gee_moves_a_known_unit_by_its_best_linear_predictor():
    fit = pp.gee(
        "y ~ x + policy",
        TRAIN,
        family="poisson",
        corstr="exchangeable",
        cluster="id",
        engine="python",
        verify=False,
    )
    expected = []
    for unit, rows in TEST.groupby("id"):
        own = TRAIN[TRAIN["id"] == unit]
        before, after = fit.predict(own), fit.predict(rows)
        correlation = fit.alpha + (1 - fit.alpha) * np.eye(len(own))
        shift = fit.alpha * np.linalg.solve(correlation, (own["y"] - before) / np.sqrt(before)).sum()
        expected += list((after + np.sqrt(after) * shift).clip(lower=0))
    found = race([("gee", {"select": False, "engine": "python"})]).predictions["predicted"]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_glmm_predicts_as_statsmodels_does_for_known_units_and_bayes_comes_close():
    need_extra("bayes")
    data = simulate(units=40).dropna()
    train, test = data[data["year"] <= 2006], data[data["year"] > 2006]
    theirs = sm.MixedLM.from_formula("y ~ x + policy", train, groups="id").fit(gtol=1e-10)
    expected = theirs.predict(test) + test["id"].map(lambda unit: theirs.random_effects[unit].iloc[0])
    rows = race([("glmm", {"select": False}), "bayes"], data, budget="small").predictions
    np.testing.assert_allclose(rows.query("model == 'glmm'")["predicted"], expected, rtol=1e-5)
    np.testing.assert_allclose(rows.query("model == 'bayes'")["predicted"], expected, atol=0.15)


@pytest.mark.parametrize("model", ["gee", "glmm"])
def test_earlier_waves_of_a_new_unit_help(model):
    data = simulate(units=300, periods=5)
    data["y"] = np.random.default_rng(0).normal(0, 1, len(data)) + 2 * data["size"]
    board = race(
        [(model, {"engine": "python"})], data, ["x"], split=pp.UnitSplit(2), history=[1, 4], known=[]
    )
    # With a unit effect of variance 4 and noise of 1, k earlier waves leave a variance of 1 + 4 / (1 + 4k).
    np.testing.assert_allclose(board.scores["rmse"], np.sqrt([1 + 4 / 5, 1 + 4 / 17]), rtol=0.1)


@pytest.mark.parametrize("split", [pp.UnitSplit(0.2), pp.TimeSplit(2006)])
def test_the_lasso_keeps_the_signal_and_drops_noise(split):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(DATA), 12))).add_prefix("noise")
    board = race(
        [("glmm", {"engine": "python"})], DATA.join(noise), ["x", "policy", "size", *noise], split=split
    )
    selected = board.settings.set_index("setting").loc["selected", "chosen"]
    assert selected[:3] == ["x", "policy", "size"] and len(selected) < 15
    assert set(board.rankings()["term"]) == set(selected)
    assert "Wald" in board.explain("glmm", rows=2).plot().axes[2].get_xlabel()


def test_an_error_names_the_users_feature():
    data = DATA.assign(flag=np.where(DATA["y"] == 0, "never", "seen"))
    board = pp.compare(
        pp.Panel(data, "id", "year"), "y", ["flag"], [("gee", {"engine": "python"})], split=pp.UnitSplit(2)
    )
    assert board.scores.loc[0, "status"] == "failed" and "flag: seen" in board.scores.loc[0, "note"]
