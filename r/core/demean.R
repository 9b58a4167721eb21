# Projecting out fixed effects, to the last digits.

demeaning_tolerance <- 3e-12
most_sweeps <- 10000

# What fixest is asked for, and the error, relative to any combination of the columns, past which its result is
# finished here. Each digit costs a sweep or two, which only many rows feel.
demeaning_precision <- function(n) {
  if (n > 20000) list(asked = 3e-9, accepted = 1e-9) else list(asked = demeaning_tolerance, accepted = 1e-11)
}

remove_effects <- function(problem, columns, effects = problem$effects) {
  if (!length(effects) || !ncol(columns)) {
    return(columns)
  }
  problem$effects <- effects
  net <- partial_out(problem, columns, always_finish = TRUE)
  net$columns * rep(net$scales, each = nrow(columns))
}

# The columns side by side, each divided by its scale so that it suits fixest's absolute thresholds. Also each one's
# sum of squares, as it came and, if `centred`, about its mean. A column is left as it is if its variance is at least
# `least`, and that share of its mean square.
standardise <- function(..., centred, least = 1 / 2) {
  columns <- cbind(..., deparse.level = 0)
  n <- nrow(columns)
  whole <- diag(crossprod(columns), names = FALSE)
  if (!all(is.finite(whole))) {
    refuse("DataError", "A column holds numbers beyond 1e150, whose squares overflow. Rescale it.")
  }
  means <- if (centred) .colMeans(columns, n, ncol(columns)) else numeric(ncol(columns))
  squares <- whole - n * means^2
  scales <- rep(1, ncol(columns))
  for (j in which(squares < whole * least | squares < n * least | squares > 32 * n / least)) {
    column <- columns[, j] - means[j]
    squares[j] <- crossprod(column)
    scales[j] <- unit_scale(squares[j], n)
    columns[, j] <- column / scales[j]
  }
  list(columns = columns, scales = scales, squares = squares, whole = whole)
}

# A power of two, so that scaling by it rounds nothing.
unit_scale <- function(squares, n) {
  ifelse(squares > 0, 2^round(log2(squares / n) / 2), 1)
}

# As standardise(), with the columns net of the fixed effects, and their weighted products in `gram`.
partial_out <- function(problem, ..., always_finish = FALSE) {
  weights <- problem$weights
  # One effect is removed in a single sweep, which has no threshold.
  least <- if (length(problem$effects) == 1) 1 / 256 else 1 / 2
  net <- standardise(..., centred = spans_constant(problem$effects), least = least)
  gram_of <- function(columns) unname(crossprod(times_weights(columns, if (length(weights)) sqrt(weights))))
  if (!length(problem$effects)) {
    return(c(net, list(gram = gram_of(net$columns))))
  }
  effects <- orthogonal_effects(problem$effects, weights)
  within <- demean_by_fixest(net$columns, effects, weights, problem$threads)
  goal <- 0
  if (!always_finish) {
    net$gram <- gram_of(within)
    goal <- demeaning_precision(nrow(within))$accepted^2 * diag(net$gram) * least_eigenvalue(net$gram)
  }
  # fixest can give up near the sixth digit whatever its tolerance, and under extreme weights it can diverge.
  left <- if (always_finish) seq_len(ncol(within)) else which(!are_demeaned(within, effects, weights, goal))
  if (length(left)) {
    given <- net$columns[, left, drop = FALSE]
    begun <- within[, left, drop = FALSE]
    squares <- colSums(times_weights(given^2, weights))
    diverged <- !(colSums(times_weights(begun^2, weights)) <= squares * (1 + 1e-9)) %in% TRUE
    begun[, diverged] <- given[, diverged]
    within[, left] <- finish_demeaning(begun, effects, weights, 1e-25 * squares)
    if (!always_finish) net$gram <- gram_of(within)
  }
  net$columns <- within
  net
}

demean_by_fixest <- function(columns, effects, weights, threads) {
  arguments <- list(
    quote(columns), quote(list2DF(effects)),
    tol = demeaning_precision(nrow(columns))$asked, iter = most_sweeps, nthreads = threads, notes = FALSE
  )
  if (length(weights)) arguments$weights <- quote(weights)
  if (any(is_slope(effects))) {
    dimensions <- as_fixest_dimensions(effects)
    arguments[[2]] <- quote(dimensions$f)
    arguments <- c(arguments, slope.vars = quote(dimensions$slope.vars), slope.flag = quote(dimensions$slope.flag))
  }
  call_fixest("demean", arguments)
}

# Whether each column's group means have a sum of squares below its `goal`. It is tried against arbitrary levels of
# each effect, which costs a fraction of summing it by group.
are_demeaned <- function(within, effects, weights, goal) {
  Reduce(`&`, lapply(effects, function(effect) {
    masses <- rough_masses(effect, weights)
    arbitrary <- sin(seq_along(masses)^2) * sqrt(2 / masses)
    (crossprod(within, times_slope(times_weights(arbitrary[effect], weights), effect))^2 < goal) %in% TRUE
  }))
}

# Conjugate gradients on all columns at once, until the group means' sum of squares is below `goal`.
finish_demeaning <- function(columns, effects, weights, goal) {
  masses <- lapply(effects, effect_masses, weights)
  by_column <- function(values) rep.int(values, rep.int(nrow(columns), ncol(columns)))
  direction <- 0
  previous <- Inf
  for (iteration in seq_len(10 * most_sweeps)) {
    weighted <- times_weights(columns, weights)
    sums <- lapply(effects, function(effect) group_sums(times_slope(weighted, effect), effect))
    means <- Map(`/`, sums, masses)
    size <- Reduce(`+`, Map(function(sum, mean) colSums(sum * mean), sums, means))
    active <- size > goal
    if (!any(active)) {
      return(columns)
    }
    gradient <- Reduce(`+`, Map(function(found, effect) {
      times_slope(found[effect, , drop = FALSE], effect)
    }, means, effects))
    direction <- gradient + direction * by_column(ifelse(active, size / previous, 0))
    columns <- columns - direction * by_column(ifelse(active, size / colSums(times_weights(direction^2, weights)), 0))
    previous <- size
  }
  refuse("EstimationError", "The fixed effects did not converge: they are barely connected. Drop one of them.")
}

# A leverage of one, and a tie between bootstrap draws, are told to nine digits, which is all that a large fit promises.
fully_demeaned <- function(state) {
  if (length(state$effects)) {
    columns <- cbind(state$within, state$residuals)
    goal <- 1e-25 * colSums(times_weights(columns^2, state$weights))
    columns <- finish_demeaning(columns, orthogonal_effects(state$effects, state$weights), state$weights, goal)
    state$within <- columns[, -ncol(columns), drop = FALSE]
    state$residuals <- columns[, ncol(columns)]
  }
  state
}
