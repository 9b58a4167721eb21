# Poisson regression with fixed effects through fixest, with separation found and named.

poisson_state <- function(sample, estimator) {
  model <- sample$model
  name <- variable_name(model$response)
  outcome <- sample_values(sample, model$response)
  if (min(outcome) < 0 || max(outcome) == 0) {
    refuse("DataError", "A Poisson outcome is never negative and not always zero, unlike ", name, ".")
  }
  sample <- drop_uninformative(sample)
  design <- design_matrix(sample, model$regressors, length(model$fixed_effects) > 0)
  rows <- sample$rows
  estimable <- NULL
  repeat {
    state <- fit_poisson(sample, design[match(sample$rows, rows), , drop = FALSE])
    if (is.null(estimable)) estimable <- state$estimable
    lost <- setdiff(estimable, state$kept)
    if (length(lost)) {
      refuse(
        "EstimationError", "There is separation in ", toString(sprintf("'%s'", colnames(design)[lost])),
        ": it picks out rows where ", name, " is always zero, so its coefficient is infinite. ",
        "Remove the term or those rows."
      )
    }
    if (!any(state$separated)) {
      return(c(state, list(sample = sample)))
    }
    sample <- drop_uninformative(drop_rows(sample, state$separated, "separated by the fixed effects"))
  }
}

drop_uninformative <- function(sample) {
  repeat {
    before <- length(sample$rows)
    for (grouping in sample$model$fixed_effects) {
      groups <- sample_groups(sample, grouping)
      positive <- tabulate(groups[sample_values(sample, sample$model$response) > 0], max(groups))
      sample <- drop_rows(sample, (positive == 0L)[groups], "in a fixed effect with only zero outcomes")
    }
    sample <- drop_singletons(sample)
    if (length(sample$rows) == before) {
      return(sample)
    }
  }
}

fit_poisson <- function(sample, design) {
  outcome <- sample_values(sample, sample$model$response)
  prior <- or_else(sample_weights(sample), rep(1, length(outcome)))
  offset <- or_else(sample_offset(sample), numeric(length(outcome)))
  refuse_constant(outcome * exp(-offset))
  average <- weighted.mean(outcome, prior)
  problem <- list(
    effects = sample_effects(sample), weights = prior * (outcome + average) / 2, threads = usable_threads(sample$model),
    intercept = "(Intercept)" %in% colnames(design)
  )
  found <- find_basis(problem, design)
  linear <- start_from_fixest(problem, outcome, found$basis, prior, offset)

  # fixest stops on the deviance, with weights one step old. Newton steps finish the job, and expose
  # separation: a step that lowers only zero outcomes' means, and moves no other row, can be taken for ever.
  for (iteration in 1:100) {
    means <- exp(pmax(linear, -300))
    working <- (outcome - means) / means
    problem$weights <- prior * means
    state <- least_squares(problem, linear - offset + working, design[, found$kept, drop = FALSE])
    step <- working - state$residuals
    falling <- outcome == 0 & step < -0.01
    settled <- max(abs(step[!falling])) < if (any(falling)) 1e-6 else 1e-8
    if (settled || length(state$kept) < length(found$kept)) break
    if (iteration == 100) refuse("EstimationError", "The Poisson fit did not converge. Look for extreme values.")
    linear <- linear + step / max(1, max(step) / 3)
  }
  loglik <- function(means) sum(prior * (ifelse(outcome > 0, outcome * log(means), 0) - means - lgamma(outcome + 1)))
  state$sums <- list(
    loglik = loglik(means),
    null_loglik = loglik(exp(offset) * sum(prior * outcome) / sum(prior * exp(offset))),
    deviance = sum(poisson()$dev.resids(outcome, means, prior))
  )
  state$kept <- found$kept[state$kept]
  state$columns <- colnames(design)
  c(state, list(means = means, separated = falling, estimable = found$kept))
}

start_from_fixest <- function(problem, outcome, basis, prior, offset) {
  # Its stopping rule is partly absolute, so the outcome is given a mean of one.
  average <- weighted.mean(outcome, prior)
  arguments <- list(
    y = quote(outcome / average), family = "poisson", offset = quote(offset - log(average)),
    weights = quote(prior / mean(prior)), vcov = "iid", fixef.rm = "none", fixef.tol = 1e-8, glm.tol = 1e-8,
    glm.iter = 100, nthreads = problem$threads, notes = FALSE, warn = FALSE
  )
  if (ncol(basis)) arguments$X <- quote(basis)
  # It takes no slopes, which the steps that follow then bring in.
  effects <- problem$effects[!is_slope(problem$effects)]
  if (length(effects)) arguments$fixef_df <- quote(list2DF(effects))
  fit <- tryCatch(suppressWarnings(call_fixest("feglm.fit", arguments)), error = function(condition) NULL)
  # Under separation it can fail or run off, and the steps that follow then start afresh to name the cause.
  if (isTRUE(fit$convStatus) && isTRUE(min(fit$linear.predictors[outcome == 0], 0) > -10)) {
    fit$linear.predictors + log(average)
  } else {
    log((outcome + average) / 2)
  }
}
