# %% [markdown]
# # Quick start
#
# Does a higher beer tax save lives on the road? We have 48 US states over seven years, from Stock and Watson's
# textbook. In a few minutes you will fit a model, see it checked, test it robustly and race it as a forecast.
#
# ## A panel
#
# A `Panel` is a data frame whose rows are identified by a unit and a time. For your own data, use
# `pp.Panel(frame, unit=..., time=...)` or `pp.read_panel("file.csv", unit=..., time=...)`.

# %%
import panelproof as pp

panel = pp.datasets.load("fatalities")
panel = panel.assign(deaths=1e4 * panel.data["fatal"] / panel.data["pop"])
panel

# %% [markdown]
# ## A fit, checked twice
#
# Across states, higher taxes go with *more* deaths. Fixed effects, after the bar, compare each state with itself.
# R computes each fit, and the first call installs that R. A second engine, in Python, checks it.

# %%
pooled = pp.feols("deaths ~ beertax + unemp + log(income)", panel)
fit = pp.feols("deaths ~ beertax + unemp + log(income) | state + year", panel)
fit

# %%
fit.verification

# %%
pp.coefplot({"Pooled": pooled, "Fixed effects": fit})

# %% [markdown]
# ## Few clusters
#
# The summary says that the 48 states carry the information of far fewer, because only a handful changed their tax
# much, and so it uses a small-sample test. The wild cluster bootstrap gives a second opinion.

# %%
boot = pp.wild_bootstrap(fit, "beertax")
boot

# %%
boot.plot()

# %% [markdown]
# ## Does it forecast?
#
# Explaining and predicting are different jobs. `compare` trains every model on the years up to 1986, and lets
# none of them see anything later.

# %%
board = pp.compare(
    panel,
    target="deaths",
    features=["beertax", "unemp", "log(income)"],
    models=["persistence", "auto", "twoway_fe", "forest"],
    split=pp.TimeSplit(last_train=1986),
    budget="small",
)
board.plot()

# %% [markdown]
# `forecast` fits any of these models to all the years, and goes on past the last.

# %%
pp.forecast(panel, "deaths", horizon=3).plot()

# %% [markdown]
# ## Into the paper
#
# A table saves as LaTeX, Word, HTML or Markdown, and `fit.to_r_script("replicate/")` writes a script for a referee.

# %%
pp.table({"Pooled": pooled, "Fixed effects": fit}, bootstraps=[None, boot])

# %%
print(pp.methods(fit))
