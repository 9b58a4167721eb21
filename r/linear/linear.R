# feols, fepois and lsdv: the fitted state, and the questions that Python asks of it.
#
# A state holds `fit`, made on `within` (a well-conditioned basis of the regressors, net of the
# fixed effects); `transform`, from that basis's coefficients to the regressors'; and the rest of
# what a covariance needs.

ask_linear <- function(model, estimator, limits, question, arguments) {
  check_choice("estimator", estimator, c("feols", "lsdv", "fepois"))
  owner <- if (is.null(model$same_fit_as)) model else model$same_fit_as
  if (is.null(owner$state)) {
    need_package(if (estimator == "lsdv") "sandwich" else "fixest")
    fit <- if (estimator == "fepois") poisson_state else linear_state
    owner$state <- fit(settle_sample(owner), estimator)
  }
  state <- owner$state
  state$sample$model <- model
  state$estimator <- estimator
  state$limits <- limits
  do.call(question, c(list(quote(state)), arguments))
}

# fixest warns if it is asked for more than OpenMP allows.
usable_threads <- function(model) {
  if (model$threads == 1 || !isNamespaceLoaded("fixest")) {
    return(1)
  }
  fixest::setFixest_nthreads(0)
  min(model$threads, fixest::getFixest_nthreads())
}

sample_effects <- function(sample) {
  effects <- lapply(sample$model$fixed_effects, sample_groups, sample = sample)
  effects <- c(effects, lapply(sample$model$varying_slopes, function(slope) {
    structure(sample_groups(sample, slope$grouping), slope = sample_values(sample, slope$variable))
  }))
  setNames(effects, sprintf("effect%d", seq_along(effects)))
}

linear_state <- function(sample, estimator) {
  model <- sample$model
  sample <- drop_singletons(sample)
  problem <- list(effects = sample_effects(sample), weights = sample_weights(sample), threads = usable_threads(model))
  outcome <- sample_values(sample, model$response)
  if (length(model$offsets)) outcome <- outcome - sample_offset(sample)
  refuse_constant(outcome)
  design <- design_matrix(sample, model$regressors, length(model$fixed_effects) > 0)
  state <- if (!is.null(model$endogenous)) {
    endogenous <- design_matrix(sample, model$endogenous, absorbed_intercept = TRUE)
    two_stage(problem, outcome, design, endogenous, design_matrix(sample, model$instruments, absorbed_intercept = TRUE))
  } else {
    least_squares(problem, outcome, design, if (estimator == "lsdv") fit_lm else fit_fixest)
  }
  if (length(state$coef) && state$sums$within <= 1e-20 * state$sums$total) {
    refuse("EstimationError", "The outcome does not vary within the fixed effects, so there is nothing to explain.")
  }
  c(state, list(sample = sample))
}

refuse_constant <- function(outcome) {
  if (min(outcome) == max(outcome)) {
    refuse("EstimationError", "The outcome is constant on the usable rows, so there is nothing to explain.")
  }
}

inverse_information <- function(state) rowSums((state$transform %*% state$bread) * state$transform)

inflation_factors <- function(state) state$spread * inverse_information(state)

describe_fit <- function(state, request) {
  found <- covariance(state, request)
  # CR2 and CR3 find these as they go.
  if (length(state$coef) && request$kind %in% c("CR0", "CR1", paste0("HC", 0:3))) {
    found <- with_support(found, state, request)
  }
  list(
    sample = describe_sample(state$sample),
    columns = as.character(state$columns[state$kept]),
    collinear = as.character(state$columns[setdiff(seq_along(state$columns), state$kept)]),
    coef = state$coef,
    inverse_information = inverse_information(state),
    spread = state$spread,
    effect_levels = vapply(state$effects[!is_slope(state$effects)], max, 1L),
    slope_levels = vapply(state$effects[is_slope(state$effects)], max, 1L),
    sums = state$sums,
    covariance = found,
    versions = versions_of(if (state$estimator == "lsdv") "sandwich" else "fixest")
  )
}

describe_first_stages <- function(state, request) {
  lapply(state$first_stages, function(stage) {
    stage <- c(stage, state[c("sample", "estimator", "limits")])
    list(coef = stage$coef, covariance = covariance(stage, request))
  })
}

fitted_values <- function(state) {
  sample <- state$sample
  outcome <- sample_values(sample, sample$model$response)
  fitted <- or_else(state$means, outcome - state$residuals)
  effects <- list()
  if (length(state$effects)) {
    design <- cbind(
      design_matrix(sample, sample$model$regressors, spans_constant(state$effects)),
      if (!is.null(sample$model$endogenous)) design_matrix(sample, sample$model$endogenous, absorbed_intercept = TRUE)
    )
    explained <- drop(design[, state$columns[state$kept], drop = FALSE] %*% state$coef)
    linear <- if (length(state$means)) log(fitted) else fitted
    effects <- split_into_effects(state, linear - explained - or_else(sample_offset(sample), 0))
  }
  list(fitted = fitted, residuals = outcome - fitted, effects = effects)
}

# fixest::fixef is good to about six digits, so what it leaves is split again.
split_into_effects <- function(state, total) {
  if (any(is_slope(state$effects))) {
    return(split_with_slopes(state$effects, total))
  }
  arguments <- list(
    quote((left - mean(left)) / scale), fixef_df = quote(list2DF(state$effects)), vcov = "iid", fixef.rm = "none",
    fixef.tol = demeaning_tolerance, fixef.iter = most_sweeps, nthreads = state$threads, notes = FALSE, warn = FALSE
  )
  levels <- lapply(unname(state$effects), function(effect) numeric(max(effect)))
  for (pass in 1:20) {
    left <- total - Reduce(`+`, Map(`[`, levels, state$effects))
    levels[[1]] <- levels[[1]] + mean(left)
    scale <- max(abs(left - mean(left)))
    if (scale <= 1e-10 * max(abs(total)) || (pass > 1 && scale > previous / 2)) break
    fit <- suppressWarnings(call_fixest("feols.fit", arguments, environment()))
    found <- fixest::fixef(fit, notes = FALSE, fixef.tol = 1e-11)[names(state$effects)]
    levels <- Map(function(known, more) known + scale * unname(more[order(as.integer(names(more)))]), levels, found)
    previous <- scale
  }
  levels
}
