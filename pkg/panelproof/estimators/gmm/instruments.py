"""The text of `instruments=`, bound to a model."""

from dataclasses import replace

from panelproof.errors import FormulaError, LimitError, OptionError
from panelproof.estimators.common.outcome_lags import lagged_beforehand
from panelproof.estimators.gmm.records import MAX_CELLS, MAX_INSTRUMENTS, MAX_PERIODS, Instrument, Request
from panelproof.formula.arguments import match_arguments, whole_numbers
from panelproof.formula.compiler import Compiler
from panelproof.formula.model import BoundModel, parts
from panelproof.formula.parser import parse
from panelproof.formula.spec import Terms
from panelproof.formula.syntax import Call, Name, Node, Sum, spell


def _read(text: str) -> list[tuple[Node, int, int]]:
    whole = parse(text.strip().removeprefix("~"))
    signed = [("+", whole.first), *whole.rest] if isinstance(whole, Sum) else [("+", whole)]
    found = []
    for sign, term in signed:
        if sign != "+" or not isinstance(term, Call) or term.function != "l":
            raise FormulaError(
                f"In instruments=, {spell(term)} needs its lags, as in 'l(y, 2:99) + l(x, 1:3)'. "
                "A regressor that is left out is its own instrument."
            )
        variable, steps = match_arguments(term, "x", "k")
        lags = [1] if steps is None else sorted(set(whole_numbers(steps)))
        if lags[0] < 0 or lags[-1] - lags[0] >= len(lags):
            raise FormulaError(
                f"In {spell(term)}: the lags must be one unbroken range from 0 up, such as 2:4."
            )
        assert variable is not None
        found.append((variable, lags[0], lags[-1]))
    return found


def with_instruments(
    model: BoundModel, text: str | None, time_effects: bool, system: bool, steps: int, collapse: bool
) -> tuple[BoundModel, Request]:
    """The model with the instruments' variables, which a row may lack, and the request that points to them."""
    if text is not None and not isinstance(text, str):
        raise OptionError("instruments= takes text, such as 'l(y, 2:99) + l(x, 1:3)'.")
    compiler = Compiler(model.source.frame, model.unit_codes, model.periods)
    compiler.columns += model.columns
    compiler.variables += model.variables
    written = [(model.spec.response, 2, MAX_PERIODS)] if text is None else _read(text)
    instruments = tuple(Instrument(compiler.number(node), first, last) for node, first, last in written)
    time = None
    if time_effects:
        factor = Call("factor", (Name(str(model.source.time)),))
        (time,) = compiler.block(Terms(((factor,),), True, (factor,)), "lm", True).variables
    model = replace(model, columns=tuple(compiler.columns), variables=tuple(compiler.variables))

    built = set(lagged_beforehand(model))

    def sources(variable: int) -> set[str]:
        if variable in built:
            return set(model.source_names([variable, model.response]))
        by = model.variables[variable].by
        return set(model.source_names([variable] if by is None else [variable, by]))

    listed = [sources(instrument.variable) for instrument in instruments]
    instrumented = tuple(v for v in model.regressors.variables if any(own <= sources(v) for own in listed))
    outcome = model.variables[model.response]
    for node, first, _ in written:
        if node == model.spec.response and first < 2:
            raise OptionError(
                f"Lag {first} of the outcome is correlated with the differenced error, so it is no instrument. "
                f"Start from 2, as in 'l({outcome.label}, 2:99)'."
            )
    for v in set(model.regressors.variables) - set(instrumented):
        is_lag = any(step[0] == "shift" for step in parts(model.variables[v].expression))
        if v in built or (is_lag and sources(v) == sources(model.response)):
            raise OptionError(
                f"{model.variables[v].label} cannot be its own instrument. "
                f"Add l({outcome.label}, 2:99) to instruments=."
            )
    request = Request(instruments, instrumented, time, system, steps, collapse)
    _check_size(model, request)
    return model, request


def _check_size(model: BoundModel, request: Request) -> None:
    assert model.periods is not None and model.unit_codes is not None
    span = int(model.periods.max() - model.periods.min()) + 1
    if span > MAX_PERIODS:
        raise LimitError(f"gmm takes {MAX_PERIODS} periods at most, and the panel spans {span:,}. Use feols.")
    count = len(model.regressors.terms) + (0 if request.time is None else span)
    for _, first, last in request.instruments:
        widths = [max(0, min(last, period) - first + 1) for period in range(span)]
        count += max(widths) + 1 if request.collapse else sum(widths) + span
    if count > MAX_INSTRUMENTS or count * span * (int(model.unit_codes.max()) + 1) > MAX_CELLS:
        raise LimitError(
            f"This model has about {count:,} instruments. The limits are {MAX_INSTRUMENTS:,}, and {MAX_CELLS:,} "
            "instruments times units times periods. Limit the lags, as in l(y, 2:4), or pass collapse=True."
        )
