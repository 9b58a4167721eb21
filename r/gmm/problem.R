# A dynamic model as the data and arguments that make pgmm fit it.

# The sample without the rows that are in no equation, and with `periods`, counted from 1.
gmm_sample <- function(model, request) {
  sample <- settle_sample(model)
  sample$periods <- as.integer(model$periods - min(model$periods)) + 1L
  periods <- on_sample(sample, sample$periods)
  earlier <- gmm_earlier(sample, request)
  if (all(is.na(earlier))) {
    refuse("EstimationError", "No unit has two consecutive usable periods with an instrument. Shorten the lags, or check step=.")
  }
  in_pair <- !is.na(earlier) | seq_along(earlier) %in% earlier
  drop_rows(sample, if (request$system) periods < min(periods[in_pair]) else !in_pair, "in no equation")
}

# As in pgmm, the equations for changes begin with the first period that has a lagged instrument.
gmm_earlier <- function(sample, request) {
  periods <- on_sample(sample, sample$periods)
  replace(rows_earlier(sample_units(sample), periods, 1), periods <= min(request$instruments$first), NA)
}

# The constant and the time dummies.
gmm_effects <- function(sample, request, has_constant) {
  periods <- on_sample(sample, sample$periods)
  later <- if (length(request$time)) sort(unique(periods))[-1] else integer()
  dummies <- outer(periods, later, `==`) * 1
  if (length(later)) {
    levels <- sample_values(sample, request$time)[match(later, periods)] + 1L
    colnames(dummies) <- sprintf("%sl%d_", variable_name(request$time), levels)
  }
  if (has_constant) cbind(`(Intercept)` = 1, dummies) else dummies
}

# The outcome and the regressors that are not collinear, scaled, since pgmm's thresholds depend on units.
gmm_columns <- function(sample, request) {
  model <- sample$model
  has_constant <- request$system && (model$regressors$intercept || length(request$time) > 0)
  effects <- gmm_effects(sample, request, has_constant)
  slopes <- design_matrix(sample, model$regressors, has_constant || !request$system)
  # Effects come first, so that a regressor which they absorb is the one dropped.
  levels <- cbind(effects, slopes, y = sample_values(sample, model$response))
  last <- ncol(levels)
  is_slope <- seq_len(last) > ncol(effects) & seq_len(last) < last
  sizes <- sqrt(colSums(levels^2))
  centres <- colMeans(levels) * (is_slope & has_constant)
  levels <- sweep(levels, 2, centres)
  fitted <- if (request$system) levels else na.omit(levels - levels[gmm_earlier(sample, request), , drop = FALSE])
  spreads <- sqrt(colSums(fitted^2))
  negligible <- pmax(1e-7 * spreads, 1e-12 * sizes)
  kept <- independent_columns(fitted[, -last, drop = FALSE], negligible[-last])$kept
  if (spreads[last] <= negligible[last] || !any(is_slope[kept])) {
    refuse("EstimationError", "gmm needs an outcome and a regressor that vary, apart from any time effects.")
  }
  kept <- kept[order(!is_slope[kept])]
  scales <- replace(spreads / sqrt(nrow(fitted)), seq_len(ncol(effects)), 1)
  transform <- diag(scales[last] / scales[kept], length(kept))
  if (has_constant) transform[kept == 1, ] <- transform[kept == 1, ] - centres[kept] * diag(transform)
  list(
    outcome = levels[, last] / scales[last], regressors = sweep(levels[, kept, drop = FALSE], 2, scales[kept], `/`),
    is_slope = is_slope[kept], collinear = colnames(levels)[setdiff(which(is_slope), kept)], transform = transform
  )
}

# For its level equation pgmm takes the last period's change whatever the lags, which is right only if they start
# from 2. So each variable is moved in time until its lags do, on a full calendar that has room for that.
pgmm_problem <- function(sample, request, columns) {
  model <- sample$model
  instruments <- request$instruments
  periods <- on_sample(sample, sample$periods)
  # Its system GMM needs two periods of changes, even if the second is empty.
  calendar <- (min(instruments$first) - 1L):max(periods, if (request$system) min(instruments$first) + 2L)
  units <- match(model$unit_codes, sort(unique(on_sample(sample, model$unit_codes))))
  n_units <- max(units, na.rm = TRUE)
  data <- data.frame(unit = rep(seq_len(n_units), each = length(calendar)), period = seq_along(calendar))
  spread_out <- function(values, units, periods) {
    cells <- (units - 1) * length(calendar) + match(periods, calendar)
    replace(rep(NA_real_, nrow(data)), na.omit(cells), values[!is.na(cells)])
  }
  # System GMM gets pgmm's own time effects, which come with the constant and instrument the levels alone.
  twoways <- request$system && length(request$time) > 0
  given <- columns$regressors[, columns$is_slope | !twoways, drop = FALSE]
  terms <- sprintf("x%d", seq_len(ncol(given)))
  data[c("y", terms)] <- apply(cbind(columns$outcome, given), 2, spread_out, on_sample(sample, units), periods)
  for (at in seq_along(instruments$variables)) {
    values <- variable_values(model, instruments$variables[at])
    values[!is.finite(values) | is.na(units)] <- NA
    if (any(values != 0, na.rm = TRUE)) values <- values / sqrt(mean(values^2, na.rm = TRUE))
    data[[paste0("g", at)]] <- spread_out(values, units, sample$periods + instruments$first[at] - 2L)
  }
  last <- pmin(instruments$last - instruments$first + 2L, length(calendar) - 1L)
  is_instrumented <- Reduce(`|`, lapply(variable_name(request$instrumented), grepl, colnames(given)), FALSE)
  # With no third part, pgmm would make every regressor its own instrument.
  data$none <- 0
  parts <- list(terms, sprintf("lag(g%d, 2:%d)", seq_along(last), last), or_else(terms[!is_instrumented], "none"))
  lost <- match(min(periods), calendar)
  # pgmm scrambles the level equation's instruments if that equation starts after the third period.
  if (request$system) lost <- min(lost, 3L)
  problem <- list(
    formula = paste("y ~", paste(vapply(parts, paste, "", collapse = " + "), collapse = " | ")), data = data,
    effect = if (twoways) "twoways" else "individual", lost = c(lost, lost - 1L), last = last, span = length(calendar),
    n_units = n_units, n_empty = 0L, contrasts = diag(ncol(columns$regressors))
  )
  if (twoways) with_empty_periods(problem, calendar[lost:length(calendar)] %in% periods, terms) else problem
}

# pgmm wants an effect for every period. Each empty one gets two made-up units of one row, which fit that effect and
# touch nothing else. `contrasts` takes pgmm's coefficients to those whose baseline is the first real period.
with_empty_periods <- function(problem, is_real, terms) {
  empty <- which(!is_real) + problem$lost[2]
  added <- problem$data[rep(NA_integer_, 2 * length(empty) * problem$span), ]
  added$unit <- problem$n_units + rep(seq_len(2 * length(empty)), each = problem$span)
  added$period <- rep(seq_len(problem$span), 2 * length(empty))
  rows <- added$period == rep(empty, each = 2 * problem$span)
  added[rows, c(terms, "none")] <- 0
  added$y[rows] <- rep(c(-1, 1), length(empty))
  effects <- cbind(1, diag(length(is_real))[, -1, drop = FALSE])[is_real, ]
  effects[-1, ] <- sweep(effects[-1, , drop = FALSE], 2, effects[1, ])
  problem$contrasts <- as.matrix(Matrix::bdiag(diag(length(terms)), effects))
  if (length(empty)) problem$data <- rbind(problem$data, added, make.row.names = FALSE)
  replace(problem, "n_empty", length(empty))
}
