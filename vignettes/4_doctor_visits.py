# %% [markdown]
# # Doctor visits: GEE, GLMM and networks
#
# How often will someone see a doctor next year? A study of 10,777 Europeans (doi 10.1101/2025.09.09.25335390) raced
# two classical count models against sequence networks. Its survey, SHARE, is restricted, so we take its steps on the
# German Socio-Economic Panel. The people and the counts differ, so compare the order of the models with the study's,
# and not the sizes of their errors. This needs the extra `deep`.
#
# ## Prepare
#
# `prepare_waves` keeps the people seen in all four years, drops sparse columns, and removes everything from the
# target year but the outcome. A wide SHARE file, with names such as `bmi_w5`, reads into the same form with
# `pp.read_panel("share.dta", unit="mergeid")`.

# %%
import os

import numpy as np
import pandas as pd

import panelproof as pp

budget = os.environ.get("PANELPROOF_BUDGET", "default")
# A few people spent many days in hospital. Under a log link, the raw count would extrapolate wildly.
# As published, hospvis for 1988 is a copy of 1987. No input comes from that year.
survey = pp.datasets.load("rwm5yr").assign(log_hospital=lambda d: np.log1p(d.hospvis))
if budget == "small":
    survey = survey.filter(lambda d: d.id % 4 == 0)
features = ["log_hospital", "age", "female", "married", "kids", "outwork", "hhninc", "educ"]
panel = survey.prepare_waves("docvis", inputs=[1985, 1986, 1987], at=1988, features=features)
panel.describe()

# %% [markdown]
# ## Two models for repeated counts
#
# A lasso with folds by person chooses the variables on a third of the people. The models are fitted to the others,
# since the people who chose a variable cannot also test it.

# %%
past = panel.filter(lambda d: (d.year < 1988) & (d.id % 3 > 0))
choosing = panel.filter(lambda d: (d.year < 1988) & (d.id % 3 == 0))
selection = pp.lasso_select(f"docvis ~ {' + '.join(features)}", choosing)
selection

# %% [markdown]
# GEE estimates the average effect in the population. The mixed model gives each person a rate of their own, and
# estimates the effect on one person. These counts vary more than a Poisson model allows, so its standard errors are
# clustered by person, as its summary reports.

# %%
gee = pp.gee(selection.formula, past, family="poisson", corstr="exchangeable")
glmm = pp.glmm(selection.formula + " + (1 | id)", past, family="poisson")
glmm

# %%
pp.coefplot({"GEE": gee, "GLMM": glmm}, exponentiate=True)

# %% [markdown]
# ## Tune the networks
#
# We train on four fifths of the people and test on the rest. Every model gets the same three earlier years, and the
# largest 1% of outcomes are left out of training alone. The study also trimmed its test set, which flatters every
# score; `trim_test=True` would do that.
#
# The search has two stages: Bayesian optimisation after a few random trials, and then a grid around the best.
# Inside `compare`, it sees the training people alone.

# %%
options = {"split": pp.UnitSplit(0.2), "trim": 0.99, "budget": budget, "resamples": 400}
plain, size, trials, space = ["dnn", "cnn", "lstm", "gru"], {}, 12, None
if budget == "small":
    plain, size, trials = ["gru"], {"units": 8, "filters": 8, "head": 8, "epochs": 10}, 2
    space = {"learning_rate": [0.003, 0.01]}
    options["n_jobs"] = 1  # a further process would take longer to load TensorFlow than these fits take


def network(name):
    return pp.deep.Network(name, **size)


def tuned(board, name):
    """The network with the settings that its search chose."""
    chosen = board.settings.set_index(["model", "setting"])["chosen"][name]
    return network(name).set_params(**chosen)


searches = {name: pp.deep.Search(network(name), trials=trials, space=space) for name in plain}
search = pp.compare(panel, "docvis", features, searches, history=3, **options)
networks = {name: tuned(search, name) for name in plain}
search.trials("gru").drop(columns=["split", "model", "fold"])

# %% [markdown]
# ## The race
#
# A hybrid puts convolutions in front of the tuned LSTM or GRU. That backbone keeps its units, layers and dropout,
# and a second search tunes the front end.

# %%
hybrids = {
    f"cnn_{name}": pp.deep.Search(network(f"cnn_{name}"), backbone=backbone, trials=trials, space=space)
    for name, backbone in networks.items()
    if name in ("lstm", "gru")
}
models = ["persistence", "unit_mean", "gee", "glmm", "boosting+median", networks, hybrids]
board = pp.compare(panel, "docvis", features, models, history=3, **options)
board.plot(metric="mae")

# %% [markdown]
# MAE rewards a model that aims at the median, and RMSE one that aims at the mean, so read each score with its aim.

# %%
on_share = {"gee": (4.00, 5.85), "glmm": (3.75, 5.63), "gru": (3.46, 5.21), "cnn_gru": (3.41, 4.91)}
published = pd.DataFrame.from_dict(on_share, orient="index", columns=["MAE on SHARE", "RMSE on SHARE"])
board.scores.set_index("model")[["aim", "mae", "rmse"]].join(published).round(2)

# %% [markdown]
# Where a paired interval holds zero, these data cannot order the two models.

# %%
board.plot("differences", against="gee")

# %% [markdown]
# ## How much history is needed?
#
# With one earlier wave, the study's classical model is a Poisson GLM, which is `glm` here. The networks keep their
# tuned settings. The bars are 95% intervals from resampling the test people.

# %%
models = ["glm", "gee", {"cnn_gru": tuned(board, "cnn_gru")}]
if budget != "small":
    models += ["glmm", {"gru": networks["gru"]}]
waves = pp.compare(panel, "docvis", features, models, history=[1, 2, 3], **options)
waves.plot("history", metric="mae")

# %%
waves.plot("history", metric="rmse")

# %% [markdown]
# ## Do the network's settings matter?
#
# An ablation varies some settings of a CNN-GRU and holds the rest. The choice is made on validation data. These are
# the study's four grids, beginning with the optimiser by its rate.

# %%
grids = pp.deep.ABLATIONS
if budget == "small":
    grids = {
        "optimizer": {"learning_rate": [0.001, 0.01]},
        "depth": {"conv_layers": [1, 2]},
        "kernel": {"kernel": [1, 2]},
        "regularisation": {"spatial_dropout": [0.0, 0.1]},
    }
ablations = {
    name: pp.deep.ablate(panel, "docvis", features, grid=grid, **options) for name, grid in grids.items()
}
ablations["optimizer"].plot()

# %%
ablations["depth"].plot()

# %%
ablations["kernel"].plot()

# %%
ablations["regularisation"].plot()

# %% [markdown]
# On SHARE, a kernel of 1 with one or two layers did best. Here is each grid's choice, its test score, and the range
# of test scores over the grid's cells. The intervals in the plot show how little such a range can say.

# %%
rows = {
    name: {
        "chosen": each.table["chosen"].idxmax(),
        "its MAE": each.table.loc[each.table["chosen"], "mae"].item(),
        "lowest": each.table["mae"].min(),
        "highest": each.table["mae"].max(),
    }
    for name, each in ablations.items()
}
pd.DataFrame.from_dict(rows, orient="index").round(2)

# %%
ablations["kernel"].plot("mae")

# %% [markdown]
# ## What the models draw on
#
# The network's SHAP values, above the classical models' joint Wald statistics. The file has a row for each person
# explained, and a column for each feature.

# %%
shap = board.explain("cnn_gru")
shap.save("doctor_visits_shap.csv")
shap.plot()
