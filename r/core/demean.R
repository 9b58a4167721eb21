# Projecting out fixed effects, to the last digits.

demeaning_tolerance <- 3e-12
most_sweeps <- 10000

remove_effects <- function(problem, columns, effects = problem$effects) {
  if (!length(effects) || !ncol(columns)) {
    return(columns)
  }
  if (spans_constant(effects)) columns <- columns - rep(colMeans(columns), each = nrow(columns))
  scales <- rep(unit_scale(colSums(columns^2), nrow(columns)), each = nrow(columns))
  columns <- columns / scales
  weights <- or_else(problem$weights, rep(1, nrow(columns)))
  arguments <- list(
    quote(columns), quote(list2DF(effects)),
    weights = quote(weights), tol = demeaning_tolerance, iter = most_sweeps, nthreads = problem$threads, notes = FALSE
  )
  if (any(is_slope(effects))) {
    effects <- orthogonal_effects(effects, weights)
    dimensions <- as_fixest_dimensions(effects)
    arguments[[2]] <- quote(dimensions$f)
    arguments <- c(arguments, slope.vars = quote(dimensions$slope.vars), slope.flag = quote(dimensions$slope.flag))
  }
  within <- call_fixest("demean", arguments)
  # fixest gives up near the sixth digit whatever its tolerance, and under extreme weights it can diverge.
  squares <- colSums(weights * columns^2)
  diverged <- !(colSums(weights * within^2) <= squares * (1 + 1e-9)) %in% TRUE
  within[, diverged] <- columns[, diverged]
  finish_demeaning(within, effects, weights, 1e-25 * squares) * scales
}

# Conjugate gradients on all columns at once, until the group means' sum of squares is below `goal`.
finish_demeaning <- function(columns, effects, weights, goal) {
  masses <- lapply(effects, effect_masses, weights)
  by_column <- function(values) rep(values, each = nrow(columns))
  direction <- 0
  previous <- Inf
  for (iteration in seq_len(10 * most_sweeps)) {
    weighted <- columns * weights
    sums <- lapply(effects, function(effect) unname(rowsum(times_slope(weighted, effect), effect)))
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
    columns <- columns - direction * by_column(ifelse(active, size / colSums(weights * direction^2), 0))
    previous <- size
  }
  refuse("EstimationError", "The fixed effects did not converge: they are barely connected. Drop one of them.")
}

# Whether the fixed effects are gone from a fit's columns and residuals. Their sum is tried against an
# arbitrary set of effects, which costs a tenth of summing it by group.
is_demeaned <- function(state) {
  if (length(state$effects) == 1) {
    return(TRUE)
  }
  mixture <- state$within %*% sqrt(seq_len(ncol(state$within))) + state$fit$residuals
  if (length(state$weights)) mixture <- mixture * state$weights / state$mean_weight
  all(vapply(state$effects, function(effect) {
    arbitrary <- sin(seq_len(max(effect))^2)
    crossprod(mixture, arbitrary[effect])^2 * length(arbitrary) < 1e-21 * length(effect)^2
  }, TRUE))
}
