"""The text of split=, and the samples that fixest's %keep% and %drop% choose."""

import re
from typing import NamedTuple

from panelproof.errors import OptionError, did_you_mean, listing
from panelproof.formula.arguments import Constant, constants
from panelproof.formula.model import spell_level
from panelproof.formula.parser import parse

SPLIT = ".split"  # the column that marks one sample's rows


class Split(NamedTuple):
    by: str
    keeps: bool = False
    listed: tuple[Constant, ...] = ()

    def choose(self, labels: list[str]) -> list[int]:
        """The positions of the samples to fit."""
        named = {label for wanted in self.listed for label in _matching(wanted, labels)}
        chosen = [at for at, label in enumerate(labels) if (label in named) == self.keeps]
        if named and not chosen:
            raise OptionError(f"%drop% leaves no sample of {self.by}. Drop fewer.")
        return chosen


def read_split(text: str) -> Split:
    by, *choice = re.split("%(keep|drop)%", text, maxsplit=1)
    if not choice:
        return Split(text)
    return Split(by.strip(), choice[0] == "keep", tuple(constants(parse(choice[1]))))


def _matching(wanted: Constant, labels: list[str]) -> list[str]:
    """A whole label or else, for text, the start of just one, or a regular expression after an @."""
    text = spell_level(wanted)
    if text in labels:
        return [text]
    if text.startswith("@"):
        try:
            found = list(filter(re.compile(text[1:]).search, labels))
        except re.error as error:
            raise OptionError(f"In split=, {text!r} is no regular expression: {error}.") from None
    else:
        found = [label for label in labels if isinstance(wanted, str) and label.startswith(text)]
        if len(found) > 1:
            raise OptionError(f"In split=, {text!r} could mean {listing(found)}. Write it in full.")
    if not found:
        raise OptionError(f"split= has no sample {text!r}. {did_you_mean(text, labels)}")
    return found
