"""A board's plots: which table each shows, and under what title."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from panelproof.errors import OptionError, UnsupportedError, check_choice
from panelproof.predict.board.plots import probabilities, rows, scores
from panelproof.predict.board.plots.parts import metric_name
from panelproof.predict.board.results import Which
from panelproof.predict.board.scoring import HIGHER_IS_BETTER

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from panelproof.predict.board.board import Board

MOST_ROWS = 40


class Choice(NamedTuple):
    metric: Any
    model: str | Sequence[str] | None
    split: Which
    against: str
    by: Any


def plot(board: "Board", kind: str, choice: Choice) -> "Figure":
    kind = check_choice(
        "kind", {"by_history": "history", "seed_spread": "seeds", "scores_by": "by"}.get(kind, kind), _PLOTS
    )
    kinds = board.splits.loc[board.splits["split"].isin(board._splits(choice.split)), "kind"]
    # R² compares between splits only where they test the same rows.
    on_same_rows = set(kinds) == {"random", "unit"} and kind in ("scores", "optimism")
    default = "r2" if on_same_rows and "r2" in board._kind.metrics else None
    return _PLOTS[kind](board, choice._replace(metric=board._metric(choice.metric or default)))


def _of_models(board: "Board", table: pd.DataFrame, choice: Choice) -> pd.DataFrame:
    if choice.model is None:
        return table
    return table[table["model"].isin([name for _, name in board._pairs(choice.model, choice.split)])]


def _one_split(board: "Board", choice: Choice) -> str:
    return board._hardest(list(dict.fromkeys(label for label, _ in board._pairs(choice.model, choice.split))))


def _one_model(board: "Board", choice: Choice) -> tuple[str, str]:
    names = list(dict.fromkeys(name for _, name in board._pairs(choice.model, choice.split)))
    if len(names) > 1:
        raise OptionError(f"This plot shows one model. Name it, as in model={names[-1]!r}.")
    return names[0], board._one(names[0], choice.split)


def _with_level(board: "Board", text: str) -> str:
    return f"{text}, with {100 * board.about['level']:g}% interval"


def _best_first(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Models by their mean over the splits, which keep their order."""
    means = table.groupby("model")[metric].transform("mean") * (-1 if metric in HIGHER_IS_BETTER else 1)
    keys = pd.DataFrame({"split": pd.factorize(table["split"])[0], "mean": means})
    return table.loc[keys.sort_values(["split", "mean"], kind="stable").index]


def _scores(board: "Board", choice: Choice) -> "Figure":
    table = _of_models(board, board.scores[board.scores["split"].isin(board._splits(choice.split))], choice)
    table = _best_first(table, choice.metric)
    label, title = _with_level(board, metric_name(choice.metric)), f"Predicting {board.about['target']}"
    return scores.estimates(table, choice.metric, label=label, title=title, bars=table["split"].nunique() > 1)


def _differences(board: "Board", choice: Choice) -> "Figure":
    table = _of_models(board, board.differences(choice.against, choice.split), choice)
    table = _best_first(table, choice.metric)
    label = _with_level(board, f"{metric_name(choice.metric)} less that of {choice.against}")
    title = f"{'Right' if choice.metric in HIGHER_IS_BETTER else 'Left'} of zero beats {choice.against}"
    return scores.estimates(table, choice.metric, label=label, title=title, reference=0)


def _optimism(board: "Board", choice: Choice) -> "Figure":
    table = _of_models(board, board.optimism(choice.split), choice)
    change = "Rise" if choice.metric in HIGHER_IS_BETTER else "Fall"
    label = _with_level(board, f"{change} in {metric_name(choice.metric)}")
    title = f"Optimism against {board._hardest(board._splits(choice.split))}"
    return scores.estimates(table, choice.metric, label=label, title=title, reference=0)


def _by(board: "Board", choice: Choice) -> "Figure":
    split, label = _one_split(board, choice), metric_name(choice.metric)
    table = board.scores_by(choice.by, choice.model, split)
    along = table.columns[2]
    title = f"{label} by {board.about.get(along, along) if along in ('unit', 'time') else along} ({split})"
    if along in ("time", "horizon"):
        return scores.lines(table, along, choice.metric, label=label, title=title)
    if along != "unit" and table[along].nunique() <= 7:
        return scores.estimates(
            table, choice.metric, series=along, label=_with_level(board, label), title=title
        )
    wide = table.pivot(index=along, columns="model", values=choice.metric)[table["model"].unique()]
    worst = (
        wide.mean(axis=1)
        .sort_values(ascending=choice.metric in HIGHER_IS_BETTER, kind="stable")
        .index[:MOST_ROWS]
    )
    if len(wide) > MOST_ROWS:
        title += f", worst {MOST_ROWS}"
    return scores.cells(wide.loc[worst], label=label, title=title)


def _errors(board: "Board", choice: Choice) -> "Figure":
    model, split = _one_model(board, choice)
    errors = board._errors_of(split, model)
    sizes = errors["error"].abs().groupby(errors["unit"], sort=False).mean()
    worst = sizes.sort_values(ascending=False, kind="stable").index[:MOST_ROWS]
    wide = errors[errors["unit"].isin(worst)].pivot_table("error", "unit", "time").loc[worst]
    title = f"Errors of {model} ({split})"
    if len(sizes) > MOST_ROWS:
        title += f", worst {MOST_ROWS} units"
    return scores.cells(wide, label="Predicted less actual", title=title, signed=True)


def _predictions(board: "Board", choice: Choice) -> "Figure":
    split = _one_split(board, choice)
    table = pd.concat([board._errors_of(*pair) for pair in board._pairs(choice.model, split)])
    return rows.actual_and_predicted(table, board.about["target"], f"Test rows ({split})")


def _calibration(board: "Board", choice: Choice) -> "Figure":
    table = board.calibration(choice.model, split := _one_split(board, choice))
    title = f"Calibration for {board.about['target']} ({split})"
    return probabilities.calibration_curves(table, _with_level(board, "Share of events"), title)


def _roc(board: "Board", choice: Choice) -> "Figure":
    table = board.roc(choice.model, split := _one_split(board, choice))
    scored = board.scores[(board.scores["split"] == split) & board.scores["model"].isin(table["model"])]
    labels = {row.model: f"{row.model}, AUC {row.auc:.3f}" for row in _best_first(scored, "auc").itertuples()}
    return probabilities.roc_curves(table, labels, f"ROC curves for {board.about['target']} ({split})")


def _two_by_two(board: "Board", choice: Choice) -> "Figure":
    table = board.two_by_two(choice.metric, choice.model, choice.split)
    return scores.cells(table, label=f"Mean {metric_name(choice.metric)}", title="Form against unit encoding")


def _history(board: "Board", choice: Choice) -> "Figure":
    board.by_history()
    schemes = board.splits.set_index("split")["scheme"]
    scheme = schemes[_one_split(board, choice)]
    table = _of_models(board, board.scores[board.scores["split"].map(schemes) == scheme], choice)
    table = table.dropna(subset=choice.metric).rename(columns={"history": "earlier waves"})
    label = metric_name(choice.metric)
    texts = {"label": _with_level(board, label), "title": f"{label} by history ({scheme})"}
    return scores.lines(table, "earlier waves", choice.metric, **texts, intervals=True)


def _coverage(board: "Board", choice: Choice) -> "Figure":
    table, label = board.coverage(choice.model, split=choice.split), "Share of test rows covered"
    title = "Coverage of 90% prediction intervals"
    return scores.estimates(table, "coverage", label=_with_level(board, label), title=title, reference=0.9)


def _intervals(board: "Board", choice: Choice) -> "Figure":
    model, split = _one_model(board, choice)
    title = f"90% prediction intervals of {model} ({split})"
    return rows.intervals(board.intervals(model, split=split), board.about["target"], title)


def _seeds(board: "Board", choice: Choice) -> "Figure":
    split = _one_split(board, choice)
    table = _of_models(board, done, choice) if len(done := board._refitted("seeds", split=split)) else done
    if table.empty:
        table = board.seed_spread(_one_model(board, choice)[0], split=split)
    label = metric_name(choice.metric)
    return scores.strips(table, "model", choice.metric, label=label, title=f"A dot for each seed ({split})")


def _trials(board: "Board", choice: Choice) -> "Figure":
    model, split = _one_model(board, choice)
    table = board.trials(model, split)
    varied = [name for name in table.columns[3:].drop("loss") if table[name].map(str).nunique() > 1]
    if not varied:
        raise UnsupportedError(f"{model} has no tuning trials to plot.")
    return rows.trials(table, varied[:12], f"Tuning {model} ({split})")


def _terms(table: pd.DataFrame, label: str, title: str) -> "Figure":
    if table.empty:
        raise UnsupportedError(f"None of these models has a {label[0].lower()}{label[1:]}.")
    largest = table["estimate"].abs().groupby(table["term"]).mean().nlargest(20).index
    table = table.set_index("term").loc[largest].reset_index()
    table = table.rename(columns={"lowest": "estimate_low", "highest": "estimate_high"})
    label = f"{label}, with its range over folds"
    return scores.estimates(
        table, "estimate", row="term", series="model", label=label, title=title, reference=0
    )


def _coefficients(board: "Board", choice: Choice) -> "Figure":
    table = board.coefficients(choice.model, split := _one_split(board, choice))
    return _terms(table, "Slope per standard deviation", f"Standardised coefficients, {split}")


def _rankings(board: "Board", choice: Choice) -> "Figure":
    table = board.rankings(choice.model, split := _one_split(board, choice))
    return _terms(table, "Joint Wald statistic", f"Features by Wald statistic, {split}")


def _outperformers(board: "Board", choice: Choice) -> "Figure":
    model, split = _one_model(board, choice)
    title = f"Units above and below the prediction of {model} ({split})"
    return rows.gaps(board.outperformers(model, split), board.about["target"], title)


def _clusters(board: "Board", choice: Choice) -> "Figure":
    return rows.clusters(board.clusters(), "Clusters of units, by their standardised means")


_PLOTS: dict[str, Callable[["Board", Choice], "Figure"]] = {
    draw.__name__.removeprefix("_"): draw
    for draw in (
        *(_scores, _differences, _optimism, _by, _errors, _predictions, _two_by_two, _history),
        *(_coverage, _intervals, _seeds, _trials, _coefficients, _rankings, _outperformers, _clusters),
        *(_calibration, _roc),
    )
}
