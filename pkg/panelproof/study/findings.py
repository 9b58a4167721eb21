"""What a study found: as text, as data and as tables."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from panelproof.data.panel import Panel
from panelproof.report.table_formats import RegressionTable
from panelproof.results.estimates import Estimates
from panelproof.results.wald import Test


@dataclass
class Part:
    """One fit or comparison: its result, unless that failed, and what followed from it."""

    heading: str  # its name in the study file
    number: str = ""  # its place in the study file; "2.1" is the first of several fits from the second
    member: str = ""  # its name among several fits
    result: Any = None
    follow_ups: dict[str, Any] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)  # of the follow-ups
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # errors, each of which left a result out
    alarms: list[str] = field(default_factory=list)  # why results that are here must not be used

    @property
    def name(self) -> str:
        return f"{self.heading}: {self.member}" if self.member else self.heading

    def tables(self) -> dict[str, pd.DataFrame]:
        """Empty without a result, as is `_data`."""
        return {}

    def _data(self) -> dict[str, Any]:
        return {}

    def as_data(self) -> dict[str, Any]:
        return {"name": self.name, **self._data(), "warnings": self.warnings, "failures": self.failures}

    def __str__(self) -> str:
        shown = [] if self.result is None else [repr(self.result)]
        for what, result in self.follow_ups.items():
            if isinstance(result, pd.DataFrame):
                shown.append(f"{self.titles[what]}\n{result.to_string(float_format='{:.4g}'.format)}")
            else:
                shown.append(repr(result))
        return "\n\n".join([f"== {self.name} ==", *shown, *self.failures])


@dataclass
class FitPart(Part):
    """Each follow-up is a frame or is `Summarised`."""

    result: Estimates | None = None
    hypotheses: dict[str, Test] = field(default_factory=dict)
    script_files: dict[str, bytes] = field(default_factory=dict)

    def tables(self) -> dict[str, pd.DataFrame]:
        if self.result is None:
            return {}
        tables = {"fit": self.result.as_table()}
        for what, result in self.follow_ups.items():
            tables[what] = result if isinstance(result, pd.DataFrame) else result.as_table()
        if self.hypotheses:
            tables["hypotheses"] = self._hypotheses()
        failed = [caution.text for caution in self.result.cautions if caution.is_failure]
        return {what: _saying(failed, table) for what, table in tables.items()}

    def _hypotheses(self) -> pd.DataFrame:
        rows = []
        for label, test in self.hypotheses.items():
            row = {"hypothesis": label, "restrictions": "; ".join(test.restrictions.index)}
            single = test.restrictions.iloc[0].to_dict() if test.df_numerator == 1 else {}
            estimate = {key: single.get(key) for key in ("estimate", "std_error", "conf_low", "conf_high")}
            rows.append(row | estimate | test.as_table().to_dict("records")[0])
        return pd.DataFrame(rows)

    def _data(self) -> dict[str, Any]:
        if self.result is None:
            return {}
        follow_ups = {
            what: result if isinstance(result, pd.DataFrame) else result.as_data()
            for what, result in self.follow_ups.items()
        }
        return self.result.as_data() | follow_ups | {"hypotheses": self._hypotheses()}


def matrix_of(explanation: str) -> str:
    """The name of the table that holds all of an explanation's SHAP values."""
    return f"values of {explanation}"


@dataclass
class ComparisonPart(Part):
    """Its result is a board, and its follow-ups are explanations."""

    ablations: dict[str, Any] = field(default_factory=dict)

    def tables(self) -> dict[str, pd.DataFrame]:
        if self.result is None:
            return self._data()
        matrices = {
            matrix_of(what): each.values.assign(**{"(base)": each.base})
            for what, each in self.follow_ups.items()
        }
        return {**self._data(), "predictions": self.result.predictions, **matrices}

    def _data(self) -> dict[str, Any]:
        scores = {} if self.result is None else {"scores": self.result.scores}
        importances = {what: each.importance for what, each in self.follow_ups.items()}
        return scores | importances | {what: each.table for what, each in self.ablations.items()}

    def __str__(self) -> str:
        ablations = [f"{what.capitalize()}\n{each!r}" for what, each in self.ablations.items()]
        return "\n\n".join([super().__str__(), *ablations])


@dataclass
class TablePart(Part):
    """The fits side by side."""

    result: RegressionTable | None = None
    options: dict[str, Any] = field(default_factory=dict)  # those that it was made with
    is_as_asked: bool = True


def _saying(failed: list[str], table: pd.DataFrame) -> pd.DataFrame:
    """Every row says that its fit failed, and keeps its own cautions."""
    if not failed:
        return table
    own = table["cautions"] if "cautions" in table else [""] * len(table)
    said = [" ".join([*(text for text in failed if text not in cell), cell]).strip() for cell in own]
    return table.assign(cautions=said)


@dataclass(frozen=True)
class Findings:
    title: str
    about: str
    panel: Panel
    fits: list[FitPart]
    comparisons: list[ComparisonPart]
    table: TablePart

    @property
    def parts(self) -> list[Part]:
        return [*self.fits, *self.comparisons]

    @property
    def failures(self) -> list[str]:
        return [f"{part.name}: {failure}" for part in [*self.parts, self.table] for failure in part.failures]

    @property
    def alarms(self) -> list[str]:
        return [f"{part.name}: {alarm}" for part in self.parts for alarm in part.alarms]

    def as_data(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "panel": repr(self.panel),
            "fits": [part.as_data() for part in self.fits],
            "comparisons": [part.as_data() for part in self.comparisons],
            "failures": self.failures,
        }

    def __str__(self) -> str:
        panel = "\n".join([repr(self.panel), *self.panel.notes])
        table = [self.table] if self.table.result or self.table.failures else []
        return "\n\n".join([self.title, panel, *map(str, [*self.parts, *table])])
