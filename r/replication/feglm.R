# Generalised linear models with fixed effects.

# fixest stops on the deviance, before the coefficients have settled, so it runs on from its own answer.
settled_feglm <- function(formula, data, family) {
  linear <- family$linkfun((data$.outcome + mean(data$.outcome)) / 2)
  for (pass in 1:50) {
    fit <- fixest::feglm(
      formula, data, family,
      weights = ~.prior, offset = ~.offset, etastart = linear, vcov = "iid",
      fixef.rm = "none", fixef.tol = 1e-11, fixef.iter = 1e5, glm.tol = 1e-11, glm.iter = 200
    )
    if (max(abs(fit$linear.predictors - linear)) < 1e-7) break
    linear <- fit$linear.predictors
  }
  fit
}

# What to add to a binomial fit's coefficients to remove the incidental-parameter bias (Fernandez-Val and Weidner,
# 2016). Without sampling weights the `drift` terms cancel, and it is alpaca's biasCorr. For each lag up to its L,
# `earlier` has the unit's row that many periods before.
incidental_correction <- function(fit, design, effects, prior, sampling, earlier = list()) {
  linear <- fit$linear.predictors
  family <- fit$family
  means <- family$linkinv(linear)
  factor <- family$mu.eta(linear) / family$variance(means)
  w <- prior * factor * family$mu.eta(linear)
  score <- prior * factor * residuals(fit, "response")
  bend <- switch(family$link,
    logit = 1 - 2 * means,
    probit = -linear,
    cloglog = 1 - exp(linear)
  )
  drift <- bend - factor * (1 - 2 * means)
  expected_score <- 0
  counted <- list()
  for (effect in effects[order(-lengths(lapply(effects, unique)))]) {
    # An effect that a finer one spans adds no parameter.
    if (any(vapply(counted, function(finer) all(effect == effect[match(finer, finer)]), TRUE))) next
    counted <- c(counted, list(effect))
    mass <- ave(w, effect, FUN = sum)
    variance <- ave(sampling * w, effect, FUN = sum) / mass^2
    expected_score <- expected_score + w * (sampling * drift / mass - variance * (drift + bend / 2))
    for (rows in earlier) {
      paired <- (effect[rows] == effect) %in% TRUE
      expected_score <- expected_score - ifelse(paired, w * score[rows] / mass / ave(paired * 1, effect), 0)
    }
  }
  within <- net_of(design, effects, w)
  -drop(solve(crossprod(within * sqrt(w)), crossprod(within, expected_score)))
}
