"""What a reader of a result must know. Every output reads these records, and none keeps its own."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from panelproof.errors import listing


@dataclass(frozen=True)
class Caution:
    message: str  # in which "{terms}" stands for the terms' names
    terms: tuple[str, ...] = ()  # the coefficients that it concerns; none if it concerns the whole result
    statistics: tuple[str, ...] = ()  # or the measures of fit that it concerns
    withholds_tests: bool = False  # these terms have no valid p-value or interval
    failure: str = ""  # why the numbers must not be used, in a word or two, such as "not converged"
    is_warned: bool = False  # it is also a Python warning, given when the result is made

    @property
    def text(self) -> str:
        return self.message.replace("{terms}", listing(self.terms))

    @property
    def is_failure(self) -> bool:
        return bool(self.failure)

    def about(self, shown: Collection[str]) -> "Caution | None":
        """As it applies where only these terms and statistics are shown. A failure always applies."""
        if self.statistics:
            return self if any(name in shown for name in self.statistics) else None
        if not self.terms or self.is_failure:
            return self
        terms = tuple(term for term in self.terms if term in shown)
        return replace(self, terms=terms) if terms else None

    def __str__(self) -> str:
        return self.text


def pooled(cautions: Mapping[str, Iterable[Caution]]) -> list[str]:
    """The cautions of several named results as sentences, with each message once."""
    sharing: dict[str, list[tuple[str, Caution]]] = {}
    for name, own in cautions.items():
        for caution in own:
            sharing.setdefault(caution.message, []).append((name, caution))
    sentences = []
    for message, found in sharing.items():
        names = list(dict.fromkeys(name for name, _ in found))
        terms = tuple(dict.fromkeys(term for _, caution in found for term in caution.terms))
        where = ", ".join(names) if len(names) <= 12 else f"{len(names):,} of the fits"
        opening = f"Caution in {where}" if len(names) < len(cautions) else "Caution"
        sentences.append(f"{opening}: {Caution(message, terms)}")
    return sentences
