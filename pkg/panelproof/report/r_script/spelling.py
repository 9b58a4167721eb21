"""Values as R source. A user's text appears only in strings and comments, escaped to printable ASCII."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable

from panelproof.formula.syntax import quote_name

_WIDTH = 100
# Besides R's reserved words, which `quote_name` knows: what lme4, fixest or the scripts would misread.
_TAKEN = {
    "T",
    "F",
    "pi",
    "data",
    "basis",
    "weights",
    "offset",
    "NA_integer_",
    "NA_real_",
    "NA_character_",
    "NA_complex_",
}


def _escaped(text: str) -> str:
    return re.sub(r"[^ -~]", lambda m: f"\\{'U' if ord(m[0]) > 0xFFFF else 'u'}{{{ord(m[0]) or 32:x}}}", text)


def literal(value: str | float) -> str:
    if isinstance(value, str):
        return '"' + _escaped(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    spelt = repr(float(value)).removesuffix(".0")
    return {"inf": "Inf", "-inf": "-Inf", "nan": "NaN"}.get(spelt, spelt)


def comment(text: object) -> str:
    # R reads a comment that begins "#line" as a directive, which the space rules out.
    return textwrap.fill(_escaped(str(text)), _WIDTH, initial_indent="# ", subsequent_indent="#   ")


def _wrapped(items: Iterable[str], joint: str) -> str:
    lines: list[list[str]] = [[]]
    for item in items:
        if lines[-1] and len(f"{joint} ".join([*lines[-1], item])) > _WIDTH - 20:
            lines.append([])
        lines[-1].append(item)
    return f"{joint}\n    ".join(f"{joint} ".join(line) for line in lines)


def vector(values: Iterable[str | float]) -> str:
    return f"c({_wrapped(map(literal, values), ',')})"


def plus(terms: Iterable[str]) -> str:
    return _wrapped(terms, " +") or "1"


def right_side(terms: Iterable[str], has_intercept: bool) -> str:
    return plus(terms if has_intercept else ["0", *terms])


class Names:
    """Hands out plain R names, each once."""

    def __init__(self) -> None:
        self._taken = set(_TAKEN)

    def new(self, wanted: str) -> str:
        plain = unicodedata.normalize("NFKD", wanted).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")[:40] or "column"
        stem = stem if stem[0].isalpha() else f"x_{stem}"
        name, number = stem, 1
        while name in self._taken or quote_name(name) != name:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name
