"""Average marginal effects, for any fit that can predict."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from panelproof.effects.averaging import compute, read_options
from panelproof.effects.comparing import RATIOS, compare, needs_median, result_fields, within
from panelproof.effects.inputs import Inputs, Setting, check_count, crossed, listed
from panelproof.effects.records import Average
from panelproof.effects.results import SLOPE, Effects
from panelproof.errors import OptionError, check_choice, joined
from panelproof.estimators.common.fit import RegressionFit
from panelproof.formula.model import spell_level

# The title, and then what is given for a number and for a factor.
_EFFECTS = {
    "difference": ("Average marginal effects", "the average slope", "the difference in mean predictions"),
    "ratio": (
        "Ratios of average predictions",
        "the ratio for one more unit",
        "the ratio of mean predictions",
    ),
    "log_ratio": (
        "Log ratios of average predictions",
        "the log ratio for one more unit",
        "the log ratio of mean predictions",
    ),
    "elasticity": ("Average elasticities", "the average elasticity", ""),
    "semielasticity": (
        "Average semi-elasticities",
        "the average slope of the log prediction",
        "the difference in mean log predictions",
    ),
}


class _Comparison(NamedTuple):
    name: str
    variable: str
    contrast: str
    setting: Setting
    first: Average
    second: Average | None = None


def margins(
    fit: RegressionFit,
    variables: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    *,
    effect: str = "difference",
    scale: str = "response",
    effects: str = "population",
    verify: bool = True,
) -> Effects:
    """How the expected outcome changes with each variable, averaged over the fit's rows.

    A number gets its slope, through every term that it is in. A factor or a 0/1 column gets the change from its
    reference level to each other. A number that passes through a step, as in I(age > 40), rises by one unit.

    Args:
        fit: A fit or a posterior.
        variables: Columns of the data. By default, all those among the regressors.
        by: Columns within whose groups to average.
        at: Values to give every row first, such as {"age": [30, 50]}. Each combination gets its own estimates.
        effect: "difference", "ratio", "log_ratio", "elasticity" or "semielasticity".
        scale: "response" or "link".
        effects: "population" integrates random effects out. "zero" and "fitted" fix them at those values.
        verify: Check the averages in R, if the fit was verified.
    """
    inputs = Inputs(fit, "margins")
    effect = check_choice("effect", effect, _EFFECTS)
    scale, effects = read_options(fit, scale, effects, verify)
    if scale == "link" and effect != "difference":
        raise OptionError(f"effect={effect!r} concerns the outcome's own scale. Leave out scale=.")
    choices, by = inputs.read_at(at), listed("by", by)
    if both := [name for name in by if name in choices]:
        raise OptionError(f"{both[0]} is in both by= and at=. by= splits the rows, and at= changes them all.")
    names = listed("variables", variables) if variables is not None else _defaults(inputs, effect, choices)
    if not names:
        raise OptionError("There is no variable to take such an effect of. Name one, or change effect=.")
    wanted = [each for name in names for each in _comparisons(inputs, name, crossed(choices), effect)]
    groups, subgroups = inputs.subgroups(by, scale)
    check_count(len(wanted) * len(subgroups))
    needed = dict.fromkeys(each for comparison in wanted for each in comparison[-2:] if each)
    starts = {average: place * len(subgroups) for place, average in enumerate(needed)}
    # Where the outcome is log(y), a change in it is already a proportional change in y.
    is_logged = fit.link == "identity" and fit.model.variables[fit.model.response].expression[1] == "log"
    logged = effect.endswith("elasticity") and not is_logged
    averaged, _, fields = compute(
        fit, list(needed), groups, scale=scale, effects=effects, verify=verify, logged=logged
    )
    cells = [(each, place, own | each.setting) for each in wanted for place, own in enumerate(subgroups)]
    pairs = [
        (starts[each.first] + place, starts[each.second] + place if each.second else None)
        for each, place, _ in cells
    ]
    found = result_fields(
        fit,
        compare(averaged, pairs, effect),
        [within(each.name, setting) for each, _, setting in cells],
        [setting for *_, setting in cells],
        [(each.variable, each.contrast) for each, *_ in cells],
        is_median=needs_median(fit, scale, effect),
    )
    method = _in_words(wanted, effect, by, list(choices))
    if is_logged and effect.endswith("elasticity"):
        method += " These concern the outcome before its log was taken."
    return Effects(
        estimator="margins", title=_EFFECTS[effect][0], effect=effect, method=method, **found | fields
    )


def _defaults(inputs: Inputs, effect: str, choices: Mapping[str, Any]) -> list[str]:
    names = [name for name in inputs.regressors() if not (name in choices and inputs.is_discrete(name))]
    if effect == "elasticity":
        return [name for name in names if not (inputs.is_discrete(name) or inputs.jumps(name))]
    return names


def _comparisons(inputs: Inputs, name: str, settings: list[Setting], effect: str) -> Iterator[_Comparison]:
    is_discrete = inputs.is_discrete(name)
    if effect == "elasticity" and (is_discrete or inputs.jumps(name)):
        raise OptionError(f"{name} changes in steps, so it has no elasticity. Use effect='semielasticity'.")
    if not is_discrete:
        takes_step = effect in RATIOS or inputs.jumps(name)
        for setting in settings:
            start = Average(inputs.scenario(setting))
            if takes_step:
                yield _Comparison(name, name, "+1", setting, Average(inputs.scenario(setting, name)), start)
            else:
                slope = Average(start.scenario, inputs.positions(name)[0], effect == "elasticity")
                yield _Comparison(name, name, SLOPE, setting, slope)
        return
    if name in settings[0]:
        raise OptionError(f"The effect of {name} compares its levels, so at= cannot also fix it.")
    levels = inputs.levels(name)
    if len(levels) < 2:
        raise OptionError(
            f"{name} has one value in the rows used, so it has no effect. Name other variables."
        )
    check_count(len(levels) * len(settings))
    reference = inputs.reference(name, levels)
    for level in levels:
        if spell_level(level) != spell_level(reference):
            contrast = f"{spell_level(level)} vs {spell_level(reference)}"
            label = name if len(levels) == 2 else f"{name}: {contrast}"
            for setting in settings:
                sides = (Average(inputs.scenario(setting | {name: each})) for each in (level, reference))
                yield _Comparison(label, name, contrast, setting, *sides)


def _in_words(wanted: list[_Comparison], effect: str, by: list[str], fixed: list[str]) -> str:
    _, for_numbers, for_factors = _EFFECTS[effect]
    kinds: dict[str, list[str]] = {}
    for each in wanted:
        if each.contrast == SLOPE or (each.contrast == "+1" and effect in RATIOS):
            words = for_numbers
        elif each.contrast == "+1":
            words = f"{for_factors} for one more unit"
        else:
            words = f"{for_factors} with every row set to each level in turn"
        kinds.setdefault(words, []).append(each.variable)
    given = "; and ".join(f"for {joined(dict.fromkeys(names))}, {words}" for words, names in kinds.items())
    where = f" That is within each group of {joined(by)}." if by else ""
    return f"We report, {given}.{where}" + (f" Every row had the stated {joined(fixed)}." if fixed else "")
