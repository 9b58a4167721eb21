# A mixed model by a quadrature that lme4 lacks. These call the R engine's own functions.

# The maximum by adaptive quadrature, from where `fit` is. `groupings` names its terms in the formula's order.
grid_maximum <- function(fit, groupings, points, size = NULL) {
  places <- match(groupings, names(lme4::getME(fit, "cnms")))
  groups <- lme4::getME(fit, "flist")[groupings]
  terms <- unname(Map(function(basis, groups) {
    list(basis = unname(basis), groups = as.integer(groups))
  }, lme4::getME(fit, "mmList")[places], groups))
  problem <- list(basis = lme4::getME(fit, "X"), outcome = fit@resp$y, weights = fit@resp$weights, offset = fit@resp$offset)
  family <- if (length(size)) "negative_binomial" else fit@resp$family$family
  criterion <- list(
    terms = terms, row_information = mean(fit@resp$sqrtWrkWt()^2),
    likelihood = grid_likelihood(problem, terms, family, fit@resp$family$link, points)
  )
  factors <- unname(lme4::getME(fit, "Tlist")[places])
  found <- grid_newton(criterion, list(coef = lme4::fixef(fit), factors = factors, log_size = if (length(size)) log(size)))
  theta <- lapply(found$point$factors[order(places)], function(factor) factor[lower.tri(factor, diag = TRUE)])
  c(found, list(start = list(theta = unlist(theta), fixef = found$point$coef)))
}

# The sandwich of the clusters' scores at that maximum.
grid_sandwich <- function(fit, found, clusters, transform) {
  clusters <- as.integer(factor(clusters))
  scores <- derivatives_at(found, function(point) drop(rowsum(found$criterion$likelihood(point)$logliks, clusters)))
  X <- lme4::getME(fit, "X")
  fixed <- seq_len(ncol(X))
  scores[, fixed] <- rowsum(X * found$criterion$likelihood(found$point)$by_row, clusters)
  corrected <- correct_for_leverage(scores, fixed, working_rows(X, list(pp = fit@pp, resp = fit@resp), clusters), transform)
  list(covariance = crossprod(corrected$scores %*% found$inverse[, fixed, drop = FALSE]), effective = corrected$effective)
}
