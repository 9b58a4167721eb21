# What geepack needs to be told, and the covariance that it lacks. `members` lists each cluster's rows.

# geepack's own design fails where units miss waves, so it gets a column for each pair of periods that occurs.
unstructured_design <- function(members, period) {
  pairs <- do.call(rbind, lapply(members[lengths(members) > 1], function(rows) t(combn(period[rows], 2))))
  kinds <- unique(pairs[order(pairs[, 1], pairs[, 2]), , drop = FALSE])
  outer(paste(pairs[, 1], pairs[, 2]), setNames(nm = paste(kinds[, 1], kinds[, 2])), "==") * 1
}

# The Pearson residuals at `beta`, and the gradient of the means on that scale.
pearson_rows <- function(pooled, beta) {
  design <- model.matrix(pooled)
  linear <- drop(design %*% beta) + if (is.null(pooled$offset)) 0 else pooled$offset
  means <- pooled$family$linkinv(linear)
  root_weights <- sqrt(pooled$prior.weights / pooled$family$variance(means))
  list(gradient = design * pooled$family$mu.eta(linear) * root_weights, e = (pooled$y - means) * root_weights)
}

# The correlation of the residuals for each pair of periods that occurs, with each period's own variance.
period_correlations <- function(pooled, beta, cluster, period) {
  sums <- function(values) crossprod(tapply(values, list(cluster, period), sum, default = 0))
  products <- sums(sqrt(pooled$prior.weights) * pearson_rows(pooled, beta)$e) / sums(pooled$prior.weights)
  correlations <- (products / sqrt(tcrossprod(diag(products))))[lower.tri(products)]
  correlations[!is.nan(correlations)]
}

# For each coefficient, the number of equal clusters that would carry as much information.
effective_clusters <- function(pooled, beta, cluster, transform = diag(length(beta))) {
  gradient <- pearson_rows(pooled, beta)$gradient
  shares <- rowsum((gradient %*% solve(crossprod(gradient), t(transform)))^2, cluster)
  colSums(shares)^2 / colSums(shares^2)
}

# Mancl and DeRouen (2001): each cluster's score, through the information of all the other clusters.
# `correlation` takes two vectors of row numbers, and gives the working correlation of each pair.
mancl_derouen <- function(pooled, beta, members, correlation) {
  gradient <- pearson_rows(pooled, beta)$gradient
  e <- pearson_rows(pooled, beta)$e
  parts <- lapply(members, function(rows) {
    working <- outer(rows, rows, correlation)
    diag(working) <- 1
    solved <- solve(working, gradient[rows, , drop = FALSE])
    list(information = crossprod(solved, gradient[rows, , drop = FALSE]), score = crossprod(solved, e[rows]))
  })
  whiten <- solve(chol(Reduce(`+`, lapply(parts, `[[`, "information"))))
  tcrossprod(do.call(cbind, lapply(parts, function(part) {
    # Along a direction that one cluster alone identifies, its score is zero and stays so.
    rest <- eigen(diag(length(beta)) - t(whiten) %*% part$information %*% whiten, symmetric = TRUE)
    axes <- whiten %*% rest$vectors
    axes %*% (crossprod(axes, part$score) / ifelse(rest$values > 1e-8, rest$values, Inf))
  })))
}

independent_pairs <- function() function(a, b) numeric(length(a))

exchangeable_pairs <- function(alpha) function(a, b) rep(alpha, length(a))

ar1_pairs <- function(alpha, period) function(a, b) alpha^abs(period[a] - period[b])

unstructured_pairs <- function(alpha, period, kinds) {
  function(a, b) alpha[match(paste(pmin(period[a], period[b]), pmax(period[a], period[b])), kinds)]
}
