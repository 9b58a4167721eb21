"""A network's arguments, checked and split into what shapes its graph and what only steers its training."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from panelproof.errors import OptionError, check_choice, check_flag, whole

ARCHITECTURES = ("dnn", "cnn", "lstm", "gru", "cnn_lstm", "cnn_gru")
LOSSES = ("squared", "absolute", "poisson", "log_loss")
FRONT_END = ("conv_layers", "filters", "filter_schedule", "kernel", "dilation", "stride", "spatial_dropout")
MOST_LAYERS, MOST_UNITS, MOST_WAVES, MOST_SEEDS = 12, 2048, 1000, 100


class Shape(NamedTuple):
    waves: int
    features: int
    static: int


class Blueprint(NamedTuple):
    """Everything that fixes a model's layers. Equal blueprints share their compiled functions."""

    architecture: str
    units: tuple[int, ...]
    filters: tuple[int, ...]
    dilations: tuple[int, ...]
    kernel: int
    stride: int
    layer_norm: bool
    residual: bool
    head: int

    @property
    def cell(self) -> str | None:
        last = self.architecture.removeprefix("cnn_")
        return last if last in ("gru", "lstm") else None


class Recipe(NamedTuple):
    loss: str
    is_count: bool | None
    link: str
    optimizer: str
    learning_rate: float
    dropout: float
    spatial_dropout: float
    shrinkage: float
    batch_size: int
    epochs: int
    patience: int
    validation: float
    validate_on: str
    n_seeds: int
    seed: int


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise OptionError(f"{name}={value!r} must be a number above 0.")
    return float(value)


def _share(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 0.9:
        raise OptionError(f"{name}={value!r} must be a share from 0 to 0.9, such as 0.2.")
    return float(value)


def _per_layer(name: str, value: Any, depth: int, most: int, growth: float = 1) -> tuple[int, ...]:
    """A list as it stands, or one number spread over `depth` layers."""
    if isinstance(value, list | tuple) or np.ndim(value):
        whole(f"The number of {name}", len(value), most=MOST_LAYERS)
        return tuple(whole(name, each, most=most) for each in value)
    first = whole(name, value, most=most)
    return tuple(whole(name, max(1, int(first * growth**layer)), most=most) for layer in range(depth))


def unused_by(architecture: str) -> tuple[str, ...]:
    """The arguments that have no effect on this architecture."""
    if architecture == "cnn":
        return ("units", "layers")
    return () if architecture.startswith("cnn") else FRONT_END


def blueprint_of(given: Mapping[str, Any]) -> Blueprint:
    architecture = check_choice("architecture", given["architecture"], ARCHITECTURES)
    units = _per_layer(
        "units", given["units"], whole("layers", given["layers"], most=MOST_LAYERS), MOST_UNITS
    )
    growths = {"flat": 1, "tapered": 0.5, "growing": 2}
    growth = growths[check_choice("filter_schedule", given["filter_schedule"], growths)]
    depth = whole("conv_layers", given["conv_layers"], most=MOST_LAYERS)
    filters = _per_layer("filters", given["filters"], depth, MOST_UNITS, growth)
    dilations = _per_layer("dilation", given["dilation"], len(filters), MOST_WAVES)
    if len(dilations) != len(filters):
        raise OptionError(
            f"dilation lists {len(dilations)} values for {len(filters)} convolutions. Give one, or one for each."
        )
    full = Blueprint(
        architecture,
        () if architecture == "cnn" else units,
        filters,
        dilations,
        whole("kernel", given["kernel"], most=MOST_WAVES),
        whole("stride", given["stride"], most=MOST_WAVES),
        check_flag("layer_norm", given["layer_norm"]),
        check_flag("residual", given["residual"]),
        whole("head", given["head"], most=MOST_UNITS),
    )
    return (
        full
        if architecture.startswith("cnn")
        else full._replace(filters=(), dilations=(), kernel=1, stride=1)
    )


def recipe_of(given: Mapping[str, Any]) -> Recipe:
    return Recipe(
        check_choice("loss", given["loss"], ("auto", *LOSSES)),
        None if given["count"] is None else check_flag("count", given["count"]),
        check_choice("link", given["link"], ("auto", "log")),
        check_choice("optimizer", given["optimizer"], ("adam", "sgd")),
        positive("learning_rate", given["learning_rate"]),
        _share("dropout", given["dropout"]),
        _share("spatial_dropout", given["spatial_dropout"]),
        positive("shrinkage", given["shrinkage"]) if given["shrinkage"] != 0 else 0.0,
        whole("batch_size", given["batch_size"]),
        whole("epochs", given["epochs"]),
        whole("patience", given["patience"]),
        _share("validation", given["validation"]),
        check_choice("validate_on", given["validate_on"], ("auto", "units", "periods")),
        whole("n_seeds", given["n_seeds"], most=MOST_SEEDS),
        whole("seed", given["seed"], least=0),
    )
