"""A board as text, and as the sections of a page."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import listing
from panelproof.predict.board.describing import own_past
from panelproof.predict.board.plots.parts import metric_name
from panelproof.predict.board.results import spell
from panelproof.predict.board.scoring import with_intervals
from panelproof.predict.inputs.targets import YES_NO
from panelproof.predict.running.jobs import FAILED, OK, UNSUPPORTED
from panelproof.report.page import Listing, Picture, Section, cell_text

if TYPE_CHECKING:
    from panelproof.predict.board.board import Board

_VERDICTS = {OK: "", UNSUPPORTED: " cannot serve this split", FAILED: " failed"}
_MEANINGS = {
    "time": "A forecast: nothing after the origin is seen, but for the known features.",
    "unit": "Each test unit is one that the model was never trained on.",
    "unit_time": "A forecast for units that the model was never trained on.",
    "random": "Interpolation: the model was trained on the same units, before and after. "
    "It says little about new units or the future.",
}


def _compact(board: "Board", table: pd.DataFrame, *also: str) -> pd.DataFrame:
    """Each metric and its interval in one cell."""

    def cell(numbers: np.ndarray, largest: float) -> str:
        # Beside large values, the digits of a tiny one are noise.
        value, low, high = (
            cell_text(v) if largest < 0.1 or not abs(v) < 0.01 else f"{v:.3f}" for v in numbers
        )
        return f"{value} [{low}, {high}]" if low else value

    shown = {"model": table["model"].tolist()}
    for metric in board._kind.metrics:
        values = table[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy(dtype=float)
        shown[metric_name(metric)] = [cell(row, table[metric].abs().max()) for row in values]
    return pd.DataFrame({**shown, **{name: table[name].tolist() for name in also}})


def _ranked(board: "Board", label: str) -> tuple[pd.DataFrame, list[str]]:
    """A split's scored models, best first, and what there is to say of any model."""
    rows = board.scores[board.scores["split"] == label]
    remarks = [
        f"{', '.join(alike['model'])}{_VERDICTS[status]}: {note}"
        for (status, note), alike in rows[rows["note"] != ""].groupby(["status", "note"], sort=False)
    ]
    return rows[rows["status"] == OK].sort_values(board._metric(None), kind="stable"), remarks


def _information(board: "Board") -> list[str]:
    about, splits = board.about, board.splits
    lines = []
    if about["features"] and (splits["kind"].str.contains("time").any() or splits["history"].notna().any()):
        if about["known"] == about["features"]:
            lines.append("Every feature is taken as known at the target date.")
        else:
            but = f", but for {listing(about['known'])}, known at the target date" if about["known"] else ""
            lines.append(f"Features enter as of the origin{but}.")
    if splits["history"].nunique() == 1:
        lines.append(f"Earlier waves used: {splits['history'].iloc[0]}.")
    lines += own_past(board)
    if about["trim"]:
        lines.append(f"Training targets above their {about['trim']} quantile are left out.")
    intervals = (
        f"Brackets: {100 * about['level']:g}% intervals from {about['resamples']:,} resamples of whole units."
    )
    value, low, high = (board.scores[name] for name in with_intervals([board._metric(None)]))
    if (high - value > 3 * (value - low)).any():
        intervals += " A long upper end means that few units carry the error, and unseen ones may be worse."
    return [*lines, *about["notes"], intervals]


def summary(board: "Board") -> str:
    lines, metric = [f"Predicting {board.about['target']}"], board._metric(None)
    optimism = board.optimism() if board.splits["scheme"].nunique() > 1 and len(board.errors) else None
    for label in board.splits["split"]:
        scored, remarks = _ranked(board, label)
        lines += ["", f"{label} ({scored['n'].max():,} test rows)" if len(scored) else label]
        shown = _compact(board, scored, "aim")
        if optimism is not None and len(own := optimism[optimism["split"] == label]):
            shown["optimism"] = shown["model"].map(own.set_index("model")[metric]).map(cell_text)
            remarks.insert(
                0,
                f"Optimism: how much lower the {metric_name(metric)} is than under ({own['against'].iloc[0]}).",
            )
        lines += [shown.to_string(index=False), *remarks] if len(scored) else remarks
    return "\n".join([*lines, "", *_information(board)])


def sections(board: "Board") -> list[Section]:
    scores: list[Any] = [Picture(board.plot(), "Each model's score on the test rows.")]
    for label, kind in board.splits[["split", "kind"]].to_numpy():
        scored, remarks = _ranked(board, label)
        scores.append(
            Section(label, [_MEANINGS[kind], _compact(board, scored, "bias", "n", "aim"), *remarks])
        )
    found = [Section("Scores", scores)]
    if len(board.errors):
        parts = (_splits, _differences, _probabilities, _where, _forms, _refits, _tuning)
        found += [section for part in parts for section in part(board)]
    about = board.about
    facts = [about["panel"], f"Features: {listing(about['features'], 200) or 'none'}.", *_information(board)]
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    return [
        *found,
        Section(
            "Data and method", [*facts, f"Seed {about['seed']}; {about['budget']} tuning budget; {versions}."]
        ),
    ]


def _splits(board: "Board") -> list[Section]:
    found = []
    if board.splits["scheme"].nunique() > 1 and len(optimism := board.optimism()):
        first, second, third = map(metric_name, board._kind.metrics)
        text = (
            f"How much better each model looks than under ({optimism['against'].iloc[-1]}): "
            f"the fall in {first} and {second}, and the rise in {third}."
        )
        found.append(Section("Optimism", [text, board.plot("optimism"), _compact(board, optimism, "split")]))
    if board.splits["history"].nunique() > 1:
        tables = [
            Listing(board.by_history(m), f"{metric_name(m)} by the number of earlier waves")
            for m in board._kind.metrics[1::-1]
        ]
        found.append(Section("Length of history", [board.plot("history"), *tables]))
    return found


def _differences(board: "Board") -> list[Section]:
    scored = board.scores.loc[board.scores["status"] == OK, "model"].tolist()
    against = "persistence" if "persistence" in scored else scored[0]
    table = board.differences(against)
    if table.empty:
        return []
    text = (
        f"Each model's score less that of {against}, on the same resamples of units. "
        "An interval that holds zero leaves the order open."
    )
    tables = [
        Listing(_compact(board, part), str(label)) for label, part in table.groupby("split", sort=False)
    ]
    return [Section("Paired differences", [text, board.plot("differences", against=against), *tables])]


def _probabilities(board: "Board") -> list[Section]:
    if board._kind is not YES_NO:
        return []
    label = board._hardest(board.errors["split"].unique().tolist())
    meaning = "On the diagonal, the event came as often as the model said. Each dot is a band of test rows."
    blocks = [Picture(board.plot("calibration", split=label), meaning)]
    if board.scores.loc[board.scores["split"] == label, "auc"].notna().any():
        meaning = "The nearer to the top left corner, the better a model tells events from the other rows."
        blocks.append(Picture(board.plot("roc", split=label), meaning))
    return [Section("Calibration and ROC curves", blocks)]


def _where(board: "Board") -> list[Section]:
    label = board._hardest(board.errors["split"].unique().tolist())
    blocks = [] if board._kind is YES_NO else [board.plot("predictions", split=label)]
    if 1 < board.errors.loc[board.errors["split"] == label, "time"].nunique() <= 500:
        blocks.append(board.plot("by", split=label))
    blocks.append(board.plot("by", by="unit", split=label))
    blocks += [
        board.plot("by", by=name, split=label)
        for name in board.groups.columns[2:]
        if board.groups[name].nunique() <= 200
    ]
    return [Section("Where the errors are", blocks)]


def _forms(board: "Board") -> list[Section]:
    found, label = [], board._hardest(board.errors["split"].unique().tolist())
    cells = {each: board.two_by_two(split=each) for each in board.errors["split"].unique()}
    if whole := {each: table for each, table in cells.items() if table.notna().all(axis=None)}:
        tables = [
            Listing(
                table,
                f"Mean {metric_name(board._metric(None))} of the models that were raced both ways ({each})",
            )
            for each, table in whole.items()
        ]
        found.append(Section("Form against unit encoding", tables))
    slopes = board.coefficients(split=label)
    # Slopes on a log or link scale would not compare with the others.
    names = [name for name in slopes["model"].unique() if not name.startswith("log_linear")][:4]
    has_links = board.fits["count"].any() or board._kind is YES_NO
    if names := names[:1] if has_links else names:
        found.append(Section("Coefficients", [board.plot("coefficients", model=names, split=label)]))
    if len(board.rankings(split=label)):
        found.append(Section("Wald rankings", [board.plot("rankings", split=label)]))
    return found


def _refits(board: "Board") -> list[Section]:
    found = []
    if "calibration" in board.refits:
        pairs = board.refits["calibration"][["split", "model"]].drop_duplicates().to_numpy()
        table = pd.concat([board.coverage(model, split=label) for label, model in pairs], ignore_index=True)
        found.append(
            Section(
                "Prediction intervals",
                ["The share of test rows inside each model's conformal intervals.", table],
            )
        )
    if "seeds" in board.refits:
        seeds = board.refits["seeds"].groupby(["split", "model"], sort=False)
        table = seeds[list(board._kind.metrics)].agg(["mean", "std"])
        table["seeds", ""] = seeds.size()
        found.append(Section("Spread over seeds", [table]))
    return found


def _tuning(board: "Board") -> list[Section]:
    settings = board.settings
    if settings.empty:
        return []

    def spelled(values: pd.Series) -> str:
        return (
            "; ".join(dict.fromkeys(spell(value).strip('"') for value in values if value is not None))
            or "none"
        )

    def span(values: pd.Series) -> str:
        tried = values.iloc[0]
        if isinstance(tried, list) and len(tried) > 8:
            return f"{len(tried)} values from {tried[0]} to {tried[-1]}"
        return "" if tried is None else spell(tried).replace("null", "none")

    table = settings.groupby(["split", "model", "setting"], sort=False).agg(
        {"chosen": spelled, "searched": span}
    )
    tables = [
        Listing(part.droplevel("split"), str(label)) for label, part in table.groupby("split", sort=False)
    ]
    return [Section("Tuning", ["Each setting was chosen inside the training data, fold by fold.", *tables])]
