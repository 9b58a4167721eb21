# Leverages, and what is built on them: CR2, CR3, influence and the effective number of clusters.
# Rows are scaled by the root of their weight throughout.

unit_leverage <- 1 - 1e-9

root_weights <- function(state) {
  sqrt(or_else(state$weights, 1))
}

# Orthonormal columns that span the regressors, net of the fixed effects.
regressor_basis <- function(state) {
  (state$within %*% t(chol(state$bread))) * root_weights(state)
}

# The rows' squared lengths in that basis. Except with instruments, the fit's own columns are orthogonal already.
regressor_leverages <- function(state) {
  root <- t(chol(state$bread))
  is_orthogonal <- all(abs(root[lower.tri(root)]) < 1e-10 * min(diag(root)))
  squares <- if (is_orthogonal) state$within^2 %*% diag(state$bread) else rowSums((state$within %*% root)^2)
  times_weights(drop(squares), state$weights)
}

# Columns whose products with the outcome are the contrasts' estimates.
outcome_weights <- function(state, contrasts = diag(length(state$coef))) {
  (state$within * root_weights(state)) %*% (state$bread %*% t(contrasts %*% state$transform))
}

# Effects that are nested in the clusters leave with them, and so add nothing to their leverage.
crosses <- function(state, clusters) {
  !vapply(state$effects, is_nested, TRUE, outer = clusters)
}

# The regressors' basis and then that of the `crossing` effects, net of the other effects.
full_basis <- function(state, crossing) {
  if (!any(crossing)) {
    return(regressor_basis(state))
  }
  levels <- sum(vapply(state$effects[crossing], max, 1L))
  if (levels > state$limits$levels || as.double(levels) * length(state$residuals) > state$limits$cells) {
    refuse(
      "LimitError", "Leverages need the ", with_commas(levels), " fixed-effect levels that cut across clusters ",
      "as dummies; the limits are ", with_commas(state$limits$levels), " levels and ", with_commas(state$limits$cells),
      " cells. Use CR1 or HC1, or the bootstrap's variant 11."
    )
  }
  weights <- or_else(state$weights, rep(1, length(state$residuals)))
  dummies <- do.call(cbind, lapply(orthogonal_effects(state$effects, weights)[crossing], function(effect) {
    times_slope(diag(1 / sqrt(effect_masses(effect, weights)), max(effect))[effect, , drop = FALSE], effect)
  }))
  dummies <- remove_effects(state, dummies, state$effects[!crossing]) * root_weights(state)
  spectrum <- eigen(crossprod(dummies), symmetric = TRUE)
  spans <- spectrum$values > 1e-10
  transform <- t(t(spectrum$vectors[, spans, drop = FALSE]) / sqrt(spectrum$values[spans]))
  cbind(regressor_basis(fully_demeaned(state)), dummies %*% transform)
}

row_leverages <- function(state) {
  if (!spans_constant(state$effects)) {
    return(rowSums(full_basis(state, is_slope(state$effects))^2))
  }
  largest <- which.max(vapply(state$effects, max, 1L) * !is_slope(state$effects))
  groups <- state$effects[[largest]]
  weights <- or_else(state$weights, rep(1, length(groups)))
  rowSums(full_basis(state, seq_along(state$effects) != largest)^2) + weights / rowsum(weights, groups)[groups]
}

# (1 - leverage)^power, and zero along a direction that fits itself.
inflate <- function(leverages, power) {
  ifelse(leverages < unit_leverage, abs(1 - leverages)^power, 0)
}

# Each cluster's rows of `vectors`, times (I - H_gg)^power. `one_cluster` lists the vectors that have
# a part which only one cluster identifies.
adjust_by_cluster <- function(basis, clusters, vectors, power) {
  adjusted <- vectors
  lost <- numeric(ncol(vectors))
  for (rows in split(seq_along(clusters), clusters)) {
    block <- La.svd(basis[rows, , drop = FALSE], nv = 0)
    along <- crossprod(block$u, vectors[rows, , drop = FALSE])
    adjusted[rows, ] <- vectors[rows, ] + block$u %*% ((inflate(block$d^2, power) - 1) * along)
    if (block$d[1]^2 >= unit_leverage) lost <- lost + colSums(along[block$d^2 >= unit_leverage, , drop = FALSE]^2)
  }
  list(adjusted = adjusted, one_cluster = which(lost > 1e-8 * colSums(vectors^2)))
}

adjusted_weights <- function(state, clusters, power, weights = outcome_weights(state)) {
  basis <- full_basis(state, crosses(state, clusters))
  found <- adjust_by_cluster(basis, clusters, weights, power)
  scores <- rowsum(found$adjusted * (state$residuals * root_weights(state)), clusters)
  c(found, list(basis = basis, scores = scores))
}

bias_reduced <- function(state, clusters) {
  weights <- outcome_weights(state)
  found <- adjusted_weights(state, clusters, -0.5, weights)
  df <- vapply(seq_along(state$coef), function(j) {
    wishart_df(found$basis, clusters, found$adjusted[, j, drop = FALSE] / sqrt(sum(weights[, j]^2)))
  }, 1)
  list(matrix = crossprod(found$scores), df = df, one_cluster = found$one_cluster)
}

# The degrees of freedom of the Wishart with the same mean and total variance as CR2, under independent
# errors of one variance. For one contrast this is Satterthwaite's.
wishart_df <- function(basis, clusters, adjusted) {
  q <- ncol(adjusted)
  project <- function(columns) lapply(seq_len(q), function(s) rowsum(basis * columns[, s], clusters))
  projected <- project(adjusted)
  expected <- crossprod(adjusted) - crossprod(vapply(projected, as.vector, numeric(length(projected[[1]]))))
  if (min(eigen(expected, symmetric = TRUE)$values) <= 1e-6) {
    return(1)
  }
  whitened <- adjusted %*% backsolve(chol(expected), diag(q))
  projected <- project(whitened)
  own <- function(s, t) drop(rowsum(whitened[, s] * whitened[, t], clusters))
  # The covariance of the clusters' scores for contrasts s and t is diag(own) - projected_s projected_t'.
  variance <- 0
  for (s in seq_len(q)) {
    for (t in seq_len(q)) {
      across <- crossprod(projected[[s]], projected[[t]])
      variance <- variance + sum(across * (across + t(across))) +
        sum(own(s, t) * (own(s, t) - 2 * rowSums(projected[[s]] * projected[[t]]))) +
        sum(own(s, s) * (own(t, t) - 2 * rowSums(projected[[t]]^2)))
    }
  }
  q * (q + 1) / variance
}

hotelling_df <- function(state, contrasts) {
  clusters <- fewest_clusters(state)
  found <- adjusted_weights(state, clusters, -0.5, qr.Q(qr(outcome_weights(state, contrasts), tol = 0)))
  wishart_df(found$basis, clusters, found$adjusted)
}

jackknife <- function(state, clusters) {
  found <- adjusted_weights(state, clusters, -1)
  count <- max(clusters)
  matrix <- (count - 1) / count * crossprod(found$scores)
  list(matrix = matrix, df = rep(count - 1, nrow(matrix)), one_cluster = found$one_cluster)
}

# Of two ways, the one with fewer clusters.
fewest_clusters <- function(state) {
  clusters <- sample_clusters(state$sample)
  clusters[[which.min(vapply(clusters, max, 1L))]]
}

cluster_influence <- function(state) {
  clusters <- fewest_clusters(state)
  list(
    changes = -adjusted_weights(state, clusters, -1)$scores,
    leverage = as.vector(rowsum(rowSums(regressor_basis(state)^2), clusters)) / length(state$coef)
  )
}

effective_clusters <- function(state) {
  effective_number(outcome_weights(state), fewest_clusters(state))
}

# Each coefficient's effective clusters, in the way that has fewest for it.
fewest_effective <- function(state, ways) {
  Reduce(pmin, lapply(ways, effective_number, outcome_weights = outcome_weights(state)))
}

# Adds the coefficients that one cluster of any way alone identifies and, for a default request, the effective
# clusters. With no clusters, each row is one.
with_support <- function(found, state, request) {
  ways <- sample_clusters(state$sample)
  if (!length(ways)) ways <- list(seq_along(state$residuals))
  of_rows <- regressor_leverages(state)
  transform <- state$transform %*% t(chol(state$bread))
  counts <- request$is_default && request$kind == "CR1"
  if (counts) found$effective <- rep(request$enough, length(state$coef))
  for (clusters in ways) {
    leverages <- cluster_leverages(of_rows, clusters)
    # The leverages settle most panels, and R then never builds the basis.
    alone <- identified_by_one(regressor_basis(state), transform, clusters, state, leverages)
    found$one_cluster <- sort(union(found$one_cluster, alone))
    # No cluster's share of an estimate passes its leverage, so a large panel needs no count.
    if (counts && max(leverages) > 1 / request$enough) {
      found$effective <- pmin(found$effective, fewest_effective(state, list(clusters)))
    }
  }
  found
}
