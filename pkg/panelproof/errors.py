"""The errors and warnings that panelproof raises, and the wording they share."""

import difflib
import math
import numbers
import re
import sys
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from types import FrameType
from typing import Any


class PanelproofError(Exception):
    """Base of every error that panelproof raises on purpose."""


class DataError(PanelproofError, ValueError):
    """The data cannot be used as given."""


class FormulaError(PanelproofError, ValueError):
    """A formula or a hypothesis is outside the grammar, or does not fit the data."""


class OptionError(PanelproofError, ValueError):
    """An argument has a value that is not allowed."""


class LimitError(PanelproofError, ValueError):
    """The request is past one of the stated limits of size or nesting."""


class EstimationError(PanelproofError, ValueError):
    """The model has no estimate on these data."""


class UnsupportedError(PanelproofError):
    """The request is valid, but this model or engine cannot serve it."""


class MissingExtraError(PanelproofError, ImportError):
    """An optional dependency is not installed."""


class RError(PanelproofError, RuntimeError):
    """R raised an error, or its process ended."""


class RUnavailableError(RError):
    """R, or an R package, cannot be installed or started."""


class PanelproofWarning(UserWarning):
    """Base of every warning that panelproof gives."""


class VerificationWarning(PanelproofWarning):
    """The engines disagree, or the second engine could not check a result."""


class DisagreementWarning(VerificationWarning):
    """Both engines ran, and their answers differ."""


def warn(message: str, category: type[PanelproofWarning] = PanelproofWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    package = str(Path(__file__).parent)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    """'a', 'b' and 3 more."""
    quoted = [repr(str(item)) for item in items]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def joined(items: Iterable[object]) -> str:
    """a, b and c."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def one_line(text: object) -> str:
    """Line breaks would split a row, and Word's format cannot hold control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]+", " ", str(text))


def counted(number: int, noun: str) -> str:
    """'1 row', '1,200 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def did_you_mean(name: object, choices: Iterable[object]) -> str:
    """A sentence with the nearest choice or, where none is near, with the choices."""
    names = [str(choice) for choice in choices]
    folded = {choice.casefold().strip(): choice for choice in names}
    near = difflib.get_close_matches(str(name).casefold().strip()[:200], folded, n=1)
    if near:
        return f"Did you mean {folded[near[0]]!r}?"
    return f"Choose from {listing(names, 20)}." if names else ""


def check_choice(option: str, value: object, choices: Collection[str]) -> str:
    """The choice that `value` spells, in any letter case."""
    for choice in choices:
        if str(value).casefold() == choice.casefold():
            return choice
    raise OptionError(f"{option}={value!r} is not known. Choose from {listing(choices, 40)}.")


def check_flag(option: str, value: object) -> bool:
    if value not in (True, False):
        raise OptionError(f"{option}={value!r} must be True or False.")
    return bool(value)


def whole(option: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """An option that must be a whole number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limit = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise OptionError(f"{option}={value!r} must be a whole number {limit}.")
    return int(value)


def check_level(level: float) -> float:
    """A confidence level, which is a share and not a percentage."""
    if not isinstance(level, float) or not 0 < level < 1:
        raise OptionError(f"level={level!r} must lie between 0 and 1, such as 0.95.")
    return level
