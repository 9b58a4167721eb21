# %% [markdown]
# # Laws that start at different times
#
# Between 2005 and 2009, 21 US states passed "castle doctrine" laws, which widened the right to use lethal force in
# self-defence. Did homicides change? The data are Cheng and Hoekstra's (2013), from the R package causaldata.
#
# ## Who is treated when
#
# The column `post` marks the years after the one in which a state passed its law.

# %%
import panelproof as pp

castle = pp.datasets.load("causaldata::castle", unit="sid")
castle = castle.assign(law=(castle.data["post"] > 0).astype(int))
effect = pp.did("l_homicide ~ 1", castle, treated="law")
effect.plot_treatment()

# %% [markdown]
# ## The usual regression
#
# Two-way fixed effects give one coefficient, and a caution: states that already have a law serve as controls for
# those that pass one later.

# %%
pp.feols("l_homicide ~ law | sid + year", castle)

# %% [markdown]
# Goodman-Bacon's decomposition shows how much that matters. Here it matters little, because 29 states never pass a
# law, and comparisons with them have nine tenths of the weight.

# %%
pp.bacon("l_homicide ~ law", castle).plot()

# %% [markdown]
# ## Four methods

# %%
window = {"treated": "law", "window": (-6, 3), "bin_ends": True}
methods = {
    "Callaway-Sant'Anna": pp.did("l_homicide ~ 1", castle, **window),
    "Sun-Abraham": pp.did("l_homicide ~ 1", castle, method="sun_abraham", **window),
    "Imputation": pp.did("l_homicide ~ 1", castle, method="imputation", **window),
    "Two-way effects": pp.did("l_homicide ~ 1", castle, method="twfe", **window),
}
pp.table(methods)

# %% [markdown]
# Two methods find about 2% more homicides, and two about 7%. None can rule out no effect. The event study shows why
# they differ. The first two measure from the last year before `post`, and the others from all earlier years. That
# last year was a high one. It is also the year in which the law was passed.

# %%
pp.coefplot({name: each.by("event") for name, each in methods.items()})

# %% [markdown]
# ## Were trends parallel?
#
# The earliest leads rest on a few states, so the joint test leaves them out, and says so. On the rest, it rejects
# parallel trends at the 5% level.

# %%
effect.pretrends()

# %% [markdown]
# If the law acts in the year that it is passed, that year is no fair reference. `anticipation=1` measures from the
# year before it. Choose this from what you know of the law, and not from the result.

# %%
pp.did("l_homicide ~ 1", castle, treated="law", anticipation=1)

# %% [markdown]
# ## A cohort of one state
#
# Florida went first, alone. The analytic error of R's did package leaves out Florida's own noise, and so makes it look
# as well measured as the 13 states that followed. The default error does not, and its test allows for Florida being
# far noisier than the rest.

# %%
analytic = pp.did("l_homicide ~ 1", castle, treated="law", vcov="analytic")
pp.table({"Default": effect.by("cohort"), "Analytic": analytic.by("cohort")})

# %% [markdown]
# ## For the paper

# %%
print(effect.methods())
