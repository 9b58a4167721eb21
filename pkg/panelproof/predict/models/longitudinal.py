"""`gee`, `glmm` and `bayes` as predictors. The fits are those of `pp.gee`, `pp.glmm` and `pp.bayes`.

They take a row for each unit and wave. With `history`, a wave's target is regressed on the features of
the wave before it, and a unit's earlier targets enter through its random effect or working correlation.
"""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from panelproof.errors import PanelproofError, UnsupportedError, check_choice
from panelproof.predict.inputs.changes import feature_scale
from panelproof.predict.inputs.design import TREND
from panelproof.predict.inputs.encoding import Encoder
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.series import Scale
from panelproof.predict.inputs.table import Feature
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted, Model, Settings
from panelproof.predict.models.median import as_aimed
from panelproof.predict.models.penalised import Lasso
from panelproof.predict.models.probabilities import as_probabilities, moved_at_most
from panelproof.predict.models.residuals import CARRIES_RESIDUALS, with_last_residual
from panelproof.predict.models.tuning import by_budget
from panelproof.results.families import family_named

Predictor = Callable[[pd.DataFrame, pd.DataFrame | None], Any]  # from new rows and their units' history


class LongForm:
    """Frames of `id`, `y` and standardised columns x0, x1 and so on."""

    def __init__(self, task: Task) -> None:
        self._family = task.target_kind.family
        self._waves, self._trend = task.history, float(task.setup.trend)
        self._lagged = np.array([not feature.known for feature in task.features], dtype=bool)
        self._scales = [
            feature_scale(feature, task.table.x[:, j]) if task.large_count else Scale()
            for j, feature in enumerate(task.features)
        ]
        raw, ids, y = self._own(task.rows), task.rows.unit, task.y
        # In a forecast the earlier waves are training rows already.
        if task.history and not task.forecasts:
            more, owner, earlier = self._earlier(task.rows)
            raw, ids, y = np.vstack([raw, more]), np.append(ids, ids[owner]), np.append(y, earlier)
            kept = y <= task.ceiling
            raw, ids, y = raw[kept], ids[kept], y[kept]
        features = [*task.features, Feature(TREND)]
        self._encoder = Encoder(features, raw)
        columns = self._encoder.columns
        owners = [column.feature for column in columns]
        # The first of several dummies is the baseline.
        self._kept = [i for i, j in enumerate(owners) if owners.count(j) == 1 or owners.index(j) != i]
        self.labels = {f"x{i}": columns[i].name for i in self._kept}
        self.sources = {f"x{i}": features[owners[i]].name for i in self._kept}
        self._reach = 3 * np.abs(self._encoder.transform(raw)).max(axis=0)[self._kept]
        self.training = self._frame(raw, ids).assign(y=y)

    def _own(self, rows: Rows) -> np.ndarray:
        return self._stack(rows.x, rows.period)

    def _stack(self, x: np.ndarray, dates: np.ndarray) -> np.ndarray:
        """As in `Design`, a large count takes its positive features in logs."""
        scaled = [scale.to(values) for scale, values in zip(self._scales, x.T, strict=True)]
        return np.column_stack([*scaled, dates * self._trend])

    def _earlier(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inputs, owning row and target of each earlier wave. The first has only its own features."""
        past = rows.sequences(self._waves or 0)
        before = np.concatenate([past.features[:, :1], past.features[:, :-1]], axis=1)
        x = np.where(self._lagged & ~np.isnan(before), before, past.features)
        owner, wave = np.nonzero(~np.isnan(past.target))
        dates = rows.period[owner] - past.ago[owner, wave]
        return self._stack(x[owner, wave], dates), owner, past.target[owner, wave]

    def _frame(self, raw: np.ndarray, ids: np.ndarray) -> pd.DataFrame:
        encoded = self._encoder.transform(raw)[:, self._kept]
        if self._family.is_discrete:
            # Through a link, one wild value would overflow and take every row's prediction with it.
            encoded = encoded.clip(-self._reach, self._reach)
        return pd.DataFrame(encoded, columns=list(self.labels)).assign(id=ids)

    def read(self, rows: Rows) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """With `history`, each row is a new unit, so that it is judged by its own earlier waves alone."""
        if not self._waves:
            return self._frame(self._own(rows), rows.unit), None
        ids, (raw, owner, y) = -1 - np.arange(len(rows)), self._earlier(rows)
        if self._family.is_discrete:
            # The family was chosen on the training rows, and a test unit's past need not fit it.
            y = y.round().clip(*self._family.bounds)
        return self._frame(self._own(rows), ids), self._frame(raw, ids[owner]).assign(y=y) if len(y) else None

    def in_users_words(self, text: object) -> str:
        return re.sub(r"\bx\d+\b", lambda found: self.labels.get(found[0], found[0]), str(text))


@dataclass
class _Longitudinal(Model):
    """What the three share.

    Args:
        family: By default Poisson for counts, binomial for 0 and 1, and else Gaussian.
        select: Keep only the features that the lasso selects.
        engine: "r", checked by the Python engine, or "python" alone.
    """

    family: str | None = None
    select: bool = True
    engine: str = "r"
    chosen: Settings | None = field(default=None, repr=False)
    form = "linear"
    has_tests = True
    is_slow = True
    extrapolates = True
    in_forecasts = CARRIES_RESIDUALS
    with_unit: ClassVar[bool] = True  # type: ignore[misc]

    def __post_init__(self) -> None:
        self.engine = check_choice("engine", self.engine, ("r", "python"))

    @property
    def _engines(self) -> dict[str, Any]:
        return {"engine": self.engine, "verify": self.engine == "r"}

    def estimate(self, task: Task, formula: str, data: pd.DataFrame, family: str) -> tuple[Any, Predictor]:
        raise NotImplementedError

    def fixed(self, settings: Settings) -> Model:
        return replace(self, chosen=settings)

    def fit(self, task: Task) -> Fitted:
        form, family = LongForm(task), self.family or task.target_kind.family.name
        sizes = form.training["id"].value_counts()
        if len(sizes) < 3 or sizes.max() < 2:
            raise UnsupportedError("It needs three units or more, and two training rows of some. Use glm.")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                selected = self.chosen["selected"] if self.chosen else self._select(task, form)
                terms = [term for term, source in form.sources.items() if source in selected]
                fit, predictor = self.estimate(task, _formula(terms), form.training, family)
            except PanelproofError as error:
                raise type(error)(form.in_users_words(error)) from None
        slopes = fit.coef.drop("(Intercept)")
        groups = {name: [term for term in slopes.index if form.sources[term] == name] for name in selected}
        groups = {name: own for name, own in groups.items() if own}
        limits = (-np.inf, np.inf)
        if task.count:
            # A unit's own effect may take it as far as any training target and, in a forecast, further.
            reach = form.training["y"].max() * (3 if task.forecasts else 1)
            limits = (0, max(task.highest(np.asarray(fit.predict(form.training))), reach))
        fitted = Fitted(
            lambda rows: np.clip(np.asarray(predictor(*form.read(rows))), *limits),
            settings={"family": family, "selected": selected},
            space={"selected": list(dict.fromkeys(form.sources.values()))} if self.select else {},
            notes=[
                form.in_users_words(each.message) for each in caught if issubclass(each.category, UserWarning)
            ],
            coefficients={
                form.labels[term]: b * form.training[term].std(ddof=0) for term, b in slopes.items()
            },
            ranking=dict(fit.rank_terms(groups)[["term", "chi2"]].to_numpy())
            if groups and self.has_tests
            else {},
        )
        return as_probabilities(task, with_last_residual(task, as_aimed(task, fitted)))

    def _select(self, task: Task, form: LongForm) -> list[str]:
        kept = set(form.sources.values())
        if self.select and len(form.labels) > 1 and task.kind == "unit":
            from panelproof.estimators.lasso.api import lasso_select

            folds = min(by_budget(task, 3, 5, 10), form.training["id"].nunique())
            options = {
                "family": task.target_kind.family.name,
                "folds": folds,
                "seed": task.seed,
                **self._engines,
            }
            found = lasso_select(_formula(list(form.labels)), form.training, cluster="id", **options)
            kept = {form.sources[term] for term in found.selected}
        elif self.select and len(form.labels) > 1:
            # `lasso_select` folds by unit, and the inner split must be of the outer one's kind.
            kept = Lasso().selected(task)
        return [name for name in dict.fromkeys(form.sources.values()) if name in kept]


def _formula(terms: list[str]) -> str:
    return f"y ~ {' + '.join(terms) or 1}"


class Gee(_Longitudinal):
    """Exchangeable GEE. A unit's visible residuals move its prediction, as the working correlation says."""

    remark = (
        "is not the population average alone: where a unit's earlier targets are visible, its own residuals "
        "move its prediction, by the exchangeable working correlation"
    )

    def estimate(self, task: Task, formula: str, data: pd.DataFrame, family: str) -> tuple[Any, Predictor]:
        from panelproof.estimators.gee.api import gee

        fit = gee(
            formula, data, family=family, corstr="exchangeable", cluster="id", vcov="robust", **self._engines
        )
        alpha, outcomes = float(np.clip(fit.alpha, 0, 1)), family_named(fit.family)

        def spread(mean: Any) -> np.ndarray:
            return np.sqrt(np.maximum(outcomes.variance(mean), 1e-300))

        def shifts(rows: pd.DataFrame) -> pd.DataFrame:
            """The best linear predictor of each unit's next Pearson residual, and the share that it keeps."""
            mean = fit.predict(rows)
            residuals = ((rows["y"] - mean) / spread(mean)).groupby(rows["id"])
            share = alpha * residuals.size() / (1 + (residuals.size() - 1) * alpha)
            return pd.DataFrame({"shift": share * residuals.mean(), "share": share})

        trained = shifts(data)

        def predict(new: pd.DataFrame, history: pd.DataFrame | None) -> np.ndarray:
            mean, units = np.asarray(fit.predict(new)), trained if history is None else shifts(history)
            shift, share = units.reindex(new["id"]).fillna(0).to_numpy().T
            moved = mean + spread(mean) * shift
            return moved_at_most(moved, mean, share) if outcomes.has_trials else moved

        return fit, predict


class Glmm(_Longitudinal):
    """A random intercept for each unit, averaged over what the unit's visible targets leave uncertain."""

    remark = "predicts with each unit's random intercept, as far as its visible targets show it"

    def estimate(self, task: Task, formula: str, data: pd.DataFrame, family: str) -> tuple[Any, Predictor]:
        from panelproof.estimators.mixed.api import glmm

        fit = glmm(f"{formula} + (1 | id)", data, family=family, vcov="model", df="z", **self._engines)
        return fit, lambda new, history: fit.predict(new, history=history, effects="mean")


@dataclass
class Bayes(_Longitudinal):
    """The model of `glmm` under `pp.bayes`'s default priors, with every feature."""

    select: bool = False
    has_tests = False
    fits_slowly = True

    def estimate(self, task: Task, formula: str, data: pd.DataFrame, family: str) -> tuple[Any, Predictor]:
        from panelproof.estimators.bayes.api import bayes

        chains, draws, tune = by_budget(task, (2, 100, 100), (4, 500, 400), (4, 2000, 1000))
        sampling = {"chains": chains, "draws": draws, "tune": tune, "seed": task.seed, "n_jobs": 1}
        post = bayes(f"{formula} + (1 | id)", data, family=family, **sampling)
        return post, lambda new, history: post.predict(new, history=history)
