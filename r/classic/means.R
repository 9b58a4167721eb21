# The estimators and the test that rest on the units' means.

# The sample's design and outcome, with the rows in the order of their units.
rows_by_unit <- function(sample) {
  model <- sample$model
  units <- sample_units(sample)
  if (length(model$clusters) && !is_nested(units, sample_groups(sample, model$clusters[[1]]))) {
    refuse("EstimationError", "Each unit must lie in one cluster. Cluster by the unit, or by groups of units.")
  }
  rows <- order(units)
  design <- design_matrix(sample, model$regressors)[rows, , drop = FALSE]
  list(design = design, outcome = sample_values(sample, model$response)[rows], units = units[rows], rows = rows)
}

# What rounding leaves of means that are all zero is removed.
unit_means <- function(columns, units) {
  means <- rowsum(columns, units) / tabulate(units)
  means[, colSums(tabulate(units) * means^2) <= 1e-24 * colSums(as.matrix(columns)^2)] <- 0
  rownames(means) <- NULL
  means
}

plm_between <- function(sample) {
  data <- rows_by_unit(sample)
  means <- unit_means(data$design, data$units)
  found <- classic_basis(means, unit_means(data$outcome, data$units))
  fit <- call_plm(data$outcome, data$design[, found$kept, drop = FALSE] %*% found$transform, data$units, "between")
  regressors <- means[, found$kept, drop = FALSE] %*% found$transform
  c(found, list(fit = fit, regressors = regressors, rows = data$rows[!duplicated(data$units)], sample = sample))
}

plm_random <- function(sample) {
  data <- rows_by_unit(sample)
  units <- data$units
  found <- classic_basis(data$design, data$outcome)
  design <- data$design[, found$kept, drop = FALSE]
  # Columns that never change within a unit go first, so that plm finds such columns in the basis too.
  varies <- colSums(design != design[match(units, units), , drop = FALSE]) > 0
  if (is.unsorted(varies)) {
    transform <- independent_columns(design[, order(varies)], numeric(ncol(design)))$transform
    found$transform[order(varies), ] <- transform * sqrt(nrow(design))
  }
  basis <- design %*% found$transform
  columns <- cbind(basis, data$outcome)
  means <- unit_means(columns, units)
  own <- swamy_arora(columns, means, units)
  deviations <- function(variances) {
    columns - (means * (1 - sqrt(variances[1] / (tabulate(units) * variances[2] + variances[1]))))[units, ]
  }
  # plm's own components need both regressions to have full rank, which time dummies prevent.
  found$own_variances <- !("(Intercept)" %in% found$columns && any(varies) && all(own$ranks == c(sum(varies), ncol(basis))))
  if (!found$own_variances) found$fit <- call_plm(data$outcome, basis, units, "random")
  found$variances <- if (found$own_variances) own$variances else found$fit$plm$ercomp$sigma2
  transformed <- deviations(found$variances)
  regressors <- transformed[, -ncol(columns), drop = FALSE]
  if (found$own_variances) found$fit <- call_plm(transformed[, ncol(columns)], regressors, units, "pooling")
  c(found, list(regressors = regressors, rows = data$rows, sample = sample))
}

# `columns` holds orthogonal regressors of mean square one, and then the outcome.
swamy_arora <- function(columns, means, units) {
  n <- nrow(columns)
  last <- ncol(columns)
  sizes <- tabulate(units)
  regress <- function(part) {
    found <- independent_columns(part[, -last, drop = FALSE], rep(1e-7 * sqrt(n), last - 1))
    basis <- part[, found$kept, drop = FALSE] %*% found$transform
    list(basis = basis, squares = sum((part[, last] - basis %*% crossprod(basis, part[, last]))^2))
  }
  within <- regress(columns - means[units, ])
  between <- regress(means * sqrt(sizes))
  ranks <- c(ncol(within$basis), ncol(between$basis))
  df <- c(n - length(sizes), length(sizes)) - ranks
  if (min(df) < 1 || within$squares <= 1e-20 * n * var(columns[, last])) {
    refuse("EstimationError", "Random effects need more units than regressors, and errors that vary within units. Drop terms.")
  }
  residual <- within$squares / df[1]
  unit <- (between$squares - df[2] * residual) / (n - sum(sizes * between$basis^2))
  list(variances = c(residual, max(unit, 0)), ranks = ranks)
}

breusch_pagan <- function(model) {
  need_plm()
  data <- rows_by_unit(settle_sample(model))
  pooled <- plm_pooled(data$design, data$outcome, data$units)$fit$plm
  unname(plm::plmtest(pooled, effect = "individual", type = "bp")$statistic)
}
