"""The notes under a regression table, which say how each column was computed."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from panelproof.errors import listing
from panelproof.formula.model import INTERCEPT
from panelproof.results.estimates import Estimates
from panelproof.results.second_tests import SecondTest

BELOW = {"se": "standard errors", "t": "test statistics", "p": "p-values", "ci": "{:g}% intervals"}
_BELOW_POSTERIOR = {
    "se": "standard deviations",
    "t": "means over standard deviations",
    "p": "two-sided tail probabilities",
    "ci": "equal-tailed credible intervals",
}


def write_notes(
    columns: Mapping[str, Estimates],
    tests: Mapping[str, Sequence[SecondTest]],
    terms: Sequence[str],
    cuts: Sequence[float],
    below: str,
    level: float,
    exponentiate: bool,
) -> Iterator[str]:
    def by_column(topic: str, describe: Callable[[str, Estimates], str]) -> Iterator[str]:
        alike: dict[str, list[str]] = {}
        for name, fit in columns.items():
            alike.setdefault(describe(name, fit), []).append(name)
        for text, names in alike.items():
            where = f" in {', '.join(names)}" if len(names) < len(columns) else ""
            yield from [f"{topic}{where}: {text.removesuffix('.')}."] if text else []

    def hidden(fit: Estimates) -> list[str]:
        shown, groups = set(terms), fit.term_groups
        skipped = [*fit.nuisance_terms, INTERCEPT]
        return [term for term in groups if term not in skipped and not shown.issuperset(groups[term])]

    posteriors = {name for name, fit in columns.items() if fit.interval_kind == "credible"}
    scale = ", before exponentiating" if exponentiate and below in ("se", "t") else ""
    if exponentiate:
        yield "Estimates are exponentiated."
    yield f"In parentheses: {BELOW[below].format(100 * level)}{scale}."
    if cuts and len(posteriors) < len(columns):
        basis = ", from each column's standard errors and not its bootstrap" if any(tests.values()) else ""
        yield (
            ", ".join(f"{'*' * (at + 1)} p < {cut:g}" for at, cut in enumerate(cuts))
            + f" (two-sided{basis})."
        )
    yield from by_column(
        "Posterior",
        lambda name, _: f"means and {_BELOW_POSTERIOR[below]}, with no stars" if name in posteriors else "",
    )
    own = {name: fit.table_notes() for name, fit in columns.items()}
    for topic in dict.fromkeys(topic for notes in own.values() for topic in notes):
        yield from by_column(topic, lambda name, _, topic=topic: own[name].get(topic, ""))  # type: ignore[misc]
    yield from by_column(
        "Brackets", lambda name, _: "; ".join(dict.fromkeys(test.table_note() for test in tests[name]))
    )
    yield from by_column("Included but not shown", lambda _, fit: listing(hidden(fit), 12))
    yield from by_column("Omitted as collinear", lambda _, fit: listing(fit.collinear, 12))
    yield from by_column("Verification", lambda _, fit: _describe_verification(fit))


def _describe_verification(fit: Estimates) -> str:
    agreed = "R and an independent Python engine agree"
    return agreed if fit.verification.ok else str(fit.verification)
