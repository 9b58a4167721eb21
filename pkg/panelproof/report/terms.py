"""Which results and coefficients a table or a plot shows."""

from collections.abc import Mapping, Sequence

from panelproof.errors import OptionError, counted, did_you_mean, one_line
from panelproof.formula.model import INTERCEPT
from panelproof.results.estimates import Estimates

Fits = Estimates | Sequence[Estimates] | Mapping[str, Estimates]
Names = str | Sequence[str] | None


def named_fits(fits: Fits, names: Names) -> dict[str, Estimates]:
    """Each fit under its name: one of `names`, its key in a mapping, or (1), (2) and so on."""
    given = list(
        fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Sequence) else [fits]
    )
    if not given:
        raise OptionError("There are no fits. Give one fit, a list of them, or a mapping from names to fits.")
    for fit in given:
        if not isinstance(fit, Estimates):
            raise OptionError(
                f"Expected fits or other estimates, such as those of feols, and got a {type(fit).__name__}."
            )
    if names is None:
        names = list(fits) if isinstance(fits, Mapping) else [f"({at + 1})" for at in range(len(given))]
    heads = [one_line(name) for name in _listed(names)]
    if not len(given) == len(heads) == len(set(heads)):
        raise OptionError(
            f"names= needs one name for each of the {counted(len(given), 'fit')}, all different."
        )
    return dict(zip(heads, given, strict=True))


def _listed(names: Names) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def choose_terms(fits: Sequence[Estimates], keep: Names, drop: Names, intercept: bool = True) -> list[str]:
    """The coefficients to show. `keep` and `drop` name coefficients, whole terms or the columns behind them."""
    aliases: dict[str, list[str]] = {}
    exact: dict[str, list[str]] = {}
    shown: list[str] = []
    for fit in fits:
        hidden = fit.nuisance_terms if intercept else [*fit.nuisance_terms, INTERCEPT]
        for term, coefficients in fit.term_groups.items():
            exact.setdefault(term, []).extend(coefficients)
            if term not in hidden:
                shown += coefficients
        for name in fit.coef.index:
            exact.setdefault(name, []).append(name)
        for alias, coefficients in fit.term_aliases.items():
            aliases.setdefault(alias, []).extend(coefficients)
    known = aliases | exact

    def expand(option: str, names: Names) -> list[str]:
        for name in _listed(names):
            if name not in known:
                raise OptionError(f"{option}= names {name!r}, which no fit has. {did_you_mean(name, known)}")
        return [coefficient for name in _listed(names) for coefficient in known[name]]

    chosen = sorted(shown, key=lambda name: name == INTERCEPT) if keep is None else expand("keep", keep)
    dropped = set(expand("drop", drop))
    return [name for name in dict.fromkeys(chosen) if name not in dropped]
