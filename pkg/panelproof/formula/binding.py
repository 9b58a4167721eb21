"""A formula and data to a `BoundModel`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.coding import Coded, encode
from panelproof.data.frames import column, kind_of, to_pandas
from panelproof.data.panel import Panel
from panelproof.errors import DataError, FormulaError, OptionError, did_you_mean
from panelproof.formula.columns import encode_combinations, numbers_of
from panelproof.formula.compiler import Compiler
from panelproof.formula.model import (
    Block,
    BoundModel,
    Grouping,
    RandomBlock,
    RawColumn,
    Reading,
    Source,
    VaryingSlope,
    parts,
    spell_level,
)
from panelproof.formula.parser import parse
from panelproof.formula.spec import Spec, Term, Terms, groupings, parse_formula
from panelproof.formula.syntax import Binary, Name, Node, Unary, column_names, spell
from panelproof.registry import ESTIMATORS

Clusters = str | Sequence[str] | None

_PARTS = {
    "fixed_effects": "fixed effects after a bar. Use feols, fepois or feglm, or add factor(...) terms",
    "varying_slopes": "varying slopes such as id[year]. Use feols, fepois or feglm, or add factor(id):year",
    "endogenous": "instruments. Use feols",
    "random_effects": "random effects such as (1 | id). Use glmm or bayes",
    "failures": "cbind() outcomes. Use a binomial feglm or glmm",
    "offsets": "offsets",
}


class OpenData(NamedTuple):
    """Data that several models can be bound to, with their keys checked and their columns coded once."""

    source: Source
    unit_codes: np.ndarray | None
    periods: np.ndarray | None
    coded: dict[str, Coded]


def open_data(data: Any) -> OpenData:
    if not isinstance(data, Panel):
        return OpenData(Source(to_pandas(data)), None, None, {})
    keys = data.keys
    source = Source(
        to_pandas(data.data), data.unit, data.time, keys.grid, dict(data.labels), dict(data.value_labels)
    )
    return OpenData(source, keys.unit_codes, keys.periods, {data.unit: Coded(keys.unit_codes, keys.units)})


def check_parts(spec: Spec, estimator: str, allowed: Collection[str] | None = None) -> None:
    """Refuse the parts of a formula, named as the fields of `Spec`, that an estimator would ignore."""
    allowed = ESTIMATORS[estimator].parts if allowed is None else allowed
    for part, description in _PARTS.items():
        if part not in allowed and getattr(spec, part):
            raise FormulaError(f"{estimator} takes no {description}.")


def bind(
    formula: str | Spec,
    data: Any,
    *,
    cluster: Clusters = None,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    keep_singletons: bool = False,
    written: str | None = None,
    opened: OpenData | None = None,
    is_split: bool = False,
) -> BoundModel:
    """`data` is a Panel or a frame; `weights`, `offset` and `subset` are columns, expressions or arrays.

    Where `formula` was put together from expanded terms, `written` says the same without that expansion.
    `opened` is `open_data(data)`, where several models share it.
    With `is_split`, `subset` is 1 in this sample of a split, 0 in the others, and missing in the rows of none.
    """
    spec = formula if isinstance(formula, Spec) else parse_formula(formula)
    source, unit_codes, periods, coded = opened or open_data(data)
    frame, weights_node = _numeric_option(source.frame, "weights", weights)
    frame, offset_node = _numeric_option(frame, "offset", offset)
    frame, subset_node = _numeric_option(frame, "split" if is_split else "subset", subset)
    if not isinstance(keep_singletons, bool | np.bool_):
        raise OptionError("keep_singletons= takes True or False.")
    compiler = Compiler(frame, unit_codes, periods, coded)
    condition = compiler.condition(subset_node, spec.reader) if subset_node else None
    given = {"subset": subset_node and spell(subset_node), "keep_singletons": bool(keep_singletons)}

    def block(terms: Terms, absorbed_intercept: bool) -> Block:
        return compiler.block(terms, spec.reader, absorbed_intercept)._replace(true_first=True)

    offsets = spec.offsets if offset_node is None else (*spec.offsets, offset_node)
    model = BoundModel(
        spec=spec,
        source=source._replace(frame=frame),
        unit_codes=unit_codes,
        periods=periods,
        response=compiler.number(spec.response),
        failures=compiler.number(spec.failures) if spec.failures else None,
        regressors=block(spec.regressors, bool(spec.fixed_effects)),
        endogenous=block(spec.endogenous, True) if spec.endogenous else None,
        instruments=block(spec.instruments, True) if spec.instruments else None,
        offsets=tuple(map(compiler.number, offsets)),
        weights=compiler.number(weights_node) if weights_node else None,
        fixed_effects=tuple(_grouping(compiler, term, "^") for term in spec.fixed_effects),
        varying_slopes=tuple(_varying_slope(compiler, *slope) for slope in spec.varying_slopes),
        random_effects=tuple(
            RandomBlock(
                compiler.block(effect.effects, "lm", False), _grouping(compiler, effect.grouping, ":")
            )
            for effect in spec.random_effects
        ),
        clusters=_clusters(compiler, cluster),
        options={
            "cluster": cluster,
            "weights": weights_node and spell(weights_node),
            "offset": offset_node and spell(offset_node),
            **{name: value for name, value in given.items() if value},
        },
        condition=condition,
        keeps_singletons=bool(keep_singletons),
        columns=tuple(compiler.columns),
        variables=tuple(compiler.variables),
        reading=Reading(written or spec.text),
    )
    if source.grid and model.has_shifts():
        source.grid.require_step("A lag, lead or difference")
    return model


def grouping_by(split: str, data: Any, subset: Any) -> BoundModel:
    """A model of nothing but the one grouping that `split` names, as its fixed effect."""
    source, unit_codes, periods, coded = open_data(data)
    frame, subset_node = _numeric_option(source.frame, "subset", subset)
    compiler, node = Compiler(frame, unit_codes, periods, coded), _option_node(frame, split)
    is_condition = isinstance(node, Unary) or (isinstance(node, Binary) and node.operator not in ("^", ":"))
    terms = ((node,),) if is_condition else groupings(node)
    if len(terms) != 1:
        raise OptionError(
            f"split={split!r} must name one grouping. Combine columns with ^, as in 'region^sex'."
        )
    grouping = _grouping(compiler, terms[0], "^")
    return BoundModel(
        spec=Spec(split, node, Terms()),
        source=source,
        unit_codes=unit_codes,
        periods=periods,
        response=grouping.variables[0],
        regressors=Block(),
        fixed_effects=(grouping,),
        condition=compiler.condition(subset_node, "lm") if subset_node else None,
        options={},
        columns=tuple(compiler.columns),
        variables=tuple(compiler.variables),
    )


def with_clusters(model: BoundModel, cluster: Clusters) -> BoundModel:
    """The same model under other clusters. The engines keep their fit if the sample cannot change."""
    compiler = Compiler(model.source.frame, model.unit_codes, model.periods)
    compiler.columns += model.columns
    compiler.variables += model.variables
    clusters = _clusters(compiler, cluster)
    other = replace(
        model, clusters=clusters, columns=tuple(compiler.columns), variables=tuple(compiler.variables)
    )
    expressions = [other.variables[v].expression for g in (*model.clusters, *clusters) for v in g.variables]
    complete = all(kind == "column" and (other.columns[at].values >= 0).all() for kind, at, *_ in expressions)
    return replace(
        other,
        options=model.options | {"cluster": cluster},
        same_fit_as=(model.same_fit_as or model) if complete else None,
    )


def rebind(model: BoundModel, data: Any, variables: Collection[int]) -> tuple[BoundModel, pd.Index]:
    """The model on new rows, coded as the old ones, and the new rows' index.

    Only the columns behind `variables` must be there. A label that the model never saw gets the
    code `len(levels)`. Where there are lags, the model's own rows follow the new ones as their history.
    """
    frame = data.data if isinstance(data, Panel) else to_pandas(data)
    source = model.source
    steps = [part for v in variables for part in parts(model.variables[v].expression)]
    values = {
        part[1]: _recoded_values(model.columns[part[1]], frame) for part in steps if part[0] == "column"
    }
    unit_codes = periods = None
    if any(part[0] in ("shift", "change") for part in steps):
        assert source.unit and source.time
        keys = Panel(frame, source.unit, source.time, step=source.grid).keys
        old_units = encode(source.frame[source.unit]).labels
        known = _recode(Coded(keys.unit_codes, keys.units), old_units)
        unit_codes = np.concatenate([known + (known == len(old_units)) * keys.unit_codes, model.unit_codes])
        periods = np.concatenate([keys.periods, model.periods])
        fresh = ~pd.MultiIndex.from_arrays([unit_codes, periods]).duplicated()
        unit_codes, periods = unit_codes[fresh], periods[fresh]
        values = {at: np.concatenate([new, model.columns[at].values])[fresh] for at, new in values.items()}
    rebound = replace(
        model,
        source=source._replace(frame=pd.DataFrame(index=range(len(frame if periods is None else periods)))),
        columns=tuple(
            raw._replace(values=values.get(at, raw.values[:0])) for at, raw in enumerate(model.columns)
        ),
        unit_codes=unit_codes,
        periods=periods,
        subset=None,
        condition=None,
        same_fit_as=None,
    )
    return rebound, frame.index


def as_data(model: BoundModel) -> Any:
    """The Panel or frame that a model was bound to, for fitting its variations."""
    frame, unit, time, grid, labels, value_labels = model.source
    return (
        Panel(frame, unit, time, step=grid, labels=labels, value_labels=value_labels)
        if unit and time
        else frame
    )


def _recoded_values(raw: RawColumn, frame: pd.DataFrame) -> np.ndarray:
    if raw.labels is not None:
        coded = encode_combinations(frame, raw.joins) if raw.joins else encode(column(frame, raw.name))
        return _recode(coded, raw.labels)
    if raw.name == ".offset" and raw.name not in frame.columns:
        raise DataError("The offset was an array, so new rows have none. Fit with offset= naming a column.")
    values = column(frame, raw.name)
    if kind_of(values) == "category":
        raise DataError(
            f"Column {raw.name!r} held numbers in the fit, but is text here. Convert it to numbers."
        )
    return numbers_of(values)


def _recode(coded: Coded, labels: pd.Index) -> np.ndarray:
    # By spelling, so that 7, 7.0 and "7" are one label.
    found = pd.Index(map(spell_level, labels)).get_indexer([spell_level(label) for label in coded.labels])
    return np.append(np.where(found < 0, len(labels), found), -1).astype(np.int32)[coded.codes]


def _option_node(frame: pd.DataFrame, text: str) -> Node:
    """A column's exact name wins over reading the text as an expression."""
    if text in frame.columns:
        return Name(text)
    try:
        return parse(text.strip().removeprefix("~"))
    except FormulaError:
        raise DataError(f"Column {text!r} is not in the data. {did_you_mean(text, frame.columns)}") from None


def _numeric_option(frame: pd.DataFrame, option: str, given: Any) -> tuple[pd.DataFrame, Node | None]:
    if given is None or isinstance(given, str):
        return frame, None if given is None else _option_node(frame, given)
    if np.shape(given) != (len(frame),):
        raise OptionError(
            f"{option}= takes a column name, an expression, or one value for each of the {len(frame):,} rows."
        )
    if isinstance(given, pd.Series) and not given.index.equals(frame.index):
        raise OptionError(f"{option}= is a Series whose index is not the data's. Add it as a column instead.")
    name = f".{option}"
    return frame.assign(**{name: np.array(given)}), Name(name)


def _grouping(compiler: Compiler, term: Term, joint: str) -> Grouping:
    label = joint.join(node.name if isinstance(node, Name) else spell(node) for node in term)
    return Grouping(label, tuple(map(compiler.group, term)))


def _varying_slope(compiler: Compiler, groups: Term, slope: Node) -> VaryingSlope:
    grouping = _grouping(compiler, groups, "^")
    return VaryingSlope(grouping, compiler.number(slope), f"{grouping.label}[[{spell(slope)}]]")


def _clusters(compiler: Compiler, cluster: Clusters) -> tuple[Grouping, ...]:
    if cluster is None:
        return ()
    given = [cluster] if isinstance(cluster, str) else cluster
    if not isinstance(given, list | tuple) or not all(isinstance(text, str) for text in given):
        raise OptionError("cluster= takes the name of a column, or a list of up to three.")
    terms = dict.fromkeys(term for text in given for term in groupings(_option_node(compiler.frame, text)))
    if len(terms) > 3:
        names = ", ".join(name for term in terms for node in term for name in column_names(node))
        raise OptionError(f"Clustering goes three ways at most, and {names} makes {len(terms)} ways.")
    return tuple(_grouping(compiler, term, "^") for term in terms)
