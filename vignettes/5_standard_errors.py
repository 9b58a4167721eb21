# %% [markdown]
# # Why your standard errors differ, and what to do with few clusters
#
# One regression gives different standard errors in R, Stata and Python, though none of them has a bug. We find out
# why on Munnell's data for 48 US states, and then see what matters more.
#
# ## Five conventions
#
# Packages differ in whether the fixed effects count as parameters, whether they multiply by G/(G-1), and which
# distribution they test against. `with_vcov` changes the convention without a refit.

# %%
import pandas as pd

import panelproof as pp

panel = pp.datasets.load("produc").filter(lambda d: d.year >= 1980)
formula = "log(gsp) ~ log(pcap) + log(pc) + log(emp) | state + year"
fit = pp.feols(formula, panel, vcov="CR1")


def row(of):
    return {"std_error": of.se["log(pcap)"], "p_value": of.pvalue["log(pcap)"], "test": of.describe_tests()}


conventions = {
    ssc: fit.with_vcov(ssc=ssc) for ssc in ["fixest", "stata", "lsdv", "statsmodels", "linearmodels"]
}
pd.DataFrame({ssc: {**row(each), "K": each.details.n_parameters} for ssc, each in conventions.items()}).T

# %% [markdown]
# fixest and Stata's reghdfe leave out of K the state effects, which are nested in the clusters. A regression on
# dummies counts them, and in a short panel that widens every interval.
#
# ## Someone else's numbers
#
# `pp.audit` takes a result from statsmodels, linearmodels or pyfixest, or numbers typed from a paper. It refits in R,
# and names the convention that accounts for the gap. Here are numbers as a regression on dummies would print them.

# %%
printed = conventions["lsdv"]
pp.audit(formula, panel, decimals=4, coef=printed.coef.round(4).to_dict(), se=printed.se.round(4).to_dict())

# %% [markdown]
# ## Few clusters
#
# The choice of clusters can matter more than any convention. If shocks are shared within the nine
# census regions, there are only nine clusters, and fewer in effect.

# %%
regional = pp.feols(formula, panel, cluster="region")
regional

# %% [markdown]
# CR1 is then too small on average, so the default has moved to CR2, which removes that bias and lowers the degrees
# of freedom to match. CR3, the jackknife, is another remedy.

# %%
kinds = {kind: regional.with_vcov(kind) for kind in ["CR1", "CR2", "CR3"]}
pp.coefplot(kinds)

# %% [markdown]
# The wild cluster bootstrap needs no distribution. Nine clusters allow only 512 draws of signs, so Webb's six-point
# weights give a finer answer.

# %%
boots = pp.wild_bootstrap(regional, weights="webb")
pd.DataFrame({**{kind: each.pvalue for kind, each in kinds.items()}, "bootstrap": boots.p_value}).round(4)

# %%
boots.plot()

# %% [markdown]
# When the methods disagree, look for the cluster that decides the estimate.

# %%
regional.influence().plot()

# %% [markdown]
# With fewer than about 50 clusters, or very unequal ones, report the bootstrap beside the default. If they lead to
# different conclusions, the data do not settle the question.
