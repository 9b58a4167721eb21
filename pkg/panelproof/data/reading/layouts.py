"""The layouts in which statistical publishers export, told by their column names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

PERIOD = r"\d{4}(?:[-_]?[QMSHW]?\d{1,2}(?:[-D]\d\d)?)?"
_AREAS = ("REF_AREA", "geo", "LOCATION", "COUNTRY", "COU")
_SDMX_PREAMBLE = ("STRUCTURE", "STRUCTURE_ID", "STRUCTURE_NAME", "ACTION", "DATAFLOW", "LAST UPDATE")
_DATA360_DIMENSION = r"(?i)(FREQ|INDICATOR|SEX|AGE|URBANISATION|UNIT_MEASURE|COMP_BREAKDOWN_\d)(_ID)?"


@dataclass(frozen=True)
class Layout:
    publisher: str
    area: str
    area_name: str | None
    # The columns that tell series apart, each with the column of its labels.
    dimensions: dict[str, str | None]
    # The columns of numbers, each with what its name stands for: a time, or a series' code.
    values: dict[str, str]
    time: str | None = None  # None where the times are the names of the value columns
    series_labels: dict[str, str] = field(default_factory=dict)  # where each value column is a series
    flags: tuple[str, ...] = ()
    multiplier: str | None = None  # a power of ten
    packed: str | None = None  # Eurostat's first column, which holds every dimension


def recognise(header: Sequence[str]) -> Layout | None:
    header = [name for name in header if name]
    if len(header) < 2:
        return None
    readers = (_world_bank, _eurostat, _data360, _sdmx, _oecd_before_sdmx)
    return next((layout for reader in readers if (layout := reader(header))), None)


def _first(header: Sequence[str], *names: str) -> str | None:
    spelt = {name.casefold(): name for name in reversed(header)}
    return next((spelt[name.casefold()] for name in names if name.casefold() in spelt), None)


def _with_labels(header: list[str]) -> dict[str, str | None]:
    """Each column of codes, such as REF_AREA, with the column of labels that follows it."""
    is_code = re.compile(r"[A-Z\d_]+|[a-z\d_]+|.+ Code").fullmatch
    following = zip(header, [*header[1:], None], strict=True)
    return {name: None if after and is_code(after) else after for name, after in following if is_code(name)}


def _world_bank(header: list[str]) -> Layout | None:
    area, area_name = (
        _first(header, "Country Code", "Economy Code"),
        _first(header, "Country Name", "Economy Name"),
    )
    if area is None:
        return None
    code, name = (
        _first(header, "Indicator Code", "Series Code"),
        _first(header, "Indicator Name", "Series Name"),
    )
    time_code, time = _first(header, "Time Code", "Year Code"), _first(header, "Time", "Year")
    dimensions = {code: name} if code else {}
    # Other databases than the WDI have further dimensions, such as "Sex Code" beside "Sex Name".
    for column in header:
        if column.endswith(" Code") and column not in (area, code, time_code):
            dimensions[column] = _first(header, column[:-4] + "Name", column[:-5])
    dated = (re.fullmatch(rf"({PERIOD})(?: \[\w+\])?", column, re.IGNORECASE) for column in header)
    if code and (times := {match[0]: match[1] for match in dated if match}):
        return Layout("World Bank", area, area_name, dimensions, times)
    if code and time and (value := _first(header, "Value")):
        return Layout("World Bank", area, area_name, dimensions, {value: ""}, time)
    series = [match for column in header if (match := re.fullmatch(r"(.+) \[([\w.-]+)\]", column))]
    if time and time_code and series:
        codes, labels = {match[0]: match[2] for match in series}, {match[0]: match[1] for match in series}
        return Layout("World Bank", area, area_name, dimensions, codes, time, labels)
    return None


def _eurostat(header: list[str]) -> Layout | None:
    packed = next((name for name in header if re.fullmatch(r"(?i)[\w,]+\\time(_period)?", name)), None)
    times = {name: name for name in header if re.fullmatch(PERIOD, name, re.IGNORECASE)}
    if packed is None or not times:
        return None
    *others, last = packed.split("\\")[0].split(",")
    area = _first([*others, last], "geo") or last
    dimensions = dict.fromkeys(name for name in (*others, last) if name != area)
    return Layout("Eurostat", area, None, dimensions, times, packed=packed)


def _flags(header: list[str]) -> tuple[str, ...]:
    return tuple(name for name in header if re.fullmatch(r"(?i)OBS_(STATUS\d?|FLAG)", name))


def _data360(header: list[str]) -> Layout | None:
    """The World Bank's Data360 has one set of dimensions, and puts attributes anywhere."""

    following = _with_labels(header) if _first(header, "STRUCTURE_NAME") else {}

    def labels_of(name: str) -> str | None:
        # Its earlier files have REF_AREA_ID beside REF_AREA_NAME.
        named = _first(header, f"{name}_LABEL", f"{name.upper().removesuffix('_ID')}_NAME")
        return named or following.get(name)

    area = _first(header, "REF_AREA", "REF_AREA_ID")
    time, value = _first(header, "TIME_PERIOD"), _first(header, "OBS_VALUE")
    values = {value: ""} if time and value else {name: name for name in header if re.fullmatch(PERIOD, name)}
    # A wide file may leave out the dimensions that it does not use.
    marks = ("COMP_BREAKDOWN_1", "COMP_BREAKDOWN_1_ID", *(() if time else ("DATABASE_ID",)))
    if not (area and values and _first(header, *marks)) or (time and not value):
        return None
    dimensions = {name: labels_of(name) for name in header if re.fullmatch(_DATA360_DIMENSION, name)}
    multiplier = _first(header, "UNIT_MULT")
    return Layout(
        "SDMX", area, labels_of(area), dimensions, values, time, flags=_flags(header), multiplier=multiplier
    )


def _sdmx(header: list[str]) -> Layout | None:
    time, value = _first(header, "TIME_PERIOD"), _first(header, "OBS_VALUE")
    if time is None or value is None:
        return None
    body = [name for name in header if name.upper() not in _SDMX_PREAMBLE]
    labels = {name: label for name in body if (label := _first(body, f"{name}_LABEL"))}
    pairs = {name: labels.get(name) for name in body if name not in labels.values()}
    if not labels and _first(header, "STRUCTURE_NAME"):
        pairs = _with_labels(body)
    codes = list(pairs)
    if value not in codes:
        return None
    # Dimensions stand before the value and attributes after it, but a unit of measure always counts.
    keys = [*codes[: codes.index(value)], *filter(None, [_first(codes, "UNIT_MEASURE")])]
    if (area := _first(keys, *_AREAS)) is None:
        return None
    flags = _flags(codes)
    multiplier = _first(codes, "UNIT_MULT")
    dimensions = {name: pairs[name] for name in keys if name not in (area, time, multiplier, *flags)}
    return Layout(
        "SDMX", area, pairs[area], dimensions, {value: ""}, time, flags=flags, multiplier=multiplier
    )


def _oecd_before_sdmx(header: list[str]) -> Layout | None:
    value, flag = _first(header, "Value"), _first(header, "Flag Codes")
    if value is None or flag is None:
        return None
    body = [name for name in header if name not in (value, flag, "Flags")]
    # OECD.Stat has labels, and data.oecd.org codes alone.
    pairs = _with_labels(body) if _first(header, "Flags") else dict.fromkeys(body)
    area, time = _first(list(pairs), *_AREAS), _first(list(pairs), "TIME", "YEA", "YEAR", "TIME_PERIOD")
    if area is None or time is None:
        return None
    attributes = (area, time, "Unit Code", "PowerCode Code", "Reference Period Code")
    dimensions = {name: label for name, label in pairs.items() if name not in attributes}
    multiplier = _first(header, "PowerCode Code")
    return Layout(
        "OECD", area, pairs[area], dimensions, {value: ""}, time, flags=(flag,), multiplier=multiplier
    )
