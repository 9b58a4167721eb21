# Covariances from scores and bread, for any estimator that solves a sum of scores. The bread takes such a sum to
# a change in the coefficients. Corrections for the number of parameters, such as HC1's, are the caller's.

between_bread <- function(bread, meat) {
  matrix <- bread %*% meat %*% t(bread)
  (matrix + t(matrix)) / 2
}

# Of independent rows (HC0) or clusters (CR0).
score_sandwich <- function(scores, bread, groups = NULL) {
  between_bread(bread, crossprod(if (is.null(groups)) scores else rowsum(scores, groups)))
}

# Bartlett's kernel over calendar distance: within units (Newey-West) or, with none, Driscoll-Kraay.
# fixest's own counts a skipped period as no time at all.
serial_sandwich <- function(scores, bread, periods, units, lag) {
  if (is.null(units)) {
    scores <- rowsum(scores, periods)
    periods <- sort(unique(periods))
    units <- 0
  }
  meat <- crossprod(scores)
  for (distance in seq_len(min(lag, diff(range(periods))))) {
    earlier <- rows_earlier(units, periods, distance)
    paired <- which(!is.na(earlier))
    product <- crossprod(scores[paired, , drop = FALSE], scores[earlier[paired], , drop = FALSE])
    meat <- meat + (1 - distance / (lag + 1)) * (product + t(product))
  }
  between_bread(bread, meat)
}

cluster_factor <- function(count, rule) {
  if (rule == "none") rep(1, length(count)) else count / (count - 1)
}

# The clusterings and then their intersections, with their factors. `rule` says whose G/(G-1) a term gets: the
# smallest clustering's ("min"), its own ("each") or "none".
signed_clusterings <- function(clusters, rule) {
  chosen <- do.call(c, lapply(seq_along(clusters), combn, x = length(clusters), simplify = FALSE))
  groups <- lapply(chosen, function(at) if (length(at) == 1) clusters[[at]] else combine_codes(clusters[at]))
  counts <- vapply(groups, max, 1L)
  if (rule == "min") counts[] <- min(counts)
  list(groups = groups, factors = -(-1)^lengths(chosen) * cluster_factor(counts, rule))
}

# By one clustering or more. `one_way(groups)` is a package's uncorrected covariance, or score_sandwich's, of
# coefficients with this `information`, and `transform` takes those to the ones that are reported.
clustered <- function(one_way, transform, information, clusters, rule) {
  signed <- signed_clusterings(clusters, rule)
  terms <- Map(function(groups, factor) factor * one_way(groups), signed$groups, signed$factors)
  total <- Reduce(`+`, terms)
  matrix <- between_bread(transform, total)
  if (length(terms) == 1) {
    return(list(matrix = matrix, repaired = FALSE))
  }
  # Measured against the information, the eigenvalues, and so the repair, do not depend on any units.
  root <- chol(information)
  singles <- terms[seq_along(clusters)]
  spectrum <- eigen(between_bread(root, total), symmetric = TRUE)
  if (min(spectrum$values) >= -1e-10 * sum(diag(between_bread(root, Reduce(`+`, singles))))) {
    return(list(matrix = matrix, repaired = FALSE))
  }
  axes <- backsolve(root, spectrum$vectors)
  repaired <- between_bread(transform, axes %*% (pmax(spectrum$values, 0) * t(axes)))
  # Clipping leaves next to nothing of a negative variance, which would read as great precision.
  largest <- Reduce(pmax, lapply(singles, function(term) diag(between_bread(transform, term))))
  diag(repaired) <- pmax(diag(repaired), ifelse(diag(matrix) <= 0, largest, 0))
  list(matrix = repaired, repaired = TRUE)
}
