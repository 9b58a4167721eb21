# Newton's method on differences of lme4's likelihood. It ends only where that likelihood is level and curves
# downwards in every direction, wherever it began, and its last Hessian gives the standard errors.

# `change` holds the coefficients' moves along `directions`, and then the other parameters' in their `scales`.
# The default `shape` is written as a call, since a script carries only the functions that it sees called.
move_point <- function(point, change, directions, scales, shape = function(factor) lower_triangle(factor)) {
  p <- ncol(directions)
  if (p) point$coef <- point$coef + drop(directions %*% change[seq_len(p)])
  rest <- change[p + seq_along(scales)] * scales
  for (at in seq_along(point$factors)) {
    # Moves are made on the principal axes, where no variance near zero leaves a ridge to crawl along.
    axes <- svd(point$factors[[at]])
    moved <- diag(axes$d, length(axes$d))
    lower <- lower.tri(moved, diag = TRUE)
    moved[lower] <- moved[lower] + rest[seq_len(sum(lower))]
    point$factors[[at]] <- shape(axes$u %*% moved)
    rest <- rest[-seq_len(sum(lower))]
  }
  if (length(rest)) point$log_size <- point$log_size + rest
  point
}

# The triangular factor with the same tcrossprod(), and no negative diagonal.
lower_triangle <- function(factor) {
  upper <- qr.R(qr(t(factor), tol = 0))
  t(upper * ifelse(diag(upper) < 0, -1, 1))
}

# How far each parameter after the coefficients must move to change the likelihood's shape.
variance_scales <- function(criterion, point) {
  by_term <- Map(function(term, factor) {
    information <- criterion$row_information * mean(tabulate(term$groups)[term$groups])
    sqrt(svd(factor)$d^2 + 1 / information)[row(factor)[lower.tri(factor, diag = TRUE)]]
  }, criterion$terms, point$factors)
  c(unlist(by_term), rep(1, length(point$log_size)))
}

# The gradient, to fourth order, and the Hessian. `at(change)` gives a value and perhaps the gradient of the
# first `p` parameters, which only serves the curvature: where the optimum lies is up to the values. Anything that it
# gives as `reported` gets its derivatives too.
difference_derivatives <- function(at, centre, steps, p) {
  k <- length(steps)
  axes <- diag(steps, k)
  has_gradient <- seq_len(k) <= p & length(centre$gradient) > 0
  gradient <- rises <- numeric(k)
  hessian <- matrix(0, k, k)
  reported <- matrix(0, length(centre$reported), k)
  for (j in seq_len(k)) {
    up <- at(axes[, j])
    down <- at(-axes[, j])
    rises[j] <- up$value + down$value - 2 * centre$value
    gradient[j] <- (up$value - down$value) / (2 * steps[j])
    reported[, j] <- (up$reported - down$reported) / (2 * steps[j])
    hessian[has_gradient, j] <- (up$gradient - down$gradient) / (2 * steps[j])
    if (has_gradient[j]) {
      gradient[j] <- gradient[j] - (up$gradient + down$gradient - 2 * centre$gradient)[j] / 6
      next
    }
    hessian[j, has_gradient] <- hessian[has_gradient, j]
    far <- c(at(2 * axes[, j])$value, at(-2 * axes[, j])$value)
    gradient[j] <- (4 * gradient[j] - (far[1] - far[2]) / (4 * steps[j])) / 3
    hessian[j, j] <- (4 * rises[j] - (sum(far) - 2 * centre$value) / 4) / (3 * steps[j]^2)
    for (i in which(!has_gradient[seq_len(j - 1)])) {
      both <- at(axes[, i] + axes[, j])$value + at(-axes[, i] - axes[, j])$value - 2 * centre$value
      hessian[i, j] <- hessian[j, i] <- (both - rises[i] - rises[j]) / (2 * steps[i] * steps[j])
    }
  }
  list(gradient = gradient, hessian = (hessian + t(hessian)) / 2, reported = reported)
}

# The step, halved until the value is under `ceiling`, or NULL.
shorten_step <- function(at, step, ceiling) {
  for (halving in 1:25) {
    if (isTRUE(tryCatch(at(step)$value < ceiling, error = function(condition) FALSE))) {
      return(step)
    }
    step <- step / 2
  }
  NULL
}

# From a Hessian's eigen(), an inverse by which every step leads downhill.
positive_inverse <- function(curvature) {
  curvature$vectors %*% (t(curvature$vectors) / pmax(abs(curvature$values), 1e-6))
}

# Whether one variance is free, or two are estimated only in their sum.
is_flat <- function(covariance) {
  max(diag(covariance)) > 300^2 || min(eigen(cov2cor(covariance), symmetric = TRUE)$values) < 2e-4
}

# Quasi-Newton steps to the nearest optimum, which spare Newton's method most of its costly Hessians.
approach_optimum <- function(criterion, point) {
  centre <- criterion$evaluate(point, with_gradient = TRUE)
  directions <- criterion$directions(point)
  # In these units, as along the directions, one is about a standard error.
  groups <- unlist(lapply(criterion$terms, function(term) rep(max(term$groups), choose(ncol(term$basis) + 1, 2))))
  scales <- variance_scales(criterion, point) / sqrt(c(groups, rep(max(groups), length(point$log_size))))
  at <- function(change, ...) criterion$evaluate(move_point(point, change, directions, scales), ...)
  rise <- function(change) tryCatch(at(change)$value - centre$value, error = function(condition) Inf)
  axes <- diag(ncol(directions) + length(scales))
  slopes <- function(change) {
    known <- if (length(centre$gradient)) drop(crossprod(directions, at(change, with_gradient = TRUE)$gradient))
    rest <- axes[, seq_len(ncol(axes)) > length(known), drop = FALSE]
    c(known, apply(0.005 * rest, 2, function(step) (rise(change + step) - rise(change - step)) / 0.01))
  }
  # The 1 makes the relative tolerance an absolute one where the start is already near.
  control <- list(iter.max = 40, rel.tol = 1e-9)
  found <- nlminb(numeric(ncol(axes)), function(change) rise(change) - 1, slopes, control = control)
  move_point(point, found$par, directions, scales)
}

# NULL where it does not converge.
mixed_newton <- function(criterion, point) {
  for (iteration in 1:80) {
    centre <- criterion$evaluate(point, with_gradient = TRUE)
    if (iteration == 1) first_value <- centre$value
    directions <- criterion$directions(point)
    scales <- variance_scales(criterion, point)
    fixed <- seq_len(ncol(directions))
    variances <- length(fixed) + seq_len(length(scales) - length(point$log_size))
    at <- function(change) {
      found <- centre
      if (any(change != 0)) found <- criterion$evaluate(move_point(point, change, directions, scales), with_gradient = TRUE)
      if (length(found$gradient)) found$gradient <- drop(crossprod(directions, found$gradient))
      found
    }
    steps <- c(rep(0.02, length(fixed)), rep(0.003, length(variances)), rep(0.02, length(point$log_size)))
    local <- difference_derivatives(at, at(0), steps, length(fixed))
    if (!all(is.finite(local$hessian))) break
    curvature <- eigen(local$hessian, symmetric = TRUE)
    inverse <- positive_inverse(curvature)
    step <- -drop(inverse %*% local$gradient)
    size <- sqrt(abs(sum(step * local$gradient)))
    stride <- max(abs(tail(step, length(scales))), abs(directions %*% step[fixed]))
    # With many groups, a step of more standard errors is still too short to change the curvature.
    if (size < 1e-4 || (size < 1e-2 && stride < 5e-5)) {
      downhill <- curvature$vectors[, length(steps)]
      escape <- if (min(curvature$values) < -1e-5) shorten_step(at, downhill, centre$value - 1e-7)
      if (is.null(escape)) {
        return(list(
          criterion = criterion, point = move_point(point, step, directions, scales),
          covariance = directions %*% inverse[fixed, fixed, drop = FALSE] %*% t(directions),
          inverse = inverse, steps = steps, move = function(change) move_point(point, step + change, directions, scales),
          flat = is_flat(inverse[variances, variances, drop = FALSE]),
          reported_slopes = local$reported, first_value = first_value, value = centre$value - size^2 / 2,
          iterations = iteration, last_step = size
        ))
      }
      step <- escape
    } else {
      step <- shorten_step(at, step / max(1, stride / 2), centre$value + if (size < 1e-2) 1e-4 else 0)
      if (is.null(step)) break
    }
    point <- move_point(point, step, directions, scales)
  }
  NULL
}
