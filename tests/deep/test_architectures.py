"""The fast layers and the training loop, against stock Keras."""

# ruff: noqa: E402
import numpy as np
import pytest

from support import need_extra

need_extra("deep")

import panelproof as pp
from panelproof.predict.deep import training
from panelproof.predict.deep.architectures import initial_weights
from panelproof.predict.deep.encoding import Inputs
from panelproof.predict.deep.graphs import Graphs
from panelproof.predict.deep.outcome import ResponseScale
from panelproof.predict.deep.runtime import keras, tf
from panelproof.predict.deep.settings import Shape, blueprint_of, recipe_of

layers = keras.layers
pytestmark = pytest.mark.filterwarnings("ignore:.*with a mask attached")


def build(architecture, waves=5, **settings):
    given = pp.deep.Network(architecture, **{"units": 6, "filters": 4, "head": 5, **settings}).get_params()
    graphs, rng = Graphs(blueprint_of(given), Shape(waves, 3, 2)), np.random.default_rng(0)
    parts = rng.normal(size=(32, waves, 3)), rng.random((32, waves)) >= 0.25, rng.normal(size=(32, 2))
    weights = rng.normal(0, 0.4, graphs.size).astype(np.float32)
    return graphs, weights, Inputs(*(part.astype(np.float32) for part in parts)), given


def stock_scores(blueprint, weights, inputs):
    """The same network from Keras' own layers and masks. `weights` yields the arrays in order."""

    def apply(layer, values, **options):
        layer.build(values.shape)
        layer.set_weights([next(weights) for _ in layer.weights])
        return np.asarray(layer(values, **options))

    def block(core, values, dressed, **options):
        out = apply(core, values, **options)
        out = apply(layers.LayerNormalization(), out) if dressed and blueprint.layer_norm else out
        out = out if options else np.maximum(out, 0)
        if dressed and blueprint.residual:
            skip = values if values.ndim == out.ndim else values[:, -1]
            same = skip.shape == out.shape
            out = out + (skip if same else apply(layers.Dense(out.shape[-1], use_bias=False), skip))
        return out

    values, seen, static = inputs
    for filters, dilation in zip(blueprint.filters, blueprint.dilations, strict=True):
        conv = layers.Conv1D(filters, blueprint.kernel, padding="causal", dilation_rate=dilation)
        values = block(conv, values * seen[..., None], True)
    ends = np.arange(seen.shape[1])[:: -blueprint.stride][::-1]
    mask = np.column_stack(
        [seen[:, max(end + 1 - blueprint.stride, 0) : end + 1].any(axis=1) for end in ends]
    )
    values = values[:, ends] if blueprint.filters else values * seen[..., None]
    if not blueprint.cell:
        values = np.hstack([values.reshape(len(values), -1), static, seen])
    for depth, units in enumerate(blueprint.units, 1):
        if blueprint.cell:
            cell = getattr(layers, blueprint.cell.upper())(
                units, return_sequences=depth < len(blueprint.units)
            )
            values = block(cell, values, not blueprint.filters, mask=tf.constant(mask))
        else:
            values = block(layers.Dense(units), values, True)
    values = np.hstack([values, static, seen]) if blueprint.cell else values
    return apply(layers.Dense(1), block(layers.Dense(blueprint.head), values, False))[:, 0]


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("dnn", {"layers": 2, "layer_norm": True, "residual": True}),
        (
            "cnn",
            {"conv_layers": 3, "filter_schedule": "tapered", "kernel": 3, "dilation": [1, 2, 4], "stride": 3},
        ),
        ("gru", {"units": [6, 4]}),
        ("gru", {"layers": 2, "layer_norm": True, "residual": True}),
        ("lstm", {"layers": 3}),
        ("gru", {"layers": 2, "waves": 20}),
        ("lstm", {"waves": 20}),
        ("cnn_gru", {"conv_layers": 2, "layer_norm": True, "residual": True, "stride": 2}),
        ("cnn_lstm", {"kernel": 1, "layers": 2, "waves": 1}),
    ],
)
def test_scores_equal_those_of_stock_keras_layers(architecture, settings):
    graphs, weights, inputs, given = build(architecture, **settings)
    arrays = iter(graphs.filled(weights).get_weights())
    expected = stock_scores(blueprint_of(given), arrays, inputs)
    assert next(arrays, None) is None
    assert expected.std() > 0.01
    np.testing.assert_allclose(graphs.scores(weights, inputs), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("architecture", pp.deep.ARCHITECTURES)
def test_what_a_missed_wave_holds_is_ignored(architecture):
    graphs, weights, inputs, _ = build(architecture, layers=2, conv_layers=2, residual=True)
    junk = np.where(inputs.seen[..., None] == 0, np.float32(9), inputs.sequence)
    assert np.array_equal(
        graphs.scores(weights, inputs._replace(sequence=junk)), graphs.scores(weights, inputs)
    )


def test_filter_schedules():
    def filters(schedule):
        return blueprint_of(pp.deep.Network(conv_layers=3, filter_schedule=schedule).get_params()).filters

    assert [filters(each) for each in ("flat", "tapered", "growing")] == [
        (64,) * 3,
        (64, 32, 16),
        (64, 128, 256),
    ]


@pytest.mark.parametrize(
    ("optimizer", "loss", "log_link", "xla"),
    [
        ("adam", "poisson", True, False),
        ("sgd", "poisson", True, True),
        ("sgd", "squared", True, False),
        ("sgd", "absolute", False, False),
        ("sgd", "log_loss", False, False),
    ],
)
def test_steps_equal_those_of_keras_optimisers_and_losses(optimizer, loss, log_link, xla):
    settings = {"optimizer": optimizer, "dropout": 0, "shrinkage": 0.3, "learning_rate": 0.05}
    graphs, _, inputs, given = build("cnn_gru", waves=2, **settings)
    inputs, actual = inputs.take(slice(27)), np.random.default_rng(1).poisson(2.0, 27).astype(np.float32)
    actual = actual.clip(max=1) if loss == "log_loss" else actual
    outcome = ResponseScale(loss, log_link, 0, 1, 30, 0.2, [], spread=0.7)
    data = training.Labelled(inputs, actual)
    trainer = training.Trainer(graphs, outcome, recipe_of(given), data, np.random.default_rng(2), xla)

    start = initial_weights(graphs.model, np.random.default_rng(2))
    model = Graphs(blueprint_of(given), graphs.shape).filled(start)
    stock = {"adam": keras.optimizers.Adam, "sgd": keras.optimizers.SGD}[optimizer](0.05, global_clipnorm=5.0)
    measure = keras.losses.get({"squared": "mse", "absolute": "mae"}.get(loss, "poisson"))
    if loss == "log_loss":
        measure = keras.losses.BinaryCrossentropy(from_logits=True)
    for _ in range(3):
        trainer.epoch()
        with tf.GradientTape() as tape:
            linear = 0.2 + 0.7 * model(tuple(inputs))
            # The batch holds 27 rows in 32 places, and a deviance is twice Keras' Poisson loss.
            total = (
                measure(actual, tf.exp(linear) if log_link else linear) * 27 / 32 * (1 + (loss == "poisson"))
            )
            conv = model.front[0].core.kernel
            total += 0.3 / 27**0.5 * tf.reduce_sum(tf.sqrt(tf.reduce_sum(conv**2, (0, 2)) + 1e-8))
        stock.apply(tape.gradient(total, model.trainable_variables), model.trainable_variables)
    expected = np.concatenate([array.ravel() for array in model.get_weights()])
    assert np.abs(expected - start).max() > 0.01
    np.testing.assert_allclose(trainer.state[0].numpy(), expected, atol=2e-4 if optimizer == "adam" else 1e-6)


def test_xla_is_kept_for_long_jobs():
    recipe = recipe_of(pp.deep.Network().get_params())
    assert not training.repays_xla(10_000, recipe)
    assert training.repays_xla(100_000, recipe)
    assert not training.repays_xla(100_000, recipe._replace(epochs=2))
