# The classic estimators, through plm. Each gives the sample, plm's fit on a well-conditioned basis of the
# regressors, and for each row of that fit a row of the sample that has its unit and cluster.

fit_classic <- function(model, estimator, vcov, contrasts, many_clusters) {
  need_plm()
  estimate <- switch(estimator, first_difference = plm_differences, between = plm_between, random_effects = plm_random)
  found <- estimate(settle_sample(model))
  sample <- found$sample
  within <- unname(found$regressors)
  residuals <- found$fit$residuals
  state <- list(
    within = within, bread = chol2inv(chol(crossprod(within))), transform = found$transform, residuals = residuals,
    coef = drop(found$transform %*% found$fit$coef)
  )
  units <- combine_codes(list(sample_units(sample)[found$rows]))
  clusters <- units
  if (length(model$clusters)) {
    clusters <- combine_codes(list(sample_groups(sample, model$clusters[[1]])[found$rows]))
    if (max(clusters) < 2) {
      refuse("EstimationError", "The sample has one cluster. Cluster by another column, or use vcov='iid'.")
    }
  }
  effective <- pmin(effective_number(outcome_weights(state), clusters), many_clusters)
  vcov <- or_else(vcov, if (min(effective) >= many_clusters) "CR1" else "CR2")
  outcome <- drop(within %*% found$fit$coef) + residuals
  total <- sum((outcome - if ("(Intercept)" %in% found$columns) mean(outcome) else 0)^2)
  list(
    sample = describe_sample(sample), columns = found$columns[found$kept], collinear = found$columns[-found$kept],
    versions = versions_of("plm"), coef = state$coef, vcov = vcov,
    covariance = classic_covariance(state, clusters, vcov), n_clusters = max(clusters),
    natural_errors = sqrt(inverse_information(state) * total / length(outcome)), effective_clusters = effective,
    n_rows = length(outcome), n_units = max(units), r2 = 1 - sum(residuals^2) / total,
    variances = as.numeric(found$variances), own_variances = isTRUE(found$own_variances),
    test_df = if (length(contrasts)) joint_df(state, clusters, contrasts) else 0
  )
}

# Only when it is attached does plm turn on its fast group means, and can pgmm find plm() by name.
need_plm <- function() {
  need_package("plm")
  library(plm)
}

sample_units <- function(sample) {
  combine_codes(list(as.integer(on_sample(sample, sample$model$unit_codes)) + 1L))
}

# The columns that are not collinear, and the matrix that makes them orthogonal with mean square one.
classic_basis <- function(design, outcome) {
  refuse_constant(outcome)
  found <- independent_columns(design, negligible_norms(design, centred = "(Intercept)" %in% colnames(design)))
  if (!length(found$kept) || length(found$kept) >= nrow(design)) {
    refuse(
      "EstimationError", "The transformed data have ", nrow(design), " rows and ", length(found$kept),
      " regressors that vary. It takes at least one regressor, and more rows than regressors."
    )
  }
  list(columns = colnames(design), kept = found$kept, transform = found$transform * sqrt(nrow(design)))
}

# The rows must be in the order of their units. plm would drop a constant column, so that goes in as its intercept.
call_plm <- function(outcome, regressors, units, model) {
  colnames(regressors) <- sprintf("b%d", seq_len(ncol(regressors)))
  is_constant <- vapply(seq_len(ncol(regressors)), function(j) diff(range(regressors[, j])) < 1e-7, TRUE)
  formula <- reformulate(c(as.integer(any(is_constant)), colnames(regressors)[!is_constant]), "y")
  data <- data.frame(unit = units, row = sequence(tabulate(units)), y = outcome, regressors)
  fit <- plm::plm(formula, data, index = c("unit", "row"), model = model)
  coef <- unname(coef(fit)[ifelse(is_constant, "(Intercept)", colnames(regressors))])
  # as.numeric() would first copy the panel's index and the rows' names.
  residuals <- c(unclass(fit$residuals), use.names = FALSE)
  list(coef = coef / ifelse(is_constant, regressors[1, ], 1), residuals = residuals, plm = fit)
}

plm_pooled <- function(design, outcome, units) {
  found <- classic_basis(design, outcome)
  rows <- order(units)
  regressors <- design[rows, found$kept, drop = FALSE] %*% found$transform
  fit <- call_plm(outcome[rows], regressors, units[rows], "pooling")
  c(found, list(fit = fit, regressors = regressors, rows = rows))
}

# plm's own model = "fd" would difference across gaps.
plm_differences <- function(sample) {
  model <- sample$model
  levels <- cbind(sample_values(sample, model$response), design_matrix(sample, model$regressors, TRUE))
  earlier <- rows_earlier(sample_units(sample), on_sample(sample, model$periods), 1)
  sample <- drop_rows(sample, is.na(earlier), "with no previous period")
  changes <- levels[!is.na(earlier), , drop = FALSE] - levels[na.omit(earlier), , drop = FALSE]
  # What rounding leaves of a column that never changes is no regressor.
  is_rounding <- function(j) max(abs(changes[, j])) <= 1e-12 * max(abs(levels[, j]))
  changes[, vapply(seq_len(ncol(levels)), is_rounding, TRUE)] <- 0
  c(plm_pooled(changes[, -1, drop = FALSE], changes[, 1], sample_units(sample)), list(sample = sample))
}

classic_covariance <- function(state, clusters, vcov) {
  n <- length(state$residuals)
  k <- length(state$coef)
  count <- max(clusters)
  if (vcov == "CR2") {
    return(bias_reduced(state, clusters))
  }
  if (vcov == "CR3") {
    return(jackknife(state, clusters))
  }
  if (vcov == "iid") {
    matrix <- between_bread(state$transform, state$bread) * sum(state$residuals^2) / (n - k)
    return(list(matrix = matrix, df = rep(n - k, k), one_cluster = integer()))
  }
  matrix <- score_sandwich(row_scores(state), state$transform %*% state$bread, clusters)
  if (vcov == "CR1") matrix <- matrix * count / (count - 1) * (n - 1) / (n - k)
  alone <- identified_by_one(regressor_basis(state), state$transform %*% t(chol(state$bread)), clusters)
  list(matrix = matrix, df = rep(count - 1, k), one_cluster = alone)
}

joint_df <- function(state, clusters, contrasts) {
  found <- adjusted_weights(state, clusters, -0.5, qr.Q(qr(outcome_weights(state, contrasts), tol = 0)))
  wishart_df(found$basis, clusters, found$adjusted)
}
