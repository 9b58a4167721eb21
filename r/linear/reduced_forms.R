# The regressions behind the tests of instruments.

# A regression on `basis`, which is net of the fixed effects, with what a covariance needs of the fit.
auxiliary_fit <- function(state, outcome, basis, transform) {
  problem <- state
  problem$intercept <- FALSE
  as_part_of(fit_on_basis(problem, outcome, basis, transform, fit_directly), state)
}

as_part_of <- function(stage, state) c(stage, state[c("sample", "estimator", "limits")])

# Exogenous regressors and excluded instruments, orthonormal under the weights, and the endogenous regressors net
# of the former.
split_instruments <- function(state) {
  first <- state$first_stages[[1]]
  basis <- first$within / sqrt(sum(or_else(state$weights, nrow(first$within))))
  is_excluded <- seq_len(ncol(basis)) > ncol(basis) - length(first$coef)
  excluded <- basis %*% t(sign(first$transform))
  endogenous <- lapply(state$first_stages, function(stage) excluded %*% stage$coef + stage$residuals)
  list(exogenous = basis[, !is_excluded, drop = FALSE], excluded = excluded, endogenous = do.call(cbind, endogenous))
}

reduced_form <- function(state, request, with_residual) {
  request$repairs <- FALSE
  stages <- lapply(state$first_stages, as_part_of, state = state)
  first <- stages[[1]]
  on_instruments <- function(outcome) auxiliary_fit(state, outcome, first$within, first$transform)
  if (with_residual) stages <- c(stages, list(on_instruments(state$residuals)))
  residuals <- do.call(cbind, lapply(stages, `[[`, "residuals"))
  unexplained <- crossprod(residuals * root_weights(state))
  own <- lapply(stages, covariance, request = request)
  covariances <- matrix(list(), length(stages), length(stages))
  for (a in seq_along(stages)) {
    covariances[[a, a]] <- own[[a]]$matrix
    # A covariance is quadratic in the residuals, so that of a sum gives the cross term.
    for (b in seq_len(a - 1)) {
      ratio <- sqrt(unexplained[a, a] / unexplained[b, b])
      both <- covariance(on_instruments(residuals[, a] + ratio * residuals[, b]), request)$matrix
      covariances[[a, b]] <- covariances[[b, a]] <- (both - own[[a]]$matrix - ratio^2 * own[[b]]$matrix) / (2 * ratio)
    }
  }
  reference <- f_reference(first, request, own[[1]])
  is_testable <- reference$df > 0 && length(first$coef) < min(own[[1]]$n_clusters, nrow(residuals))
  if (is_testable && with_residual && grepl("^(CR|HC)", request$kind)) {
    is_testable <- !length(with_support(list(), first, list(is_default = FALSE))$one_cluster)
  }
  c(reference, list(
    coef = do.call(cbind, lapply(stages, `[[`, "coef")), covariances = as.vector(unlist(covariances)),
    unexplained = unexplained, residual_df = nrow(residuals) - count_parameters(first, request$effects),
    is_testable = is_testable
  ))
}

# The denominator's degrees of freedom and the factor, for the F test of all of a regression's coefficients.
f_reference <- function(state, request, found) {
  count <- length(state$coef)
  if (request$kind != "CR2" || !is.null(request$df) || count == 1) {
    return(list(df = min(found$df), shrinkage = 1))
  }
  if (length(found$one_cluster)) {
    return(list(df = 0, shrinkage = 0))
  }
  wishart <- hotelling_df(state, diag(count))
  list(df = wishart - count + 1, shrinkage = (wishart - count + 1) / wishart)
}

specification <- function(state, request) {
  request$repairs <- FALSE
  parts <- split_instruments(state)
  controls <- do.call(cbind, lapply(state$first_stages, `[[`, "residuals"))
  problem <- state
  problem$intercept <- FALSE
  found <- find_basis(problem, cbind(parts$exogenous, parts$endogenous, controls))
  mass <- sum(or_else(state$weights, length(state$residuals)))
  tested <- to_orthonormal(found, mass)[found$kept > length(state$coef), , drop = FALSE]
  augmented <- auxiliary_fit(state, state$residuals, found$basis, tested)
  under <- covariance(augmented, request)
  c(f_reference(augmented, request, under), list(
    moments = moment_covariance(state, parts$excluded, request), controls = augmented$coef, covariance = under$matrix
  ))
}

# Of the instruments' products with the residual, with no factor and no adjustment for leverage.
moment_covariance <- function(state, instruments, request) {
  identity <- diag(ncol(instruments))
  state[c("within", "transform", "bread")] <- list(instruments, identity, identity)
  one_way <- function(groups) score_sandwich(row_scores(state), identity, groups)
  clusters <- sample_clusters(state$sample)
  if (length(clusters)) {
    signed_sum(one_way, clusters, "none")
  } else if (request$kind %in% c("DK", "NW")) {
    serial_covariance(state, request$kind, request$lag)$matrix
  } else if (request$kind == "iid") {
    identity * state$sums$residual / length(state$residuals)
  } else {
    one_way(NULL)
  }
}
