# Least squares through fixest, on columns that its absolute thresholds judge rightly.
#
# A `problem` holds the fixed effects, the weights and the number of threads.

fit_fixest <- function(problem, outcome, design) {
  arguments <- list(
    y = quote(outcome), vcov = "iid", fixef.rm = "none", fixef.tol = demeaning_tolerance, fixef.iter = most_sweeps,
    collin.tol = 1e-12, nthreads = problem$threads, notes = FALSE, warn = TRUE
  )
  if (length(design)) arguments$X <- quote(design)
  if (length(problem$effects)) arguments <- c(arguments, fixef_df = quote(list2DF(problem$effects)), demeaned = TRUE)
  if (length(problem$weights)) arguments$weights <- quote(problem$weights)
  call_fixest("feols.fit", arguments)
}

fit_lm <- function(problem, outcome, design) {
  weights <- problem$weights
  lm(outcome ~ 0 + design, weights = weights)
}

weighted_squares <- function(values, weights) {
  if (length(weights)) sum(weights * values^2) else drop(crossprod(values))
}

weighted_centre <- function(values, weights) {
  if (length(weights)) sum(weights * values) / sum(weights) else sum(values) / length(values)
}

# A power of two, so that scaling by it rounds nothing.
unit_scale <- function(squares, n) {
  ifelse(squares > 0, 2^round(log2(squares / n) / 2), 1)
}

# Most designs need only rescaling, and are fitted once. Any other goes the careful way.
least_squares <- function(problem, outcome, design) {
  n <- nrow(design)
  # feols.fit takes no slopes, so fixest::demean removes them first.
  is_plain <- length(problem$effects) && !any(is_slope(problem$effects))
  if (!is_plain || !ncol(design) || n <= ncol(design) + sum(vapply(problem$effects, max, 1L))) {
    return(careful_least_squares(problem, outcome, design))
  }
  squares <- diag(crossprod(design))
  centred_squares <- squares - n * colMeans(design)^2
  if (!isTRUE(all(centred_squares > 1e-6 * squares))) {
    return(careful_least_squares(problem, outcome, design))
  }
  scales <- unit_scale(centred_squares, n)
  scales[abs(log2(scales)) < 3] <- 1
  scaled <- design
  for (j in which(scales != 1)) scaled[, j] <- design[, j] / scales[j]
  state <- tryCatch(
    fit_on_basis(problem, outcome, scaled, diag(1 / scales, ncol(design)), absorbs = TRUE),
    error = function(condition) NULL,
    warning = function(condition) NULL
  )
  if (is.null(state) || !well_conditioned(state$information, sqrt(centred_squares) / scales) || !is_demeaned(state)) {
    return(careful_least_squares(problem, outcome, design))
  }
  spread <- diag(state$information) * scales^2 * state$mean_weight
  c(state, list(columns = colnames(design), kept = seq_along(scales), spread = spread))
}

well_conditioned <- function(information, norms) {
  min(eigen(information / tcrossprod(norms), symmetric = TRUE, only.values = TRUE)$values) > 1e-6
}

# Decides the rank by QR, and fits on an orthonormal basis.
careful_least_squares <- function(problem, outcome, design, fitter = fit_fixest) {
  problem$intercept <- "(Intercept)" %in% colnames(design)
  found <- find_basis(problem, design)
  state <- fit_on_basis(problem, outcome, found$basis, found$transform, fitter)
  c(state, list(columns = colnames(design)), found[c("kept", "spread")])
}

# Columns of mean square one that span the design, net of the fixed effects.
find_basis <- function(problem, design) {
  weights <- problem$weights
  centred <- problem$intercept || spans_constant(problem$effects)
  negligible <- negligible_norms(design, weights, centred)
  if (!all(is.finite(negligible))) {
    refuse("DataError", "A column holds numbers beyond 1e150, whose squares overflow. Rescale it.")
  }
  within <- remove_effects(problem, design)
  found <- independent_columns(within, negligible, weights)
  within <- within[, found$kept, drop = FALSE]
  transform <- found$transform * sqrt(sum(or_else(weights, nrow(design))))
  about_mean <- problem$intercept && !length(problem$effects)
  spread <- vapply(seq_along(found$kept), function(j) {
    weighted_squares(within[, j] - if (about_mean) weighted_centre(within[, j], weights) else 0, weights)
  }, 1)
  list(basis = within %*% transform, transform = transform, kept = found$kept, spread = spread)
}

# `fitter` gets an outcome of mean square near one and weights of mean one; the state is on the user's
# scale. With `absorbs` it also gets the fixed effects, and otherwise `basis` must be net of them.
fit_on_basis <- function(problem, outcome, basis, transform, fitter = fit_fixest, absorbs = FALSE) {
  weights <- problem$weights
  has_effects <- length(problem$effects) > 0
  has_constant <- spans_constant(problem$effects)
  about_mean <- if (has_constant || problem$intercept) outcome - weighted_centre(outcome, weights) else outcome
  total <- weighted_squares(about_mean, weights)
  if (has_constant) outcome <- about_mean
  if (has_effects && !absorbs) outcome <- drop(remove_effects(problem, cbind(outcome, deparse.level = 0)))
  scale <- unit_scale(total, sum(or_else(weights, length(outcome))))
  mean_weight <- if (length(weights)) mean(weights) else 1
  scaled <- list(
    effects = if (absorbs) problem$effects, weights = if (length(weights)) weights / mean_weight,
    threads = problem$threads
  )
  k <- ncol(basis)
  if (k && !absorbs) colnames(basis) <- sprintf("b%d", seq_len(k))
  fit <- if (k) fitter(scaled, outcome / scale, basis)
  coef <- or_else(unname(fit$coefficients), numeric())
  if (length(coef) != k || anyNA(coef)) stop("a column that is not collinear was dropped")
  within <- or_else(fit$design_within, if (absorbs) fit$X_demeaned else basis)
  information <- unname(or_else(fit$hessian, crossprod(within * sqrt(or_else(scaled$weights, 1)))))
  residuals <- or_else(unname(fit$residuals) * scale, outcome)
  net_outcome <- if (absorbs) fit$y_demeaned * scale else if (has_effects) outcome else about_mean
  # The worker keeps this state, and no covariance needs these.
  if (absorbs) fit[c("sumFE", "fitted.values", "y_demeaned", "call_env")] <- NULL
  list(
    fit = fit, within = within, transform = transform, outcome_scale = scale, mean_weight = mean_weight,
    information = information, bread = if (k) chol2inv(chol(information)) / mean_weight else information,
    coef = drop(transform %*% coef) * scale, residuals = residuals,
    effects = problem$effects, weights = weights, threads = problem$threads,
    sums = list(
      residual = weighted_squares(residuals, weights), total = total, within = weighted_squares(net_outcome, weights)
    )
  )
}

# fixest inspects its own call, so it gets the function and the data by name.
call_fixest <- function(name, arguments, caller = parent.frame()) {
  eval(as.call(c(call("::", quote(fixest), as.name(name)), arguments)), caller)
}
