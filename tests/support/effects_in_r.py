"""What marginaleffects and emmeans say of a simulated panel. They are slow, so running this file stores it."""

import json
from pathlib import Path

from support.direct_r import run_r
from support.panels import simulate

STORED = Path(__file__).parents[1] / "effects" / "simulated.json"
CURVED = (
    "ns(x, df = 3) * g + poly(z, 2) + log(size):z + bs(w, df = 4) + pmax(inst, 0) + ifelse(flag, inst^2, 0)"
)
_CODE = f"""
library(marginaleffects); library(emmeans); library(splines)
d$flag <- d$flag == "True"
two <- function(found) cbind(found$estimate, found$std.error)
slopes <- function(...) two(avg_slopes(..., numderiv = list("fdcenter", eps = 1e-5)))
m <- glm(count ~ {CURVED}, poisson, d, epsilon = 1e-14)
for (name in c("size", "inst", "g")) emit(name, slopes(m, variables = name))
emit("elasticity", slopes(m, variables = "size", slope = "eyex"))
emit("semielasticity", slopes(m, variables = "inst", slope = "eydx"))
emit("at", slopes(m, variables = "size", newdata = transform(d, z = 1.5), by = "g"))

m <- glm(count ~ x * d + z + factor(id) + factor(year), poisson, d, weights = w, epsilon = 1e-14)
covariances <- list(
  iid = vcov(m), HC0 = sandwich::vcovHC(m, "HC0"),
  CR0 = sandwich::vcovCL(m, ~id, type = "HC0", cadjust = FALSE)
)
for (kind in names(covariances)) {{
  emit(kind, slopes(m, variables = c("d", "x"), by = "d", vcov = covariances[[kind]], wts = "w"))
}}
emit("levels", two(avg_predictions(m, variables = "d", vcov = covariances$HC0, wts = "w", type = "response")))

m <- lm(y ~ g * d + region + x, d)
grid <- emmeans(m, ~ d | g, weights = "proportional")
emit("proportional", as.matrix(summary(grid)[c("emmean", "SE")]))
grid <- emmeans(m, ~ g | d)
for (adjust in c("tukey", "sidak", "holm", "bonferroni", "none")) {{
  found <- summary(contrast(emmeans(m, ~region), "revpairwise"), infer = TRUE, adjust = adjust)
  emit(adjust, as.matrix(found[order(found$estimate), c("estimate", "SE", "p.value", "upper.CL")]))
}}
emit("equal", as.matrix(summary(grid)[c("emmean", "SE")]))
found <- summary(contrast(grid, "consec"), by = NULL, adjust = "sidak")
emit("jointly", as.matrix(found[c("estimate", "SE", "p.value")]))
"""


def simulated():
    return simulate(units=40).assign(d=lambda frame: (frame.inst2 > 0).astype(int))


if __name__ == "__main__":
    found = run_r(_CODE, d=simulated())
    STORED.write_text(json.dumps({name: values.tolist() for name, values in found.items()}) + "\n")
