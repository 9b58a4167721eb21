# The incidental-parameter bias of a binomial fit, to first order (Fernandez-Val and Weidner, 2016).

# What the estimation of its own fixed effects does to each row: its expected score over its information, the variance
# of its linear predictor, and the part of that predictor's error that comes from the unit's earlier outcomes.
effect_noise <- function(glm, sample, linear) {
  sampling <- or_else(sample_weights(sample), 1)
  slopes <- row_slopes(glm, linear)
  information <- glm$weights * slopes$expected
  chances <- binomial_chances(glm, bounded_linear(glm, linear))
  # The slope of the log of the score's factor: the density over the variance.
  drift <- if (glm$link == "logit") 0 else chances$bend - chances$density * (1 / chances$success - 1 / chances$failure)
  expected_score <- variance <- feedback <- 0
  for (effect in finest_effects(sample_effects(sample))) {
    mass <- drop(rowsum(information, effect))[effect]
    variance <- variance + drop(rowsum(sampling * information, effect))[effect] / mass / mass
    expected_score <- expected_score + sampling * drift / mass
    for (steps in seq_len(or_else(glm$bandwidth, 0))) {
      earlier <- rows_earlier(on_sample(sample, sample$model$unit_codes), on_sample(sample, sample$model$periods), steps)
      is_pair <- (effect[earlier] == effect) %in% TRUE
      scales <- tabulate(effect) / tabulate(effect[is_pair], max(effect))
      feedback <- feedback + ifelse(is_pair, (glm$weights * slopes$score)[earlier] * scales[effect], 0) / mass
    }
  }
  expected_score <- expected_score - variance * (drift + chances$bend / 2) - feedback
  list(expected_score = expected_score, variance = variance, feedback = feedback)
}

# What to add to the slopes. `state` is weighted by the expected information at `linear`, the maximum.
bias_correction <- function(glm, state, linear, sample) {
  expected_score <- state$weights * effect_noise(glm, sample, linear)$expected_score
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
