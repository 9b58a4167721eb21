"""The networks against plain Keras and KerasTuner: python benchmarks/bench_deep.py [epoch small search memory]

Every measurement has a fresh process, so the peers run on TensorFlow's default threads and all compilation
is counted. Importing TensorFlow is not counted on either side.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import panelproof as pp
from harness import header, row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from deep.simulated import features_of, planted

STOPPING = {"epochs": 20, "patience": 4}
CLOCK = time.process_time if os.environ.get("CPU_TIME") else time.perf_counter


def shape(units=10_777, noise=37):
    """By default 8,622 training people, 3 waves and 40 inputs; the other fifth validates."""
    panel = planted(units, noise)
    X, y = pp.deep.sequences(panel, "visits", [name for name in features_of(panel) if name != "region"])
    cut = round(0.8 * units)
    return (X[:cut], y[:cut]), (X[cut:], y[cut:])


def as_arrays(*parts):
    values = [np.concatenate([np.log1p(X.values[..., :1]), X.values[..., 1:]], axis=2) for X, _ in parts]
    mean, spread = values[0].mean(axis=(0, 1)), values[0].std(axis=(0, 1))
    return [
        (((x - mean) / spread).astype("f4"), y.astype("f4")) for x, (_, y) in zip(values, parts, strict=True)
    ]


def plain_model(inputs, tuned=False, **settings):
    import keras
    from keras import layers

    given = pp.deep.Network(**{"layers": 2, **settings})
    stack = [keras.Input(inputs.shape[1:])]
    for _ in range(given.conv_layers):
        options = {"padding": "causal", "dilation_rate": given.dilation, "activation": "relu"}
        stack.append(layers.Conv1D(given.filters, given.kernel, **options))
    if given.stride > 1:
        stack.append(layers.MaxPooling1D(1, given.stride))
    for depth in range(1, given.layers + 1):
        stack += [layers.GRU(given.units, return_sequences=depth < given.layers, unroll=tuned)]
        stack += [layers.Dropout(given.dropout)]
    stack += [layers.Dense(32, "relu"), layers.Dropout(given.dropout), layers.Dense(1, "exponential")]
    model = keras.Sequential(stack)
    options = {"jit_compile": True, "steps_per_execution": 45} if tuned else {}
    model.compile(keras.optimizers.Adam(given.learning_rate), "poisson", **options)
    return model


def seconds(call):
    start = CLOCK()
    call()
    return CLOCK() - start


def deviance(y, predicted):
    from sklearn.metrics import mean_poisson_deviance

    return mean_poisson_deviance(y, predicted.ravel())


def keras_epoch(tuned=False):
    import keras

    ((x, y),), ends = as_arrays(shape()[0]), []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(CLOCK()))
    plain_model(x, tuned).fit(x, y, batch_size=64, epochs=10, verbose=0, callbacks=[clock])
    return statistics.median(np.diff(ends))


def tuned_keras_epoch():
    return keras_epoch(tuned=True)


def our_epoch():
    import panelproof.predict.deep.fitting  # noqa: F401

    train, _ = shape()

    def fit(epochs):
        return seconds(lambda: pp.deep.Network(layers=2, epochs=epochs, validation=0).fit(*train))

    first = fit(1)
    return first, statistics.median((fit(11) - fit(1)) / 10 for _ in range(3))


def keras_small():
    import keras  # noqa: F401

    train, held = as_arrays(*shape(400, 3))
    options = {"batch_size": 64, "epochs": 20, "verbose": 0, "validation_data": held}
    return seconds(lambda: plain_model(train[0]).fit(*train, **options).model.predict(held[0], verbose=0))


def our_small():
    import panelproof.predict.deep.fitting  # noqa: F401

    train, held = shape(400, 3)
    network = pp.deep.Network(layers=2, epochs=20, patience=20)
    return seconds(lambda: network.fit(*train, validation_data=held).predict(held[0]))


def keras_search():
    import keras
    import keras_tuner

    from panelproof.predict.deep.spaces import default_space

    train, held = as_arrays(*shape())
    keras.utils.set_random_seed(1)

    def build(hp):
        return plain_model(
            train[0], **{name: hp.Choice(name, each) for name, each in default_space("cnn_gru").items()}
        )

    with tempfile.TemporaryDirectory() as folder:
        start = CLOCK()
        tuner = keras_tuner.BayesianOptimization(build, "val_loss", max_trials=20, seed=1, directory=folder)
        stop = keras.callbacks.EarlyStopping(patience=STOPPING["patience"])
        tuner.search(
            *train,
            batch_size=64,
            epochs=STOPPING["epochs"],
            validation_data=held,
            callbacks=[stop],
            verbose=0,
        )
        predicted = tuner.get_best_models()[0].predict(held[0], verbose=0)
        return CLOCK() - start, deviance(held[1], predicted)


def our_search():
    import panelproof.predict.deep.fitting
    import panelproof.predict.deep.search  # noqa: F401

    (train, held), start = shape(), CLOCK()
    search = pp.deep.Search(pp.deep.Network("cnn_gru", **STOPPING), trials=20)
    predicted = search.fit(*train, validation_data=held).predict(held[0])
    return CLOCK() - start, deviance(held[1], predicted)


def our_memory():
    import psutil

    from panelproof.predict.deep import search

    run_trial, megabytes = search.run_trial, []

    def measured(data, job):
        trial = run_trial(data, job)
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
        return trial

    search.run_trial = measured
    pp.deep.Search(pp.deep.Network("cnn_gru", epochs=3), trials=50).fit(*shape(1500)[0])
    return megabytes


def alone(measure):
    done = subprocess.run(
        [sys.executable, __file__, "--alone", measure.__name__], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def epoch():
    first, ours = alone(our_epoch)
    name = "deep: one epoch, 8,622 x 3 x 40, CNN-GRU"
    row(name, "plain Keras", alone(keras_epoch), ours, first, at_least=3)
    row(name, "Keras unrolled, with XLA and steps_per_execution", alone(tuned_keras_epoch), ours, first)


def small():
    row(
        "deep-small: 320 x 3 x 6, 20 epochs, first fit",
        "plain Keras",
        alone(keras_small),
        alone(our_small),
        at_least=1,
    )


def search():
    (theirs, their_loss), (ours, our_loss) = alone(keras_search), alone(our_search)
    row("deep: 20-trial search", "plain KerasTuner", theirs, ours, at_least=2)
    row("deep: its best validation deviance", "plain KerasTuner", their_loss, our_loss, at_most=1, unit="")


def memory():
    megabytes = alone(our_memory)
    early, late = max(megabytes[:20]), max(megabytes[20:])
    row("deep: peak memory in trials 21 to 50", "trials 1 to 20", early, late, at_most=1.15, unit="MB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        print(json.dumps(globals()[sys.argv[2]]()))
    else:
        parts = {part.__name__: part for part in (epoch, small, search, memory)}
        header("Sequence networks")
        for name in sys.argv[1:] or parts:
            parts[name]()
