"""The result of `compare`: its tables, and what needs the models themselves."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.data.frames import column
from panelproof.errors import OptionError, UnsupportedError, check_choice, check_level, did_you_mean
from panelproof.predict.board import describing, explaining, presenting, reporting, scoring, storage
from panelproof.predict.board.conformal import conformal_bounds
from panelproof.predict.board.explaining import FeatureImportance
from panelproof.predict.board.live import CONDITIONS, Live
from panelproof.predict.board.results import Results, Which, labelled
from panelproof.predict.inputs.targets import YES_NO
from panelproof.predict.inputs.variables import names_in
from panelproof.predict.models.probabilities import likely_outcomes
from panelproof.predict.running.jobs import OK
from panelproof.predict.splitting.splits import whole
from panelproof.report.page import Page, Section
from panelproof.results.described import Described
from panelproof.thread_pools import one_thread

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Board(Results, Described):
    """The result of `compare`. Its tables are those of `Results`.

    `explain`, `intervals`, `coverage` and `seed_spread` refit models with their chosen settings. A loaded
    board has no models: it serves the last three as far as they were computed before it was saved.
    """

    live: Live | None = field(default=None, repr=False)

    def _live(self, purpose: str) -> Live:
        if self.live is None:
            raise UnsupportedError(
                f"{purpose} needs the models and the panel, and a saved board holds only results. Run compare "
                "again; with checkpoint=, it redoes no fit. Intervals and seed spreads that are computed "
                "before save() are saved too."
            )
        return self.live

    def _column(self, name: str) -> pd.DataFrame:
        if self.live is None:
            return super()._column(name)
        data, keys = self.live.data, self.live.keys
        values = column(data, name).reset_index(drop=True)
        return pd.DataFrame(
            {"unit": keys.units[keys.unit_codes], "time": keys.times[keys.periods].array, "group": values}
        )

    def explain(
        self,
        model: str,
        method: str = "shap",
        split: Which = None,
        features: Sequence[str] | None = None,
        rows: int | None = None,
    ) -> FeatureImportance:
        """Which features a model draws on, on test rows, each under its own fold's fit.

        Args:
            model: Its name on the board.
            method: "shap", "permutation" (importance) or "dependence" (partial).
            split: By default, the hardest that the model served.
            features: For "dependence", the features to vary. By default, all.
            rows: Explain a seeded sample of this many test rows. By default 200, or 2,000 for "permutation".
        """
        method = {"partial_dependence": "dependence", "pdp": "dependence"}.get(method, method)
        method = check_choice("method", method, ("shap", "permutation", "dependence"))
        label, live = self._one(model, split), self._live("explain")
        wanted = names_in("features", features) or self.about["features"]
        for name in wanted:
            if name not in self.about["features"]:
                raise OptionError(f"{name!r} is not a feature. {did_you_mean(name, self.about['features'])}")
        if method == "dependence" and not wanted:
            raise UnsupportedError("Partial dependence varies a feature, and this comparison has none.")
        size = whole("rows", rows) if rows is not None else 2000 if method == "permutation" else 200
        with one_thread():
            samples = live.samples(self._records(model, label), size)
            if method == "dependence":
                return explaining.by_dependence(model, label, samples, wanted)
            if method == "permutation":
                return explaining.by_permutation(model, label, samples)
            return replace(explaining.by_shap(model, label, samples), rankings=self.rankings(split=label))

    def _refitted(self, name: str, **wanted: Any) -> pd.DataFrame:
        table = self.refits.get(name)
        if table is None:
            return pd.DataFrame()
        return table[np.logical_and.reduce([table[key] == value for key, value in wanted.items()])]

    def _keep(self, name: str, table: pd.DataFrame) -> None:
        self.refits[name] = pd.concat([self.refits.get(name), table], ignore_index=True)

    def intervals(
        self, model: str | Sequence[str] | None = None, level: float = 0.9, split: Which = None
    ) -> pd.DataFrame:
        """Conformal prediction intervals: the rows of `predictions`, with `low`, `high` and `covered`.

        Each model is refitted on splits of its training fold. Its errors there set the width, which follows
        the row's size, its unit's volatility and the horizon. A yes/no outcome's interval follows from its
        probability: one value where its chance reaches `level`, and else 0 to 1.

        Args:
            model: By default all or, on a loaded board, all that were calibrated.
            level: The share of test rows that the intervals should cover.
            split: By default, all.
        """
        check_level(level)
        pairs = self._pairs(model, split)
        if self._kind is YES_NO:
            rows = pd.concat([self._errors_of(*pair) for pair in pairs], ignore_index=True).drop(
                columns="error"
            )
            low, high = likely_outcomes(rows["predicted"].to_numpy(), level)
            return rows.assign(low=low, high=high, covered=rows["actual"].between(low, high))
        done = [(s, m) for s, m in pairs if len(self._refitted("calibration", split=s, model=m))]
        if self.live is None and model is None and done:
            pairs = done
        fits = [fit for fit in self._records(model, split) if (fit["split"], fit["model"]) in pairs]
        if left := [fit for fit in fits if (fit["split"], fit["model"]) not in done]:
            self._keep("calibration", self._live("Calibrating intervals").calibration(left))
        kinds, tables = self.splits.set_index("split")["kind"], []
        for fit in fits:
            rows = self._errors_of(fit["split"], fit["model"]).drop(columns="error")
            rows = rows[rows["fold"] == fit["fold"]]
            calibration = self._refitted(
                "calibration", split=fit["split"], model=fit["model"], fold=fit["fold"]
            )
            is_test = calibration["actual"].isna()
            conditions = calibration.reindex(columns=CONDITIONS)[is_test].to_dict("list")
            if not is_test.any():
                # Release 0.1.0 saved no conditions.
                conditions = {
                    "volatility": np.nan,
                    "lowest": 0 if fit["count"] else -np.inf,
                    "highest": np.inf,
                }
            test, forecasts = rows.assign(**conditions), "time" in kinds[fit["split"]]
            low, high = conformal_bounds(calibration[~is_test], test, level, forecasts)
            tables.append(rows.assign(low=low, high=high, covered=rows["actual"].between(low, high)))
        return pd.concat(tables, ignore_index=True)

    def coverage(
        self, model: str | Sequence[str] | None = None, level: float = 0.9, split: Which = None
    ) -> pd.DataFrame:
        """The share of test rows that `intervals` did cover, with its own interval, and their mean width."""
        rows = []
        for keys, part in self.intervals(model, level, split).groupby(["split", "model"], sort=False):
            share = scoring.mean_of(part["covered"].to_numpy(dtype=float), part["unit"], self._resampling)
            rows.append((*keys, level, *share, (part["high"] - part["low"]).mean(), len(part)))
        columns = ["split", "model", "level", "coverage", "coverage_low", "coverage_high", "width", "n"]
        return pd.DataFrame(rows, columns=columns)

    def seed_spread(self, model: str, seeds: int | Sequence[int] = 10, split: Which = None) -> pd.DataFrame:
        """The model's scores under several seeds, with the same folds and the same chosen settings.

        Args:
            model: Its name on the board.
            seeds: The seeds, or how many, counting up from the comparison's own.
            split: By default, all that the model served.
        """
        first = self.about["seed"]
        given = seeds if np.iterable(seeds) else range(first, first + whole("seeds", seeds, 1, 1000))
        wanted = list(dict.fromkeys(whole("seeds", seed, 0, 2**31 - 1) for seed in given))
        tables = []
        for label, _ in self._pairs(model, split):
            left = [s for s in wanted if self._refitted("seeds", split=label, model=model, seed=s).empty]
            if left:
                frames = self._live("Refitting under other seeds").reseeded(self._records(model, label), left)
                table = scoring.score(frames, self._kind, self._resampling._replace(resamples=0))
                table = table[scoring.metrics_for(self._kind)]
                self._keep("seeds", labelled(table, split=label, model=model, seed=left))
            tables += [self._refitted("seeds", split=label, model=model, seed=seed) for seed in wanted]
        return pd.concat(tables, ignore_index=True)

    def plot(
        self,
        kind: str = "scores",
        *,
        metric: str | None = None,
        model: str | Sequence[str] | None = None,
        split: Which = None,
        against: str = "persistence",
        by: Any = "time",
    ) -> "Figure":
        """A matplotlib figure of one of the board's tables.

        Args:
            kind: "scores" (with several splits, a bar for each beside the others), "differences",
                "optimism", "by" (`scores_by`), "errors", "predictions", "two_by_two", "history",
                "coverage", "intervals", "seeds", "trials", "coefficients", "rankings", "outperformers"
                or "clusters"; and for a yes/no target, "calibration" or "roc".
            metric: "rmse", "mae" or "r2". By default RMSE, or R² for random beside unit splits. For a yes/no
                target also "brier", the default, "log_loss" and "auc".
            model: The model or models to show. Some kinds need one.
            split: The split to show.
            against: For "differences", the model to hold the others against.
            by: For "by", as in `scores_by`.
        """
        return presenting.plot(self, kind, presenting.Choice(metric, model, split, against, by))

    def sentences(self) -> Iterator[str]:
        """What was compared, under which splits, and with which versions."""
        return describing.sentences(self)

    def sections(self) -> list[Section]:
        """The report as sections, to put into a larger `Page`."""
        return reporting.sections(self)

    def report(self, path: str | os.PathLike[str], title: str | None = None) -> Path:
        """Write one self-contained HTML page. It refits nothing, and shows the refits made so far."""
        return Page(title or f"Predicting {self.about['target']}", self.sections()).save(path)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the results as JSON and Parquet, for `pp.load`. It replaces only an earlier, unedited board."""
        return storage.save(self, folder)

    def __repr__(self) -> str:
        return reporting.summary(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, live=None))

    @property
    def ok(self) -> bool:
        """Whether every model has scores under every split."""
        return bool((self.scores["status"] == OK).all())
