# Mixed models: the optimum of lme4's likelihood, on standardised columns.
#
# A point is a list of `coef` (on the basis; none for the Gaussian family, where lme4 profiles them out),
# `factors` (lower triangles, one for each term) and `log_size` (none outside the negative binomial).

# `start` is NULL, or the columns, coef, factors and size to begin at. Without one, or where it leads nowhere, R
# begins at lme4's own fit.
fit_mixed <- function(model, request, start, limits) {
  # Whether the default is clustered is settled while R fits, so that fit is kept for a second request.
  likelihood <- request[names(request) != "vcov"]
  is_kept <- is.null(start) && identical(model$mixed$likelihood, likelihood)
  fit <- if (is_kept) model$mixed else search_mixed(model, request, start, limits)
  model$mixed <- if (is.null(start) && request$vcov == "auto") modifyList(fit, list(likelihood = likelihood))
  if (request$vcov == "cluster") with_clusters(fit$estimate, fit$problem, fit$terms, request, fit$found) else fit$estimate
}

search_mixed <- function(model, request, start, limits) {
  need_package("lme4")
  if (request$df == "kenward-roger") need_package("pbkrtest")
  check_choice("family", request$family, c("gaussian", "binomial", "poisson", "negative_binomial"))
  has_shares <- request$family == "binomial" && length(model$weights) > 0
  sample <- drop_levels_without_events(glm_sample(model, request$family, whole = !has_shares), request$family)
  terms <- mixed_terms(sample, limits)
  problem <- glm_problem(sample, request$family)
  if (has_shares) problem <- with_whole_successes(problem)
  # Otherwise the weights' units would set the size of every relative variance.
  if (request$family == "gaussian") problem$weights <- problem$weights / mean(problem$weights)
  refuse_unidentified_terms(terms, problem, request$family)
  # Warnings come from trial points that the search then rejects. Only its end is judged.
  solve_from <- function(point, fit = NULL) suppressWarnings(solve_mixed(problem, terms, request, point, limits, fit))
  or_null <- function(attempt) tryCatch(attempt, error = function(condition) NULL)
  point <- given_point(start, problem, terms, request$family)
  found <- if (length(point)) or_null(solve_from(point))
  unaided <- -Inf
  if (is.null(found)) {
    own <- or_null(suppressWarnings(lme4_fit(problem, terms, request)))
    found <- if (length(own)) or_null(solve_from(lme4_point(own, terms), own))
    if (length(found)) unaided <- -if (request$family == "gaussian") found$first_value else found$value
  }
  if (is.null(found)) {
    found <- tryCatch(solve_from(pooled_point(problem, terms, request$family, request$link)), error = explain_lme4_failure)
  }
  if (is.null(found)) {
    refuse(
      "EstimationError", "The mixed model did not converge. Simplify the random effects, and check that the ",
      "outcome varies within groups beyond what the regressors explain."
    )
  }
  estimate <- c(describe_mixed(problem, terms, request, found, limits), list(unaided_loglik = unaided))
  list(estimate = estimate, problem = problem, terms = terms, found = found)
}

with_whole_successes <- function(problem) {
  successes <- problem$outcome * problem$weights
  if (any(problem$weights %% 1 != 0) || max(abs(successes - round(successes))) > 1e-3) {
    refuse(
      "DataError", "In the binomial family, weights are trials, so they and the outcome times them must be whole ",
      "numbers. Write rounded shares as cbind(successes, failures), and for other weights use gee."
    )
  }
  modifyList(problem, list(outcome = round(successes) / problem$weights))
}

explain_lme4_failure <- function(condition) {
  if (inherits(condition, "refusal")) stop(condition)
  refuse(
    "EstimationError", "The mixed model did not converge, since lme4 failed on it (", conditionMessage(condition),
    "). That happens where random effects drive fitted means to the edge of their range. Simplify them or, for ",
    "overdispersed counts, use family='negative_binomial'."
  )
}

mixed_terms <- function(sample, limits) {
  designs <- lapply(sample$model$random_effects, function(block) design_matrix(sample, block$effects))
  if ((count <- sum(vapply(designs, ncol, 1L))) > limits$effects) {
    refuse(
      "LimitError", "Each row has ", count, " random effects, and the limit is ", limits$effects,
      ". Write a factor's effects as (1 | group:factor)."
    )
  }
  Map(function(block, design) {
    label <- paste(variable_name(block$grouping), collapse = ":")
    term <- c(standard_basis(design), list(design = design, label = label, groups = sample_groups(sample, block$grouping)))
    if (max(term$groups) < 2) {
      refuse("EstimationError", "A random effect needs two groups or more, and ", label, " has one. Remove the term.")
    }
    if (length(term$kept) < max(ncol(design), 1)) {
      refuse("EstimationError", "The random effects of ", label, " are constant or collinear. Remove one.")
    }
    # The factorisation may have turned a column over, and an intercept should be one.
    signs <- sign(diag(term$transform))
    term$basis <- sweep(term$basis, 2, signs, `*`)
    term$transform <- sweep(term$transform, 2, signs, `*`)
    term
  }, sample$model$random_effects, designs)
}

refuse_unidentified_terms <- function(terms, problem, family) {
  for (term in terms) {
    if (family == "gaussian" && max(term$groups) * ncol(term$basis) >= length(term$groups)) {
      refuse(
        "EstimationError", "There are no more rows than random effects of ", term$label,
        ", so those cannot be told from the residual. Remove or simplify the term."
      )
    }
    is_binary <- family == "binomial" && term$columns[1] == "(Intercept)"
    if (is_binary && all((rowsum(problem$outcome, term$groups) / tabulate(term$groups)) %in% 0:1)) {
      refuse(
        "EstimationError", "The outcome never varies within ", term$label,
        ", so its variance has no finite estimate. Remove the term."
      )
    }
  }
}

given_point <- function(start, problem, terms, family) {
  same_columns <- identical(unlist(start$columns), problem$columns[problem$kept])
  if (!same_columns || !identical(lapply(start$factors, dim), lapply(terms, function(term) dim(term$transform)))) {
    return(NULL)
  }
  list(
    coef = if (family != "gaussian") drop(backsolve(problem$transform, start$coef)),
    factors = Map(factor_on_basis, terms, start$factors), is_given = TRUE,
    log_size = if (family == "negative_binomial" && is.finite(start$size)) log(start$size)
  )
}

# lmer, or glmer with nAGQ = 0, from its own start. The random effects keep the user's columns, since that start
# depends on them. The negative binomial begins as Poisson.
lme4_fit <- function(problem, terms, request) {
  # lme4 writes into the vectors that it is given, so these are copies.
  frame <- lme4_frame(terms, problem$outcome + 0, "design")
  frame$known <- problem$offset + 0
  frame$x <- problem$basis
  trials <- problem$weights
  formula <- reformulate(c("0", "x", "offset(known)", sprintf("(%s)", lme4_bars(terms))), "y")
  # The basis has full rank, and the derivatives are taken later.
  unchecked <- list(calc.derivs = FALSE, check.rankX = "ignore", check.scaleX = "ignore")
  if (request$family == "gaussian") {
    control <- do.call(lme4::lmerControl, unchecked)
    lme4::lmer(formula, frame, request$reml, control, weights = trials, na.action = na.pass)
  } else {
    family <- if (request$family == "binomial") binomial(or_else(request$link, "logit")) else poisson()
    lme4::glmer(formula, frame, family, do.call(lme4::glmerControl, unchecked), nAGQ = 0, weights = trials)
  }
}

lme4_point <- function(fit, terms) {
  factors <- lme4::getME(fit, "Tlist")[match(paste0("g", seq_along(terms)), names(lme4::getME(fit, "cnms")))]
  list(coef = if (lme4::isGLMM(fit)) unname(lme4::fixef(fit)), factors = Map(factor_on_basis, terms, factors))
}

factor_on_basis <- function(term, factor) {
  lower_triangle(backsolve(term$transform, factor))
}

pooled_point <- function(problem, terms, family, link) {
  pooled <- if (family == "binomial") quasibinomial(or_else(link, "logit")) else quasipoisson()
  list(
    coef = if (family != "gaussian") unname(pooled_glm(problem, pooled)),
    factors = lapply(terms, function(term) diag(if (family == "gaussian") 1 else 0.5, ncol(term$basis)))
  )
}

# The optimum with its criterion, or NULL.
solve_mixed <- function(problem, terms, request, point, limits, fit) {
  if (request$family == "gaussian") {
    return(mixed_newton(lmer_criterion(problem, terms, request, fit), point))
  }
  criterion <- glmer_criterion(problem, terms, request)
  has_grid <- length(criterion$likelihood) > 0
  polish <- if (has_grid) grid_newton else function(criterion, from) mixed_newton(criterion, approach_optimum(criterion, from))
  if (request$family != "negative_binomial" || length(point$log_size)) {
    return(polish(criterion, point))
  }
  # The size is infinite, and the model is the Poisson one, unless a little overdispersion fits better.
  poisson <- glmer_criterion(problem, terms, modifyList(request, list(family = "poisson")))
  on_grid <- if (has_grid) grid_newton(poisson, point)
  point <- if (has_grid) or_else(on_grid$point, point) else approach_optimum(poisson, point)
  value_at <- function(log_size) criterion$evaluate(c(point, list(log_size = log_size)))$value
  value_or_inf <- function(log_size) tryCatch(value_at(log_size), error = function(condition) Inf)
  largest <- log(limits$size * max(1, mean(problem$outcome)))
  if (!(value_at(largest) < poisson$evaluate(point)$value)) {
    return(if (has_grid) on_grid else mixed_newton(poisson, point))
  }
  candidates <- seq(largest, -1, by = -2)
  polish(criterion, c(point, list(log_size = candidates[which.min(vapply(candidates, value_or_inf, 1))])))
}

describe_mixed <- function(problem, terms, request, found, limits) {
  point <- found$point
  point$factors <- lapply(point$factors, function(factor) sweep(factor, 2, apply(abs(factor), 2, max) >= 1e-6, `*`))
  at_optimum <- found$criterion$evaluate(point)
  state <- found$criterion$state(point)
  components <- Map(describe_component, terms, point$factors, state$modes, state$conditional, state$sigma, limits$singular)
  if (found$flat && !any(vapply(components, `[[`, TRUE, "singular"))) {
    refuse(
      "EstimationError", "The data do not identify the variances: the likelihood is flat in some direction. Look ",
      "for two terms with the same groups, a slope on what never varies within a group, or a group that is also ",
      "a regressor."
    )
  }
  variances <- Map(function(modes, covariances) covariances[c(diag(nrow(modes))) == 1, ], state$modes, state$conditional)
  effective <- sum(1 - unlist(variances))
  estimate <- list(
    design = describe_design(problem, c("lme4", if (request$df == "kenward-roger") "pbkrtest")),
    pearson_df = max(nrow(problem$basis) - ncol(problem$basis) - effective, 1),
    coef = drop(problem$transform %*% or_else(point$coef, state$coef)),
    vcov = problem$transform %*% or_else(state$covariance, found$covariance) %*% t(problem$transform),
    components = components, sigma = state$sigma, size = exp(or_else(point$log_size, Inf)), loglik = -at_optimum$value,
    pearson = state$pearson, nagq = request$nagq, iterations = found$iterations, last_step = found$last_step
  )
  if (request$family != "gaussian") {
    return(with_joint(estimate, problem, terms, found))
  }
  with_sensitivity(estimate, problem, terms, request, found, at_optimum$reported)
}

# On the standard normal scale, `modes` and their conditional `covariances` have a column for each group.
describe_component <- function(term, factor, modes, covariances, sigma, singular_below) {
  in_units <- term$transform %*% factor * sigma
  to_variances <- matrix(apply(in_units, 1, tcrossprod), ncol = nrow(in_units))
  list(
    keys = term$columns, factor = in_units, moments = crossprod(solve(term$transform, tol = 0)),
    modes = t(in_units %*% modes), mode_errors = sqrt(pmax(crossprod(covariances, to_variances), 0)),
    singular = min(svd(factor)$d) < singular_below
  )
}
