# Which columns are collinear, judged on each column's own scale.

# The weighted norm below which what is left of each column counts as nothing.
negligible_norms <- function(design, weights = NULL, centred = TRUE) {
  weights <- or_else(weights, rep(1, nrow(design)))
  vapply(seq_len(ncol(design)), function(j) {
    column <- design[, j]
    centre <- if (centred) sum(weights * column) / sum(weights) else 0
    max(1e-7 * sqrt(sum(weights * (column - centre)^2)), 1e-12 * sqrt(sum(weights * column^2)))
  }, 1)
}

# The columns that are kept, left to right, and the matrix that makes them orthonormal.
independent_columns <- function(design, negligible, weights = NULL) {
  kept <- seq_len(ncol(design))
  if (!length(kept)) {
    return(list(kept = kept, transform = matrix(0, 0, 0)))
  }
  # With tol = 0, qr() moves no column. The zero rows keep the factor square.
  triangle <- qr.R(qr(rbind(design * sqrt(or_else(weights, 1)), diag(0, ncol(design))), tol = 0))
  while (!is.na(first <- which(abs(diag(triangle)) <= negligible[kept])[1])) {
    kept <- kept[-first]
    if (!length(kept)) {
      return(list(kept = kept, transform = matrix(0, 0, 0)))
    }
    triangle <- qr.R(qr(triangle[, -first, drop = FALSE], tol = 0))
  }
  list(kept = kept, transform = backsolve(triangle, diag(length(kept))))
}

# Of the correlations. It is zero where a column is, or is not finite.
least_eigenvalue <- function(gram) {
  correlations <- gram / tcrossprod(sqrt(diag(gram)))
  if (all(is.finite(correlations))) min(eigen(correlations, symmetric = TRUE, only.values = TRUE)$values) else 0
}
