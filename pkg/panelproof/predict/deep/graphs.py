"""A model's compiled functions. Weights, rates and data are arguments, so every fit of a shape shares them."""

import math
import threading
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from panelproof.predict.deep.architectures import SequenceModel
from panelproof.predict.deep.runtime import on_this_thread, tf
from panelproof.predict.deep.settings import Blueprint, Shape

LARGEST_GRADIENT_NORM = 5.0
# Keeps the moments of idle weights from decaying into subnormal numbers, on which processors are slow.
FLOOR = 1e-15
# Dropout compares 16-bit random integers with a threshold.
NOISE_LEVELS = 2**16
# Bounds the memory of a pass over many rows, and keeps its tensors in cache.
ROWS_PER_PASS = 512

_TRACING = threading.RLock()


def _spec(*shape: int | None, dtype: Any = tf.float32) -> Any:
    return tf.TensorSpec(shape, dtype)


def _trace(function: Any, *specs: Any, xla: bool = False) -> Any:
    with _TRACING, on_this_thread():
        return tf.function(function, autograph=False, jit_compile=xla).get_concrete_function(*specs)


class Graphs:
    """The functions of one architecture at one input shape, each traced when first needed."""

    def __init__(self, blueprint: Blueprint, shape: Shape) -> None:
        with _TRACING, on_this_thread():
            self.model = SequenceModel(blueprint, shape)
        self.shapes = [tuple(variable.shape) for variable in self.model.trainable_variables]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        self.size = sum(self.sizes)
        self.shape = shape
        self._trainers: dict[tuple[Any, ...], Any] = {}

    def _unpack(self, weights: Any) -> list[Any]:
        parts = zip(tf.split(weights, self.sizes), self.shapes, strict=True)
        return [tf.reshape(part, shape) for part, shape in parts]

    def filled(self, weights: np.ndarray) -> SequenceModel:
        for variable, values in zip(self.model.trainable_variables, self._unpack(weights), strict=True):
            variable.assign(values)
        return self.model

    def _scores(self, weights: list[Any], inputs: Any, keep: Any = None) -> Any:
        fixed = [variable.value for variable in self.model.non_trainable_variables]
        return self.model.stateless_call(weights, fixed, inputs, keep=keep)[0]

    def _input_specs(self, rows: int | None = None) -> tuple[Any, ...]:
        waves, features, static = self.shape
        return _spec(rows, waves, features), _spec(rows, waves), _spec(rows, static)

    @cached_property
    def _forward(self) -> Any:
        def forward(weights: Any, *inputs: Any) -> Any:
            return [self._scores(self._unpack(weights), inputs)]

        return _trace(forward, _spec(self.size), *self._input_specs())

    @cached_property
    def _backward(self) -> Any:
        def backward(weights: Any, *inputs: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                scores = self._scores(self._unpack(weights), inputs)
            return [scores, *tape.gradient(scores, inputs, unconnected_gradients="zero")]

        return _trace(backward, _spec(self.size), *self._input_specs())

    def scores(self, weights: np.ndarray, inputs: tuple[np.ndarray, ...]) -> np.ndarray:
        return _in_passes(self._forward, weights, inputs)[0]

    def scores_and_slopes(self, weights: np.ndarray, inputs: tuple[np.ndarray, ...]) -> list[np.ndarray]:
        """The scores, then their derivatives by the sequence, by `seen` and by the static vector."""
        return _in_passes(self._backward, weights, inputs)

    def trainer(self, loss: str, log_link: bool, optimizer: str, batch: int, xla: bool) -> Any:
        """The function that takes a run of optimiser steps."""
        key = (loss, log_link, optimizer, batch, xla)
        if key not in self._trainers:
            self._trainers[key] = self._trace_trainer(*key)
        return self._trainers[key]

    def _trace_trainer(self, loss: str, log_link: bool, optimizer: str, batch: int, xla: bool) -> Any:
        channels = sum(self.model.dropout_widths)
        # Only the first layer is shrunk. With later ones too, the network can die before it finds the signal.
        kernels = set(map(id, self.model.input_kernels))
        shrunk = [at for at, each in enumerate(self.model.trainable_variables) if id(each) in kernels]

        def gradient(weights: Any, inputs: Any, aims: Any, keep: Any, link: Any) -> Any:
            actual, anchor, share = tf.unstack(aims, axis=1)
            spread, ceiling, shrinkage = tf.unstack(link)
            parts = self._unpack(weights)
            with tf.GradientTape() as tape:
                tape.watch(parts)
                scores = self._scores(parts, inputs, keep)
            pull = _loss_slope(loss, log_link, actual, anchor + spread * scores, ceiling) * spread * share
            slopes = tape.gradient(scores, parts, pull, unconnected_gradients="zero")
            for at in shrunk:
                slopes[at] += _group_lasso_slope(parts[at], shrinkage)
            flat = tf.concat([tf.reshape(slope, [-1]) for slope in slopes], axis=0)
            return (
                flat * tf.minimum(1.0, LARGEST_GRADIENT_NORM * tf.math.rsqrt(2 * tf.nn.l2_loss(flat))) + FLOOR
            )

        # Only the batch's own work is compiled, so a new number of rows compiles nothing.
        specs = (
            _spec(self.size),
            self._input_specs(batch),
            _spec(batch, 3),
            _spec(batch, channels),
            _spec(3),
        )
        batch_gradient = _trace(gradient, *specs, xla=True) if xla else gradient

        def run(state: Any, inputs: Any, aims: Any, link: Any, dropout: Any, pace: Any, plan: Any) -> Any:
            weights, average, first, second = state
            threshold, boost = dropout
            rate, averaging = tf.unstack(pace)
            rows, noise, steps_before = plan

            def step(index: Any) -> Any:
                chosen = tf.gather(rows, index)
                keep = tf.cast(tf.gather(noise, index) >= threshold, tf.float32) * boost
                picked = tuple(tf.gather(part, chosen) for part in inputs)
                slope = batch_gradient(weights.read_value(), picked, tf.gather(aims, chosen), keep, link)
                count = tf.cast(steps_before + index + 1, tf.float32)
                _apply(optimizer, weights, first, second, slope, rate, count)
                tf.raw_ops.ResourceApplyGradientDescent(
                    var=average.handle, alpha=tf.maximum(averaging, 2 / (count + 1)), delta=average - weights
                )
                return [index + 1]

            return tf.while_loop(lambda index: index < tf.shape(rows)[0], step, [0], parallel_iterations=1)

        return _trace(
            run,
            self.new_state(np.zeros(self.size, np.float32)),
            self._input_specs(),
            _spec(None, 3),
            _spec(3),
            (_spec(channels, dtype=tf.int16), _spec(channels)),
            _spec(2),
            (
                _spec(None, batch, dtype=tf.int32),
                _spec(None, batch, channels, dtype=tf.int16),
                _spec(dtype=tf.int32),
            ),
        )

    @staticmethod
    def new_state(weights: np.ndarray) -> tuple[Any, ...]:
        """The weights, their running average, and the optimiser's two moments."""
        with tf.device("/CPU:0"):
            return tuple(
                tf.Variable(start, trainable=False) for start in (weights, weights, 0 * weights, 0 * weights)
            )


def _loss_slope(loss: str, log_link: bool, actual: Any, linear: Any, ceiling: Any) -> Any:
    """The derivative of each row's loss by its linear predictor."""
    if loss == "log_loss":
        return tf.sigmoid(linear) - actual
    predicted = tf.exp(tf.minimum(linear, ceiling)) if log_link else linear
    error = predicted - actual
    if loss == "poisson":
        return 2 * error
    slope = 2 * error if loss == "squared" else tf.sign(error)
    return slope * predicted if log_link else slope


def _group_lasso_slope(kernel: Any, strength: Any) -> Any:
    """The derivative of the summed lengths of each input's weights, which drives idle inputs to zero."""
    others = [axis for axis in range(len(kernel.shape)) if axis != len(kernel.shape) - 2]
    return kernel * (strength * tf.math.rsqrt(tf.reduce_sum(kernel * kernel, others, keepdims=True) + 1e-8))


def _apply(optimizer: str, weights: Any, first: Any, second: Any, slope: Any, rate: Any, count: Any) -> None:
    """One step with TensorFlow's fused kernels, at Keras' default constants."""
    if optimizer == "sgd":
        tf.raw_ops.ResourceApplyGradientDescent(var=weights.handle, alpha=rate, delta=slope)
        return
    tf.raw_ops.ResourceApplyAdam(
        var=weights.handle,
        m=first.handle,
        v=second.handle,
        beta1_power=0.9**count,
        beta2_power=0.999**count,
        lr=rate,
        beta1=0.9,
        beta2=0.999,
        epsilon=1e-7,
        grad=slope,
    )


def _in_passes(function: Any, weights: np.ndarray, inputs: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    with on_this_thread():
        held = tf.constant(weights)
        passes = [
            function(held, *(tf.constant(part[start : start + ROWS_PER_PASS]) for part in inputs))
            for start in range(0, max(len(inputs[0]), 1), ROWS_PER_PASS)
        ]
    return [np.concatenate([piece.numpy() for piece in pieces]) for pieces in zip(*passes, strict=True)]


@lru_cache(maxsize=8)
def graphs_for(blueprint: Blueprint, shape: Shape) -> Graphs:
    """Only the latest few are kept, which holds memory level through a long search."""
    return Graphs(blueprint, shape)
