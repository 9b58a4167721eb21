# The conditional logit, by survival's clogit.

# The state is that of least squares on rows that are whitened within units, whose scores and information are the model's.
conditional_state <- function(glm, problem, columns, found) {
  unit <- problem$effects[[1]]
  if (!all(glm$outcome %in% 0:1)) refuse("DataError", "In the conditional logit ", glm$name, " must be 0 or 1.")
  if (!ncol(columns)) {
    refuse("EstimationError", "The conditional logit needs a regressor that varies within the fixed effect.")
  }
  if (max(tabulate(unit)) > glm$most_rows) {
    refuse(
      "LimitError", "The conditional logit takes up to ", glm$most_rows, " rows for each level of the fixed effect. ",
      "With so many the default correction is accurate, so leave out conditional=."
    )
  }
  need_package("survival")
  known <- glm$offset - ave(glm$offset, unit)
  # clogit looks for the package's other functions where it is called.
  fit <- eval(
    quote(clogit(outcome ~ basis + offset(known) + strata(unit), eps = 1e-11, toler.chol = 1e-13, iter.max = 100)),
    list(outcome = glm$outcome, basis = found$basis, known = known, unit = unit), asNamespace("survival")
  )
  linear <- known + drop(found$basis %*% coef(fit))
  whitened <- cbind(0, columns)
  for (rows in split(seq_along(unit), unit)) {
    whitened[rows, ] <- whitened_unit(linear[rows], glm$outcome[rows], columns[rows, , drop = FALSE])
  }
  problem$weights <- NULL
  state <- least_squares(problem, whitened[, 1], whitened[, -1, drop = FALSE])
  state$coef <- drop(found$transform %*% coef(fit))
  orderings <- sum(lchoose(tabulate(unit), rowsum(glm$outcome, unit)))
  state$sums <- list(deviance = -2 * fit$loglik[2], total = 2 * orderings, loglik = fit$loglik[2])
  state
}

# One unit's residuals and then its columns, by the root of its outcomes' covariance given their sum. The moments come
# from the characteristic function of that sum, which has an odd number of nodes so that no factor vanishes.
whitened_unit <- function(linear, outcome, columns) {
  size <- length(outcome)
  # Any shift gives the same moments, and one that makes the sum likely keeps them from rounding.
  for (pass in 1:1000) {
    chances <- plogis(linear)
    excess <- sum(chances) - sum(outcome)
    if (abs(excess) < 0.5) break
    linear <- linear - sign(excess) * min(abs(excess) / sum(chances * (1 - chances)), 1)
  }
  count <- size + 1 + size %% 2
  nodes <- exp(2i * pi * seq_len(count) / count)
  factors <- 1 + tcrossprod(chances, nodes - 1)
  terms <- exp(drop(rep(1, size) %*% log(factors))) / nodes^sum(outcome)
  terms <- terms / sum(terms)
  tilted <- tcrossprod(chances, nodes) / factors
  means <- Re(drop(tilted %*% terms))
  products <- Re(tilted %*% (terms * t(tilted)))
  diag(products) <- means
  spectrum <- eigen(products - tcrossprod(means), symmetric = TRUE)
  roots <- sqrt(pmax(spectrum$values, 1e-10))
  along <- crossprod(spectrum$vectors, cbind(outcome - means, columns - rep(colMeans(columns), each = size)))
  spectrum$vectors %*% cbind(along[, 1] / roots, along[, -1, drop = FALSE] * roots)
}
