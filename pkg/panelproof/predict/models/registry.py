"""From what the user writes in `models=` to model objects."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from importlib import import_module
from typing import Any

from panelproof.errors import OptionError, did_you_mean
from panelproof.extras import require
from panelproof.predict.deep.settings import ARCHITECTURES
from panelproof.predict.models.base import Entry, Model
from panelproof.predict.models.ensemble import Ensemble

# Each class is imported on first use, so that a baseline does not wait for a learner's libraries.
BUILT_IN = {
    "persistence": "baselines.Persistence",
    "unit_mean": "baselines.UnitMean",
    "drift": "baselines.Drift",
    "auto": "auto.Auto",
    "damped_trend": "damped.DampedTrend",
    "ols": "linear.Ols",
    "log_linear": "linear.LogLinear",
    "twoway_fe": "linear.TwoWayFe",
    "fe_trend": "linear.FeTrend",
    "lasso": "penalised.Lasso",
    "ridge": "penalised.Ridge",
    "elastic_net": "penalised.ElasticNet",
    "svr": "estimators.Svr",
    "sgd": "estimators.Sgd",
    "forest": "trees.Forest",
    "boosting": "trees.Boosting",
    "mlp": "estimators.Mlp",
    "glm": "linear.Glm",
    "gee": "longitudinal.Gee",
    "glmm": "longitudinal.Glmm",
    "bayes": "longitudinal.Bayes",
    "ensemble": "ensemble.Ensemble",
}
_SUFFIXES = ("unit", "mean", "median")


def read_models(given: Any) -> dict[str, Entry]:
    """The models by their names on the board."""
    is_several = isinstance(given, list | tuple) and not (_is_pair(given) and not _holds_models(given[1]))
    entries: dict[str, Entry] = {}
    for item in given if is_several else [given]:
        for name, recipe in item.items() if isinstance(item, Mapping) else [(_name_of(item), item)]:
            if not isinstance(name, str) or not name:
                raise OptionError(f"A model's name must be text, not {name!r}.")
            if name in entries:
                raise OptionError(
                    f"Two models are named {name!r}. Name them, as in {{'deep': ..., 'wide': ...}}."
                )
            entries[name] = _read_one(name, recipe)
    if not entries:
        raise OptionError("models= is empty. Name at least one, such as 'persistence'.")
    return entries


def _is_pair(recipe: Any) -> bool:
    """Whether it is (model, grid) or, for a model without a grid, (model, options)."""
    return isinstance(recipe, tuple) and len(recipe) == 2 and isinstance(recipe[1], Mapping)


def _holds_models(mapping: Mapping[Any, Any]) -> bool:
    return any(isinstance(value, str | Model) or hasattr(value, "fit") for value in mapping.values())


def _name_of(recipe: Any) -> str:
    recipe = recipe[0] if _is_pair(recipe) else recipe
    if isinstance(recipe, str):
        return recipe
    kind = type(recipe).__name__
    return _from_object(kind, recipe).name or kind


def _read_one(name: str, recipe: Any) -> Entry:
    recipe, grid = recipe if _is_pair(recipe) else (recipe, None)
    suffixes = {part.strip() for part in name.split("+")[1:]} & set(_SUFFIXES)
    if isinstance(recipe, str):
        base, *more = (part.strip().lower() for part in recipe.split("+"))
        for suffix in more:
            if suffix not in _SUFFIXES:
                raise OptionError(f"In {recipe!r}, +{suffix} is not known. {did_you_mean(suffix, _SUFFIXES)}")
        model, suffixes = _from_name(base), suffixes | set(more)
    else:
        model = _from_object(name, recipe)
    if suffixes >= {"mean", "median"}:
        raise OptionError(f"{name!r} aims at both the mean and the median. List it twice, once with each.")
    if grid is not None:
        for option, value in ({"grid": grid} if hasattr(model, "grid") else grid).items():
            model = _with(model, option, value, f"{name!r} has no grid, and no option {option!r}.")
    if "unit" in suffixes:
        model = _with(
            model, "with_unit", True, f"+unit is for pooled regressions and learners, not for {name!r}."
        )
    if isinstance(model, Ensemble):
        model = replace(model, members=read_models(model.members))
    if "median" in suffixes:
        return Entry(model, "median")
    return Entry(model, "mean" if "mean" in suffixes else None)


def _with(model: Any, option: str, value: Any, refusal: str) -> Model:
    if not is_dataclass(model) or option not in {each.name for each in fields(model)}:
        raise OptionError(refusal)
    return replace(model, **{option: value})  # type: ignore[type-var, return-value]


def _from_name(name: str) -> Model:
    if name in ARCHITECTURES:
        from panelproof.predict.deep.contenders import from_name

        return from_name(name)
    if name not in BUILT_IN:
        raise OptionError(f"There is no model {name!r}. {did_you_mean(name, [*BUILT_IN, *ARCHITECTURES])}")
    if name == "bayes":
        require("bayes", "The model 'bayes'")
    module, kind = BUILT_IN[name].split(".")
    return getattr(import_module(f"{__package__}.{module}"), kind)()


def _from_object(name: str, recipe: Any) -> Model:
    if isinstance(recipe, Model):
        return recipe
    if isinstance(recipe, type):
        raise OptionError(f"{recipe.__name__} is a class. Give an instance of it: {recipe.__name__}().")
    if not (hasattr(recipe, "fit") and hasattr(recipe, "predict")):
        raise OptionError(
            f"The model {name!r} is a {type(recipe).__name__}. Give a model's name, a scikit-learn "
            "estimator, or either with a grid, as in (Ridge(), {'alpha': [1, 10]})."
        )
    from panelproof.predict.deep.contenders import from_estimator
    from panelproof.predict.deep.network import Network
    from panelproof.predict.deep.search import Search
    from panelproof.predict.models.estimators import OwnEstimator

    return from_estimator(recipe) if isinstance(recipe, Network | Search) else OwnEstimator(estimator=recipe)
