# The wild cluster bootstrap in plain R.
#
# A null is placed by its t statistic, t = (estimate - null) / se. The residuals under it are linear in t,
# so a draw's estimate and its cluster scores are too, and its t* is known under every null at once.

wild_bootstrap <- function(state, request, rules) {
  problem <- bootstrap_problem(fully_demeaned(state), request)
  plain <- function() {
    found <- invert_test(draw_statistics(problem, request), problem$observed, request$alpha, rules)
    c(found, list(implementation = "panelproof's R code", own_draws = FALSE, versions = versions_of("fixest")))
  }
  answer <- if (request$use_fwildclusterboot) through_fwildclusterboot(problem, request, rules, plain)
  c(or_else(answer, plain()), list(se = problem$se))
}

bootstrap_problem <- function(state, request) {
  clusters <- sample_clusters(state$sample)
  drawn <- fewest_clusters(state)
  crossing <- crosses(state, drawn)
  n_dummies <- sum(vapply(state$effects[crossing], max, 1L))
  projects <- request$variant == "11" && max(drawn) <= state$limits$levels &&
    n_dummies > min(20 * max(drawn), state$limits$levels, state$limits$cells / length(drawn))
  basis <- if (!projects) full_basis(state, crossing)
  on_outcome <- outcome_weights(state, rbind(request$contrast))
  residuals <- state$residuals * root_weights(state)

  if (endsWith(request$variant, "3")) {
    on_scores <- adjust_by_cluster(basis, drawn, on_outcome, -1)$adjusted
    signed <- list(groups = clusters, factors = 1 - 1 / max(drawn))
  } else {
    on_scores <- on_outcome
    n <- length(drawn)
    signed <- signed_clusterings(clusters, request$factor)
    shrunk <- (n - (request$factor != "none")) / (n - count_parameters(state, request$effects, clusters))
    signed$factors <- signed$factors * shrunk
  }
  squares <- vapply(signed$groups, function(groups) sum(rowsum(on_scores * residuals, groups)^2), 1)
  variance <- sum(signed$factors * squares)
  if (!variance > 1e-16 * sum(on_outcome^2) * state$sums$total / length(drawn)) {
    refuse(
      "EstimationError", "The clustered variance of this restriction is not positive, so it has no t statistic ",
      "to bootstrap. Cluster one way, and check that more than one cluster identifies it."
    )
  }
  se <- sqrt(variance)
  list(
    state = state, clusters = clusters, drawn = drawn, basis = basis, signed = signed, residuals = residuals,
    on_outcome = drop(on_outcome) / se, on_scores = drop(on_scores) / se, se = se, observed = request$distance / se
  )
}

# The residuals that the weights multiply: their level at t = 0, and their slope in t.
bootstrap_residuals <- function(problem, request) {
  per_unit <- problem$on_outcome / sum(problem$on_outcome^2)
  residuals <- cbind(problem$residuals, request$impose_null * per_unit)
  if (startsWith(request$variant, "1")) {
    return(residuals)
  }
  basis <- problem$basis
  if (request$impose_null) basis <- basis - tcrossprod(per_unit, crossprod(basis, problem$on_outcome))
  adjust_by_cluster(basis, problem$drawn, residuals, -1)$adjusted
}

# For each term of the variance, a function from weights (clusters x draws) to its clusters' scores.
score_maps <- function(problem, residuals) {
  drawn <- problem$drawn
  if (is.null(problem$basis)) {
    return(lapply(scores_by_projection(problem, residuals), function(scores) function(weights) scores %*% weights))
  }
  moments <- rowsum(problem$basis * residuals, drawn)
  lapply(problem$signed$groups, function(groups) {
    cells <- combine_codes(list(groups, drawn))
    own <- drop(rowsum(problem$on_scores * residuals, cells))
    first <- match(seq_along(own), cells)
    loadings <- rowsum(problem$basis * problem$on_scores, groups)
    function(weights) {
      rowsum(own * weights[drawn[first], , drop = FALSE], groups[first]) - loadings %*% crossprod(moments, weights)
    }
  })
}

# With far more dummies than clusters, it is cheaper to project each cluster's residuals than to form them.
scores_by_projection <- function(problem, residuals) {
  state <- problem$state
  regressors <- regressor_basis(state)
  by_cluster <- lapply(seq_len(max(problem$drawn)), function(cluster) {
    column <- remove_effects(state, cbind(residuals * (problem$drawn == cluster) / root_weights(state)))
    column <- column * root_weights(state)
    column <- column - regressors %*% crossprod(regressors, column)
    lapply(problem$signed$groups, rowsum, x = problem$on_scores * column)
  })
  lapply(seq_along(problem$signed$groups), function(term) do.call(cbind, lapply(by_cluster, `[[`, term)))
}

draw_statistics <- function(problem, request) {
  residuals <- bootstrap_residuals(problem, request)
  numerators <- rowsum(residuals * problem$on_outcome, problem$drawn)
  levels <- score_maps(problem, residuals[, 1])
  slopes <- score_maps(problem, residuals[, 2])
  draws <- request$draws
  count <- ncol(draws$codes)
  stride <- max(1, 2^20 %/% max(vapply(problem$signed$groups, max, 1L)))
  blocks <- lapply(seq(1, count, by = stride), function(start) {
    codes <- draws$codes[, start:min(count, start + stride - 1), drop = FALSE]
    weights <- matrix(draws$values[as.integer(codes) + 1L], nrow(codes))
    squares <- Map(function(level, slope, factor) {
      level <- level(weights)
      slope <- slope(weights)
      factor * cbind(colSums(level^2), colSums(level * slope), colSums(slope^2))
    }, levels, slopes, problem$signed$factors)
    cbind(crossprod(weights, numerators), Reduce(`+`, squares))
  })
  stacked <- do.call(rbind, blocks)
  colnames(stacked) <- c("n0", "n1", "d00", "d01", "d11")
  c(as.data.frame(stacked), list(mass = draws$mass))
}

# The |t*| that a draw must pass to count against `t`.
beyond_tie <- function(t, rules) {
  abs(t) + rules$tie * (1 + abs(t))^2
}

invert_test <- function(statistics, observed, alpha, rules) {
  p_value <- function(t) {
    variance <- statistics$d00 + t * (2 * statistics$d01 + t * statistics$d11)
    exceeds <- (statistics$n0 + t * statistics$n1)^2 > beyond_tie(t, rules)^2 * variance
    valid <- statistics$mass * (variance > beyond_tie(t, rules) - abs(t))
    sum(valid[exceeds]) / max(sum(valid), 1e-300)
  }
  if (is.null(alpha)) {
    return(list(p_value = p_value(observed), bounds = numeric(), curve = matrix(0, 0, 2)))
  }
  grid <- rules$grid
  curve <- vapply(grid, p_value, 1)
  accepted <- range(which(curve > alpha | grid == 0))
  bounds <- mapply(function(at, step) {
    if (!(at + step) %in% seq_along(grid)) {
      return(step * Inf)
    }
    cell <- grid[c(at, at + step)]
    for (bisection in seq_len(rules$bisections)) cell[if (p_value(mean(cell)) > alpha) 1 else 2] <- mean(cell)
    mean(cell)
  }, accepted, c(-1, 1))
  list(p_value = p_value(observed), bounds = bounds, curve = cbind(grid, curve))
}
