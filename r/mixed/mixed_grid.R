# A mixed model by adaptive quadrature, for any random effects but a single intercept.

# A function of a point. It gives minus the log-likelihood, its gradient laid out as a point, and what the rows add.
grid_likelihood <- function(problem, terms, family, link, points) {
  finest <- terms[[which.max(vapply(terms, function(term) max(term$groups), 1))]]$groups
  is_finest <- vapply(terms, function(term) is_nested(term$groups, finest), TRUE)
  owners <- rep(seq_along(terms), vapply(terms, function(term) ncol(term$basis), 1))
  is_inner <- is_finest[owners]
  inner <- grouping_of(finest, sum(is_inner))
  grid <- normal_grid(points, sum(is_inner))
  outer <- if (!all(is_finest)) outer_layout(terms[!is_finest], finest)
  clusters <- if (sum(!is_inner) == 1 && is_nested(finest, terms[!is_finest][[1]]$groups)) grouping_of(c(outer$effects), 1)
  weights <- problem$weights
  y <- problem$outcome
  counts <- if (family == "binomial") round(y * weights) else y * weights

  function(point) {
    size <- exp(or_else(point$log_size, Inf))
    loadings <- do.call(cbind, Map(function(term, factor) term$basis %*% factor, terms, point$factors))
    # On these axes the grid does not depend on the order, units or origins of the effects' columns.
    axes <- eigen(crossprod(loadings[, is_inner]), symmetric = TRUE)$vectors
    given <- list(
      rows = row_derivatives(counts, weights, size, link), fixed = drop(problem$basis %*% point$coef) + problem$offset,
      inner = loadings[, is_inner, drop = FALSE] %*% axes, outer = loadings[, !is_inner, drop = FALSE],
      sizes = if (is.finite(size)) size * weights
    )
    integral <- if (is.null(outer)) {
      inner_integral(inner, given, grid)
    } else if (is.null(clusters)) {
      laplace_over_outer(inner, outer, given, grid)
    } else {
      two_level_integral(inner, outer, clusters, given, grid, points)
    }
    constants <- switch(
      family,
      binomial = lchoose(weights, counts), poisson = -weights * lgamma(y + 1),
      -weights * (lbeta(y + 1, size) + log(y + size))
    )
    by_loading <- loadings
    by_loading[, is_inner] <- integral$slopes[, 2 + seq_along(axes[, 1])] %*% t(axes)
    by_loading[, !is_inner] <- integral$slopes[, -seq_len(2 + ncol(axes))]
    by_factor <- lapply(seq_along(terms), function(at) {
      without_rotation(-crossprod(terms[[at]]$basis, by_loading[, owners == at]), point$factors[[at]])
    })
    by_size <- if (is.finite(size)) -sum(integral$slopes[, 2] + size * weights * (digamma(y + size) - digamma(size)))
    list(
      value = -sum(integral$logliks + constants), logliks = integral$logliks + constants, by_row = integral$slopes[, 1],
      gradient = list(coef = -drop(crossprod(problem$basis, integral$slopes[, 1])), factors = by_factor, log_size = by_size)
    )
  }
}

# Turning a factor changes no covariance, so what the grid's error puts into that direction is taken out.
without_rotation <- function(gradient, factor) {
  axes <- svd(factor)
  turned <- crossprod(axes$u, gradient %*% axes$v)
  ratios <- outer(ifelse(axes$d > 0, axes$d, 1), axes$d, function(larger, smaller) smaller / larger)
  turned[upper.tri(turned)] <- (t(turned) * ratios)[upper.tri(turned)]
  axes$u %*% tcrossprod(turned, axes$v)
}

# lme4's `laplace` criterion still gives the conditional modes.
grid_criterion <- function(laplace, likelihood) {
  modifyList(laplace, list(
    likelihood = likelihood,
    evaluate = function(point, ...) {
      laplace$evaluate(point)
      likelihood(point)
    },
    logliks = function(point, clusters) drop(rowsum(likelihood(point)$logliks, clusters))
  ))
}

# Where the gradient is zero, by Newton's method with quasi-Newton steps between. The answer is as mixed_newton()'s.
grid_newton <- function(criterion, point) {
  # A variance of zero has no gradient to leave by. A given point is another search's answer, to be confirmed as it is.
  point$factors <- lapply(point$factors, function(factor) {
    axes <- svd(factor)
    sweep(axes$u, 2, pmax(axes$d, if (isTRUE(point$is_given)) 0 else 0.1), `*`)
  })
  directions <- diag(length(point$coef))
  fixed <- seq_along(point$coef)
  is_close <- FALSE
  for (iteration in 1:30) {
    scales <- variance_scales(criterion, point)
    variances <- length(fixed) + seq_len(length(scales) - length(point$log_size))
    at <- function(change) {
      found <- criterion$likelihood(move_point(point, change, directions, scales, identity))
      by_factor <- Map(function(gradient, factor) {
        crossprod(svd(factor)$u, gradient)[lower.tri(factor, diag = TRUE)]
      }, found$gradient$factors, point$factors)
      list(value = found$value, gradient = c(found$gradient$coef, scales * c(unlist(by_factor), found$gradient$log_size)))
    }
    steps <- rep(1e-4, length(fixed) + length(scales))
    centre <- at(0 * steps)
    jacobian <- apply(diag(steps), 2, function(step) {
      if (is_close) (at(step)$gradient - at(-step)$gradient) / 2e-4 else (at(step)$gradient - centre$gradient) / 1e-4
    })
    inverse <- positive_inverse(eigen((jacobian + t(jacobian)) / 2, symmetric = TRUE))
    step <- -drop(inverse %*% centre$gradient)
    size <- sqrt(abs(sum(step * centre$gradient)))
    if (is_close && size < 2e-5) {
      return(list(
        criterion = criterion, point = move_point(point, step, directions, scales),
        covariance = inverse[fixed, fixed, drop = FALSE], inverse = inverse, steps = 3 * steps,
        move = function(change) move_point(point, step + change, directions, scales),
        flat = is_flat(inverse[variances, variances, drop = FALSE]), value = centre$value,
        iterations = iteration, last_step = size
      ))
    }
    walked <- secant_steps(at, centre, inverse)
    point <- move_point(point, walked$change, directions, scales)
    is_close <- walked$is_close
  }
  NULL
}

# Steps of Broyden, Fletcher, Goldfarb and Shanno. The value cannot judge one that is as short as the grid's error.
secant_steps <- function(at, centre, inverse) {
  change <- 0 * centre$gradient
  for (iteration in 1:15) {
    step <- -drop(inverse %*% centre$gradient)
    size <- sqrt(abs(sum(step * centre$gradient)))
    if (size < 5e-6) break
    trial <- NULL
    step <- shorten_step(function(step) trial <<- at(change + step), step / max(1, abs(step) / 0.6), centre$value + 0.5 * (size < 1))
    if (is.null(step)) break
    change <- change + step
    turn <- trial$gradient - centre$gradient
    centre <- trial
    if (sum(step * turn) <= 0) break
    projector <- diag(length(step)) - tcrossprod(step, turn) / sum(step * turn)
    inverse <- projector %*% inverse %*% t(projector) + tcrossprod(step) / sum(step * turn)
  }
  list(change = change, is_close = size < 5e-6)
}
