# Generalised estimating equations, by geepack.

# `start` is NULL, or the columns, coef, alpha and scale to begin at. geepack iterates until its own steps vanish.
fit_gee <- function(model, request, start, limits) {
  need_package("geepack")
  check_choice("family", request$family, c("gaussian", "binomial", "poisson", "gamma"))
  sample <- drop_levels_without_events(glm_sample(model, request$family, whole = FALSE), request$family)
  layout <- gee_layout(sample, request$corstr, limits)
  problem <- glm_problem(sample, request$family, layout$order)
  family <- glm_family(request$family, request$link)
  usable <- identical(unlist(start$columns), problem$columns[problem$kept])
  start_coef <- if (usable) drop(backsolve(problem$transform, start$coef))
  pooled <- gee_pooled(problem, family, start_coef)
  if (request$corstr == "unstructured") {
    # What is no correlation at the independence fit is not worth iterating on.
    refuse_indefinite(layout, pair_correlations(problem, layout, pooled, request$period_scales))
    if (!request$period_scales) layout$zcor <- pair_design(layout, limits)
  }
  if (request$period_scales) {
    fit <- fit_with_period_scales(problem, layout, family, if (usable) gee_rows(problem, family, start_coef) else pooled)
  } else {
    fit <- if (usable) run_geese(problem, layout, family, gee_rows(problem, family, start_coef), start$alpha)
    if (is.null(fit$coef)) fit <- run_geese(problem, layout, family, pooled, NULL)
  }
  if (is.null(fit)) refuse_unsettled_gee()
  refuse_indefinite(layout, fit$alpha)
  rows <- gee_rows(problem, family, fit$coef)
  scaled <- problem$basis * rows$slopes
  one_cluster <- identified_by_one(problem$basis / sqrt(nrow(scaled)), problem$transform, layout$clusters)
  effective <- effective_number(scaled %*% solve(crossprod(scaled), t(problem$transform)), layout$clusters)
  is_slope <- problem$columns[problem$kept] != "(Intercept)" | length(effective) == 1
  moves <- is.null(request$vcov) && any(effective[setdiff(which(is_slope), one_cluster)] < limits$few_clusters)
  kind <- or_else(request$vcov, if (moves) "bias-corrected" else "robust")
  covariance <- or_else(fit[[kind]], mancl_derouen(problem, layout, rows, fit$alpha))
  list(
    design = describe_design(problem, "geepack"),
    coef = drop(problem$transform %*% fit$coef),
    vcov = between_bread(problem$transform, covariance),
    model_variances = rowSums((problem$transform %*% fit$model) * problem$transform) * mean(problem$weights),
    alpha = fit$alpha,
    scale = fit$scale,
    n_clusters = length(layout$sizes),
    one_cluster = one_cluster,
    effective_clusters = effective,
    robust_variances = if (moves) diag(between_bread(problem$transform, fit$robust)),
    largest_cluster = max(layout$sizes),
    quasi_likelihood = sum(problem$weights * quasi_likelihood(request$family, problem$outcome, rows$means)),
    cic = sum(crossprod(problem$basis * pooled$slopes) / pooled$scale * fit$robust)
  )
}

refuse_indefinite <- function(layout, alpha) {
  if (min(gee_spectrum(layout, alpha)) < 1e-8) {
    refuse(
      "EstimationError", "The estimated ", layout$corstr,
      " correlation is not positive definite, so it is no correlation. Choose a simpler corstr."
    )
  }
}

refuse_unsettled_gee <- function() {
  refuse("EstimationError", "The GEE did not converge. Choose a simpler corstr, or look for extreme values.")
}

# Weighted Pearson residuals and the slopes of the means on that scale.
gee_rows <- function(problem, family, coef) {
  linear <- drop(problem$basis %*% coef) + problem$offset
  means <- family$linkinv(linear)
  factors <- suppressWarnings(sqrt(problem$weights / family$variance(means)))
  residuals <- (problem$outcome - means) * factors
  list(
    coef = coef, means = means, slopes = family$mu.eta(linear) * factors, residuals = residuals,
    scale = sum(residuals^2) / sum(problem$weights),
    # Rounding leaves errors of this many standard errors.
    noise = 1e-15 * sqrt(length(means) * sum((means * factors)^2) / sum(residuals^2))
  )
}

# The independence fit. glm.fit stops on the deviance, which leaves the coefficients short of what QIC needs.
gee_pooled <- function(problem, family, start) {
  attempt <- function(from) tryCatch(pooled_glm(problem, family, from, tolerance = 1e-3), error = function(condition) NULL)
  coef <- or_else(if (length(start)) attempt(start), attempt(NULL))
  if (is.null(coef)) {
    # Under an identity link, or the binomial's log, only a constant mean is sure to be in range.
    constant <- family$linkfun(weighted.mean(problem$outcome, problem$weights)) - problem$offset
    level <- colMeans(problem$basis * constant)
    coef <- tryCatch(pooled_glm(problem, family, level), error = function(condition) refuse_unsettled_gee())
  }
  damping <- 1
  before <- Inf
  for (iteration in 1:1000) {
    rows <- gee_rows(problem, family, coef)
    if (!is.finite(rows$scale)) break
    if (rows$noise > 1e-4) {
      refuse("EstimationError", "The regressors fit the outcome perfectly, so there are no errors to estimate.")
    }
    scaled <- problem$basis * rows$slopes
    score <- drop(crossprod(scaled, rows$residuals))
    step <- tryCatch(solve(crossprod(scaled), score), error = function(condition) refuse_unsettled_gee())
    size <- sqrt(abs(sum(step * score)) / mean(rows$residuals^2))
    if (size < max(1e-8, rows$noise)) {
      return(rows)
    }
    if (size > 0.9 * before) damping <- max(damping / 2, 0.1)
    before <- size
    coef <- coef + damping * step
  }
  refuse_unsettled_gee()
}

# Where plain steps from these `rows` settle, with the correlation there, or NULL. They cost a fraction of geepack's,
# which then has little to do but confirm them.
approach_gee <- function(problem, layout, family, rows) {
  if (layout$corstr == "independence") {
    return(list(rows = rows, alpha = numeric()))
  }
  if (layout$corstr != "exchangeable") layout$patterns <- rows_by_pattern(layout)
  # The AR(1) correlation is found to two digits only.
  near <- if (layout$corstr == "ar1") 0.01 else 3e-9
  sizes <- c(Inf, Inf, Inf)
  for (iteration in 1:100) {
    alpha <- moment_alpha(problem, layout, rows)
    if (!isTRUE(min(gee_spectrum(layout, alpha)) > 1e-4)) break
    scoring <- scoring_step(problem, layout, rows, alpha)
    if (!isTRUE(scoring$size < sizes[iteration])) break
    if (scoring$size < max(near, rows$noise)) {
      return(list(rows = rows, alpha = alpha))
    }
    sizes <- c(sizes, scoring$size)
    rows <- gee_rows(problem, family, rows$coef + scoring$step)
    if (!is.finite(rows$scale) || !family$validmu(rows$means)) break
  }
  NULL
}

# A step of Fisher scoring under that correlation, and its size in standard errors.
scoring_step <- function(problem, layout, rows, alpha) {
  scaled <- problem$basis * rows$slopes
  solved <- solve_working(layout, alpha, scaled)
  score <- drop(crossprod(solved, rows$residuals))
  step <- solve(crossprod(solved, scaled), score)
  list(step = step, size = sqrt(abs(sum(step * score)) / mean(rows$residuals^2)))
}

# NULL where geepack does not converge from these `rows`. Once its numbers overflow, or its correlation is
# singular, geepack loops for ever. So it takes one iteration at a time unless it starts near a solution, although
# each call ends with a covariance that costs ten iterations.
run_geese <- function(problem, layout, family, rows, alpha) {
  near <- if (is.null(alpha)) tryCatch(approach_gee(problem, layout, family, rows), error = function(condition) NULL)
  if (length(near)) {
    rows <- near$rows
    alpha <- near$alpha
  } else if (is.null(alpha) || length(alpha) != length(layout$estimated)) {
    alpha <- first_alpha(layout, sqrt(problem$weights / rows$scale) * rows$residuals, problem$weights)
  }
  first_scale <- rows$scale
  # With hundreds of correlations an iteration takes seconds, and a fit that never settles would take an hour.
  # A fit that the Python engine has solved starts at the solution, and needs one or two.
  affordable <- 5e9 / (length(layout$zcor) * as.double(length(layout$estimated)))
  iterations <- min(300, max(3, affordable))
  at_once <- if (length(near)) min(30, floor(iterations)) else 1
  for (iteration in seq_len(iterations - at_once + 1)) {
    in_range <- abs(log(rows$scale / first_scale)) < 20 && all(abs(alpha[layout$estimated]) < 1e4)
    if (!isTRUE(in_range && family$validmu(rows$means))) break
    if (min(abs(gee_spectrum(layout, alpha))) < 1e-8) {
      return(list(alpha = alpha))
    }
    fit <- geese_steps(problem, layout, family, rows, alpha, if (iteration == 1) at_once else 1)
    if (!all(is.finite(fit$coef))) break
    if (fit$settled) {
      return(fit)
    }
    rows <- gee_rows(problem, family, fit$coef)
    alpha <- fit$alpha
  }
  NULL
}

geese_steps <- function(problem, layout, family, rows, alpha, at_most) {
  # geepack stops on absolute steps, so coefficients are put in standard errors and the scale on its log.
  unit <- sqrt(mean(rows$residuals^2) / sum(rows$slopes^2))
  estimated <- layout$estimated
  family$family <- sub("quasi", "", family$family)
  named <- function(matrix) if (length(matrix)) `colnames<-`(matrix, seq_len(ncol(matrix)))
  fit <- geepack::geese.fit(
    named(problem$basis * unit), problem$outcome, layout$clusters,
    offset = problem$offset, weights = problem$weights, zcor = named(layout$zcor),
    # Under a design of our own, geepack takes waves as positions within the cluster, and crashes on others.
    waves = if (layout$corstr == "ar1") layout$waves else sequence(layout$sizes),
    b = rows$coef / unit, alpha = alpha[estimated], gm = log(rows$scale), sca.link = "log", family = family,
    corstr = switch(layout$corstr, unstructured = "userdefined", layout$corstr),
    control = geepack::geese.control(epsilon = max(2e-8, 10 * rows$noise), maxit = at_most)
  )
  stopifnot(identical(as.integer(fit$clusz), layout$sizes))
  list(
    settled = fit$error == 0 && all(is.finite(c(fit$alpha, fit$vbeta))),
    coef = unname(fit$beta) * unit, robust = fit$vbeta * unit^2, model = fit$vbeta.naiv * unit^2,
    alpha = replace(rep(NaN, length(estimated)), estimated, fit$alpha), scale = exp(unname(fit$gamma))
  )
}

# Mancl and DeRouen (2001): each cluster's score, through the information of all the other clusters.
mancl_derouen <- function(problem, layout, rows, alpha) {
  scaled <- problem$basis * rows$slopes
  members <- split(seq_along(layout$clusters), layout$clusters)
  solved <- solve_working(layout, alpha, scaled)
  whiten <- backsolve(chol(crossprod(scaled, solved)), diag(ncol(scaled)))
  scaled <- scaled %*% whiten
  solved <- solved %*% whiten
  changes <- vapply(members, function(at) {
    own <- crossprod(scaled[at, , drop = FALSE], solved[at, , drop = FALSE])
    score <- crossprod(solved[at, , drop = FALSE], rows$residuals[at])
    if (sum(diag(own)) <= 0.99) {
      return(drop(solve(diag(ncol(own)) - own, score)))
    }
    # Along a direction that one cluster alone identifies, its score is zero and stays so.
    rest <- eigen(diag(ncol(own)) - own, symmetric = TRUE)
    drop(rest$vectors %*% (crossprod(rest$vectors, score) / ifelse(rest$values > 1e-8, rest$values, Inf)))
  }, numeric(ncol(scaled)))
  score_sandwich(t(matrix(changes, ncol(scaled))), whiten)
}

quasi_likelihood <- function(family, outcome, means) {
  switch(family,
    gaussian = -(outcome - means)^2 / 2,
    binomial = outcome * qlogis(means) + log1p(-means),
    poisson = outcome * log(means) - means,
    gamma = -outcome / means - log(means)
  )
}
