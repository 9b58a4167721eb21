# %% [markdown]
# # Infant mortality: explaining against predicting
#
# A study of 25 EU countries (doi 10.3389/frhs.2026.1893109) found that a model can explain nearly all the variation
# in infant mortality, and still forecast it worse than last year's value. We take each of its steps.
#
# With `PANELPROOF_DATA` set, the outcome is the study's own. The ten predictors come from other publishers and have
# gaps, so only the figures that use no predictor can match exactly. Without it, we use Gapminder's Europe up to
# 2011, with two predictors, and no figure should match.

# %%
import os
from pathlib import Path

import pandas as pd

import panelproof as pp

budget = os.environ.get("PANELPROOF_BUDGET", "default")
if folder := os.environ.get("PANELPROOF_DATA"):
    panel = pp.read_panel(Path(folder, "eu_infant_mortality.csv"), unit="country", time="year")
    features = [name for name in panel.varying_columns if name != "imr"]
    income, origin = "gdp_pc_ppp", 2017
else:
    panel = pp.datasets.load("gapminder").assign(
        imr=lambda d: d.infant_mortality, income=lambda d: d.gdp / d.population
    )
    panel = panel.filter(lambda d: (d.continent == "Europe") & d.year.between(1995, 2011))
    features, income, origin = ["income", "fertility"], "income", 2006
    panel = panel.drop_incomplete(["imr", *features], whole_units=True)


def beside(ours, published):
    """Our figures, and the published ones where the data are the study's."""
    return pd.DataFrame({"ours": ours, **({"published": published} if folder else {})}).round(3)


panel.plot_coverage(["imr", *features])

# %% [markdown]
# ## Explain
#
# The study fitted least squares with country and year dummies in statsmodels, so we ask for that convention.

# %%
fit = pp.feols(f"imr ~ {' + '.join(features)} | country + year", panel, ssc="statsmodels")
fit

# %% [markdown]
# Collinearity is judged within countries and years, where the slopes are estimated. The study's variance inflation
# factors ran from 1.22 to 4.36 pooled, and stayed under 1.62 within.

# %%
fit.vif().round(2)

# %% [markdown]
# The R² ladder shows where the fit comes from: mostly from the effects, and not from the predictors.

# %%
beside(fit.r2_ladder()["r2"], [0.531, 0.552, 0.863, 0.882, 0.814])

# %% [markdown]
# The ladder keeps to the rows that have every predictor. On all of the study's rows, the effects alone give
# 0.8135. The study tests the slopes together by F, on one degree of freedom fewer than the countries, as `ssc="lsdv"`
# does. A chi-squared test would give a far smaller p-value.

# %%
joint = fit.with_vcov(ssc="lsdv").wald()
ours = {
    "R² of the effects alone, all rows": pp.feols("imr ~ 1 | country + year", panel).r2,
    "partial R² of the predictors": fit.r2_partial,
    "joint F": joint.statistic,
    "its p-value": joint.p_value,
}
beside(pd.Series(ours), [0.814, 0.366, 3.212, 0.009])

# %% [markdown]
# With so few countries, those z tests are too eager. In the study, the bootstrap took the p-value of income from
# 0.037 to 0.156, and that of fertility from 0.029 to 0.095.

# %%
boots = pp.wild_bootstrap(fit, [income, "fertility"], seed=1)
pd.DataFrame({"conventional": fit.pvalue, "bootstrap": boots.p_value}).dropna().round(4)

# %%
boots.plot()

# %% [markdown]
# Do the signs hold when each predictor is a year older than the outcome?

# %%
fit.lag_check()[["estimate", "lagged_estimate", "same_sign"]]

# %% [markdown]
# ## Predict
#
# We train up to five years before the end. As in the study, the test years' predictors count as known, and `+unit`
# gives a learner a column for each country. `own_past=False` keeps the study's design, in which no fitted model has
# the outcome's past as an input. All tuning happens inside the training years. `damped_trend` and `auto` are not in
# the study: they forecast from each country's own past.

# %%
published = {
    "persistence": (0.534, 0.382, 0.737),
    "unit_mean": (2.094, 1.511, -3.055),
    "ols": (1.835, 1.499, -2.114),
    "log_linear": (1.067, 0.841, -0.053),
    "twoway_fe": (1.333, 0.979, -0.645),
    "fe_trend": (1.442, 1.120, -0.924),
    "forest": (0.631, 0.504, 0.632),
    "forest+unit": (0.578, 0.470, 0.691),
    "boosting": (0.700, 0.536, 0.547),
    "boosting+unit": (0.559, 0.428, 0.711),
    "mlp": (0.679, 0.530, 0.574),
    "mlp+unit": (0.761, 0.645, 0.464),
}
models = [*published, "damped_trend", "auto"]
options = {"features": features, "models": models, "known": "all", "own_past": False, "budget": budget}
board = pp.compare(panel, "imr", split=pp.TimeSplit(origin), **options)
scores = board.scores.set_index("model")[["rmse", "mae", "r2"]]
if folder:
    theirs = pd.DataFrame.from_dict(published, orient="index", columns=["rmse", "mae", "r2"])
    scores = scores.join(theirs, rsuffix=", published")
    scores = scores[[name + whose for name in theirs for whose in ("", ", published")]]
scores.sort_values("rmse").round(3)

# %%
board.plot("differences", against="persistence")

# %% [markdown]
# ## Check
#
# Is it flexibility that helps, or knowing the country? Each cell is the mean RMSE of its models. They are
# the same models without and with the country, so that nothing else differs along a row: `ols` and `fe_trend`, and
# the three learners.

# %%
board.two_by_two().round(3)

# %% [markdown]
# Persistence knows each country's last value, and those models do not. By default, `compare` gives it to them too.

# %%
fair = ["persistence", "ols", "forest", "boosting"]
pp.compare(panel, "imr", features, fair, split=pp.TimeSplit(origin), known="all", budget=budget)

# %% [markdown]
# Errors grow with the horizon. The study gives persistence an R² of 0.806 in the first two years and 0.678 in the
# last three.

# %%
spans = {"first two years": (origin + 1, origin + 2), "last three": (origin + 3, origin + 5)}
board.scores_by(spans, model="persistence").round(3)

# %%
board.plot("by", by="time", model=["persistence", "damped_trend", "boosting+unit", "twoway_fe"])

# %%
board.plot("by", by="unit", model=["persistence", "boosting+unit"])

# %%
board.plot("errors", model="persistence")

# %% [markdown]
# One test period can be lucky, so the whole race, tuning included, is run again three years earlier. There the study
# has an RMSE of 0.537 for persistence, and 0.432 for its best fitted model.

# %%
earlier = pp.compare(panel, "imr", split=pp.TimeSplit(origin - 3, last_test=origin), **options)
earlier.plot()

# %% [markdown]
# One seed can be lucky too. Over ten, the study's network had a mean R² of 0.467, with a standard deviation of 0.106.

# %%
board.seed_spread("mlp+unit", seeds=10)["r2"].agg(["mean", "std"]).round(3)

# %% [markdown]
# The study left open what its learners draw on. SHAP values and partial dependence answer that. They describe the
# model, and not causes.

# %%
board.explain("boosting", rows=50).plot()

# %%
board.explain("boosting", "dependence", features=[income, "fertility"]).plot()
