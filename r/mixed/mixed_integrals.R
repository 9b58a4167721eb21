# The likelihood's integral over random effects that lme4 has no quadrature for.
#
# The `inner` effects, of the finest grouping, are integrated on an adaptive grid. Of the `outer` ones, a single nested
# effect gets a grid too, and any others the Laplace approximation. An integral has `logliks`, one for each row, of
# which only sums over whole clusters mean anything; and `slopes`, the derivatives in each row's predictor, log(size),
# inner loadings and outer loadings. They are the quadrature of the exact derivatives.

# A function of the rows' predictors, or of a matrix of them. It gives the log-likelihoods but for their constants,
# the scores and the curvatures. The negative binomial is a logistic model, which also gives their slopes in its trials.
row_derivatives <- function(counts, weights, size, link) {
  # Written so that large counts cancel nothing.
  logistic <- function(linear, failures) {
    odds <- exp(if (max(abs(range(linear))) > 600) pmax(pmin(linear, 600), -600) else linear)
    failure <- 1 / (1 + odds)
    success <- odds * failure
    cumulant <- log1p(odds)
    list(
      loglik = -counts * log1p(1 / odds) - failures * cumulant, score = counts * failure - failures * success,
      curvature = (counts + failures) * success * failure,
      by_trials = function() list(loglik = -cumulant, score = -success, curvature = success * failure)
    )
  }
  probit <- function(linear) {
    below <- pnorm(linear, log.p = TRUE)
    above <- pnorm(-linear, log.p = TRUE)
    density <- dnorm(linear, log = TRUE)
    up <- exp(density - below)
    down <- exp(density - above)
    failures <- weights - counts
    list(
      loglik = counts * below + failures * above, score = counts * up - failures * down,
      curvature = counts * up * (up + linear) + failures * down * (down - linear)
    )
  }
  poisson <- function(linear) {
    means <- weights * exp(if (max(linear) > 600) pmin(linear, 600) else linear)
    list(loglik = counts * linear - means, score = counts - means, curvature = means)
  }
  if (is.finite(size)) {
    return(function(linear) logistic(linear - log(size), weights * size))
  }
  switch(link, logit = function(linear) logistic(linear, weights - counts), probit = probit, log = poisson)
}

# A grouping, with a function that sums rows by it. It keeps its last modes as the next start.
grouping_of <- function(groups, width) {
  members <- Matrix::sparseMatrix(groups, seq_along(groups), x = 1)
  total <- function(values) if (is.matrix(values)) as.matrix(members %*% values) else as.vector(members %*% values)
  list2env(list(groups = groups, sizes = tabulate(groups), total = total, modes = matrix(0, max(groups), width)))
}

normal_grid <- function(points, width) {
  rule <- lme4::GHrule(points)
  places <- as.matrix(expand.grid(rep(list(seq_len(points)), width)))
  nodes <- matrix(rule[places, "z"], ncol = width)
  list(nodes = nodes, log_weights = rowSums(matrix(log(rule[places, "w"]), ncol = width) + nodes^2 / 2))
}

# Each group's `axes` of one posterior standard deviation, by Gram and Schmidt, and how far each moves the rows.
posterior_axes <- function(inner, loadings, curvature) {
  axes <- list()
  reach <- loadings
  log_volume <- 0
  for (a in seq_len(ncol(loadings))) {
    axis <- diag(ncol(loadings))[rep(a, nrow(inner$modes)), , drop = FALSE]
    for (b in seq_along(axes)) {
      overlap <- inner$total(curvature * reach[, a] * reach[, b]) + rowSums(axis * axes[[b]])
      axis <- axis - overlap * axes[[b]]
      reach[, a] <- reach[, a] - overlap[inner$groups] * reach[, b]
    }
    norm <- sqrt(inner$total(curvature * reach[, a]^2) + rowSums(axis^2))
    axes[[a]] <- axis / norm
    reach[, a] <- reach[, a] / norm[inner$groups]
    log_volume <- log_volume - log(norm)
  }
  list(axes = axes, reach = reach, log_volume = log_volume)
}

# Those axes at the inner modes, with the rows' predictors there. `given` has the `rows` function, the `fixed`
# predictor, the `inner` and `outer` loadings, and `sizes`: the negative binomial's size times each row's weight.
at_inner_modes <- function(inner, given) {
  modes <- inner$modes
  moved <- Inf
  for (iteration in 1:300) {
    linear <- given$fixed + rowSums(given$inner * modes[inner$groups, , drop = FALSE])
    rows <- given$rows(linear)
    centre <- posterior_axes(inner, given$inner, rows$curvature)
    if (moved < 3e-6) {
      inner$modes <- modes
      return(c(centre, list(linear = linear, modes = modes)))
    }
    steps <- inner$total(rows$score * centre$reach) - sapply(centre$axes, function(axis) rowSums(modes * axis))
    moved <- max(abs(rowSums(centre$reach * steps[inner$groups, , drop = FALSE])))
    for (a in seq_len(ncol(modes))) modes <- modes + centre$axes[[a]] * steps[, a] / max(1, moved)
  }
  stop("the conditional modes did not settle")
}

# The rows at some of the grid's nodes, a column for each, with each group's log-likelihood and posterior over them.
at_nodes <- function(inner, given, centre, grid, chosen = TRUE) {
  nodes <- grid$nodes[chosen, , drop = FALSE]
  linear <- centre$linear + tcrossprod(centre$reach, nodes)
  rows <- given$rows(linear)
  effects <- lapply(seq_len(ncol(nodes)), function(a) {
    centre$modes[, a] + tcrossprod(sapply(centre$axes, function(axis) axis[, a]), nodes)
  })
  heights <- inner$total(rows$loglik) + rep(grid$log_weights[chosen], each = nrow(centre$modes))
  for (effect in effects) heights <- heights - effect^2 / 2
  highest <- heights[cbind(seq_len(nrow(heights)), max.col(heights, "first"))]
  shares <- exp(heights - highest)
  mass <- rowSums(shares)
  list(
    rows = rows, linear = linear, nodes = nodes, centre = centre, shares = shares / mass,
    logliks = highest + log(mass) + centre$log_volume
  )
}

# The slopes of a total, from its derivatives in each node's `loglik` and perhaps its `score` and `curvature`.
slopes_of <- function(inner, given, posterior, total) {
  along <- function(changes) Reduce(`+`, Map(`*`, total, changes[names(total)]))
  changes <- list(loglik = posterior$rows$score)
  if (length(total) > 1) {
    changes$score <- -posterior$rows$curvature
    changes$curvature <- (given$rows(posterior$linear + 1e-3)$curvature - given$rows(posterior$linear - 1e-3)$curvature) / 2e-3
  }
  sums <- along(changes) %*% cbind(1, posterior$nodes)
  by_loading <- sums[, 1] * posterior$centre$modes[inner$groups, , drop = FALSE]
  for (a in seq_len(ncol(by_loading))) by_loading <- by_loading + sums[, a + 1] * posterior$centre$axes[[a]][inner$groups, ]
  by_size <- if (length(given$sizes)) given$sizes * rowSums(along(posterior$rows$by_trials())) - sums[, 1] else 0
  cbind(sums[, 1], by_size, by_loading, deparse.level = 0)
}

# The integral whose nodes are those of all the parts. `part` gives each group's log-likelihood, and the rows' slopes.
sum_of_parts <- function(indices, part, grouping) {
  logliks <- -Inf
  slopes <- 0
  for (index in indices) {
    own <- part(index)
    logliks <- pmax(own$logliks, logliks) + log1p(exp(-abs(own$logliks - logliks)))
    slopes <- slopes + exp(own$logliks - logliks)[grouping$groups] * (own$slopes - slopes)
  }
  list(logliks = (logliks / grouping$sizes)[grouping$groups], slopes = slopes)
}

inner_integral <- function(inner, given, grid) {
  centre <- at_inner_modes(inner, given)
  places <- seq_len(nrow(grid$nodes))
  sum_of_parts(split(places, ceiling(places * length(given$fixed) / 2e6)), function(chosen) {
    posterior <- at_nodes(inner, given, centre, grid, chosen)
    total <- list(loglik = posterior$shares[inner$groups, , drop = FALSE])
    list(logliks = posterior$logliks, slopes = slopes_of(inner, given, posterior, total))
  }, inner)
}

# The outer `effects` of each row, and the links between inner groups and the effects that they have.
outer_layout <- function(terms, groups) {
  counts <- vapply(terms, function(term) max(term$groups) * ncol(term$basis), 1)
  effects <- do.call(cbind, Map(function(term, before) {
    before + outer((term$groups - 1) * ncol(term$basis), seq_len(ncol(term$basis)), `+`)
  }, terms, cumsum(counts) - counts))
  keys <- c((effects - 1) * max(groups) + groups)
  firsts <- which(!duplicated(keys))
  link_groups <- groups[row(effects)[firsts]]
  pairs <- Matrix::mat2triplet(Matrix::crossprod(Matrix::sparseMatrix(link_groups, seq_along(firsts), x = 1)))
  list2env(list(
    effects = effects, links = match(keys, keys[firsts]), link_effects = effects[firsts], link_groups = link_groups,
    pairs = pairs, modes = numeric(sum(counts))
  ))
}

# The inner posterior at the outer effects' modes, and their information, by the formula of Louis (1982).
at_outer_modes <- function(inner, outer, given, grid, tolerance) {
  loadings <- Matrix::sparseMatrix(c(row(outer$effects)), c(outer$effects), x = c(given$outer))
  by_link <- Matrix::sparseMatrix(c(row(outer$effects)), outer$links, x = c(given$outer))
  cells <- outer$link_groups + rep(seq_len(nrow(grid$nodes)) - 1, each = length(outer$link_groups)) * nrow(inner$modes)
  modes <- outer$modes
  reach <- Inf
  for (iteration in 1:100) {
    moved <- modifyList(given, list(fixed = given$fixed + as.vector(loadings %*% modes)))
    posterior <- at_nodes(inner, moved, at_inner_modes(inner, moved), grid)
    shares <- posterior$shares[inner$groups, , drop = FALSE]
    scores <- rowSums(shares * posterior$rows$score)
    curvature <- rowSums(shares * posterior$rows$curvature)
    spread <- as.matrix(Matrix::crossprod(by_link, posterior$rows$score - scores))
    variance <- Matrix::tcrossprod(Matrix::sparseMatrix(
      rep(outer$link_effects, ncol(spread)), cells, x = c(spread * sqrt(posterior$shares)[outer$link_groups, ])
    ))
    information <- Matrix::crossprod(loadings * sqrt(curvature)) - variance
    factor <- Matrix::Cholesky(information, perm = FALSE, LDL = FALSE, super = NA, Imult = 1)
    step <- as.vector(Matrix::solve(factor, as.vector(scores %*% loadings) - modes))
    last <- reach
    reach <- max(abs(loadings %*% step))
    modes <- modes + step / max(1, reach)
    # With large counts, the steps stop shrinking at the scores' rounding.
    if (reach < tolerance || (last <= reach && reach < 1e-4)) {
      outer$modes <- modes
      return(list(
        posterior = posterior, shares = shares, scores = scores, curvature = curvature, spread = spread,
        loadings = loadings, by_link = by_link, factor = factor,
        roots = Matrix::diag(methods::as(factor, "sparseMatrix"))
      ))
    }
  }
  stop("the conditional modes did not settle")
}

two_level_integral <- function(inner, outer, clusters, given, grid, points) {
  spreads <- 1 / at_outer_modes(inner, outer, given, grid, 1e-7)$roots
  rule <- normal_grid(points, 1)
  sum_of_parts(seq_len(points), function(node) {
    effects <- outer$modes + spreads * rule$nodes[node]
    own <- inner_integral(inner, modifyList(given, list(fixed = given$fixed + c(given$outer) * effects[clusters$groups])), grid)
    list(
      logliks = clusters$total(own$logliks) - effects^2 / 2 + log(spreads) + rule$log_weights[node],
      slopes = cbind(own$slopes, own$slopes[, 1] * effects[clusters$groups])
    )
  }, clusters)
}

# The log-determinant changes with the posterior at fixed modes, and again because the modes move.
laplace_over_outer <- function(inner, outer, given, grid) {
  at <- at_outer_modes(inner, outer, given, grid, 1e-9)
  posterior <- at$posterior
  covary <- function(values) {
    sums <- inner$total(values)
    at$shares * (sums - rowSums(posterior$shares * sums))[inner$groups, , drop = FALSE]
  }
  covariance <- Matrix::solve(at$factor, Matrix::Diagonal(length(outer$modes)))
  entries <- covariance[cbind(outer$link_effects[outer$pairs$i], outer$link_effects[outer$pairs$j])]
  covariance <- Matrix::sparseMatrix(outer$pairs$i, outer$pairs$j, x = entries, symmetric = TRUE)
  by_effect <- function(values) matrix(values, nrow(outer$effects))
  own <- by_effect((at$by_link %*% covariance)[cbind(c(row(outer$effects)), outer$links)])
  leverages <- rowSums(own * given$outer)
  solved <- as.matrix(covariance %*% at$spread)
  carried <- as.matrix(at$by_link %*% solved)
  deviations <- posterior$rows$score - at$scores
  total <- list(
    loglik = covary(carried * deviations - leverages * posterior$rows$curvature) / 2,
    score = at$shares * carried, curvature = -at$shares * leverages / 2
  )
  adjoint <- as.vector(Matrix::solve(at$factor, as.vector(slopes_of(inner, given, posterior, total)[, 1] %*% at$loadings)))
  shifts <- as.vector(at$loadings %*% adjoint)
  total$loglik <- total$loglik + at$shares + covary(shifts * posterior$rows$score)
  total$score <- total$score + at$shares * shifts
  slopes <- slopes_of(inner, given, posterior, total)
  by_outer <- apply(by_effect(outer$links), 2, function(links) rowSums(at$shares * deviations * solved[links, , drop = FALSE])) -
    own * at$curvature + by_effect(at$scores * adjoint[outer$effects] + slopes[, 1] * outer$modes[outer$effects])
  penalties <- (outer$modes^2 / 2 + log(at$roots)) / tabulate(outer$effects)
  list(
    logliks = (posterior$logliks / inner$sizes)[inner$groups] - rowSums(by_effect(penalties[outer$effects])),
    slopes = cbind(slopes, by_outer)
  )
}
