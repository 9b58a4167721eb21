import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import panelproof as pp
from deep.simulated import features_of, planted
from panelproof.errors import OptionError
from support import need_extra

need_extra("deep")
need_extra("explain")


@pytest.fixture(scope="module")
def explained():
    panel = planted(2500)
    X, y = pp.deep.sequences(panel, "visits", features_of(panel))
    network = pp.deep.Network("cnn_gru").fit(X, y)
    return network, X, network.explain(X[:100], X)


@pytest.mark.parametrize("architecture", pp.deep.ARCHITECTURES)
def test_values_add_up_and_a_planted_wave_ranks_first(small, tiny, architecture):
    panel = small[0]
    X, _ = pp.deep.sequences(panel, "visits", features_of(panel))
    signal = np.nan_to_num(X.values[:, 1, X.names.index("strain")])
    y = np.random.default_rng(0).poisson(np.exp(1.5 + 0.7 * signal))
    network = tiny(architecture, epochs=150, patience=150, n_seeds=2).fit(X, y)
    found = network.explain(X[:30], X, evaluations=1600)
    departures = network.predict(X[:30]) - network.predict(X).mean()
    np.testing.assert_allclose(found.values.sum(axis=1), departures, atol=1e-5)
    # The sum holds by construction. This shows that the gradients come close to it by themselves.
    assert np.abs(found.sampling_gap).mean() < 0.02 * np.abs(departures).mean()
    assert found.importance("both").index[0] == "strain [t-2]"
    assert ("(wave seen)", "t-2") in found.values


def test_the_signal_outranks_the_noise_and_dummies_are_one_column(explained):
    found = explained[2]
    assert found.importance().index[0] == "strain"
    assert found.importance()[["cover", "region"]].min() > found.importance().filter(like="noise").max()
    assert list(found.values["region"]) == ["static"]
    assert list(found.grouped("wave")) == ["t-3", "t-2", "t-1", "static"]
    np.testing.assert_allclose(found.grouped()["strain"], found.values["strain"].sum(axis=1))


def test_kernel_values_equal_shapley_values_by_brute_force(tiny):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2, 2))
    network = tiny("gru", epochs=40, shrinkage=0).fit(X, X[:, 0, 0] * X[:, 1, 1] + X[:, 1, 0])
    row, background = X[0].ravel(), X[1:21].reshape(20, 4)

    def worth(present):
        return network.predict(np.where(np.isin(range(4), present), row, background).reshape(20, 2, 2)).mean()

    expected = np.zeros(4)
    for order in itertools.permutations(range(4)):
        for count, player in enumerate(order):
            expected[player] += (worth(order[: count + 1]) - worth(order[:count])) / math.factorial(4)
    found = network.explain(X[:1], X[1:21], method="kernel")
    np.testing.assert_allclose(found.values.iloc[0], expected, atol=1e-5)


def test_gradient_values_agree_with_the_shap_package(explained):
    import shap

    from panelproof.predict.deep.runtime import keras

    network, X, _ = explained
    fitted = network.ensemble_
    outcome, inputs = fitted.members[0].outcome, fitted.encoder.encode(X)
    given = [keras.Input(part.shape[1:]) for part in inputs]
    model = network.keras_model()

    def predict(parts):
        anchor = outcome.intercept + keras.ops.sum(parts[0][:, :, 0] * np.float32(outcome.slopes), axis=1)
        return (outcome.scale * keras.ops.exp(anchor + outcome.spread * model(tuple(parts))))[:, None]

    whole = keras.Model(given, keras.layers.Lambda(predict, output_shape=(1,))(given))
    explainer = shap.GradientExplainer(whole, list(inputs.take(slice(50, 100))), batch_size=2000)
    theirs = explainer.shap_values(list(inputs.take(slice(3))), nsamples=6000, rseed=0)[0][..., 0]
    ours = network.explain(X[:3], X[50:100], evaluations=2000).values.drop(columns="region", level=0)
    assert np.abs(theirs).max() > 0.5
    np.testing.assert_allclose(ours, theirs.reshape(3, -1), atol=0.05 * np.abs(theirs).max())


def test_row_order_does_not_matter(explained):
    network, X, found = explained
    again = network.explain(X[:100][::-1], X[::-1])
    pd.testing.assert_frame_equal(again.values.iloc[::-1], found.values, check_exact=True)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_full_matrix_is_saved(explained, tmp_path, suffix):
    found = explained[2]
    table = getattr(pd, f"read_{suffix}")(found.save(tmp_path / f"shap.{suffix}"))
    assert list(table.columns[:3]) == ["id", "wave", "visits [t-3]"]
    np.testing.assert_allclose(table.iloc[:, 2:-1].sum(axis=1), table["(prediction)"])
    with pytest.raises(OptionError, match="parquet"):
        found.save(tmp_path / "shap.xlsx")


def test_a_gee_is_ranked_by_its_joint_wald_tests(explained, small):
    fit = pp.gee("visits ~ strain + region", small[0], family="poisson", engine="python", verify=False)
    wald = explained[2].plot({"GEE": fit}).axes[2]
    assert [label.get_text() for label in wald.get_yticklabels()] == ["region", "strain"]
    assert wald.patches[1].get_width() == pytest.approx((fit.coef["strain"] / fit.se["strain"]) ** 2)


def test_the_plot_draws_the_top_features_beside_other_rankings(explained):
    found = replace(explained[2], target="$visits$")
    bars, violins, wald = found.plot({"GEE": {"a": 1.0, "b": 9.0, "c": 4.0}}, top=2).axes
    assert [bar.get_width() for bar in bars.patches] == list(found.importance()[:2])
    *bodies, dots = violins.collections
    assert len(bodies) == 2 and np.ptp(dots.get_array()) > 0.5
    assert [label.get_text() for label in wald.get_yticklabels()] == ["b", "c"]
