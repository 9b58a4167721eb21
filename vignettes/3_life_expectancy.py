# %% [markdown]
# # Life expectancy: why to hold out whole countries
#
# A random forest can predict life expectancy from development indicators with an R² of 0.95. But that score comes
# from holding out random rows, so the forest has seen each test country a year before and a year after. It may have
# learned to recognise countries, and nothing about development. Holding out whole countries tells the two apart.
#
# With `PANELPROOF_DATA` set, we read World Development Indicators in the World Bank's wide layout. They are of other
# vintages than the published study's, so the figures are near its own and not equal. Without it, we use Gapminder.

# %%
import os
from pathlib import Path

import pandas as pd

import panelproof as pp

budget = os.environ.get("PANELPROOF_BUDGET", "default")
if folder := os.environ.get("PANELPROOF_DATA"):
    series = {
        "life_expectancy": "SP.DYN.LE00.IN",
        "income": "NY.GDP.PCAP.CD",
        "population": "SP.POP.TOTL",
        "co2": "EN.GHG.CO2.PC.CE.AR5",
        "fertility": "SP.DYN.TFRT.IN",
        "urban": "SP.URB.TOTL.IN.ZS",
        "health_spending": "SH.XPD.CHEX.GD.ZS",
        "physicians": "SH.MED.PHYS.ZS",
        "water": "SH.H2O.BASW.ZS",
        "schooling": "SE.SEC.CMPT.LO.ZS",
    }
    panel = pp.read_panel(Path(folder, "wdi_life_expectancy_wide.csv"), series=series)
    panel = panel.drop_incomplete(list(series)).filter(lambda d: d.co2 > 0)
    features = ["log(income)", "log(population)", "log(co2)", *list(series)[4:]]
else:
    panel = pp.datasets.load("gapminder").assign(income=lambda d: d.gdp / d.population)
    panel = panel.filter(lambda d: d.year >= 2000).drop_incomplete(["life_expectancy", "income", "fertility"])
    features = ["log(income)", "log(population)", "fertility"]
panel.describe()

# %% [markdown]
# Most of each indicator's variation lies between countries (`sd_between`), and little within one. That is what
# makes a country easy to recognise.
#
# ## Two splits, side by side
#
# Scaling, selection and tuning all happen inside each training fold, under an inner split of the same kind.

# %%
models = ["ols", "lasso", "elastic_net", "ridge", "sgd", "svr", "forest"]
splits = [pp.RandomSplit(5), pp.UnitSplit(5)]
board = pp.compare(panel, "life_expectancy", features, models, split=splits, trend=False, budget=budget)
board.plot()

# %%
r2 = board.scores.pivot(index="model", columns="split", values="r2").loc[models]
if folder:
    r2["published, random rows"] = pd.Series(
        {**dict.fromkeys(models[:5], 0.809), "svr": 0.912, "forest": 0.950}
    )
r2.round(3)

# %% [markdown]
# The linear models barely move. The flexible ones lose most of their lead, and the optimism shows by how much.

# %%
board.plot("optimism")

# %% [markdown]
# Does the forest then lose to least squares? On the World Development Indicators a reference forest does, with an R²
# of 0.735 against 0.793 under grouped folds. Our tuned forest does not: at the default budget it scores 0.815
# against 0.794. Nor does it clearly win, since the paired difference of 0.021 has a 95% interval from -0.008 to 0.047.

# %%
board.plot("differences", against="ols", split="unit", metric="r2")

# %% [markdown]
# ## What carries over to a new country
#
# Slopes for one standard deviation of each indicator, across the folds of countries:

# %%
board.plot("coefficients", model=["ols", "lasso"])

# %% [markdown]
# Countries fall into a few groups by their average indicators.

# %%
board.plot("clusters")

# %% [markdown]
# And some live longer than their income predicts, by a model that never saw them.

# %%
by_income = pp.compare(panel, "life_expectancy", ["log(income)"], ["ols"], split=pp.UnitSplit(5), trend=False)
by_income.plot("outperformers", model="ols")
