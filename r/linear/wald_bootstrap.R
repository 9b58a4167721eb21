# The wild cluster bootstrap of a Wald statistic: for several restrictions, and for instruments, where it is the
# restricted efficient bootstrap of Davidson and MacKinnon (2010). Rows are scaled by the root of their weight.
# A quantity of the draws is a matrix with a row for each draw.

wald_p_values <- function(state, request, rules) {
  problem <- wald_problem(state, request$contrasts)
  draws <- request$draws
  count <- ncol(draws$codes)
  blocks <- split(seq_len(count), (seq_len(count) - 1) %/% max(1, 2^18 %/% nrow(draws$codes)))
  weights <- lapply(blocks, function(at) t(matrix(draws$values[as.integer(draws$codes[, at]) + 1L], ncol = length(at))))
  apply(request$distances, 1, function(distance) {
    draw <- drawing_under(problem, distance * request$impose_null)
    # Weights of one give back the data.
    observed <- root_wald(rbind(distance), draw(matrix(1, 1, nrow(draws$codes)))$scores)
    drawn <- unlist(lapply(weights, function(block) do.call(root_wald, draw(block))))
    sum(draws$mass[which(drawn > beyond_tie(observed, rules))]) / sum(draws$mass[!is.na(drawn)])
  })
}

# The regressors are orthonormal exogenous columns, and then the endogenous ones net of those.
wald_problem <- function(state, contrasts) {
  clusters <- fewest_clusters(state)
  basis <- full_basis(state, crosses(state, clusters))
  slopes <- seq_along(state$coef)
  parts <- if (length(state$first_stages)) {
    lapply(split_instruments(state), `*`, root_weights(state))
  } else {
    list(exogenous = basis[, slopes, drop = FALSE], excluded = basis[, 0], endogenous = basis[, 0])
  }
  projected <- cbind(parts$exogenous, parts$excluded %*% crossprod(parts$excluded, parts$endogenous))
  contrasts <- crossprod(outcome_weights(state, contrasts), projected)
  instruments <- cbind(parts$exogenous, parts$excluded)
  basis <- cbind(instruments, basis[, -slopes, drop = FALSE])
  # A restriction's weights on the outcome are its own column here, plus a draw's mixture of the instruments.
  loadings <- cbind(parts$exogenous %*% t(contrasts[, seq_len(ncol(parts$exogenous)), drop = FALSE]), parts$excluded)
  c(parts, list(
    clusters = clusters, contrasts = contrasts, instruments = instruments, basis = basis, loadings = loadings,
    bread = chol2inv(chol(crossprod(projected))), residuals = state$residuals * root_weights(state),
    overlaps = sums_by_cluster(basis, loadings, clusters)
  ))
}

# For each column of `factors`, the clusters' sums of its products with `columns`.
sums_by_cluster <- function(columns, factors, clusters) {
  lapply(seq_len(ncol(factors)), function(j) rowsum(columns * factors[, j], clusters))
}

# A function from weights to the draws' restrictions, less their null values, and each restriction's cluster scores.
drawing_under <- function(problem, distance) {
  instruments <- problem$instruments
  contrasts <- problem$contrasts
  shift <- problem$bread %*% t(contrasts)
  shift <- shift %*% chol2inv(chol(contrasts %*% shift)) %*% distance
  errors <- problem$residuals + cbind(problem$exogenous, problem$endogenous) %*% shift
  # The first stage is efficient once it controls for the structural error.
  control <- errors - instruments %*% crossprod(instruments, errors)
  controlled <- problem$endogenous - errors %*% crossprod(control, problem$endogenous) / sum(control^2)
  first_stage <- crossprod(instruments, controlled)
  resampled <- cbind(errors, problem$endogenous - instruments %*% first_stage)
  moments <- sums_by_cluster(problem$basis, resampled, problem$clusters)
  own <- sums_by_cluster(resampled, problem$loadings, problem$clusters)
  x <- seq_len(ncol(problem$exogenous))
  z <- length(x) + seq_len(ncol(problem$excluded))
  d <- seq_len(ncol(problem$endogenous))

  function(weights) {
    n <- nrow(weights)
    sums <- lapply(moments, function(moment) weights %*% moment)
    stage <- lapply(d, function(j) sums[[j + 1]][, c(x, z), drop = FALSE] + rep(first_stage[, j], each = n))
    on_exogenous <- lapply(stage, function(each) each[, x, drop = FALSE])
    on_excluded <- lapply(stage, function(each) each[, z, drop = FALSE])
    estimator <- solve_by_draw(on_excluded, on_excluded)
    slopes <- matrix(vapply(estimator, function(row) rowSums(row * sums[[1]][, z, drop = FALSE]), numeric(n)), n)
    others <- sums[[1]][, x, drop = FALSE] - mixed_by_draw(on_exogenous, slopes)

    mixture <- cbind(1, -slopes)
    fitted <- mixed_by_draw(sums, mixture)
    fitted[, c(x, z)] <- tcrossprod(slopes, first_stage)
    fitted[, x] <- fitted[, x] + others
    loaded <- Map(function(direct, overlap) {
      weights * tcrossprod(mixture, direct) - tcrossprod(fitted, overlap)
    }, own, problem$overlaps)
    scores <- lapply(seq_len(nrow(contrasts)), function(s) {
      net <- vapply(d, function(j) contrasts[s, length(x) + j] - drop(on_exogenous[[j]] %*% contrasts[s, x]), numeric(n))
      loaded[[s]] + mixed_by_draw(loaded[nrow(contrasts) + seq_along(z)], mixed_by_draw(estimator, matrix(net, n)))
    })
    list(distances = tcrossprod(cbind(others, slopes), contrasts), scores = scores)
  }
}

# In each draw, the sum of the matrices' rows, each times its own column of `shares`.
mixed_by_draw <- function(matrices, shares) {
  Reduce(`+`, lapply(seq_along(matrices), function(j) matrices[[j]] * shares[, j]), 0)
}

# In each draw, solves the system whose matrix holds the products of `vectors`, by Gauss-Jordan elimination.
solve_by_draw <- function(vectors, sides) {
  n <- NROW(sides[1][[1]])
  rows <- lapply(vectors, function(one) matrix(vapply(vectors, function(other) rowSums(one * other), numeric(n)), n))
  for (i in seq_along(rows)) {
    pivot <- ifelse(rows[[i]][, i] > 0, rows[[i]][, i], NA)
    rows[[i]] <- rows[[i]] / pivot
    sides[[i]] <- sides[[i]] / pivot
    for (j in seq_along(rows)[-i]) {
      sides[[j]] <- sides[[j]] - rows[[j]][, i] * sides[[i]]
      rows[[j]] <- rows[[j]] - rows[[j]][, i] * rows[[i]]
    }
  }
  sides
}

# NA for a draw whose covariance is singular.
root_wald <- function(distances, scores) {
  sides <- lapply(seq_len(ncol(distances)), function(s) distances[, s])
  sqrt(rowSums(distances * do.call(cbind, solve_by_draw(scores, sides))))
}
