"""From raw rows and settings to a fitted ensemble, and from that to predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from panelproof.predict.deep.encoding import Inputs, SequenceEncoder
from panelproof.predict.deep.examples import Sequences, validation_axis, validation_rows
from panelproof.predict.deep.graphs import Graphs, graphs_for
from panelproof.predict.deep.outcome import ResponseScale, fit_outcome, settle_loss
from panelproof.predict.deep.settings import Blueprint, Recipe
from panelproof.predict.deep.training import Labelled, repays_xla, train
from panelproof.predict.inputs.targets import COUNT, target_kind_of


class Member(NamedTuple):
    outcome: ResponseScale
    weights: np.ndarray
    best_epoch: int
    validation_losses: list[float]

    def predict(self, graphs: Graphs, inputs: Inputs) -> np.ndarray:
        return self.outcome.predict(graphs.scores(self.weights, inputs), inputs)


@dataclass(frozen=True, eq=False)
class SeedEnsemble:
    """A fitted network. It holds arrays and plain values only, so it travels between processes."""

    blueprint: Blueprint
    encoder: SequenceEncoder
    members: list[Member]

    @property
    def graphs(self) -> Graphs:
        return graphs_for(self.blueprint, self.encoder.shape)

    def predict(self, inputs: Inputs) -> np.ndarray:
        return np.mean([member.predict(self.graphs, inputs) for member in self.members], axis=0)


def fit_ensemble(
    blueprint: Blueprint,
    recipe: Recipe,
    data: Sequences,
    actual: np.ndarray,
    given_validation: tuple[Sequences, np.ndarray] | None = None,
    refit: bool = True,
    tick: Callable[[], object] = lambda: None,
) -> SeedEnsemble:
    """With `refit`, a member that stopped on the last periods is trained again, as long, on all of them."""
    kind = target_kind_of(actual, recipe.is_count)
    loss, log_link = settle_loss(recipe.loss, recipe.link, actual, kind)
    shift = 1.0 if kind is COUNT else 0.01 * float(actual.mean())
    encoder = SequenceEncoder.learn(data, shift if log_link else None)
    everything = Labelled(encoder.encode(data), actual)
    graphs = graphs_for(blueprint, encoder.shape)
    axis = validation_axis(data, recipe.validate_on)
    xla = repays_xla(len(data), recipe)

    def fit(index: int, part: Labelled, held_out: Labelled | None, how: Recipe = recipe) -> Member:
        outcome = fit_outcome(loss, log_link, *part, data.has_past)
        rng = np.random.default_rng([recipe.seed, index + 1])
        return Member(outcome, *train(graphs, outcome, how, part, held_out, rng, xla, tick))

    def member(index: int) -> Member:
        if given_validation:
            return fit(index, everything, Labelled(encoder.encode(given_validation[0]), given_validation[1]))
        if not recipe.validation:
            return fit(index, everything, None)
        aside = validation_rows(data, axis, recipe.validation, recipe.seed, index)
        stopped = fit(index, everything.take(~aside), everything.take(aside))
        if axis == "units" or not refit:
            return stopped
        again = fit(index, everything, None, recipe._replace(epochs=stopped.best_epoch))
        return again._replace(validation_losses=stopped.validation_losses)

    return SeedEnsemble(blueprint, encoder, [member(index) for index in range(recipe.n_seeds)])
