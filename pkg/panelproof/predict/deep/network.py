"""The scikit-learn estimator."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from panelproof.predict.deep import storage
from panelproof.predict.deep.examples import as_sequences, in_order
from panelproof.predict.deep.settings import blueprint_of, recipe_of
from panelproof.progress import progress_bar

if TYPE_CHECKING:
    from panelproof.predict.deep.explanation import Explanation


class Network(RegressorMixin, BaseEstimator):
    """A Keras network that predicts a unit's outcome from its earlier waves.

    Args:
        architecture: "dnn", "cnn", "lstm", "gru", "cnn_lstm" or "cnn_gru".
        units: The width of the dense or recurrent layers, or a list with one for each layer.
        layers: How many of them are stacked, where `units` is one number.
        conv_layers: The number of causal convolutions, where `filters` is one number.
        filters: The first convolution's filters, or a list with one for each.
        filter_schedule: "flat", "tapered" (halved at each layer) or "growing" (doubled).
        kernel: The waves that each convolution spans.
        dilation: The distance between those waves, or a list with one for each convolution.
        stride: The last convolution keeps every `stride`-th wave, counting back from the latest.
        head: The width of the dense layer before the output.
        dropout: The share of units dropped after each dense or recurrent layer.
        spatial_dropout: The share of filters dropped, in all waves, after each convolution.
        shrinkage: The strength of a group lasso on the first layer's weights, which lets the network ignore
            features that do not help. It is divided by the square root of the number of rows. 0 turns it off.
        layer_norm: Normalise each convolution or, without any, each dense or recurrent layer.
        residual: Add a skip around each of the same layers.
        loss: "squared" or "poisson" for the mean, or "absolute" for the median; "log_loss" for the
            probability of a 0/1 target. "auto" is that for 0 and 1, "poisson" for counts, and else "squared".
        count: Whether the target is a count. By default, if its training values are 0, 1, 2 and so on.
        link: "log" keeps predictions positive. "auto" uses it for counts and for the Poisson loss.
        optimizer: "adam" or "sgd".
        learning_rate: The optimiser's rate.
        batch_size: The rows in each step.
        epochs: The most passes over the data.
        patience: Stop after this many epochs without a better validation loss.
        validation: The share of training units or periods that early stopping uses. 0 turns it off.
        validate_on: "units", or "periods" for the last ones, after which the network is refitted on all.
            "auto" takes periods where units have several rows that span five periods or more.
        n_seeds: The number of networks, each from its own seed, whose predictions are averaged.
        seed: Fixes the initial weights, batches, dropout and validation units.

    Attributes:
        loss_: The loss that was used.
        validation_loss_: The best validation loss, averaged over seeds, in the target's units.
        history_: The validation loss of each seed and epoch.
    """

    def __init__(
        self,
        architecture: str = "cnn_gru",
        *,
        units: int | Sequence[int] = 64,
        layers: int = 1,
        conv_layers: int = 1,
        filters: int | Sequence[int] = 64,
        filter_schedule: str = "flat",
        kernel: int = 2,
        dilation: int | Sequence[int] = 1,
        stride: int = 1,
        head: int = 32,
        dropout: float = 0.1,
        spatial_dropout: float = 0.0,
        shrinkage: float = 0.15,
        layer_norm: bool = False,
        residual: bool = False,
        loss: str = "auto",
        count: bool | None = None,
        link: str = "auto",
        optimizer: str = "adam",
        learning_rate: float = 0.01,
        batch_size: int = 64,
        epochs: int = 200,
        patience: int = 15,
        validation: float = 0.2,
        validate_on: str = "auto",
        n_seeds: int = 1,
        seed: int = 0,
    ) -> None:
        self.architecture = architecture
        self.units = units
        self.layers = layers
        self.conv_layers = conv_layers
        self.filters = filters
        self.filter_schedule = filter_schedule
        self.kernel = kernel
        self.dilation = dilation
        self.stride = stride
        self.head = head
        self.dropout = dropout
        self.spatial_dropout = spatial_dropout
        self.shrinkage = shrinkage
        self.layer_norm = layer_norm
        self.residual = residual
        self.loss = loss
        self.count = count
        self.link = link
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.epochs = epochs
        self.patience = patience
        self.validation = validation
        self.validate_on = validate_on
        self.n_seeds = n_seeds
        self.seed = seed

    def fit(self, X: Any, y: Any, validation_data: tuple[Any, Any] | None = None) -> Self:
        """Learn the scaling, the encoding and the weights from these rows alone.

        Args:
            X: The result of `pp.deep.sequences`, or an array of rows by waves by features with NaN for missing.
            y: The outcome of each row.
            validation_data: An X and y for early stopping, in place of a share of these rows.
        """
        blueprint, recipe = blueprint_of(self.get_params()), recipe_of(self.get_params())
        data, actual = in_order(X, y)
        held_out = None if validation_data is None else in_order(*validation_data)
        from panelproof.predict.deep.fitting import fit_ensemble

        with progress_bar(f"Training {blueprint.architecture}", None, " epochs") as bar:
            self.ensemble_ = fit_ensemble(blueprint, recipe, data, actual, held_out, tick=bar.update)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """One prediction for each row of `X`, in the target's units. For 0 and 1 it is a probability."""
        check_is_fitted(self)
        data = as_sequences(X)
        # A matrix product can round a row differently by its place in the batch.
        order, predicted = data.order, np.empty(len(data))
        predicted[order] = self.ensemble_.predict(self.ensemble_.encoder.encode(data).take(order))
        return predicted

    @property
    def loss_(self) -> str:
        return self.ensemble_.members[0].outcome.loss

    @property
    def validation_loss_(self) -> float:
        return float(
            np.mean([min(member.validation_losses, default=np.nan) for member in self.ensemble_.members])
        )

    @property
    def history_(self) -> pd.DataFrame:
        records = [
            (index, epoch, loss, epoch == member.best_epoch)
            for index, member in enumerate(self.ensemble_.members)
            for epoch, loss in enumerate(member.validation_losses, 1)
        ]
        return pd.DataFrame(records, columns=["member", "epoch", "validation_loss", "kept"])

    def explain(
        self,
        X: Any,
        background: Any = None,
        *,
        method: str = "gradient",
        n_background: int = 200,
        evaluations: int | None = None,
    ) -> "Explanation":
        """SHAP values for each row of `X`, by feature and wave.

        Args:
            X: The rows to explain.
            background: The rows to contrast them with, usually the training rows. By default, `X`.
            method: "gradient" for expected gradients, or "kernel" for the `shap` package's kernel explainer.
            n_background: The size of the seeded sample of `background` that is used.
            evaluations: For each row, the gradients to take (400) or the coalitions to sample (1,000).
        """
        check_is_fitted(self)
        from panelproof.predict.deep.attribution import explain

        data = as_sequences(X)
        reference = data if background is None else as_sequences(background)
        return explain(self.ensemble_, data, reference, method, n_background, evaluations, self.seed)

    def keras_model(self, member: int = 0) -> Any:
        """A copy of one seed's `keras.Model` with its weights, to inspect. Its output is the raw score."""
        check_is_fitted(self)
        from panelproof.predict.deep.graphs import Graphs

        fitted = self.ensemble_
        return Graphs(fitted.blueprint, fitted.encoder.shape).filled(fitted.members[member].weights)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the fitted network to one zip file of JSON and NumPy arrays, which `pp.deep.load` reads."""
        check_is_fitted(self)
        return storage.save(self, Path(path))


def load(path: str | os.PathLike[str]) -> Network:
    """The network that `Network.save` wrote. Reading runs no code from the file.

    Args:
        path: The file.
    """
    return storage.read(path, Network)
