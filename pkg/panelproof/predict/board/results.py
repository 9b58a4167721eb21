"""What a comparison found, and every table that follows from it without a model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.coding import encode
from panelproof.errors import OptionError, UnsupportedError, check_choice, did_you_mean, whole
from panelproof.predict.board import scoring, units
from panelproof.predict.board.grouping import group_labels
from panelproof.predict.board.scoring import HIGHER_IS_BETTER, Resampling
from panelproof.predict.inputs.targets import NUMBER, TARGET_KINDS, YES_NO, TargetKind
from panelproof.predict.running.jobs import OK
from panelproof.predict.splitting.splits import Split
from panelproof.records import plain

Which = str | int | list[str] | None
_JSON_COLUMNS = ("settings", "space", "trials", "coefficients", "ranking", "notes")


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The tables of a comparison.

    Wherever a method takes `split`, give its label, a part of the label, or its position.

    Attributes:
        scores: A row for each split and model: RMSE, MAE and R² over all test rows, each with `_low` and
            `_high`; `bias`, the mean of predicted less actual; `n`; `aim`; `status`; and `note`. For a
            yes/no target, `brier`, `log_loss` and `auc` come first.
        errors: The columns of `predictions`, with each row's `horizon` and signed `error`.
        fits: A row for each split, model and fold, with its seconds and, as JSON, what it chose.
        splits: Each split's label, kind, history and number of folds.
        models: Each model's name, form, and whether it encodes the unit.
        profiles: Each unit's mean of the target and of the numeric features.
        about: The call's options, notes on the data, and package versions.
    """

    scores: pd.DataFrame
    errors: pd.DataFrame
    fits: pd.DataFrame
    splits: pd.DataFrame
    models: pd.DataFrame
    profiles: pd.DataFrame
    groups: pd.DataFrame  # unit, time and the columns kept for `scores_by`
    about: Mapping[str, Any]
    refits: dict[str, pd.DataFrame] = field(default_factory=dict)  # calibration rows and seeds, once computed

    @property
    def predictions(self) -> pd.DataFrame:
        """A row for each test row and model: split, model, fold, unit, time, actual, predicted."""
        return self.errors.drop(columns=["horizon", "error"])

    @property
    def _resampling(self) -> Resampling:
        return Resampling(self.about["level"], self.about["resamples"], self.about["seed"])

    @property
    def _kind(self) -> TargetKind:
        # Release 0.1.0 scored every target as a number.
        return TARGET_KINDS[self.about.get("target_kind", NUMBER.name)]

    def _metric(self, given: str | None) -> str:
        return check_choice("metric", given or self._kind.metrics[0], scoring.metrics_for(self._kind))

    def _score(self, frames: Sequence[pd.DataFrame], against: int | None = None) -> pd.DataFrame:
        return scoring.score(frames, self._kind, self._resampling, against)

    @cached_property
    def _positions(self) -> dict[Any, np.ndarray]:
        return self.errors.groupby(["split", "model"], sort=False).indices

    def _errors_of(self, split: str, model: str) -> pd.DataFrame:
        return self.errors.iloc[self._positions[split, model]]

    def _scored(self, split: str) -> list[str]:
        return [model for model in self.models["model"] if (split, model) in self._positions]

    def _splits(self, which: Which) -> list[str]:
        labels = self.splits["split"].tolist()
        if which is None:
            return labels
        if isinstance(which, list):
            return [label for each in which for label in self._splits(each)]
        if isinstance(which, int) and -len(labels) <= which < len(labels):
            return [labels[which]]
        text = which.label if isinstance(which, Split) else str(which)
        of_kind = self.splits.loc[self.splits["kind"] == text, "split"].tolist()
        found = [text] if text in labels else of_kind or [each for each in labels if text in each]
        if not found or isinstance(which, int):
            raise OptionError(f"There is no split {which!r} on this board. {did_you_mean(which, labels)}")
        return found

    def _pairs(self, model: str | Sequence[str] | None, split: Which) -> list[tuple[str, str]]:
        """The (split, model) pairs that have predictions. A model that is named must have some."""
        labels, known = self._splits(split), self.models["model"].tolist()
        model = [model] if isinstance(model, str) else model
        names = known if model is None else list(model)
        pairs = [(label, name) for label in labels for name in names if (label, name) in self._positions]
        for name in names if model is not None or not pairs else ():
            if name not in known:
                raise OptionError(f"There is no model {name!r} on this board. {did_you_mean(name, known)}")
            if name not in {scored for _, scored in pairs}:
                why = self.scores.set_index(["split", "model"]).loc[(labels[0], name), "note"]
                raise UnsupportedError(f"{name} has no predictions under the split ({labels[0]}). {why}")
        return pairs

    def _hardest(self, labels: Sequence[str]) -> str:
        """Of these splits, at the longest history, the one with the largest errors. Random ones come last."""
        waves = self.splits.set_index("split").loc[list(labels), "history"].fillna(0)
        labels = waves.index[waves == waves.max()].tolist()
        rmse = self.scores.pivot(index="model", columns="split", values="rmse")[list(labels)]
        typical = (rmse.dropna() if len(rmse.dropna()) else rmse).median().fillna(-1)
        honest = self.splits.set_index("split").loc[list(labels), "kind"] != "random"
        return str((typical[honest] if honest.any() else typical).idxmax())

    def _one(self, model: str, split: Which) -> str:
        return self._hardest([label for label, _ in self._pairs(model, split)])

    def _column(self, name: str) -> pd.DataFrame:
        """Unit, time and one column of the panel."""
        if name not in self.groups.columns[2:]:
            raise OptionError(
                f"The column {name!r} was not saved with this board. Name it in compare(groups=[...]), "
                "or pass a mapping from each unit to its group."
            )
        return self.groups[["unit", "time", name]]

    def differences(self, against: str = "persistence", split: Which = None) -> pd.DataFrame:
        """Each model's metrics less those of `against`, with intervals from resampling the same units.

        A negative error or loss is better than `against`, and clearly so if `_high` is negative too. For `r2`
        and `auc`, a positive difference is better.
        """
        tables = []
        for label, _ in self._pairs(against, split):
            names = self._scored(label)
            frames = [self._errors_of(label, name) for name in names]
            table = self._score(frames, names.index(against))
            tables.append(
                labelled(table, split=label, model=names, against=against).drop(names.index(against))
            )
        return pd.concat(tables, ignore_index=True)

    def optimism(self, against: Which = None) -> pd.DataFrame:
        """How much better each model looks under each split than under `against`, with intervals.

        Args:
            against: The split to hold the others against. By default the hardest that is not random.

        Returns:
            The fall in each error or loss, and the rise in R² and AUC. Positive values flatter the model.
        """
        splits, tables = self.splits.set_index("split"), []
        if splits["scheme"].nunique() < 2:
            raise UnsupportedError("Optimism compares splits. Give compare a list of them in split=.")
        scheme = splits.loc[self._hardest(self._splits(against)), "scheme"]
        for strict, name in self._pairs(None, splits.index[splits["scheme"] == scheme].tolist()):
            alike = splits.index[splits["history"].fillna(0) == splits["history"].fillna(0)[strict]]
            served = [label for label in alike if (label, name) in self._positions]
            frames = [self._errors_of(label, name) for label in served]
            table = self._score(frames, served.index(strict))
            for metric in set(scoring.metrics_for(self._kind)).difference(HIGHER_IS_BETTER):
                ends = [metric, f"{metric}_low", f"{metric}_high"]
                table[ends] = 0 - table[ends].to_numpy()[:, [0, 2, 1]]
            tables.append(
                labelled(table, split=served, model=name, against=strict).drop(served.index(strict))
            )
        return pd.concat(tables, ignore_index=True)

    def scores_by(
        self, by: Any, model: str | Sequence[str] | None = None, split: Which = None
    ) -> pd.DataFrame:
        """Scores within parts of the test rows. R² is against each part's own mean.

        Args:
            by: "time" (or "period"), "unit", "fold" or "horizon"; a column of the panel; sub-periods, as
                `{"before": (2018, 2019), "after": (2020, 2022)}`; or a mapping from unit to subgroup.
            model: The models to show. By default, all.
            split: The split to show. By default, all.
        """
        if isinstance(by, str):
            by = {"period": "time", self.about["time"]: "time", self.about["unit"]: "unit"}.get(by, by)
        pairs, tables = self._pairs(model, split), []
        for label in dict.fromkeys(label for label, _ in pairs):
            names = [name for each, name in pairs if each == label]
            frames = [self._errors_of(label, name) for name in names]
            if isinstance(by, str) and by == "unit":
                for name, frame in zip(names, frames, strict=True):
                    tables.append(
                        labelled(scoring.score_each_unit(frame, self._kind), split=label, model=name)
                    )
                continue
            column, groups = group_labels(by, frames[0], self._column, self.about["times"])
            for group, positions in groups:
                table = self._score([frame.iloc[positions] for frame in frames])
                tables.append(labelled(table, split=label, model=names, **{column: group}))
        return pd.concat(tables, ignore_index=True)

    def two_by_two(
        self, metric: str | None = None, models: Sequence[str] | None = None, split: Which = None
    ) -> pd.DataFrame:
        """The mean `metric` of linear and of flexible models, without and with an effect for each unit.

        It is a mean and not the best, so that no model is picked by its test score. Unless `models` names them,
        it takes only those that were raced both ways, such as "forest" and "forest+unit", or "ols" and "fe_trend".
        """
        metric, labels = self._metric(metric), self._splits(split)
        # Units can be encoded only under a split that has seen them.
        seen = self.splits.loc[self.splits["kind"].isin(["time", "random"]), "split"].tolist()
        label = self._hardest([each for each in labels if each in seen] or labels)
        names = [name for _, name in self._pairs(models, label)]
        rows = self.scores[(self.scores["split"] == label) & self.scores["model"].isin(names)]
        rows = rows.merge(self.models)
        if models is None:
            rows = _raced_both_ways(rows, metric)
        cells = rows.groupby(["form", "with_unit"])[metric].mean().unstack()
        cells = cells.reindex(index=["linear", "flexible"], columns=[False, True])
        return cells.set_axis(pd.Index(["without unit", "with unit"], name=metric), axis=1)

    def by_history(self, metric: str | None = None) -> pd.DataFrame:
        """The wave-sensitivity table: `metric` for each split and model, by the number of earlier waves.

        By default it is the MAE or, for a yes/no target, the log loss.
        """
        if "history" not in self.scores:
            raise UnsupportedError("This comparison has no history. Give compare history=[1, 2, 3].")
        rows = self.scores.assign(split=self.scores["split"].map(self.splits.set_index("split")["scheme"]))
        order = pd.MultiIndex.from_frame(rows[["split", "model"]].drop_duplicates())
        metric = check_choice(
            "metric", metric or self._kind.metrics[1], scoring.with_intervals(scoring.metrics_for(self._kind))
        )
        return rows.pivot(index=["split", "model"], columns="history", values=metric).loc[order]

    def _probabilities(
        self, what: str, model: str | Sequence[str] | None, split: Which
    ) -> list[tuple[str, str]]:
        if self._kind is not YES_NO:
            raise UnsupportedError(
                f"{what} is for a yes/no target, and this board scores {self.about['target']} as a number. "
                "Compare on a condition, such as I(y > 0)."
            )
        return self._pairs(model, split)

    def calibration(
        self, model: str | Sequence[str] | None = None, split: Which = None, bins: int = 10
    ) -> pd.DataFrame:
        """For a yes/no target, how often the event came in each band of predicted probability.

        Args:
            model: The models to show. By default, all.
            split: The split to show. By default, all.
            bins: The number of bands, of about equal size. Rows with one probability stay together.

        Returns:
            Each band's mean `predicted`, its `observed` share of events with `_low` and `_high`, and `n`.
        """
        bins, tables = whole("bins", bins, 1, 100), []
        for label, name in self._probabilities("Calibration", model, split):
            table = scoring.calibration(self._errors_of(label, name), bins, self._resampling)
            tables.append(labelled(table, split=label, model=name))
        return pd.concat(tables, ignore_index=True)

    def roc(self, model: str | Sequence[str] | None = None, split: Which = None) -> pd.DataFrame:
        """For a yes/no target, the false and true positive rates of saying yes from each `threshold` up."""
        from sklearn.metrics import roc_curve

        tables, columns = [], ("false_positive_rate", "true_positive_rate", "threshold")
        for label, name in self._probabilities("A ROC curve", model, split):
            rows = self._errors_of(label, name)
            if rows["actual"].nunique() < 2:
                raise UnsupportedError(f"A ROC curve needs both outcomes, and ({label}) tests only one.")
            table = pd.DataFrame(
                dict(zip(columns, roc_curve(rows["actual"], rows["predicted"]), strict=True))
            )
            tables.append(labelled(table, split=label, model=name))
        return pd.concat(tables, ignore_index=True)

    def _records(self, model: str | Sequence[str] | None = None, split: Which = None) -> list[dict[str, Any]]:
        pairs = set(self._pairs(model, split))
        return [
            {**fit, **{name: json.loads(fit[name]) for name in _JSON_COLUMNS}}
            for fit in self.fits.to_dict("records")
            if fit["status"] == OK and (fit["split"], fit["model"]) in pairs
        ]

    @property
    def settings(self) -> pd.DataFrame:
        """For each split, model, fold and setting: what was `chosen`, and what was `searched`."""
        rows = [
            (fit["split"], fit["model"], fit["fold"], name, value, fit["space"].get(name))
            for fit in self._records()
            for name, value in fit["settings"].items()
        ]
        columns = ["split", "model", "fold", "setting", "chosen", "searched"]
        return pd.DataFrame(rows, columns=columns, dtype=object).astype({"fold": int})

    def trials(self, model: str, split: Which = None) -> pd.DataFrame:
        """Every candidate that tuning tried for `model`, with its validation `loss`."""
        keys = ("split", "model", "fold")
        rows = [
            {**{k: fit[k] for k in keys}, **each}
            for fit in self._records(model, split)
            for each in fit["trials"]
        ]
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*keys, "loss"])

    def _across_folds(self, part: str, model: str | Sequence[str] | None, split: Which) -> pd.DataFrame:
        tables, fits = [], self._records(model, split)
        for label, name in self._pairs(model, split):
            own = [fit for fit in fits if (fit["split"], fit["model"]) == (label, name) and fit[part]]
            if own:
                values = pd.DataFrame([fit[part] for fit in own], dtype=float).fillna(0)
                table = values.agg(["mean", "min", "max"]).T.set_axis(
                    ["estimate", "lowest", "highest"], axis=1
                )
                table = table.sort_values("estimate", key=abs, ascending=False, kind="stable")
                tables.append(labelled(table.reset_index(names="term"), split=label, model=name))
        columns = ["split", "model", "term", "estimate", "lowest", "highest"]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)

    def coefficients(self, model: str | Sequence[str] | None = None, split: Which = None) -> pd.DataFrame:
        """The linear models' slopes per standard deviation of each input, largest first.

        They are in the target's units, or on the scale of its log or link. `estimate` is the mean over
        folds, and `lowest` and `highest` are their range. For inference, use `feols`.
        """
        return self._across_folds("coefficients", model, split)

    def rankings(self, model: str | Sequence[str] | None = None, split: Which = None) -> pd.DataFrame:
        """For `gee` and `glmm`, each feature's joint Wald statistic, as the mean and range over folds."""
        return self._across_folds("ranking", model, split)

    def outperformers(self, model: str, split: Which = None, higher_is_better: bool = True) -> pd.DataFrame:
        """Units by how far they beat their prediction on average, best first.

        Args:
            model: The model whose predictions are the yardstick.
            split: By default the hardest. Under a `UnitSplit`, the model knows nothing of the unit itself.
            higher_is_better: False for a target such as mortality.

        Returns:
            Each unit's mean `actual` and `predicted`, `excess` (actual less predicted), and `n`.
        """
        rows = self._errors_of(self._one(model, split), model)
        codes, labels = encode(rows["unit"])
        table = rows[["actual", "predicted"]].groupby(codes).mean()
        table = table.assign(excess=table["actual"] - table["predicted"], n=np.bincount(codes))
        table = labelled(table, unit=labels)
        return table.sort_values("excess", ascending=not higher_is_better, kind="stable", ignore_index=True)

    def clusters(self, k: int | None = None, by: Sequence[str] | None = None) -> pd.DataFrame:
        """Units grouped by k-means on their standardised means, over all rows. No model is involved.

        Args:
            k: The number of clusters. By default, the one from 2 to 8 with the best silhouette.
            by: The variables to use. By default, the target and the numeric features.

        Returns:
            Each unit's cluster, numbered by mean target; its first two principal components; its means.
        """
        return units.cluster(self.profiles, k, [by] if isinstance(by, str) else by, self.about["seed"])


def _raced_both_ways(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A score for each model without and with the unit, so that nothing else differs between the two."""
    plain_name = rows["model"].str.lower().str.replace(r"\s*\+\s*unit\b", "", regex=True)
    rows = rows.assign(model=plain_name.replace("fe_trend", "ols"))
    rows = rows.groupby(["form", "model", "with_unit"], as_index=False)[[metric]].mean()
    return rows[rows.duplicated(["form", "model"], keep=False)]


def spell(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False)


def labelled(table: pd.DataFrame, /, **labels: Any) -> pd.DataFrame:
    """The table with these columns in front."""
    return pd.concat([pd.DataFrame(labels, index=table.index), table], axis=1)
