"""What a study does with a fit afterwards: one of its methods, or a public function that takes it first."""

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import methodcaller
from typing import Any, NamedTuple

import panelproof as pp
from panelproof.errors import OptionError, did_you_mean
from panelproof.registry import Estimator
from panelproof.results.estimates import Estimates
from panelproof.study.options import check_keys, keys_of, located

_TITLES = {
    "wald": "Joint test",
    "margins": "Average marginal effects",
    "means": "Adjusted means",
    "combine": "Functions of the coefficients",
    "r2_ladder": "R² ladder",
    "vif": "Variance inflation",
    "lag_check": "With every predictor lagged",
    "mundlak": "Fixed against random effects",
    "influence": "Leaving out each cluster",
    "rank_terms": "Terms by joint Wald statistic",
}


class FollowUp(NamedTuple):
    title: str
    call: Callable[[Any], Any]


def result_classes(estimator: Estimator) -> list[type]:
    """The classes that its function's return annotation names."""

    def named_in(kind: Any) -> Iterator[type]:
        if isinstance(origin := typing.get_origin(kind) or kind, type):
            yield origin
        for inner in typing.get_args(kind):
            yield from named_in(inner)

    found = named_in(inspect.signature(estimator.load()).return_annotation)
    return [each for each in found if issubclass(each, Estimates | Mapping)] or [Estimates]


def read_follow_ups(estimator: Estimator, given: Sequence[str | dict[str, Any]]) -> dict[str, FollowUp]:
    """By the key that each has in JSON and in file names: its name, numbered from its second use."""
    allowed, names, found = (*estimator.diagnostics, *estimator.follow_ups), [], {}
    for entry in given:
        options = {"call": entry} if isinstance(entry, str) else dict(entry)
        if not isinstance(name := options.pop("call", None), str):
            raise OptionError('a diagnostic with arguments is written as { call = "lag_check", steps = 2 }.')
        if (name := name.casefold()) not in allowed:
            raise OptionError(f"{estimator.name} has no diagnostic {name!r}. {did_you_mean(name, allowed)}")
        names.append(name)
        key = name if names.count(name) == 1 else f"{name}_{names.count(name)}"
        title = _TITLES.get(name, name.replace("_", " ").capitalize())
        if options:
            title += f" ({', '.join(f'{option} = {value!r}' for option, value in options.items())})"
        found[key] = FollowUp(title, _checked_call(estimator, name, options))
    return found


def _checked_call(estimator: Estimator, name: str, options: dict[str, Any]) -> Callable[[Any], Any]:
    owners = [each for each in result_classes(estimator) if name in dir(each)]
    function = getattr(owners[0] if owners else pp, name)
    _fit, *keys = keys_of(function).items()
    with located(f"the diagnostic {name}"):
        check_keys(options, dict(keys))
    if owners:
        return methodcaller(name, **options)
    return lambda fit: function(fit, **options)
