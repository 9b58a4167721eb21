# Clustered errors for lmer and glmer. `inner` is the environment of its deviance function, as the last call left it.

# The cluster of each random effect, from that of each row.
effect_owners <- function(inner, clusters) {
  entries <- Matrix::mat2triplet(inner$pp$Zt)
  replace(rep(1L, nrow(inner$pp$Zt)), entries$i, clusters[entries$j])
}

# Each cluster's log-likelihood, but for a constant. `size` is infinite outside the negative binomial.
cluster_logliks <- function(inner, clusters, points, size = Inf) {
  response <- inner$resp
  density <- function(linear) {
    means <- response$family$linkinv(linear)
    if (is.finite(size)) {
      return(response$weights * dnbinom(response$y, size, mu = means, log = TRUE))
    }
    -response$family$dev.resids(response$y, means, response$weights) / 2
  }
  loadings <- inner$pp$Lambdat %*% inner$pp$Zt
  curvature <- Matrix::tcrossprod(loadings %*% Matrix::Diagonal(x = response$sqrtWrkWt()))
  pivots <- Matrix::diag(Matrix::chol(curvature + Matrix::Diagonal(nrow(loadings))))
  modes <- inner$pp$u(1)
  owners <- effect_owners(inner, clusters)
  rule <- lme4::GHrule(points)
  at_nodes <- vapply(rule[, "z"], function(node) {
    linear <- response$eta + as.vector(Matrix::crossprod(loadings, node / pivots))
    drop(rowsum(density(linear), clusters) - rowsum((modes + node / pivots)^2 / 2 + log(pivots), owners)) + node^2 / 2
  }, numeric(max(clusters)))
  highest <- apply(at_nodes, 1, max)
  highest + log(drop(exp(at_nodes - highest) %*% rule[, "w"]))
}

# Rows whose cross-product is the information about X's coefficients in the linear mixed model that approximates the
# fit, and the cluster of each. A random effect that is `crossing` belongs to none.
working_rows <- function(X, inner, clusters, crossing = FALSE) {
  roots <- if (inherits(inner$resp, "glmResp")) inner$resp$sqrtWrkWt() else sqrt(inner$resp$weights)
  loadings <- inner$pp$Lambdat %*% inner$pp$Zt %*% Matrix::Diagonal(x = roots)
  factor <- Matrix::Cholesky(Matrix::tcrossprod(loadings), Imult = 1)
  shifts <- as.matrix(Matrix::solve(factor, loadings %*% (X * roots)))
  rows <- rbind(X * roots - as.matrix(Matrix::crossprod(loadings, shifts)), shifts)
  list(rows = rows, owners = c(clusters, replace(effect_owners(inner, clusters), crossing, NA)))
}

# Whether each random effect's term cuts across the clusters. `groupings` and `ends` are lme4's flist and Gp.
crossing_effects <- function(groupings, ends, clusters) {
  crosses <- vapply(groupings, function(groups) any(clusters != clusters[match(as.integer(groups), as.integer(groups))]), TRUE)
  rep(unname(crosses)[attr(groupings, "assign")], diff(ends))
}

# CR2 in that linear mixed model, for X's coefficients. What crossing effects add is model-based.
working_sandwich <- function(X, inner, clusters, crossing, variance, transform) {
  working <- working_rows(X, inner, clusters, crossing)
  owned <- !is.na(working$owners)
  scores <- rowsum((working$rows * c(inner$resp$wtres, inner$pp$u(1)))[owned, , drop = FALSE], working$owners[owned])
  corrected <- correct_for_leverage(scores, seq_len(ncol(X)), working, transform)
  meat <- crossprod(corrected$scores)
  if (any(crossing)) {
    # Their modes take up a share of each cluster's residuals, which the leverage does not count.
    meat <- meat * nrow(scores) / (nrow(scores) - 1) + variance * crossprod(working$rows[!owned, , drop = FALSE])
  }
  bread <- chol2inv(chol(crossprod(working$rows)))
  list(covariance = bread %*% meat %*% bread, effective = corrected$effective, alone = corrected$alone)
}

# Enlarges the `fixed` columns of the clusters' scores for each cluster's leverage in the `working` rows. `transform`
# takes their coefficients to the reported ones.
correct_for_leverage <- function(scores, fixed, working, transform) {
  root <- chol(crossprod(working$rows))
  whiten <- backsolve(root, diag(ncol(root)))
  rows <- working$rows[!is.na(working$owners), , drop = FALSE] %*% whiten
  owners <- working$owners[!is.na(working$owners)]
  whitened <- scores[, fixed, drop = FALSE] %*% whiten
  to_coef <- transform %*% whiten
  to_coef <- to_coef / sqrt(rowSums(to_coef^2))
  alone <- logical(ncol(rows))
  members <- split(seq_along(owners), owners)
  for (cluster in seq_along(members)) {
    axes <- svd(rows[members[[cluster]], , drop = FALSE], nu = 0)
    is_whole <- axes$d^2 > 1 - 1e-8
    alone <- alone | rowSums(abs(to_coef %*% axes$v[, is_whole, drop = FALSE]) > 1e-4) > 0
    gains <- 1 / sqrt(1 - ifelse(is_whole, 0, axes$d^2)) - 1
    whitened[cluster, ] <- whitened[cluster, ] + axes$v %*% (gains * crossprod(axes$v, whitened[cluster, ]))
  }
  scores <- scores * sqrt(nrow(scores) / (nrow(scores) - 1))
  scores[, fixed] <- whitened %*% root
  shares <- rowsum(tcrossprod(rows, to_coef)^2, owners)
  list(scores = unname(scores), effective = unname(1 / colSums(shares^2)), alone = unname(alone))
}
