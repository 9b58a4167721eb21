# Least squares through fixest, on columns that its absolute thresholds judge rightly.
#
# A `problem` holds the fixed effects, the weights and the number of threads.

# A fitter gets rows that are already net of the fixed effects and scaled by the root of their weight.
fit_fixest <- function(outcome, design, threads) {
  arguments <- list(quote(outcome), quote(design), vcov = "iid", collin.tol = 1e-12, nthreads = threads, notes = FALSE)
  call_fixest("feols.fit", arguments)
}

fit_lm <- function(outcome, design, threads) {
  lm(outcome ~ 0 + design)
}

# For steps on the way to a fit, and the regressions behind its diagnostics. The columns are orthonormal.
fit_directly <- function(outcome, design, threads) {
  hessian <- crossprod(design)
  coefficients <- drop(solve(hessian, crossprod(design, outcome)))
  list(coefficients = coefficients, residuals = drop(outcome - design %*% coefficients), hessian = hessian)
}

times_weights <- function(values, weights) {
  if (length(weights)) values * weights else values
}

weighted_squares <- function(values, weights) {
  drop(crossprod(values, times_weights(values, weights)))
}

weighted_centre <- function(values, weights) {
  if (length(weights)) sum(weights * values) / sum(weights) else sum(values) / length(values)
}

least_squares <- function(problem, outcome, design, fitter = fit_fixest) {
  problem$intercept <- "(Intercept)" %in% colnames(design)
  net <- partial_out(problem, design, outcome)
  found <- find_basis(problem, design, net)
  state <- fit_on_basis(problem, outcome, found$basis, found$transform, fitter, net_column(net, ncol(design) + 1))
  c(state, list(columns = colnames(design)), found[c("kept", "spread")])
}

net_column <- function(net, j) net$columns[, j] * net$scales[j]

# Columns of mean square one that span the design, net of the fixed effects. The design is the columns `at` of `net`.
find_basis <- function(problem, design, net = partial_out(problem, design), at = seq_len(ncol(design))) {
  weights <- problem$weights
  if (!length(at)) {
    return(list(basis = design, transform = matrix(0, 0, 0), kept = integer(), spread = numeric()))
  }
  found <- clearly_independent(net, at, weights)
  if (is.null(found)) {
    negligible <- negligible_norms(design, weights, problem$intercept || spans_constant(problem$effects))
    found <- independent_columns(net$columns[, at, drop = FALSE], negligible / net$scales[at], weights)
  }
  at <- at[found$kept]
  transform <- found$transform * sqrt(sum(or_else(weights, nrow(net$columns))))
  # Rows of zeros leave the other columns out, with no copy of these.
  selecting <- matrix(0, ncol(net$columns), length(at))
  selecting[at, ] <- transform
  spread <- diag(net$gram)[at]
  if (problem$intercept && !length(problem$effects)) {
    spread <- vapply(at, function(j) {
      weighted_squares(net$columns[, j] - weighted_centre(net$columns[, j], weights), weights)
    }, 1)
  }
  list(
    basis = net$columns %*% selecting, transform = transform / net$scales[at], kept = found$kept,
    spread = spread * net$scales[at]^2
  )
}

# As independent_columns(), from the products alone, or NULL where it takes QR to tell.
clearly_independent <- function(net, at, weights) {
  gram <- net$gram[at, at, drop = FALSE]
  if (least_eigenvalue(gram) < 1e-4) {
    return(NULL)
  }
  triangle <- chol(gram)
  # No weights make negligible_norms() larger than this.
  negligible <- sqrt(max(or_else(weights, 1)) * pmax(1e-14 * net$squares, 1e-24 * net$whole)) / net$scales
  if (all(diag(triangle) > negligible[at])) {
    list(kept = seq_along(at), transform = backsolve(triangle, diag(length(at))))
  }
}

# `basis` is net of the fixed effects, as `net` is of the outcome. `fitter` gets an outcome of mean square near one,
# and the state is on the user's scale.
fit_on_basis <- function(problem, outcome, basis, transform, fitter = fit_fixest,
                         net = drop(remove_effects(problem, cbind(outcome, deparse.level = 0)))) {
  weights <- problem$weights
  is_centred <- spans_constant(problem$effects) || problem$intercept
  total <- weighted_squares(if (is_centred) outcome - weighted_centre(outcome, weights) else outcome, weights)
  scale <- unit_scale(total, sum(or_else(weights, length(outcome))))
  mean_weight <- if (length(weights)) mean(weights) else 1
  roots <- if (length(weights)) sqrt(weights / mean_weight)
  k <- ncol(basis)
  fit <- if (k) fitter(times_weights(net / scale, roots), times_weights(basis, roots), problem$threads)
  coef <- or_else(unname(fit$coefficients), numeric())
  if (length(coef) != k || anyNA(coef)) stop("a column that is not collinear was dropped")
  information <- unname(or_else(fit$hessian, crossprod(times_weights(basis, roots))))
  residuals <- if (k) unname(fit$residuals) * (scale / or_else(roots, 1)) else net
  # The worker keeps this state, and no covariance needs these.
  if (inherits(fit, "fixest")) fit[c("fitted.values", "call_env")] <- NULL
  list(
    fit = fit, within = basis, transform = transform, outcome_scale = scale, mean_weight = mean_weight,
    information = information, bread = if (k) chol2inv(chol(information)) / mean_weight else information,
    coef = drop(transform %*% coef) * scale, residuals = residuals,
    effects = problem$effects, weights = weights, threads = problem$threads,
    sums = list(
      residual = weighted_squares(residuals, weights), total = total,
      within = if (length(problem$effects)) weighted_squares(net, weights) else total
    )
  )
}

# fixest inspects its own call, so it gets the function and the data by name.
call_fixest <- function(name, arguments, caller = parent.frame()) {
  eval(as.call(c(call("::", quote(fixest), as.name(name)), arguments)), caller)
}

# A matrix as a list, for those of fixest's functions that take only a formula.
named_columns <- function(columns, prefix) {
  at <- seq_len(ncol(columns))
  setNames(lapply(at, function(j) columns[, j]), sprintf("%s%d", prefix, at))
}
