# Starts for lme4, and the covariances that it does not give.

# lme4 can stop on a lower maximum, or stall where a variance is zero. So it runs twice, from its own start and from
# near the reported variances, and the higher likelihood wins.
higher_likelihood <- function(own, restarted) {
  own <- tryCatch(own, error = function(condition) NULL)
  gain <- if (is.null(own)) Inf else as.numeric(logLik(restarted) - logLik(own))
  if (gain > 0.005) cat("From its own start, lme4 stops", signif(gain, 3), "lower in log-likelihood.\n")
  if (gain < -1e-4) own else restarted
}

# lme4's parameters for a covariance a little larger than this one, which is relative to the residual variance.
theta_near <- function(covariance, transform = diag(sqrt(length(covariance)))) {
  size <- nrow(transform)
  factor <- t(chol(transformed(matrix(covariance, size), solve(transform, tol = 0)) + diag(1e-3, size)))
  factor[lower.tri(factor, diag = TRUE)]
}

# The covariance of the fixed effects, from the Hessian of the deviance in all the parameters. lme4 takes its
# determinant from the weights before its last step, which can ruin differences, so it runs again from where it ended.
covariance_from_deviance <- function(fit, deviance) {
  inner <- environment(deviance)
  settled <- function(at) {
    deviance(at)
    assign("lp0", inner$resp$eta - inner$baseOffset, inner)
    deviance(at)
  }
  theta <- lme4::getME(fit, "theta")
  hessian <- optimHess(c(theta, lme4::fixef(fit)), settled)
  inverse <- 2 * if (lme4::isSingular(fit)) MASS::ginv(hessian, tol = 1e-6) else solve(hessian)
  inverse[-seq_along(theta), -seq_along(theta), drop = FALSE]
}

# The same with the log of the size among the parameters, and how many standard errors that is from the likelihood's
# peak. With several quadrature points, some versions of lme4 leave out the saturated likelihood. With one none does,
# so the `laplace` deviance tells.
covariance_with_size <- function(fit, size, deviance, laplace = deviance) {
  theta <- lme4::getME(fit, "theta")
  counts <- lme4::getME(fit, "y")
  at <- c(theta, lme4::fixef(fit))
  saturated <- function(size) -2 * sum(dnbinom(counts, size, mu = counts, log = TRUE))
  gap <- laplace(at) - deviance(at)
  left_out <- abs(gap - saturated(size)) < abs(gap)
  with_size <- function(at) {
    size <- exp(at[length(at)])
    environment(deviance)$resp$setTheta(size)
    deviance(at[-length(at)]) + if (left_out) saturated(size) else 0
  }
  inverse <- 2 * MASS::ginv(optimHess(c(at, log(size)), with_size), tol = 1e-6)
  slope <- (with_size(c(at, log(size) + 1e-3)) - with_size(c(at, log(size) - 1e-3))) / 4e-3
  fixed <- seq_along(at)[-seq_along(theta)]
  list(covariance = inverse[fixed, fixed, drop = FALSE], size_gap = abs(slope) * sqrt(inverse[length(inverse)]))
}

# The relative gap between standard deviations. The floors keep it finite where one is zero.
variance_gap <- function(variances, reported_sds, floors) {
  max(abs(variances - reported_sds^2) / (reported_sds^2 + floors^2)) / 2
}

# Of each column of X: the groups less the columns that they inform, or the same for rows within groups. Groups inform
# a column that is a random effect's column times something constant in each group, or one that varies mostly between them.
between_within <- function(X, terms) {
  df <- rep(Inf, ncol(X))
  most <- 0
  for (term in terms) {
    groups <- as.integer(factor(term$groups))
    most <- max(most, groups)
    for (z in split(term$columns, col(term$columns))) {
      multiples <- rowsum(X * z, groups) / pmax(drop(rowsum(z^2, groups)), 1e-300)
      gaps <- abs(X - multiples[groups, , drop = FALSE] * z)
      is_between <- apply(gaps, 2, max) <= 1e-11 * apply(abs(X), 2, max)
      if (all(z == 1)) {
        centred <- scale(X, scale = FALSE)
        is_between <- is_between | colSums(rowsum(centred, groups)^2 / tabulate(groups)) > (0.5 + 1e-9) * colSums(centred^2)
      }
      df[is_between] <- pmin(df[is_between], max(groups) - sum(is_between))
    }
  }
  df[is.infinite(df)] <- max(nrow(X) - most - sum(is.infinite(df)), most - ncol(X))
  pmax(df, 1)
}

# Pearson's chi-squared, over the rows less the coefficients and the effective number of random effects.
dispersion_of <- function(fit) {
  inverse <- Matrix::solve(lme4::getME(fit, "L"), Matrix::Diagonal(lme4::getME(fit, "q")), system = "L")
  effective <- nrow(inverse) - sum(inverse^2)
  sum(residuals(fit, "pearson")^2) / max(nobs(fit) - length(lme4::fixef(fit)) - effective, 1)
}

# The sandwich of the clusters' scores in all the parameters, and each coefficient's effective number of clusters.
clustered_sandwich <- function(fit, deviance, clusters, transform, size = Inf) {
  inner <- environment(deviance)
  clusters <- as.integer(factor(clusters))
  fixed <- length(lme4::getME(fit, "theta")) + seq_along(lme4::fixef(fit))
  optimum <- c(lme4::getME(fit, "theta"), lme4::fixef(fit), if (is.finite(size)) log(size))
  logliks <- function(at) {
    if (is.finite(size)) {
      size <- exp(at[length(at)])
      inner$resp$setTheta(size)
    }
    deviance(at[seq_len(max(fixed))])
    cluster_logliks(inner, clusters, fit@devcomp$dims[["nAGQ"]], size)
  }
  bread <- MASS::ginv(optimHess(optimum, function(at) -sum(logliks(at))), tol = 1e-9)
  steps <- diag(1e-4, length(optimum))
  scores <- apply(steps, 2, function(step) (logliks(optimum + step) - logliks(optimum - step)) / 2e-4)
  logliks(optimum)
  corrected <- correct_for_leverage(scores, fixed, working_rows(lme4::getME(fit, "X"), inner, clusters), transform)
  list(covariance = crossprod(corrected$scores %*% bread[, fixed, drop = FALSE]), effective = corrected$effective)
}

# The clustered covariance of a linear mixed model, or of any with crossed terms.
working_cr2 <- function(fit, clusters, transform) {
  clusters <- as.integer(factor(clusters))
  crossing <- crossing_effects(lme4::getME(fit, "flist"), lme4::getME(fit, "Gp"), clusters)
  working_sandwich(lme4::getME(fit, "X"), list(pp = fit@pp, resp = fit@resp), clusters, crossing, sigma(fit)^2, transform)
}
