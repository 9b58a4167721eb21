"""Results that describe their own method, and the paragraph for a paper that is made of that."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from panelproof import __version__
from panelproof.errors import OptionError, joined
from panelproof.results.references import SOFTWARE, WORKS
from panelproof.results.verification import ENGINE_NAMES, Provenance, Verification


class Described:
    # Works that only this kind of result cites: how its sentences name each, and its entry in the list.
    works: ClassVar[Mapping[str, str]] = {}

    def cited_works(self) -> dict[str, str]:
        return dict(self.works)

    def sentences(self) -> Iterator[str]:
        """What was done, under which conventions, and with which versions."""
        raise NotImplementedError

    def methods(self) -> str:
        """A paragraph for a paper, with conventions, versions and references."""
        return methods(self)


def methods(result: Described | Sequence[Described], *, references: bool = True) -> str:
    """A paragraph for a paper: what was done, under which conventions, and with which versions.

    Args:
        result: A fit, a posterior, a bootstrap or a comparison's board; or a list, for a paragraph each.
        references: End with the list of the works cited.
    """
    results, works = list(result) if isinstance(result, Sequence) else [result], dict(WORKS)
    for each in results:
        if not isinstance(each, Described):
            raise OptionError(
                f"methods takes a fit, a posterior, a bootstrap or a board, not a {type(each).__name__}."
            )
        works |= each.cited_works()
    text = "\n\n".join(" ".join(each.sentences()) for each in results)
    cited = [works[name] for name in sorted(works) if references and name in text]
    return "\n\n".join([text, "References", *cited]) if cited else text


def computing(provenance: Provenance, verification: Verification) -> Iterator[str]:
    """The closing sentences: what computed the result, and what checked it."""
    checker = f"an independent implementation in {ENGINE_NAMES[verification.checker]}"
    by = "panelproof's Python engine" if provenance.engine == "python" else provenance.implementation
    if verification.ok:
        yield f"The results were computed by {by}, and reproduced by {checker}."
    elif verification.checks:
        failed = joined(dict.fromkeys(check.quantity for check in verification.checks if not check.ok))
        yield f"The results were computed by {by}. VERIFICATION FAILED: {checker} disagrees on {failed}."
    else:
        yield f"The results were computed by {by}, and were not verified by a second implementation."
    yield software({**provenance.versions, "panelproof": __version__})


def software(versions: Mapping[str, str]) -> str:
    named = [
        f"{name} {version}" + (f" ({SOFTWARE[name]})" if name in SOFTWARE else "")
        for name, version in versions.items()
    ]
    return f"Software: {joined(named)}."
