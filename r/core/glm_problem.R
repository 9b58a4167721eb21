# What GEE, mixed models and the lasso share: a checked outcome and a well-conditioned basis of the regressors.

# The rows to fit, once the outcome suits the family. `whole` demands counts, as a likelihood does.
glm_sample <- function(model, family, whole) {
  sample <- settle_sample(model)
  for (variable in if (family != "gaussian") c(model$response, model$failures)) {
    need <- unmet_need(sample_values(sample, variable), family, whole, has_trials = length(model$failures) > 0)
    if (length(need)) {
      refuse(
        "DataError", "In the ", family, " family ", variable_name(variable), " must be ", need,
        ". Recode it, or choose another family."
      )
    }
  }
  if (length(model$failures)) sample <- drop_rows(sample, glm_response(sample)$weights == 0, "no trials")
  outcome <- glm_response(sample)$outcome
  has_information <- length(model$offsets) && family != "binomial" && outcome[1] != 0
  if (all(outcome == outcome[1]) && !has_information) {
    refuse(
      "DataError", "The outcome ", variable_name(model$response),
      " is the same in every row, so there is nothing to explain."
    )
  }
  sample
}

# Drops a factor's levels whose outcomes all lie at one end of the range, unless just one level would stay.
drop_levels_without_events <- function(sample, family) {
  terms <- sample$model$regressors$terms
  before <- length(sample$rows)
  for (position in if (!family %in% c("gaussian", "gamma")) unlist(terms[lengths(terms) == 1])) {
    variable <- sample$model$variables[[position]]
    if (!variable$coded || length(variable$by) || (variable$indicators && length(variable$references))) next
    levels <- sample_groups(sample, position)
    sides <- outcome_sides(glm_response(sample)$outcome, family)
    never_varies <- abs(rowsum(sides, levels)[, 1]) == tabulate(levels)
    if (sum(!never_varies) > 1) {
      reason <- paste("in a level of", variable_name(position), "whose outcome never varies")
      sample <- drop_rows(sample, never_varies[levels], reason)
    }
  }
  if (length(sample$rows) < before) drop_levels_without_events(sample, family) else sample
}

outcome_sides <- function(outcome, family) {
  (family == "binomial" & outcome == 1) - (outcome == 0)
}

unmet_need <- function(values, family, whole, has_trials) {
  invalid <- any(values < 0) || (whole && any(values != round(values)))
  if (family == "binomial" && !has_trials && (invalid || any(values > 1))) {
    paste0(if (whole) "0 or 1" else "from 0 to 1", ", or written as cbind(successes, failures)")
  } else if (family == "gamma" && any(values <= 0)) {
    "above zero"
  } else if (invalid) {
    if (whole) "whole numbers from zero up" else "zero or more"
  }
}

# With trials, the outcome is a share and the weights count them.
glm_response <- function(sample) {
  outcome <- sample_values(sample, sample$model$response)
  weights <- or_else(sample_weights(sample), rep(1, length(outcome)))
  if (length(sample$model$failures)) {
    trials <- outcome + sample_values(sample, sample$model$failures)
    outcome <- outcome / trials
    weights <- weights * trials
  }
  list(outcome = outcome, weights = weights, offset = or_else(sample_offset(sample), numeric(length(outcome))))
}

glm_family <- function(family, link) {
  check_choice("link", link, c("identity", "log", "logit", "probit", "cloglog", "inverse"))
  list(gaussian = gaussian, binomial = quasibinomial, poisson = quasipoisson, gamma = Gamma)[[family]](link)
}

# Orthogonal columns with a mean square of one: basis = design[, kept] %*% transform.
standard_basis <- function(design) {
  has_intercept <- identical(colnames(design)[1], "(Intercept)")
  means <- if (has_intercept) c(0, colMeans(design)[-1]) else numeric(ncol(design))
  centred <- design - rep.int(means, rep.int(nrow(design), ncol(design)))
  gram <- unname(crossprod(centred))
  net <- list(gram = gram, squares = diag(gram), whole = diag(gram) + nrow(design) * means^2, scales = 1)
  found <- if (ncol(design)) clearly_independent(net, seq_len(ncol(design)), NULL)
  if (is.null(found)) found <- independent_columns(centred, negligible_norms(design, centred = has_intercept))
  transform <- found$transform * sqrt(nrow(design))
  basis <- centred[, found$kept, drop = FALSE] %*% transform
  if (has_intercept) transform[1, ] <- transform[1, ] - means[found$kept] %*% transform
  list(basis = basis, transform = transform, columns = colnames(design), kept = found$kept)
}

# The rows come in the given order of the sample's.
glm_problem <- function(sample, family, order = seq_along(sample$rows)) {
  design <- design_matrix(sample, sample$model$regressors)[order, , drop = FALSE]
  problem <- c(standard_basis(design), lapply(glm_response(sample), `[`, order), list(sample = sample))
  if (!length(problem$kept) || length(problem$kept) >= nrow(design)) {
    refuse(
      "EstimationError", "The model has ", length(problem$kept), " coefficients for ", nrow(design),
      " rows. It needs at least one, and more rows."
    )
  }
  if (!family %in% c("gaussian", "gamma")) {
    refuse_separation(problem, design, outcome_sides(problem$outcome, family))
  }
  problem
}

# The fit without correlation or random effects. `start` is on the basis.
pooled_glm <- function(problem, family, start = NULL, tolerance = 1e-10) {
  inside <- if (family$link == "identity") problem$outcome else pmax(problem$outcome, 0)
  means <- if (is.null(start)) (inside + weighted.mean(inside, problem$weights)) / 2
  # Its warnings are about single steps, and callers test the result for themselves.
  suppressWarnings(glm.fit(
    problem$basis, problem$outcome, problem$weights,
    start = start, mustart = or_else(means, inside + 0.5 * (inside == 0) - 0.5 * (inside == 1)),
    offset = problem$offset, family = family, intercept = FALSE, control = list(epsilon = tolerance, maxit = 100)
  ))$coefficients
}

describe_design <- function(problem, package) {
  list(
    sample = describe_sample(problem$sample),
    columns = as.character(problem$columns[problem$kept]),
    collinear = as.character(problem$columns[-problem$kept]),
    versions = versions_of(package)
  )
}
