# The incidental-parameter bias of a binomial fit, to first order (Fernandez-Val and Weidner, 2016).

# What to add to the slopes. `state` is weighted by the expected information at `linear`, the maximum.
bias_correction <- function(glm, state, linear, sampling) {
  linear <- bounded_linear(glm, linear)
  chances <- binomial_chances(glm, linear)
  # The slopes of the log density, and of the log of the score's factor: the density over the variance.
  bend <- if (glm$link == "logit") chances$failure - chances$success else -linear
  drift <- if (glm$link == "logit") 0 else bend - chances$density * (1 / chances$success - 1 / chances$failure)
  information <- state$weights
  expected_score <- 0
  for (effect in finest_effects(state$effects)) {
    mass <- drop(rowsum(information, effect))[effect]
    variance <- drop(rowsum(sampling * information, effect))[effect] / mass / mass
    expected_score <- expected_score + information * (sampling * drift / mass - variance * (drift + bend / 2))
  }
  -drop(state$transform %*% state$bread %*% crossprod(state$within, expected_score))
}

# Without those that another effect already spans, such as regions beside their counties.
finest_effects <- function(effects) {
  found <- list()
  for (effect in effects[order(-vapply(effects, max, 1L))]) {
    if (!any(vapply(found, is_nested, TRUE, outer = effect))) found <- c(found, list(effect))
  }
  found
}
