"""What a study found: as text, as data, as tables and as a page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

import panelproof as pp
from panelproof.data.panel import Panel
from panelproof.formula.model import INTERCEPT
from panelproof.report.page import Html, Listing, Page, Picture, Preformatted, Section
from panelproof.results.cautions import Caution
from panelproof.results.estimates import Estimates

_TITLES = {
    "bootstrap": "Wild cluster bootstrap",
    "wald": "Joint test of the slopes",
    "r2_ladder": "R² ladder",
    "vif": "Variance inflation",
    "lag_check": "With every predictor lagged",
    "mundlak": "Fixed against random effects",
    "influence": "Leaving out each cluster",
    "rank_terms": "Terms by joint Wald statistic",
}


@dataclass
class Part:
    """One [[fit]] or [[compare]]: its result, unless that failed, and what followed from it."""

    name: str
    result: Any = None
    follow_ups: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # errors, each of which left a result out
    alarms: list[str] = field(default_factory=list)  # why results that are here must not be used

    def tables(self) -> dict[str, pd.DataFrame]:
        """Empty without a result, as are `_data` and `_blocks`."""
        return {}

    def _data(self) -> dict[str, Any]:
        return {}

    def _blocks(self) -> list[Any]:
        return []

    def as_data(self) -> dict[str, Any]:
        return {"name": self.name, **self._data(), "warnings": self.warnings, "failures": self.failures}

    def section(self) -> Section:
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return Section(self.name, [*self.failures, *warnings, *self._blocks()])

    def __str__(self) -> str:
        shown = [] if self.result is None else [repr(self.result)]
        for what, result in self.follow_ups.items():
            if isinstance(result, pd.DataFrame):
                shown.append(f"{_title(what)}\n{result.to_string(float_format='{:.4g}'.format)}")
            else:
                shown.append(repr(result))
        return "\n\n".join([f"== {self.name} ==", *shown, *self.failures])


@dataclass
class FitPart(Part):
    """Each follow-up is a frame or is `Summarised`."""

    result: Estimates | None = None

    def tables(self) -> dict[str, pd.DataFrame]:
        if self.result is None:
            return {}
        tables = {"fit": _with_cautions(self.result.as_table(), self.result.cautions)}
        failed = [caution.text for caution in self.result.cautions if caution.is_failure]
        for what, result in self.follow_ups.items():
            table = result if isinstance(result, pd.DataFrame) else result.as_table()
            tables[what] = table.assign(cautions=" ".join(failed)) if failed else table
        return tables

    def _data(self) -> dict[str, Any]:
        if self.result is None:
            return {}
        return self.result.as_data() | {
            what: result if isinstance(result, pd.DataFrame) else result.as_data()
            for what, result in self.follow_ups.items()
        }

    def _blocks(self) -> list[Any]:
        if self.result is None:
            return []
        blocks = [Preformatted(repr(self.result)), *self.result.figures()]
        if self.result.verification.checks:
            caption = "What the second engine checked, and how far apart the two were"
            blocks.append(Listing(self.result.verification.table, caption))
        for what, result in self.follow_ups.items():
            is_frame = isinstance(result, pd.DataFrame)
            shown = [result] if is_frame else [Preformatted(repr(result)), *result.figures()]
            blocks.append(Section(_title(what), shown))
        return [*blocks, _methods([self.result, self.follow_ups.get("bootstrap")])]


class ComparisonPart(Part):
    """Its result is a board, and its follow-ups are explanations."""

    def tables(self) -> dict[str, pd.DataFrame]:
        return {} if self.result is None else {**self._data(), "predictions": self.result.predictions}

    def _data(self) -> dict[str, Any]:
        if self.result is None:
            return {}
        return {"scores": self.result.scores} | {
            what: each.importance for what, each in self.follow_ups.items()
        }

    def _blocks(self) -> list[Any]:
        if self.result is None:
            return []
        explained = [
            Section(_title(what), [each.importance, each.plot()]) for what, each in self.follow_ups.items()
        ]
        return [*self.result.sections(), *explained, _methods([self.result])]


def _title(what: str) -> str:
    return _TITLES.get(what, what[0].upper() + what[1:])


def _methods(results: Iterable[Any]) -> Section:
    return Section("Methods", pp.methods([each for each in results if each is not None]).split("\n\n"))


def _with_cautions(table: pd.DataFrame, cautions: Sequence[Caution]) -> pd.DataFrame:
    def about(term: str) -> str:
        return " ".join(found.text for caution in cautions if (found := caution.about([term])))

    return table.assign(cautions=[about(term) for term in table["term"]])


@dataclass(frozen=True)
class Findings:
    title: str
    about: str
    panel: Panel
    fits: list[FitPart]
    comparisons: list[ComparisonPart]

    @property
    def parts(self) -> list[Part]:
        return [*self.fits, *self.comparisons]

    @property
    def failures(self) -> list[str]:
        return [f"{part.name}: {failure}" for part in self.parts for failure in part.failures]

    @property
    def alarms(self) -> list[str]:
        return [f"{part.name}: {alarm}" for part in self.parts for alarm in part.alarms]

    def as_data(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "panel": repr(self.panel),
            "fits": [part.as_data() for part in self.fits],
            "comparisons": [part.as_data() for part in self.comparisons],
        }

    def page(self) -> Page:
        description, coverage = self.panel.describe(), Picture(self.panel.plot_coverage())
        data = [description.headline, *description.notes, description.variables, coverage]
        sections = [*self._overview(), *(part.section() for part in self.parts), Section("Data", data)]
        lead = [*filter(None, self.about.split("\n\n")), *self.alarms, *self.failures]
        return Page(self.title, sections, lead)

    def _overview(self) -> list[Section]:
        fitted = {part.name: part.result for part in self.fits if part.result is not None}
        if not fitted:
            return []
        fits, names = list(fitted.values()), list(fitted)
        bootstraps = [part.follow_ups.get("bootstrap") for part in self.fits if part.name in fitted]
        blocks: list[Any] = [Html(pp.table(fits, names=names, bootstraps=bootstraps).to_html())]
        if any(name != INTERCEPT for fit in fits for name in fit.coef.index):
            blocks.append(Picture(pp.coefplot(fits, names=names), "Estimates with 95% intervals."))
        return [Section("Estimates", blocks)]

    def __str__(self) -> str:
        panel = "\n".join([repr(self.panel), *self.panel.notes])
        return "\n\n".join([self.title, panel, *map(str, self.parts)])
