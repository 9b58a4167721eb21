# What a mixed model's tests need beyond the coefficients' covariance. `found` is the answer of mixed_newton().

# The lower triangles of the terms' covariances, row by row, in the user's units.
variances_at <- function(point, terms) {
  unlist(Map(function(term, factor) {
    covariance <- tcrossprod(term$transform %*% factor)
    covariance[upper.tri(covariance, diag = TRUE)]
  }, terms, point$factors))
}

# The derivatives of a function of a point, with a column for each of the optimiser's parameters.
derivatives_at <- function(found, of, parameters = TRUE) {
  steps <- diag(found$steps / 3, length(found$steps))[, parameters, drop = FALSE]
  do.call(cbind, apply(steps, 2, simplify = FALSE, function(step) {
    (of(found$move(step)) - of(found$move(-step))) / (2 * sum(step))
  }))
}

covariance_root <- function(covariance) {
  spectrum <- eigen(cov2cor(covariance), symmetric = TRUE)
  sqrt(diag(covariance)) * sweep(spectrum$vectors, 2, sqrt(pmax(spectrum$values, 0)), `*`)
}

# The residual variance follows the other parameters along its profile, and has an error of its own besides.
with_sensitivity <- function(estimate, problem, terms, request, found, at_optimum) {
  changes <- found$reported_slopes %*% covariance_root(found$inverse)
  changes <- cbind(changes, at_optimum * sqrt(2 / found$criterion$residual_df))
  p <- ncol(problem$basis)
  of_variances <- tcrossprod(changes[-seq_len(p^2), , drop = FALSE])
  changes <- changes[seq_len(p^2), , drop = FALSE]
  reported <- function(values) between_bread(problem$transform, matrix(values, p))
  plain <- estimate$vcov
  if (request$df == "kenward-roger") {
    adjusted <- kenward_roger(problem, terms, found)
    estimate$vcov <- reported(adjusted$covariance)
    changes <- adjusted$changes
  }
  estimate$joint <- as.matrix(Matrix::bdiag(estimate$vcov, of_variances))
  estimate$sensitivity <- list(covariance = plain, changes = apply(changes, 2, reported, simplify = FALSE))
  estimate
}

# pbkrtest's adjustment, of an lmer fit that stays at the optimum. Weights go into the columns.
kenward_roger <- function(problem, terms, found) {
  clusters <- or_else(outermost_groups(terms), rep(1, nrow(problem$basis)))
  if (sum(tabulate(clusters)^2) > 2.5e7) {
    refuse(
      "LimitError", "pbkrtest holds every pair of rows that random effects link, and the limit is 25 million. ",
      "Use df='satterthwaite', or engine='python' with verify=False."
    )
  }
  roots <- sqrt(problem$weights)
  scaled <- lapply(terms, function(term) modifyList(term, list(basis = term$basis * roots)))
  frame <- lme4_frame(scaled, found$criterion$residuals * roots, "basis")
  frame$x <- problem$basis * roots
  formula <- reformulate(c("0", "x", sprintf("(0 + z%d | g%d)", seq_along(terms), seq_along(terms))), "y")
  parts <- lme4::lFormula(formula, frame, control = lme4::lmerControl(check.scaleX = "ignore"))
  deviance <- do.call(lme4::mkLmerDevfun, parts)
  theta <- lme4_theta(parts$reTrms, found$point$factors)
  optimum <- list(par = theta, fval = deviance(theta), conv = 0)
  fit <- lme4::mkMerMod(environment(deviance), optimum, parts$reTrms, parts$fr)
  adjusted <- pbkrtest::vcovAdj(fit)
  plain <- as.matrix(vcov(fit))
  slopes <- do.call(cbind, lapply(attr(adjusted, "P"), function(inner) as.vector(plain %*% inner %*% plain)))
  list(covariance = as.matrix(adjusted), changes = slopes %*% covariance_root(as.matrix(attr(adjusted, "W"))))
}

# The groups that hold all the others. Crossed terms have none.
outermost_groups <- function(terms) {
  groupings <- lapply(terms, `[[`, "groups")
  coarsest <- groupings[[which.min(vapply(groupings, max, 1))]]
  if (all(vapply(groupings, is_nested, TRUE, coarsest))) coarsest
}

# The derivatives of the coefficients and the variances in the optimiser's parameters.
reported_derivatives <- function(problem, terms, found) {
  on_basis <- derivatives_at(found, function(point) point$coef)
  rbind(problem$transform %*% on_basis, derivatives_at(found, function(point) variances_at(point, terms)))
}

with_joint <- function(estimate, problem, terms, found) {
  estimate$joint <- between_bread(reported_derivatives(problem, terms, found), found$inverse)
  estimate
}

with_clusters <- function(estimate, problem, terms, request, found) {
  clusters <- terms[[request$cluster_term + 1]]$groups
  random <- found$criterion$random
  crossing <- crossing_effects(random$flist, random$Gp, clusters)
  if (request$family != "gaussian" && !any(crossing)) {
    return(with_likelihood_sandwich(estimate, problem, terms, found, clusters))
  }
  found$criterion$evaluate(found$point)
  clustered <- working_sandwich(
    problem$basis, found$criterion$inner, clusters, crossing, estimate$sigma^2, problem$transform
  )
  fixed <- seq_along(estimate$coef)
  joint <- Matrix::bdiag(between_bread(problem$transform, clustered$covariance), estimate$joint[-fixed, -fixed])
  estimate$clustered <- list(joint = as.matrix(joint), effective = clustered$effective, alone = clustered$alone)
  estimate
}

with_likelihood_sandwich <- function(estimate, problem, terms, found, clusters) {
  on_basis <- derivatives_at(found, function(point) point$coef)
  inner <- found$criterion$inner
  fixed <- seq_len(nrow(on_basis))
  directions <- on_basis[, fixed, drop = FALSE]
  columns <- problem$basis %*% directions
  by_row <- found$criterion$evaluate(found$point, with_gradient = TRUE)$by_row
  working <- working_rows(columns, inner, clusters)
  logliks <- function(point) found$criterion$logliks(point, clusters)
  scores <- if (length(by_row)) {
    cbind(rowsum(columns * by_row, clusters), derivatives_at(found, logliks, -fixed))
  } else {
    derivatives_at(found, logliks)
  }
  corrected <- correct_for_leverage(scores, fixed, working, problem$transform %*% directions)
  estimate$clustered <- list(
    joint = score_sandwich(corrected$scores, reported_derivatives(problem, terms, found) %*% found$inverse),
    effective = corrected$effective, alone = corrected$alone
  )
  estimate
}
