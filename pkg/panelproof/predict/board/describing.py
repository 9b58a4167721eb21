"""A board's methods paragraph."""

from collections.abc import Iterator

from panelproof.errors import counted, joined
from panelproof.predict.board.results import Results
from panelproof.predict.inputs.targets import YES_NO
from panelproof.results.described import software

_SPLITS = {
    "time": "which tests forecasts of later periods",
    "unit": "which tests on units that were not trained on",
    "unit_time": "which tests forecasts for units that were not trained on",
    "random": "which tests interpolation only, since the same units are in the training and test rows",
}
_AS_CHANGES = (
    "saw the target's own past, with a fit for each horizon to its change since the origin (or to its level, "
    "for small counts and yes/no targets)"
)
_PROBABILITIES = (
    "Every model gave a probability, and tuning was by a proper score. Where a model has only a score of its own, "
    "as baselines, least squares and support vector machines do, a logistic curve fitted to validation rows "
    "within the training data turned it into a probability."
)
_STRETCHED = (
    "Each interval was extended to hold the score that would follow had the sample missed the worst units, in the "
    "largest share that is plausible at that level."
)
_TAIL = " Their losses were extrapolated from a lognormal tail through the largest losses seen."


def own_past(board: Results) -> list[str]:
    """What the models saw of the target's past in a forecast."""
    about, splits = board.about, board.splits
    with_history = splits["history"].notna().any()
    if not splits["kind"].isin(["time", "unit_time"] if with_history else ["time"]).any():
        return []
    flat = about.get("on_changes", [])
    if about.get("own_past"):
        forms = dict.fromkeys(flat, _AS_CHANGES) | {
            m: f for m, f in about.get("in_forecasts", {}).items() if f
        }
        return [
            f"In forecasts, {joined([name for name in forms if forms[name] == form])} {form}."
            for form in dict.fromkeys(forms.values())
        ]
    if not flat:
        return []
    if with_history:
        return [f"With own_past=False, {joined(flat)} predicted the target's level, and not its change."]
    return [
        f"With own_past=False, {joined(flat)} did not see the target's earlier values as inputs, which "
        "persistence does."
    ]


def sentences(board: Results) -> Iterator[str]:
    about, splits = board.about, board.splits
    features = f" from {joined(about['features'])}" if about["features"] else ""
    yield (
        f"We compared {counted(len(board.models), 'model')} ({', '.join(board.models['model'])}) at predicting "
        f"{about['target']}{features}, on a panel of {about['panel'].removeprefix('Panel: ')}."
    )
    for split in splits.drop_duplicates("scheme").itertuples():
        yield f'They were scored under the split "{split.scheme}", {_SPLITS[split.kind]}.'
    if about["features"] and (splits["kind"].str.contains("time").any() or splits["history"].notna().any()):
        known = (
            f"Taken as known at the target date: {joined(about['known'])}. Other" if about["known"] else "All"
        )
        rest = f"{known} features enter as of the forecast's origin."
        yield (
            "All features were taken as known at the target date."
            if about["known"] == about["features"]
            else rest
        )
    if lengths := sorted(set(splits["history"].dropna())):
        yield f"The number of earlier waves that the models saw was {joined(lengths)}."
    yield from own_past(board)
    for name, remark in about.get("remarks", {}).items():
        yield f"The model {name} {remark}."
    if about["trim"]:
        yield f"Training rows whose target exceeds its {about['trim']} quantile were left out."
    yield f"Preparation and tuning ({about['budget']} budget) used each fold's training rows alone."
    if board._kind is YES_NO:
        yield _PROBABILITIES
    widened = ", widened as for a t interval" if about.get("is_widened") else ""
    metrics = "The Brier score, log loss and AUC" if board._kind is YES_NO else "RMSE, MAE and R²"
    yield (
        f"{metrics} are computed over all test rows, with {100 * about['level']:g}% percentile intervals "
        f"from {about['resamples']:,} resamples of whole units (seed {about['seed']}){widened}."
    )
    if about.get("is_stretched"):
        yield _STRETCHED + ("" if board._kind is YES_NO else _TAIL)
    for split, rows in board.scores[board.scores["rmse"].isna()].groupby("split", sort=False):
        yield f'Under "{split}" there is no score for {joined(rows["model"])}.'
    yield from about["notes"]
    yield software(about["versions"])
