# Starts for lme4, and the Hessians that it does not keep.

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

# The covariance of the fixed effects, from the Hessian of the deviance in all the parameters.
covariance_from_deviance <- function(fit, deviance) {
  theta <- lme4::getME(fit, "theta")
  inverse <- 2 * MASS::ginv(optimHess(c(theta, lme4::fixef(fit)), deviance), tol = 1e-6)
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
