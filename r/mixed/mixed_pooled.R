# The negative binomial with no random effect, by MASS::glm.nb.
fit_pooled_counts <- function(model, request, limits) {
  need_package("MASS")
  sample <- drop_levels_without_events(glm_sample(model, request$family, whole = TRUE), request$family)
  problem <- glm_problem(sample, request$family)
  counts <- problem$outcome
  basis <- problem$basis
  known <- problem$offset
  weight <- problem$weights
  control <- glm.control(1e-12, 200)
  fit <- glm(counts ~ 0 + basis + offset(known), poisson, weights = weight, control = control)
  excess <- sum(weight * ((counts - fitted(fit))^2 - counts)) / sum(weight * fitted(fit)^2) # 1 / size, by moments
  if (excess * limits$size * max(1, mean(counts)) > 1) {
    # It warns where rounding keeps it from this tolerance, so the scores are judged below instead.
    fit <- suppressWarnings(MASS::glm.nb(
      counts ~ 0 + basis + offset(known), weights = weight, start = coef(fit), init.theta = 1 / excess, control = control
    ))
  }
  size <- or_else(fit$theta, Inf)
  means <- unname(fitted(fit))
  rows <- basis * sqrt(weight * means / (1 + means / size))
  scores <- basis * weight * (counts - means) / (1 + means / size)
  inverse <- chol2inv(chol(crossprod(rows)))
  last_step <- sqrt(sum(colSums(scores) * inverse %*% colSums(scores)))
  if (!(last_step < 1e-3)) refuse("EstimationError", "MASS::glm.nb did not converge. Use family='poisson' with gee.")
  covariance <- between_bread(problem$transform, inverse)
  estimate <- list(
    design = describe_design(problem, "MASS"), coef = drop(problem$transform %*% coef(fit)), vcov = covariance,
    joint = covariance, sigma = 1, size = size, loglik = sum(weight * dnbinom(counts, size, mu = means, log = TRUE)),
    pearson = sum(residuals(fit, "pearson")^2), pearson_df = fit$df.residual, nagq = 1L, iterations = fit$iter,
    last_step = last_step
  )
  if (request$vcov == "cluster") {
    clusters <- sample_groups(sample, model$clusters[[1]])
    working <- list(rows = rows, owners = clusters)
    corrected <- correct_for_leverage(rowsum(scores, clusters), seq_len(ncol(basis)), working, problem$transform)
    estimate$clustered <- list(
      joint = score_sandwich(corrected$scores, problem$transform %*% inverse),
      effective = corrected$effective, alone = corrected$alone
    )
  }
  estimate
}
