"""One network's training: shuffled batches, weight averaging and early stopping."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from panelproof.errors import EstimationError
from panelproof.predict.deep.architectures import initial_weights
from panelproof.predict.deep.encoding import Inputs
from panelproof.predict.deep.graphs import NOISE_LEVELS, Graphs
from panelproof.predict.deep.outcome import ResponseScale, mean_loss
from panelproof.predict.deep.runtime import on_this_thread, tf
from panelproof.predict.deep.settings import Recipe

# Python regains control this often, so that Ctrl-C is heard and the dropout noise stays small.
ROWS_PER_CALL = 16_384
# XLA saves up to a third of each step, and compiling costs about as much as 3,000 of them.
STEPS_THAT_REPAY_XLA = 20_000
USUAL_EPOCHS = 20
# A smaller relative gain is kept, but does not renew the patience.
LEAST_GAIN = 1e-4


class Labelled(NamedTuple):
    inputs: Inputs
    actual: np.ndarray

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.inputs.take(rows), self.actual[rows])


class Trained(NamedTuple):
    weights: np.ndarray
    best_epoch: int
    validation_losses: list[float]


def repays_xla(rows: int, recipe: Recipe) -> bool:
    """Decided by the size of the job and never by a clock, so that a seed always gives the same numbers."""
    epochs = min(recipe.epochs, USUAL_EPOCHS) if recipe.validation else recipe.epochs
    return math.ceil(rows / recipe.batch_size) * epochs * recipe.n_seeds >= STEPS_THAT_REPAY_XLA


class Trainer:
    """The state of one fit, advanced an epoch at a time."""

    def __init__(
        self,
        graphs: Graphs,
        outcome: ResponseScale,
        recipe: Recipe,
        data: Labelled,
        rng: np.random.Generator,
        xla: bool,
    ) -> None:
        self.rng, self.n_rows, self.steps_taken = rng, len(data.actual), 0
        self.batch = min(recipe.batch_size, 1 << (self.n_rows - 1).bit_length())
        self.steps_per_epoch = math.ceil(self.n_rows / self.batch)
        self.run = graphs.trainer(outcome.loss, outcome.log_link, recipe.optimizer, self.batch, xla)
        self.state = graphs.new_state(initial_weights(graphs.model, rng))
        rates = graphs.model.dropout_rates(recipe.spatial_dropout, recipe.dropout)
        self.channels = len(rates)
        share = np.full(self.n_rows, 1 / (self.batch * outcome.typical_loss))
        aims = np.column_stack([outcome.scaled(data.actual), outcome.anchor(data.inputs), share])
        with on_this_thread():
            self.fixed = (
                tuple(_with_blank_row(part) for part in data.inputs),
                _with_blank_row(aims),
                tf.constant(
                    [outcome.spread, outcome.ceiling, recipe.shrinkage / math.sqrt(self.n_rows)], tf.float32
                ),
                (
                    tf.constant(((rates - 0.5) * NOISE_LEVELS).astype(np.int16)),
                    tf.constant(1 / (1 - rates), tf.float32),
                ),
                tf.constant([recipe.learning_rate, 1 / self.steps_per_epoch], tf.float32),
            )

    def epoch(self) -> np.ndarray:
        """Train on every row once. Returns the weights, averaged over about an epoch of steps."""
        rows = np.full(self.steps_per_epoch * self.batch, self.n_rows, dtype=np.int32)
        rows[: self.n_rows] = self.rng.permutation(self.n_rows)
        batches = rows.reshape(-1, self.batch)
        stretch = max(1, ROWS_PER_CALL // self.batch)
        with on_this_thread():
            for start in range(0, len(batches), stretch):
                chosen = batches[start : start + stretch]
                count = chosen.size * self.channels
                bits = self.rng.bit_generator.random_raw(math.ceil(count / 4))
                noise = bits.view(np.int16)[:count].reshape(*chosen.shape, -1)
                plan = (tf.constant(chosen), tf.constant(noise), tf.constant(self.steps_taken))
                self.run(self.state, *self.fixed, plan)
                self.steps_taken += len(chosen)
            return self.state[1].numpy()


def _with_blank_row(values: np.ndarray) -> object:
    """The extra row has no share in the loss. It fills up the last batch, so that all have one shape."""
    return tf.constant(np.concatenate([values, np.zeros_like(values[:1])], dtype=np.float32))


def train(
    graphs: Graphs,
    outcome: ResponseScale,
    recipe: Recipe,
    data: Labelled,
    held_out: Labelled | None,
    rng: np.random.Generator,
    xla: bool,
    tick: Callable[[], object],
) -> Trained:
    """Keep the epoch that does best on `held_out` or, without it, the last."""
    trainer = Trainer(graphs, outcome, recipe, data, rng, xla)
    best, best_epoch, renewed = None, 0, 0
    losses: list[float] = []
    for epoch in range(1, recipe.epochs + 1):
        weights = trainer.epoch()
        tick()
        if not np.isfinite(weights).all():
            break
        if held_out is None:
            best, best_epoch = weights, epoch
            continue
        predicted = outcome.predict(graphs.scores(weights, held_out.inputs), held_out.inputs)
        loss = mean_loss(outcome.loss, held_out.actual, predicted)
        if not math.isfinite(loss):
            break
        losses.append(loss)
        if best is None or loss < losses[best_epoch - 1]:
            best, best_epoch = weights, epoch
        if not renewed or loss < losses[renewed - 1] * (1 - LEAST_GAIN):
            renewed = epoch
        if epoch - renewed >= recipe.patience:
            break
    if best is None or (held_out is None and best_epoch < recipe.epochs):
        raise EstimationError(
            f"Training diverged at learning_rate={recipe.learning_rate:g}. Choose a lower one."
        )
    return Trained(best, best_epoch, losses)
