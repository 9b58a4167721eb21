"""The note under a regression table. It says what the cells are, and what a reader must know of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from panelproof.errors import listing
from panelproof.formula.model import INTERCEPT
from panelproof.results.cautions import Caution, pooled
from panelproof.results.estimates import Estimates
from panelproof.results.second_tests import SecondTest
from panelproof.results.wald import Test

BELOW = {"se": "Standard errors", "t": "Test statistics", "p": "P-values", "ci": "{:g}% confidence intervals"}
_BELOW_POSTERIOR = {
    "se": "standard deviations",
    "t": "means over standard deviations",
    "p": "two-sided tail probabilities",
    "ci": "equal-tailed credible intervals",
}


class Layout(NamedTuple):
    terms: Sequence[str]
    statistics: Sequence[str]
    cuts: Sequence[float]
    below: str
    level: float
    exponentiate: bool
    lists_hidden_terms: bool


def write_notes(
    columns: Mapping[str, Estimates],
    bootstraps: Mapping[str, Sequence[SecondTest]],
    tests: Mapping[str, Mapping[str, Test]],
    layout: Layout,
) -> Iterator[str]:
    scale = " on the log scale" if layout.exponentiate and layout.below in ("se", "t") else ""
    if any(fit.interval_kind != "credible" for fit in columns.values()):
        yield f"{BELOW[layout.below].format(100 * layout.level)}{scale} are in parentheses."
        if layout.cuts:
            stars = ", ".join(f"{'*' * (at + 1)} p < {cut:g}" for at, cut in enumerate(layout.cuts))
            yield f"{stars}{', by the standard errors' if any(bootstraps.values()) else ''}."
    if any(tests.values()):
        yield "Joint tests show F, with its p-value in parentheses."
    sharing: dict[tuple[str, str], list[str]] = {}
    for name, fit in columns.items():
        for note in dict.fromkeys(_notes_of(fit, bootstraps[name], layout, scale)):
            sharing.setdefault(note, []).append(name)
    for (topic, text), names in sharing.items():
        where = f" in {', '.join(names)}" if len(names) < len(columns) else ""
        if text:
            yield f"{topic}{where}: {text.removesuffix('.')}."
    yield from pooled(
        {name: _cautions_of(fit, bootstraps[name], tests[name], layout) for name, fit in columns.items()}
    )


def _notes_of(
    fit: Estimates, bootstraps: Sequence[SecondTest], layout: Layout, scale: str
) -> Iterator[tuple[str, str]]:
    """Topics and their texts. An empty text is left out."""
    if layout.exponentiate:
        yield "Estimates", f"{fit.ratio_name}s"
    if fit.interval_kind == "credible":
        yield "Posterior", f"means and {_BELOW_POSTERIOR[layout.below]}{scale}, with no stars"
    yield from (("Brackets", test.table_note()) for test in bootstraps)
    yield from fit.table_notes().items()
    shown, skipped = set(layout.terms), [*fit.nuisance_terms, INTERCEPT]
    if layout.lists_hidden_terms:
        hidden = [
            term for term, own in fit.term_groups.items() if term not in skipped and not shown.issuperset(own)
        ]
        yield "Included but not shown", listing(hidden, 12)
    yield "Omitted as collinear", listing(fit.collinear, 12)


def _cautions_of(
    fit: Estimates, bootstraps: Sequence[SecondTest], tests: Mapping[str, Test], layout: Layout
) -> Iterator[Caution]:
    yield from fit.cautions_about({*layout.terms, *layout.statistics})
    yield from (caution for test in tests.values() for caution in test.cautions)
    for second in bootstraps:
        if second.verification.status == "failed":
            yield Caution(f"The bootstrap's verification {second.verification}.")
