# Well-conditioned columns, for packages whose thresholds and steps are absolute.

# The matrix that takes these columns to orthogonal ones with the same span, each with a mean square of one.
to_orthonormal <- function(columns) {
  backsolve(qr.R(qr(columns, tol = 0)), diag(ncol(columns))) * sqrt(nrow(columns))
}

# The covariance of `transform` times a vector that has this covariance.
transformed <- function(covariance, transform) transform %*% covariance %*% t(transform)

# What remains of the columns once any fixed effects are taken out.
net_of <- function(columns, effects, w) {
  if (length(effects)) fixest::demean(columns, effects, weights = w / mean(w), tol = 1e-11, iter = 1e5) else columns
}

# Columns that are orthonormal under the weights and net of the fixed effects, and the way back to the design's terms.
orthonormal_basis <- function(design, effects, w) {
  sizes <- sqrt(colMeans(design^2))
  design <- net_of(sweep(design, 2, sizes, "/"), effects, w)
  transform <- to_orthonormal(design * sqrt(w))
  list(columns = design %*% transform, transform = transform / sizes)
}

# Orthonormal columns for what the instruments add to the exogenous regressors and the fixed effects.
orthonormal_instruments <- function(instruments, exogenous, effects, w) {
  instruments <- sweep(instruments, 2, pmax(sqrt(colSums(instruments^2)), 1e-300), "/")
  spectrum <- svd(qr.resid(qr(exogenous), net_of(instruments, effects, w)))
  spectrum$u[, spectrum$d > 1e-9, drop = FALSE] * sqrt(length(w) / mean(w))
}
