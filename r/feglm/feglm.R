# Logit, probit, gamma and negative binomial regression with fixed effects, through fixest. The state is that of the
# weighted least-squares fit at the estimates, so the linear models' covariances serve as they are.

ask_feglm <- function(model, glm, estimator, limits, question, arguments) {
  owner <- if (is.null(model$same_fit_as)) model else model$same_fit_as
  if (is.null(owner$state)) {
    need_package("fixest")
    owner$state <- feglm_state(glm_sample(owner, glm$family, whole = glm$family == "negative_binomial"), glm)
  }
  answer <- ask_linear(model, estimator, limits, question, arguments)
  if (question != "describe_fit") {
    return(answer)
  }
  if (glm$conditional) answer$versions <- versions_of(c("fixest", "survival"))
  if (glm$family == "gamma" && arguments$request$kind == "iid" && arguments$request$ssc == "fixest") {
    # fixest applies its small-sample factor although the dispersion already has one.
    n <- length(owner$state$linear)
    answer$covariance$matrix <- answer$covariance$matrix * (n - 1) / (n - answer$covariance$n_parameters)
  }
  answer
}

feglm_state <- function(sample, request) {
  model <- sample$model
  sample <- drop_stuck_groups(sample, request$family)
  design <- design_matrix(sample, model$regressors, length(model$fixed_effects) > 0)
  estimable <- NULL
  repeat {
    glm <- c(request, glm_response(sample), list(name = variable_name(model$response)))
    problem <- list(
      effects = sample_effects(sample), weights = glm$weights, threads = usable_threads(model),
      intercept = "(Intercept)" %in% colnames(design)
    )
    found <- fit_estimable(problem, design, function(columns) glm_by_fixest(glm, problem, columns))
    if (is.null(estimable)) estimable <- found$kept
    if (length(lost <- setdiff(estimable, found$kept))) refuse_separated(glm, colnames(design)[lost])
    columns <- kept_columns(design, found$kept)
    start <- glm_start(glm, problem, found$fit)
    glm$size <- start$size
    maximum <- finish_glm(glm, problem, columns, start$linear, found$scales, start$is_fitted)
    if (!any(maximum$separated)) break
    rows <- sample$rows
    sample <- drop_stuck_groups(drop_rows(sample, maximum$separated, "separated by the fixed effects"), request$family)
    design <- design[match(sample$rows, rows), , drop = FALSE]
  }
  glm$size <- maximum$size
  linear <- maximum$linear
  coef <- maximum$state$coef
  sums <- glm_sums(glm, sample, linear)
  state <- if (keeps_last_step(glm)) maximum$state else at_information(glm, problem, columns, linear)
  counts_successes <- length(model$failures) || all(glm$outcome %in% 0:1)
  if (request$conditional) {
    within <- find_basis(problem, columns)
    state <- conditional_state(glm, problem, columns, within)
    moved <- linear + drop(within$basis %*% solve(within$transform, state$coef - coef, tol = 0))
    coef <- state$coef
    sums <- state$sums
    glm$offset <- glm$offset + drop(columns %*% coef)
    linear <- finish_glm(glm, problem, columns[, 0, drop = FALSE], moved, numeric())$linear
  } else if (request$bias_correction && length(problem$effects) && length(coef) && counts_successes) {
    change <- bias_correction(glm, state, linear, sample)
    coef <- coef + change
    glm$offset <- glm$offset + drop(columns %*% coef)
    moved <- linear + drop(state$within %*% solve(state$transform, change, tol = 0))
    linear <- finish_glm(glm, problem, columns[, 0, drop = FALSE], moved, numeric())$linear
    state <- at_information(glm, problem, columns, linear)
    sums$corrected <- 1
  }
  state[c("coef", "sums", "kept", "columns")] <- list(coef, sums, found$kept, colnames(design))
  c(state, list(sample = sample, linear = linear, link = glm$link))
}

# The last step has the observed information. fixest's fenegbin keeps that, and a logit's is the expected.
keeps_last_step <- function(glm) glm$link == "logit" || glm$family == "negative_binomial"

drop_stuck_groups <- function(sample, family) {
  reason <- if (family == "binomial") "whose outcome never changes" else "with only zero outcomes"
  repeat {
    before <- length(sample$rows)
    for (grouping in sample$model$fixed_effects) {
      groups <- sample_groups(sample, grouping)
      outcome <- glm_response(sample)$outcome
      stuck <- tabulate(groups * (outcome > 0), max(groups)) == 0L
      if (family == "binomial") stuck <- stuck | tabulate(groups * (outcome < 1), max(groups)) == 0L
      if (any(stuck)) sample <- drop_rows(sample, stuck[groups], paste("in a fixed effect", reason))
    }
    sample <- drop_singletons(sample)
    if (length(sample$rows) == before) {
      return(sample)
    }
  }
}

# NULL if it fails.
glm_by_fixest <- function(glm, problem, columns) {
  if (glm$family != "negative_binomial") {
    return(attempt_feglm(problem, glm$outcome, columns, glm_family(glm$family, glm$link), glm$weights, glm$offset))
  }
  regressors <- named_columns(columns, "b")
  frame <- list2DF(c(list(y = glm$outcome), regressors, problem$effects))
  arguments <- list(
    fml = reformulate(c("1", names(regressors)), "y", intercept = length(problem$effects) > 0), data = quote(frame),
    offset = quote(glm$offset), vcov = "iid", fixef.rm = "none", nthreads = problem$threads, notes = FALSE, warn = FALSE
  )
  if (length(problem$effects)) arguments$fixef <- names(problem$effects)
  fit <- attempt_fixest("fenegbin", arguments)
  if (length(fit)) {
    list(
      convStatus = fit$convStatus, coefficients = head(fit$coefficients, -1), theta = fit$theta,
      linear.predictors = log(fit$fitted.values)
    )
  }
}

# The linear predictor and size to start from.
glm_start <- function(glm, problem, fit) {
  linear <- fit$linear.predictors
  centre <- weighted.mean(glm$outcome, glm$weights)
  plain <- make.link(glm$link)$linkfun((glm$outcome + centre) / 2)
  if (glm$link == "inverse") plain <- 1 / centre + glm$offset - min(glm$offset)
  # Under separation it can fail or run off, and the steps that follow then start afresh to name the cause.
  is_sound <- isTRUE(fit$convStatus) && switch(glm$link,
    inverse = all(linear > 0),
    max(abs(linear - plain)) < if (glm$link == "probit") 6 else 15
  )
  if (isTRUE(is_sound)) {
    glm$size <- min(or_else(unname(fit$theta), 1), 100 * centre)
    # Under the inverse link, no step is short in itself.
    if (glm$link != "inverse") {
      slopes <- row_slopes(glm, linear)
      curvature <- pmax(slopes$observed, 1e-4 * abs(slopes$score))
      problem$weights <- glm$weights * curvature
      linear <- linear + step_in_effects(problem, slopes$score / curvature)
    }
    list(linear = linear, size = glm$size, is_fitted = TRUE)
  } else {
    list(linear = plain, size = 1, is_fitted = FALSE)
  }
}

# fixest stops on the deviance, with weights one step old. Newton steps finish the job, and expose separation: a
# step that moves only outcomes at the edge of their range, and all outwards, can be taken for ever.
finish_glm <- function(glm, problem, columns, linear, scales, is_fitted = FALSE) {
  sides <- (glm$family == "binomial" & glm$outcome == 1) - (glm$outcome == 0)
  height <- function(linear) sum(glm$weights * row_loglik(glm, linear))
  fitter <- if (keeps_last_step(glm)) fit_fixest else fit_directly
  was_escaping <- FALSE
  for (iteration in 1:300) {
    resized <- 0
    if (glm$family == "negative_binomial" && (is_fitted || iteration > 1)) {
      means <- exp(bounded_linear(glm, linear))
      typical <- sum(glm$weights * means^2) / sum(glm$weights * means)
      size <- next_size(glm, means)
      if (size > glm$size && size > 1000 * typical) {
        refuse(
          "EstimationError", glm$name, " varies no more than a Poisson count about its fitted means, ",
          "so the negative binomial's size is infinite. Use fepois."
        )
      }
      resized <- abs(log(size / glm$size)) * typical / (size + typical)
      glm$size <- size
    }
    slopes <- row_slopes(glm, linear)
    # Under the inverse link the predictor has units, and must stay above zero.
    unit <- if (glm$link == "inverse") linear else 1
    # A row that the fit gets very wrong would otherwise lose its step to rounding.
    curvature <- pmax(slopes$observed, 1e-4 / unit * abs(slopes$score))
    problem$weights <- glm$weights * curvature
    state <- least_squares(problem, linear - glm$offset + slopes$score / curvature, columns, fitter)
    if (length(state$kept) < ncol(columns)) refuse_separated(glm, setdiff(colnames(columns), state$columns[state$kept]))
    step <- slopes$score / curvature - state$residuals
    outwards <- sides * step > 0.01
    is_escaping <- any(outwards) && all(outwards | abs(step) < 1e-6)
    if (is_escaping && was_escaping) {
      moves <- abs(state$coef - earlier) * scales
      if (max(moves, 0) > 1e-4) refuse_separated(glm, colnames(columns)[moves > 0.2 * max(moves)])
      return(list(separated = outwards))
    }
    if ((is_fitted || iteration > 1) && max(abs(step / unit), resized) < 1e-8) {
      return(list(state = state, linear = linear + step, size = glm$size, separated = FALSE))
    }
    # The first step is whole, since the plain start is no point of the model.
    if ((iteration > 1 || glm$link == "inverse") && max(abs(step / unit)) > 0.5) {
      before <- height(linear)
      while (max(abs(step / unit)) > 0.5 && height(linear + step) < before - 1e-12 * abs(before)) step <- step / 2
    }
    linear <- linear + step
    was_escaping <- is_escaping
    earlier <- state$coef
  }
  refuse("EstimationError", "The fit did not converge in 300 steps. Look for extreme values.")
}

at_information <- function(glm, problem, columns, linear) {
  slopes <- row_slopes(glm, linear)
  problem$weights <- glm$weights * slopes$expected
  least_squares(problem, slopes$score / slopes$expected, columns)
}

refuse_separated <- function(glm, terms) {
  refuse(
    "EstimationError", "There is separation in ", toString(sprintf("'%s'", terms)), ": it predicts ", glm$name,
    " perfectly in some rows, so no finite estimate exists. Remove the term or those rows, or merge rare levels."
  )
}

feglm_values <- function(state) {
  response <- glm_response(state$sample)
  fitted <- switch(state$link,
    log = exp(state$linear),
    inverse = 1 / state$linear,
    binomial_chances(state, state$linear)$success
  )
  effects <- list()
  if (length(state$effects)) {
    design <- design_matrix(state$sample, state$sample$model$regressors, spans_constant(state$effects))
    explained <- drop(design[, state$kept, drop = FALSE] %*% state$coef)
    effects <- split_into_effects(state, state$linear - explained - response$offset)
  }
  list(fitted = fitted, residuals = response$outcome - fitted, effects = effects)
}
