# The variance components of random effects.

# Each row's unit mean of each column.
unit_means <- function(columns, unit) apply(columns, 2, ave, unit)

# Swamy and Arora's estimates, with unequal units weighted as by Baltagi and Chang. plm::ercomp gives the same, but
# stops where the regressors' unit means are collinear, as those of time dummies can be.
swamy_arora <- function(X, y, unit) {
  columns <- cbind(qr.Q(qr(X, tol = 0)), y)
  means <- unit_means(columns, unit)
  regress <- function(part) {
    spectrum <- svd(part[, -ncol(part), drop = FALSE])
    q <- spectrum$u[, spectrum$d > 1e-7, drop = FALSE]
    list(q = q, squares = sum((part[, ncol(part)] - q %*% crossprod(q, part[, ncol(part)]))^2))
  }
  within <- regress(columns - means)
  between <- regress(means)
  n_units <- length(unique(unit))
  residual <- within$squares / (length(y) - n_units - ncol(within$q))
  excess <- between$squares - (n_units - ncol(between$q)) * residual
  c(residual = residual, unit = max(0, excess / (length(y) - sum(rowsum(between$q, unit)^2))))
}
