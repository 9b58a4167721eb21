# %% [markdown]
# # From pooled least squares to dynamic GMM
#
# How does employment respond to wages? Arellano and Bond (1991) asked this of 140 British firms, each seen for seven
# to nine years. We take their data through the estimators of a first course, and let each test point to the next.
#
# ## Pooled, between and within

# %%
import numpy as np

import panelproof as pp

firms = pp.datasets.load("plm::EmplUK", unit="firm").data
logs = {"n": "emp", "w": "wage", "k": "capital", "ys": "output"}
panel = pp.Panel(firms.assign(**{new: np.log(firms[old]) for new, old in logs.items()}), "firm", "year")

formula = "n ~ w + k + ys"
static = {
    "pooled": pp.feols(formula, panel),
    "between": pp.between(formula, panel),
    "random": pp.random_effects(formula, panel),
    "within": pp.feols(f"{formula} | firm", panel),
    "differences": pp.first_difference(formula, panel),
}
pp.table(static)

# %% [markdown]
# Pooling mixes comparisons between firms with changes within them. The two clearly differ on capital.

# %%
pp.coefplot(static, keep=["w", "k"])

# %% [markdown]
# ## Which one?
#
# Breusch and Pagan ask whether firms have effects of their own, and Hausman whether those are unrelated to the
# regressors, as random effects assume.

# %%
static["random"].breusch_pagan()

# %%
pp.hausman(static["within"], static["random"])

# %% [markdown]
# Both reject, which leaves the within estimator. But its errors are strongly correlated from year to year.

# %%
static["within"].serial_correlation()

# %% [markdown]
# ## Adding dynamics
#
# Hiring and firing take time, so past employment belongs in the model. Least squares then overstates its coefficient,
# which picks up the firm's effect, and the within estimator understates it. GMM differences the effects away, and uses
# employment two or more years back as instruments. These are columns (a1) and (a2) of Arellano and Bond's table 4. They
# printed the two-step errors without Windmeijer's later correction, so theirs are smaller.

# %%
dynamic = "n ~ l(n, 1:2) + l(w, 0:1) + l(k, 0:2) + l(ys, 0:2)"
fits = {
    "pooled": pp.feols(f"{dynamic} | year", panel),
    "within": pp.feols(f"{dynamic} | firm + year", panel),
    "(a1)": pp.gmm(dynamic, panel, instruments="l(n, 2:99)", steps=1),
    "(a2)": pp.gmm(dynamic, panel, instruments="l(n, 2:99)"),
}
pp.table(fits)

# %%
pp.coefplot(fits, keep=["l(n, 1)"])

# %% [markdown]
# A consistent estimate should fall between the pooled and within ones. GMM's are a little below both, but their
# intervals are wide, since past levels of a persistent series say little about its changes.
#
# ## The preferred model
#
# Column (b) drops three lags. Neither Hansen's test nor the test for second-order autocorrelation rejects it, and the
# instruments are far fewer than the firms.

# %%
preferred = pp.gmm("n ~ l(n, 1:2) + l(w, 0:1) + k + l(ys, 0:1)", panel, instruments="l(n, 2:99)")
preferred

# %% [markdown]
# The long-run effect of a lasting change is the sum of its coefficients, over one less the sum of employment's own.

# %%
adjustment = "(1 - `l(n, 1)` - `l(n, 2)`)"
long_run = preferred.combine(
    {"wage": f"(`l(w, 0)` + `l(w, 1)`) / {adjustment}", "capital": f"k / {adjustment}"}
)
long_run

# %%
pp.coefplot({"long run": long_run})

# %% [markdown]
# All this takes wages and capital as exogenous. To relax that, list their lags in `instruments=` too, and read the
# difference-in-Hansen tests. With series as persistent as these, `system=True` adds the equation in levels.
