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
  estimable <- NULL
  repeat {
    state <- fit_poisson(sample, design)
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
    rows <- sample$rows
    sample <- drop_uninformative(drop_rows(sample, state$separated, "separated by the fixed effects"))
    design <- design[match(sample$rows, rows), , drop = FALSE]
  }
}

drop_uninformative <- function(sample) {
  repeat {
    before <- length(sample$rows)
    for (grouping in sample$model$fixed_effects) {
      groups <- sample_groups(sample, grouping)
      positive <- tabulate(groups[sample_values(sample, sample$model$response) > 0], max(groups))
      if (all(positive > 0L)) next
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
  # fixest's stopping rule is partly absolute, so the outcome is given a mean near one.
  unit <- if (average > 0.25 && average < 16) 1 else average
  found <- fit_estimable(problem, design, function(columns) {
    attempt_feglm(problem, outcome / unit, columns, "poisson", prior, offset - log(unit))
  })
  columns <- kept_columns(design, found$kept)
  # Under separation it can fail or run off, and the steps that follow then start afresh to name the cause.
  linear <- found$fit$linear.predictors + log(unit)
  if (isTRUE(found$fit$convStatus) && isTRUE(min(linear[outcome == 0], Inf) > log(average) - 10)) {
    means <- exp(linear)
    problem$weights <- prior * means
    linear <- linear + step_in_effects(problem, outcome / means - 1)
  } else {
    linear <- log((outcome + average) / 2)
  }

  # fixest stops on the deviance, with weights one step old. Newton steps finish the job, and expose
  # separation: a step that lowers only zero outcomes' means, and moves no other row, can be taken for ever.
  for (iteration in 1:100) {
    means <- exp(pmax(linear, -300))
    working <- (outcome - means) / means
    problem$weights <- prior * means
    state <- least_squares(problem, linear - offset + working, columns)
    step <- working - state$residuals
    falling <- outcome == 0 & step < -0.01
    settled <- max(abs(step[!falling])) < if (any(falling)) 1e-6 else 1e-8
    if (settled || length(state$kept) < length(found$kept)) break
    if (iteration == 100) refuse("EstimationError", "The Poisson fit did not converge. Look for extreme values.")
    linear <- linear + step / max(1, max(step) / 3)
  }
  positive <- which(outcome > 0)
  counts <- outcome[positive]
  weighted <- prior[positive] * counts
  constant <- sum(prior[positive] * lgamma(counts + 1))
  loglik <- function(means) sum(weighted * log(means[positive])) - sum(prior * means) - constant
  state$sums <- list(
    loglik = loglik(means),
    null_loglik = loglik(exp(offset) * (sum(weighted) / sum(prior * exp(offset)))),
    deviance = 2 * (sum(weighted * log(counts / means[positive])) - sum(prior * (outcome - means)))
  )
  state$kept <- found$kept[state$kept]
  state$columns <- colnames(design)
  c(state, list(means = means, separated = falling, estimable = found$kept))
}
