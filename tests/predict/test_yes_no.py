"""Yes/no targets: probabilities from every model, and their scores."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import panelproof as pp
from panelproof.cli.main import main
from panelproof.errors import DataError, OptionError, UnsupportedError
from panelproof.predict.models.probabilities import logistic_curve
from panelproof.predict.models.registry import BUILT_IN
from support.leakage import SCENARIOS, assert_no_leakage

REFERENCES = {"brier": metrics.brier_score_loss, "log_loss": metrics.log_loss, "auc": metrics.roc_auc_score}
IN_PYTHON = {"engine": "python", "select": False}
# bayes and the networks are tested beside their kin.
MODELS = {
    name: (name, IN_PYTHON) if name in ("gee", "glmm") else name for name in BUILT_IN if name != "bayes"
}


def habits(units=120, periods=8, seed=0):
    """An outcome that follows its last value, a feature and the unit's own bent."""
    rng = np.random.default_rng(seed)
    x, bent = rng.normal(size=(units, periods)), rng.normal(0, 0.5, units)
    y = np.zeros((units, periods), dtype=int)
    for t in range(periods):
        last = y[:, t - 1] if t else rng.random(units) < 0.4
        y[:, t] = rng.random(units) < expit(-2 + 3.5 * last + 0.8 * x[:, t] + bent)
    data = pd.MultiIndex.from_product([range(units), range(periods)], names=["id", "t"]).to_frame(index=False)
    return data.assign(x=x.ravel(), z=rng.normal(size=len(data)), y=y.ravel())


DATA = habits()
TRAIN, TEST = DATA[DATA["t"] <= 5], DATA[DATA["t"] > 5]


def race(models, data=DATA, target="y", **options):
    options = {"split": pp.TimeSplit(5), "known": "all", "budget": "small", "n_jobs": 1, **options}
    return pp.compare(pp.Panel(data, "id", "t"), target, ["x", "z"], models, resamples=100, **options)


def rows_of(board, model, split=0):
    rows = board.predictions
    return rows[(rows["model"] == model) & (rows["split"] == board.splits["split"][split])]


@pytest.fixture(scope="module")
def board():
    return race(["persistence", "glm", "ols"], split=[pp.TimeSplit(5), pp.RandomSplit(2)])


class Voter:
    """A classifier with classes and nothing finer."""

    def __sklearn_tags__(self):
        return LogisticRegression().__sklearn_tags__()

    def fit(self, x, y):
        self.rule = LogisticRegression().fit(x, y)
        return self

    def predict(self, x):
        return self.rule.predict(x)


def test_every_model_gives_probabilities_that_beat_the_base_rate():
    either = GridSearchCV(SGDClassifier(alpha=0.01), {"loss": ["hinge", "log_loss"]})
    own = [LogisticRegression(), LinearSVC(), Voter(), LinearRegression(), either]
    found = race([MODELS, "glm+unit", *own])
    assert found.ok, found.scores["note"].tolist()
    assert (found.scores["aim"] == "probability").all()
    assert found.predictions["predicted"].between(0, 1, inclusive="neither").all()
    base = np.full(len(TEST), TRAIN["y"].mean())
    scores = found.scores.set_index("model")
    for metric in ("brier", "log_loss"):
        assert scores.index[scores[metric] > 0.95 * REFERENCES[metric](TEST["y"], base)].tolist() == []


@pytest.mark.parametrize(("position", "model"), list(enumerate([*MODELS.values(), LinearSVC(), "glm+unit"])))
def test_nothing_leaks(position, model):
    assert assert_no_leakage(model, "time", yes_no=True)
    # The other scenarios take turns, and a model skips those that it cannot serve.
    others = np.roll(list(SCENARIOS)[1:], -position)
    assert any(assert_no_leakage(model, str(each), yes_no=True) for each in others)


def test_scores_and_intervals_are_scikit_learns_on_resampled_units(board):
    draws = np.random.default_rng([0, 2]).integers(120, size=(100, 120), dtype=np.int32)
    scores, gaps = (table.set_index("model") for table in (board.scores[:3], board.differences("glm", 0)))
    weights = [None, *(np.bincount(each, minlength=120)[TEST["id"]] for each in draws)]
    for metric, reference in REFERENCES.items():
        n = TEST.groupby("y")["id"].nunique().min() if metric == "auc" else 120
        t = np.sqrt(n / (n - 1)) * stats.t.ppf(0.975, n - 1)
        tied, smooth = (
            np.array([reference(TEST["y"], chances, sample_weight=each) for each in weights])
            for chances in (rows_of(board, name)["predicted"] for name in ("persistence", "glm"))
        )
        for table, values in ((scores, tied), (gaps, tied - smooth)):
            found = table.loc["persistence", [metric, f"{metric}_low", f"{metric}_high"]].to_numpy(float)
            low, high = t / stats.norm.ppf(0.975) * (np.quantile(values[1:], [0.025, 0.975]) - values[0])
            if table is gaps:
                margin = t * values[1:].std(ddof=1)
                low, high = min(low, -margin), max(high, margin)
            np.testing.assert_allclose(found, values[0] + [0, low, high])


def test_scores_by_unit_and_optimism(board):
    rows, found = rows_of(board, "glm", 1), board.scores_by("unit", "glm", 1).set_index("unit")
    for unit, own in list(rows.groupby("unit"))[:15]:
        has_both = own["actual"].nunique() == 2
        expected = metrics.roc_auc_score(own["actual"], own["predicted"]) if has_both else np.nan
        assert found.loc[unit, "auc"] == pytest.approx(expected, nan_ok=True)
    strict, loose = board.scores.query("model == 'glm'").to_dict("records")
    optimism = board.optimism().set_index("model").loc["glm"]
    assert optimism["auc"] == pytest.approx(loose["auc"] - strict["auc"])
    assert optimism["log_loss"] == pytest.approx(strict["log_loss"] - loose["log_loss"])


@pytest.mark.parametrize("model", ["glm", "persistence"])
def test_the_curves_are_scikit_learns(board, model):
    rows, bands, roc = rows_of(board, model), board.calibration(model, 0), board.roc(model, 0)
    expected = calibration_curve(rows["actual"], rows["predicted"], n_bins=10, strategy="quantile")
    np.testing.assert_allclose(bands[["observed", "predicted"]].T, expected)
    assert bands["observed"].between(bands["observed_low"], bands["observed_high"]).all()
    drawn = board.plot("calibration", model=model, split=0).axes[0].lines[-1]
    np.testing.assert_allclose(drawn.get_data(), expected[::-1])
    rates = board.plot("roc", model=model, split=0).axes[0].lines[-1].get_data()
    np.testing.assert_array_equal(rates[1], roc["true_positive_rate"])
    assert metrics.auc(*rates) == pytest.approx(metrics.roc_auc_score(rows["actual"], rows["predicted"]))


def test_models_with_probabilities_of_their_own_match_their_references():
    stumps = {"learning_rate": [0.1], "max_depth": [2]}
    models = ["glm", ("ridge", {"alpha": [2.0]}), LogisticRegression(C=0.5, tol=1e-10)]
    found = race([*models, ("boosting", {**stumps, "n_estimators": [20]})], own_past=False)
    columns = ["x", "z", "t"]
    ridge = make_pipeline(StandardScaler(), LogisticRegression(C=0.5, tol=1e-10))
    booster = HistGradientBoostingClassifier(max_iter=20, max_depth=2, min_samples_leaf=15)
    ridge, booster = (
        each.fit(TRAIN[columns], TRAIN["y"]).predict_proba(TEST[columns])[:, 1] for each in (ridge, booster)
    )
    plain = smf.logit("y ~ x + z + t", TRAIN).fit(disp=False).predict(TEST)
    for name, expected in zip(found.models["model"], (plain, ridge, ridge, booster), strict=True):
        np.testing.assert_allclose(rows_of(found, name)["predicted"], expected, atol=1e-5)


def test_tuning_is_by_log_loss_on_the_inner_splits():
    found, losses = (
        race([(LogisticRegression(tol=1e-10), {"C": [0.001, 1]})], own_past=False, trend=False),
        [],
    )
    for strength in (0.001, 1):
        model = make_pipeline(StandardScaler(), LogisticRegression(C=strength, tol=1e-10))
        for last in (4, 5):
            train, test = DATA[DATA["t"] < last], DATA[DATA["t"] == last]
            chances = model.fit(train[["x", "z"]], train["y"]).predict_proba(test[["x", "z"]])
            losses.append(metrics.log_loss(test["y"], chances))
    expected = np.reshape(losses, (2, 2)).mean(axis=1)
    np.testing.assert_allclose(found.trials("LogisticRegression")["loss"], expected, rtol=1e-5)


def test_persistence_gives_a_markov_chains_chances_at_each_horizon():
    rng = np.random.default_rng(0)
    y = (rng.integers(2, size=(2000, 1)) + (rng.random((2000, 10)) < 0.1).cumsum(axis=1)) % 2
    rows = race("persistence", habits(2000, 10).assign(y=y.ravel()), split=pp.TimeSplit(6)).errors
    expected = 0.5 + (y[rows["unit"], 6] - 0.5) * 0.8 ** rows["horizon"]
    np.testing.assert_allclose(rows["predicted"], expected, atol=0.025)


def test_a_curve_recovers_the_log_odds_and_never_reverses_a_score():
    rng = np.random.default_rng(0)
    scores, ones = rng.normal(5, 3, 20_000), np.ones(20_000)
    y = (rng.random(20_000) < expit(scores / 2 - 3)).astype(float)
    np.testing.assert_allclose(
        logit(logistic_curve(scores, y, ones)(np.array([2, 8]), ones[:2])), [-2, 1], atol=0.08
    )
    assert (np.diff(logistic_curve(-scores, y, ones)(np.arange(5), ones[:5])) > 0).all()


@pytest.mark.parametrize(
    ("spelled", "target"),
    [
        (lambda y: y == 1, "y"),
        (lambda y: y.astype("boolean"), "factor(y)"),
        (lambda y: y.map({0: "no", 1: "yes"}), "y"),
        (lambda y: pd.Categorical.from_codes(y, ["well", "ill", "unused"]), "y"),
        (lambda y: y + 1, "factor(y)"),
        (lambda y: 7.5 * y, "y > 3"),
    ],
)
def test_any_spelling_of_the_outcome_and_any_order_of_rows_gives_the_same(board, spelled, target):
    data = DATA.assign(y=spelled(DATA["y"]), id="u" + DATA["id"].astype(str)).sample(frac=1, random_state=0)
    found = race(["persistence", "glm", "ols"], data, target)
    pd.testing.assert_frame_equal(found.scores, board.scores[:3])


def test_the_board_says_which_level_is_the_event_and_keeps_blanks_blank():
    found = race("glm", DATA.assign(y=DATA["y"].map({0: "no", 1: "yes"}).mask(DATA.index == 7)))
    assert "probability that y is 'yes'" in repr(found) and found.scores["n"].item() == len(TEST) - 1
    assert "write the target as I(y == 2)" in repr(race("ols", DATA.assign(y=DATA["y"] + 1)))


@pytest.mark.parametrize("events", [[7], [0, 7]])
def test_an_event_too_rare_for_some_folds_still_gets_probabilities(events):
    data = habits(15).assign(y=lambda d: d.index.isin(events))
    found = race([{name: name for name in MODELS if name not in ("gee", "glmm")}, LinearSVC()], data)
    assert found.ok, found.scores["note"].tolist()
    assert found.predictions["predicted"].between(0, 0.3, inclusive="right").all()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"aim": "median"}, OptionError, "median aim"),
        ({"models": "forest+median"}, OptionError, "median aim"),
        ({"trim": 0.9}, OptionError, "drop its events"),
        ({"models": LinearSVC(), "count": True}, OptionError, "is a classifier"),
        ({"data": DATA.assign(y=np.resize(["a", "b", "c"], len(DATA)))}, DataError, r'I\(y == "c"\)'),
    ],
)
def test_what_does_not_suit_the_target_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        race(**{"models": "glm", **options})


def test_a_number_has_no_roc_curve():
    with pytest.raises(UnsupportedError, match="yes/no target"):
        race("ols", DATA.assign(y=DATA["x"] ** 2)).plot("roc")


def test_explanations_are_of_the_probability(board):
    found = board.explain("ols", rows=10)
    predicted = rows_of(board, "ols").set_index(["unit", "time"])["predicted"]
    np.testing.assert_allclose(found.base + found.values.sum(axis=1), predicted[found.base.index])
    shuffled = board.explain("glm", "permutation")
    assert "Brier score" in shuffled.how and shuffled.importance["feature"][:2].tolist() == ["y", "x"]


def test_a_loaded_board_says_the_same(board, tmp_path):
    loaded = pp.load(board.save(tmp_path / "board"))
    assert repr(loaded) == repr(board) and "AUC" in repr(loaded) and "RMSE" not in repr(loaded)
    assert "The Brier score, log loss and AUC are computed" in loaded.methods()
    pd.testing.assert_frame_equal(loaded.calibration(), board.calibration())
    assert (loaded.coverage()["coverage"] > 0.9).all()


def test_a_forecast_gives_the_races_probabilities_also_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TRAIN.assign(y=TRAIN["y"].map({0: "no", 1: "yes"})).to_csv("data.csv", index=False)
    call = (
        "forecast data.csv y --unit id --time t --horizon 2 --feature x --feature z --level 0.8 --out out.csv"
    )
    assert main([*call.split(), "--plot", "fan.png"]) == 0
    assert "Forecast probabilities of y" in capsys.readouterr().out
    found = pd.read_csv("out.csv")
    expected = race("auto", known=[], budget="default").predictions["predicted"].to_numpy()
    np.testing.assert_allclose(found["predicted"], expected)
    np.testing.assert_array_equal(found[["low", "high"]].T, [expected >= 0.8, expected > 0.2])
    saved = pp.forecast(pp.Panel(TRAIN, "id", "t"), "y", horizon=1).save("coming.zip")
    assert "Each forecast is a probability" in pp.load(saved).methods()


def test_a_study_file_reports_probabilities(board, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    DATA.assign(y=DATA["y"].map({0: "no", 1: "yes"})).to_csv("data.csv", index=False)
    (tmp_path / "study.toml").write_text(
        """data = { file = "data.csv", unit = "id", time = "t" }
        [[compare]]
        target = "y"
        features = ["x", "z"]
        known = "all"
        models = ["persistence", "glm"]
        split = { kind = "time", last_train = 5 }"""
    )
    assert main(["run", "study.toml", "--json"]) == 0
    (comparison,) = json.loads(capsys.readouterr().out)["comparisons"]
    np.testing.assert_allclose([row["auc"] for row in comparison["scores"]], board.scores["auc"][:2])
    (page,) = tmp_path.rglob("*.html")
    assert "Calibration and ROC curves" in page.read_text() and ">RMSE<" not in page.read_text()
