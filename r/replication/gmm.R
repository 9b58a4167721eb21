# Difference and system GMM in plain R. pgmm has no constant in system GMM without time effects, and takes the wrong
# changes as instruments unless the lags start from 2.

# One variable's instruments, with a column for each period unless they are collapsed. What is missing counts as zero.
by_period <- function(columns, period, collapse) {
  columns <- as.matrix(columns)
  columns[!is.finite(columns)] <- 0
  if (!collapse) columns <- do.call(cbind, lapply(unique(period), function(own) columns * (period == own)))
  columns[, colSums(columns != 0) > 0, drop = FALSE]
}

# The moment z (u[t] - u[t - 1]) makes z an instrument of the levels at t, and -z one at t - 1.
of_changes <- function(Z, before) {
  paired <- !is.na(before)
  Z[!paired, ] <- 0
  Z[before[paired], ] <- Z[before[paired], , drop = FALSE] - Z[paired, , drop = FALSE]
  Z
}

# With the instruments written for the levels, the first step is two-stage least squares. Errors are clustered by unit,
# and after two steps have Windmeijer's correction.
panel_gmm <- function(X, y, Z, unit, steps) {
  decomposition <- qr(Z)
  Z <- qr.Q(decomposition)[, seq_len(decomposition$rank), drop = FALSE]
  slopes <- crossprod(Z, X)
  bread <- qr.coef(qr(slopes, tol = 0), diag(ncol(Z)))
  estimate <- bread %*% crossprod(Z, y)
  moments <- rowsum(Z * drop(y - X %*% estimate), unit)
  covariance <- tcrossprod(bread %*% t(moments))
  if (steps == 2) {
    root <- t(backsolve(chol(crossprod(moments)), diag(ncol(Z))))
    bread <- qr.coef(qr(root %*% slopes, tol = 0), root)
    estimate <- bread %*% crossprod(Z, y)
    weighted <- crossprod(root) %*% crossprod(Z, y - X %*% estimate)
    own <- drop(moments %*% weighted)[as.character(unit)]
    change <- bread %*% (crossprod(Z, X * own) + crossprod(moments, rowsum(X * drop(Z %*% weighted), unit)))
    plain <- tcrossprod(bread %*% t(moments))
    covariance <- plain + change %*% plain + plain %*% t(change) + change %*% covariance %*% t(change)
  }
  list(estimate = estimate, covariance = covariance, n_instruments = ncol(Z))
}
