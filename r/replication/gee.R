# What geepack needs to be told, and the covariance that it lacks. `members` lists each cluster's rows.

# geepack's own design fails where units miss waves, so it gets a column for each pair of periods that occurs.
unstructured_design <- function(members, period) {
  pairs <- do.call(rbind, lapply(members[lengths(members) > 1], function(rows) t(combn(period[rows], 2))))
  kinds <- unique(pairs[order(pairs[, 1], pairs[, 2]), , drop = FALSE])
  outer(paste(pairs[, 1], pairs[, 2]), setNames(nm = paste(kinds[, 1], kinds[, 2])), "==") * 1
}

# Mancl and DeRouen (2001): each cluster's score, through the information of all the other clusters.
# `correlation` takes two vectors of row numbers, and gives the working correlation of each pair.
mancl_derouen <- function(pooled, beta, members, correlation) {
  design <- model.matrix(pooled)
  linear <- drop(design %*% beta) + if (is.null(pooled$offset)) 0 else pooled$offset
  means <- pooled$family$linkinv(linear)
  root_weights <- sqrt(pooled$prior.weights / pooled$family$variance(means))
  gradient <- design * pooled$family$mu.eta(linear) * root_weights
  e <- (pooled$y - means) * root_weights
  parts <- lapply(members, function(rows) {
    working <- outer(rows, rows, correlation)
    diag(working) <- 1
    solved <- solve(working, gradient[rows, , drop = FALSE])
    list(information = crossprod(solved, gradient[rows, , drop = FALSE]), score = crossprod(solved, e[rows]))
  })
  total <- Reduce(`+`, lapply(parts, `[[`, "information"))
  tcrossprod(do.call(cbind, lapply(parts, function(part) solve(total - part$information, part$score))))
}

independent_pairs <- function() function(a, b) numeric(length(a))

exchangeable_pairs <- function(alpha) function(a, b) rep(alpha, length(a))

ar1_pairs <- function(alpha, period) function(a, b) alpha^abs(period[a] - period[b])

unstructured_pairs <- function(alpha, period, kinds) {
  function(a, b) alpha[match(paste(pmin(period[a], period[b]), pmax(period[a], period[b])), kinds)]
}
