# The covariances that fixest and sandwich lack, or compute otherwise.

# `q` is an orthonormal basis of the weighted regressors, net of any fixed effects, and `to_terms` leads from it to the
# reported terms. `influence` holds each row's part in each estimate, and `e` the weighted residuals.
sandwich_parts <- function(design, residuals, effects, w, transform = diag(ncol(design))) {
  decomposition <- qr(net_of(design, effects, w) * sqrt(w), tol = 0)
  q <- qr.Q(decomposition)
  to_terms <- transform %*% backsolve(qr.R(decomposition), diag(ncol(q)))
  list(q = q, to_terms = to_terms, influence = q %*% t(to_terms), e = residuals * sqrt(w), effects = effects, w = w)
}

# Bartlett's kernel by calendar distance. The packages' own count a skipped period as no time at all.
bartlett_sum <- function(scores, unit, period, lag) {
  total <- crossprod(scores)
  for (k in seq_len(min(lag, diff(range(period))))) {
    before <- row_before(unit, period, k)
    product <- crossprod(scores[!is.na(before), , drop = FALSE], scores[na.omit(before), , drop = FALSE])
    total <- total + (1 - k / (lag + 1)) * (product + t(product))
  }
  total
}

newey_west <- function(parts, unit, period, lag) bartlett_sum(parts$influence * parts$e, unit, period, lag)

driscoll_kraay <- function(parts, period, lag) {
  bartlett_sum(rowsum(parts$influence * parts$e, period), "all", sort(unique(period)), lag)
}

# With `each`, the term gets the G / (G - 1) of its own clusters.
cluster_meat <- function(parts, groups, each) {
  sums <- rowsum(parts$q * parts$e, groups)
  crossprod(sums) * if (each) nrow(sums) / (nrow(sums) - 1) else 1
}

# fixest gives no covariance where it counts as many parameters as rows.
cluster_covariance <- function(parts, clusters, each) {
  transformed(multiway_meat(parts, clusters, each), parts$to_terms)
}

# Each set of ways adds the term of its intersection, or takes it away if the set's size is even.
multiway_meat <- function(parts, clusters, each) {
  meat <- 0
  for (size in seq_along(clusters)) {
    for (ways in combn(length(clusters), size, simplify = FALSE)) {
      cells <- do.call(paste, c(unname(clusters[ways]), sep = "\t"))
      meat <- meat - (-1)^size * cluster_meat(parts, cells, each)
    }
  }
  meat
}

# A multi-way sum that is not positive semi-definite. Its negative eigenvalues are set to zero on the orthonormal basis,
# where they do not depend on units, and a negative variance gives way to the largest one-way variance.
repaired_multiway <- function(parts, clusters, each) {
  variances <- function(meat) diag(transformed(meat, parts$to_terms))
  meat <- multiway_meat(parts, clusters, each)
  spectrum <- eigen(meat, symmetric = TRUE)
  covariance <- transformed(spectrum$vectors %*% (pmax(spectrum$values, 0) * t(spectrum$vectors)), parts$to_terms)
  largest <- Reduce(pmax, lapply(clusters, function(groups) variances(cluster_meat(parts, groups, each))))
  diag(covariance) <- pmax(diag(covariance), ifelse(variances(meat) <= 0, largest, 0))
  covariance
}

# Leverage includes the fixed effects, so the basis gains the dummies of all but the `absorbed` ones.
basis_with_dummies <- function(parts, absorbed) {
  if (all(absorbed)) {
    return(parts$q)
  }
  dummies <- do.call(cbind, lapply(parts$effects[!absorbed], function(effect) outer(effect, unique(effect), "==") * 1))
  spectrum <- svd(net_of(dummies, parts$effects[absorbed], parts$w) * sqrt(parts$w / mean(parts$w)))
  cbind(parts$q, spectrum$u[, spectrum$d > 1e-6, drop = FALSE])
}

# Along a direction with a leverage of one, the residual is zero and stays so.
inflation <- function(leverage, power) ifelse(leverage < 1 - 1e-9, (1 - leverage)^-power, 0)

# HC2 has a power of 1/2, and HC3 of 1. The largest fixed effect needs no dummies: a row's share of its weight will do.
leverage_covariance <- function(parts, power) {
  largest <- which.max(lengths(lapply(parts$effects, unique)))
  leverage <- rowSums(basis_with_dummies(parts, seq_along(parts$effects) == largest)^2)
  if (length(largest)) leverage <- leverage + parts$w / ave(parts$w, parts$effects[[largest]], FUN = sum)
  crossprod(parts$influence * parts$e * inflation(leverage, power))
}

# CR2 has a power of 1/2, and CR3 of 1. Fixed effects that are nested in the clusters leave with their cluster.
adjusted_for_leverage <- function(parts, cluster, power) {
  nested <- vapply(parts$effects, function(effect) all(cluster == cluster[match(effect, effect)]), TRUE)
  q <- basis_with_dummies(parts, nested)
  influence <- parts$influence
  for (rows in split(seq_along(cluster), cluster)) {
    block <- svd(q[rows, , drop = FALSE])
    own <- influence[rows, , drop = FALSE]
    influence[rows, ] <- own + block$u %*% ((inflation(block$d^2, power) - 1) * crossprod(block$u, own))
  }
  list(q = q, influence = influence, covariance = crossprod(rowsum(influence * parts$e, cluster)))
}

# Satterthwaite's degrees of freedom, as in Bell and McCaffrey (2002).
bell_mccaffrey_df <- function(parts, adjusted, cluster) {
  vapply(seq_len(ncol(parts$influence)), function(j) {
    influence <- adjusted$influence[, j] / sqrt(sum(parts$influence[, j]^2))
    own <- rowsum(influence^2, cluster)
    shared <- rowsum(adjusted$q * influence, cluster)
    trace <- sum(own) - sum(shared^2)
    if (trace > 1e-6) trace^2 / (sum(own * (own - 2 * rowSums(shared^2))) + sum(crossprod(shared)^2)) else 1
  }, 1)
}

# Each term's effective number of clusters less one, in the way that has fewest.
effective_df <- function(parts, clusters) {
  effective <- lapply(clusters, function(cluster) {
    shares <- rowsum(parts$influence^2, cluster)
    colSums(shares)^2 / colSums(shares^2)
  })
  pmax(Reduce(pmin, effective) - 1, 1)
}
