# fixest's fit of a generalised linear model, from which Newton's steps then finish.

# The columns that are not collinear, their scales, and `attempt(columns)`: fixest's fit on them, or NULL. Finding
# the rank takes a demeaning of its own, so it waits until fixest's fit on the whole design leaves a doubt.
fit_estimable <- function(problem, design, attempt) {
  standard <- standardise(design, centred = spans_constant(problem$effects))
  fit <- attempt(standard$columns)
  if (has_full_rank(fit, standard)) {
    return(list(fit = fit, kept = seq_len(ncol(design)), scales = standard$scales))
  }
  found <- find_basis(problem, design)
  # fixest drops the columns that are plainly collinear by itself, and fails only on an awkward design.
  is_same <- isTRUE(fit$convStatus) && sum(!is.na(fit$coefficients)) == length(found$kept)
  list(
    fit = if (is_same) fit else attempt(found$basis), kept = found$kept,
    scales = sqrt(found$spread / sum(problem$weights))
  )
}

has_full_rank <- function(fit, standard) {
  k <- ncol(standard$columns)
  if (!k || !isTRUE(fit$convStatus) || length(fit$hessian) != k^2 || !all(is.finite(fit$hessian))) {
    return(FALSE)
  }
  information <- eigen(fit$hessian / sum(fit$irls_weights), symmetric = TRUE, only.values = TRUE)$values
  min(information) > 1e-4 && all(standard$squares > 1e-16 * standard$whole)
}

# The fixed effects' last digits are found once, after fixest's iterations. With many rows, finding them in each
# iteration as well would take a third of its time.
rough_demeaning <- function(n) if (n > 20000) 1e-4 else 1e-6

# NULL if it fails.
attempt_feglm <- function(problem, outcome, columns, family, weights, offset) {
  arguments <- list(
    family = quote(family), vcov = "iid", fixef.rm = "none", glm.iter = 50, nthreads = problem$threads, notes = FALSE,
    warn = FALSE, fixef.tol = rough_demeaning(length(outcome))
  )
  if (min(weights) < max(weights)) arguments$weights <- quote(weights / mean(weights))
  if (any(offset != 0)) arguments$offset <- quote(offset)
  if (any(is_slope(problem$effects))) {
    model <- with_varying_slopes(outcome, columns, problem$effects)
    return(attempt_fixest("feglm", c(fml = model$formula, data = quote(model$frame), arguments)))
  }
  if (length(problem$effects)) arguments$fixef_df <- quote(list2DF(problem$effects))
  if (ncol(columns)) arguments$X <- quote(columns)
  attempt_fixest("feglm.fit", c(y = quote(outcome), arguments))
}

attempt_fixest <- function(name, arguments, caller = parent.frame()) {
  force(caller)
  tryCatch(suppressWarnings(call_fixest(name, arguments, caller)), error = function(condition) NULL)
}

# feglm.fit takes no varying slopes, so they need a formula.
with_varying_slopes <- function(outcome, basis, effects) {
  columns <- named_columns(basis, "b")
  varies <- is_slope(effects)
  slopes <- setNames(lapply(effects[varies], slope_of), sprintf("slope%d", which(varies)))
  absorbed <- c(names(effects)[!varies], sprintf("%s[[%s]]", names(effects)[varies], names(slopes)))
  regressors <- c(if (all(varies) && ncol(basis)) "0" else "1", names(columns))
  list(
    formula = as.formula(paste("y ~", paste(regressors, collapse = "+"), "|", paste(absorbed, collapse = "+"))),
    frame = list2DF(c(list(y = outcome), columns, lapply(effects, as.vector), slopes))
  )
}

# What fixest leaves undone is in the fixed effects. A Newton step in those alone demeans one column, and spares a
# whole fit. `problem` has the working weights. A long step is left to the whole fits, which watch for separation.
step_in_effects <- function(problem, working) {
  if (!length(problem$effects)) {
    return(0)
  }
  effects <- orthogonal_effects(problem$effects, problem$weights)
  step <- working - as.vector(demean_by_fixest(matrix(working), effects, problem$weights, 1))
  if (isTRUE(max(abs(step)) < 0.01)) step else 0
}

# With no copy if all are kept.
kept_columns <- function(design, columns) {
  if (length(columns) == ncol(design)) design else design[, columns, drop = FALSE]
}
