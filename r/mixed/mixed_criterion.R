# lme4's likelihood as a function of a point, through lme4's modular interface.
#
# A criterion has `evaluate(point, with_gradient)`, minus the log-likelihood with all constants; `directions(point)`,
# changes of the coefficients of about one standard error each; and `state(point)`, what the last evaluation left.
# In the Gaussian family an evaluation also gives `reported`: the coefficients' covariance, and then the variances.

# The outcome, and each term's groups and `columns`: its "basis" or its "design".
lme4_frame <- function(terms, outcome, columns) {
  frame <- data.frame(y = outcome)
  for (at in seq_along(terms)) {
    frame[[paste0("z", at)]] <- terms[[at]][[columns]]
    groups <- terms[[at]]$groups
    frame[[paste0("g", at)]] <- structure(groups, levels = as.character(seq_len(max(groups))), class = "factor")
  }
  frame
}

# lmer takes its start from the groups' means, but only where intercepts are written as 1.
lme4_bars <- function(terms) {
  paste0(ifelse(are_intercepts(terms), "1", paste0("0 + z", seq_along(terms))), " | g", seq_along(terms))
}

are_intercepts <- function(terms) vapply(terms, function(term) identical(term$columns, "(Intercept)"), TRUE)

# lme4 may reorder the terms.
lme4_order <- function(random) as.integer(sub("g", "", names(random$cnms)))

# What lme4's modular interface gets.
lme4_structure <- function(problem, terms, outcome) {
  frame <- lme4_frame(terms, outcome, "basis")
  frame[["(weights)"]] <- problem$weights
  attr(frame, "terms") <- stats::terms(y ~ 1)
  list(frame = frame, random = reformulas::mkReTrms(lapply(lme4_bars(terms), str2lang), frame))
}

lme4_theta <- function(random, factors) {
  unlist(lapply(factors[lme4_order(random)], function(factor) factor[lower.tri(factor, diag = TRUE)]))
}

# The modes and their conditional covariances, by term in the user's order.
lme4_modes <- function(random, predictor, sigma) {
  entries <- inverse_entries(predictor$L())
  modes <- predictor$u(1) / sigma
  spans <- lapply(order(lme4_order(random)), function(at) {
    matrix((random$Gp[at] + 1):random$Gp[at + 1], length(random$cnms[[at]]))
  })
  list(
    modes = lapply(spans, function(span) matrix(modes[span], nrow(span))),
    conditional = lapply(spans, function(span) {
      pairs <- expand.grid(seq_len(nrow(span)), seq_len(nrow(span)))
      matrix(entries(span[pairs[[1]], ], span[pairs[[2]], ]), nrow(pairs))
    }),
    sigma = sigma
  )
}

# A function that gives the entries (first[i], second[i]) of the inverse of what `factor` factorises. Crossed terms fill
# the factor's last columns, which would take as long as the fit to invert as a sparse matrix.
inverse_entries <- function(factor) {
  lower <- Matrix::drop0(methods::as(factor, "sparseMatrix"))
  lead <- seq_len(max(1, which(diff(lower@p) <= rev(seq_len(nrow(lower))) / 2)))
  root <- Matrix::solve(Matrix::tril(lower[lead, lead, drop = FALSE]))
  tail <- as.matrix(lower[-lead, -lead, drop = FALSE])
  links <- cbind(-lower[-lead, lead, drop = FALSE] %*% root, Matrix::Diagonal(nrow(tail)))
  solved <- as.matrix(chol2inv(t(tail)) %*% links)
  root <- cbind(root, Matrix::Matrix(0, nrow(root), nrow(tail), sparse = TRUE))
  places <- order(factor@perm)
  products <- function(left, right, first, second) {
    Matrix::colSums(left[, places[first], drop = FALSE] * right[, places[second], drop = FALSE])
  }
  function(first, second) products(root, root, first, second) + products(links, solved, first, second)
}

# `fit` is lmer's own, or NULL.
lmer_criterion <- function(problem, terms, request, fit) {
  # As its least-squares residual, the outcome loses no digits to its mean.
  outcome <- problem$outcome - problem$offset
  pooled <- drop(crossprod(problem$basis, outcome)) / length(outcome)
  residuals <- outcome - drop(problem$basis %*% pooled)
  if (!(sum(residuals^2) > 1e-22 * length(outcome) * sum(outcome^2))) {
    refuse("EstimationError", "The regressors fit the outcome perfectly, so there are no errors to estimate.")
  }
  # Intercepts are their own basis, so lmer has built this function already.
  if (length(fit) && all(are_intercepts(terms))) {
    random <- lme4::getME(fit, c("Gp", "cnms", "flist"))
    deviance <- lme4::getME(fit, "devfun")
    fit@resp$setResp(residuals)
    fit@resp$setOffset(numeric(length(residuals)))
  } else {
    structure <- lme4_structure(problem, terms, residuals)
    random <- structure$random
    deviance <- lme4::mkLmerDevfun(structure$frame, problem$basis, random, REML = request$reml)
  }
  inner <- environment(deviance)
  # The REML criterion depends on the columns' units, and is stated for the user's.
  constant <- -request$reml * sum(log(abs(diag(problem$transform))))
  residual_df <- length(outcome) - request$reml * length(pooled)
  variance <- function() (inner$resp$wrss() + inner$pp$sqrL(1)) / residual_df
  list(
    terms = terms, row_information = 1, inner = inner, random = random,
    evaluate = function(point, ...) {
      value <- deviance(lme4_theta(random, point$factors)) / 2 + constant
      list(value = value, reported = variance() * c(chol2inv(inner$pp$RX()), variances_at(point, terms)))
    },
    directions = function(point) matrix(0, 0, 0),
    residuals = residuals, residual_df = residual_df,
    state = function(point) {
      c(lme4_modes(random, inner$pp, sqrt(variance())), list(
        coef = pooled + inner$pp$beta(1), covariance = variance() * chol2inv(inner$pp$RX()), pearson = inner$resp$wrss()
      ))
    }
  )
}

glmer_criterion <- function(problem, terms, request) {
  if (request$nagq > 1 && !has_one_intercept(terms)) {
    laplace <- glmer_criterion(problem, terms, modifyList(request, list(nagq = 1)))
    link <- laplace$inner$resp$family$link
    return(grid_criterion(laplace, grid_likelihood(problem, terms, request$family, link, request$nagq)))
  }
  structure <- lme4_structure(problem, terms, problem$outcome)
  has_size <- request$family == "negative_binomial"
  is_probit <- identical(request$link, "probit")
  family <- switch(
    request$family,
    binomial = binomial(or_else(request$link, "logit")), poisson = poisson(), lme4::negative.binomial(1)
  )
  # The coefficients go in through the offset, which spares lme4 products that it does not need.
  no_columns <- matrix(0, length(problem$outcome), 0)
  control <- lme4::glmerControl(tolPwrss = 1e-9, nAGQ0initStep = FALSE)
  # lme4 writes into the vectors that it is given, so this is a copy.
  structure$frame[["(offset)"]] <- problem$offset + 0
  structure$random$theta[] <- 0
  structure$random$Lambdat@x[] <- 0
  deviance <- lme4::mkGlmerDevfun(structure$frame, no_columns, structure$random, family, control = control)
  deviance <- lme4::updateGlmerDevfun(deviance, structure$random, nAGQ = request$nagq)
  inner <- environment(deviance)
  response <- inner$resp
  predictor <- inner$pp
  counts <- problem$outcome * problem$weights
  if (request$family == "binomial") counts <- round(counts)
  saturated <- saturated_loglik(counts, problem$weights, request$family)
  random_part <- numeric(length(counts))
  last <- Inf
  rule <- lme4::GHrule(request$nagq)

  evaluate <- function(point, with_gradient = FALSE) {
    fixed <- drop(problem$basis %*% point$coef) + problem$offset
    theta <- lme4_theta(structure$random, point$factors)
    size <- exp(or_else(point$log_size, Inf))
    inner$baseOffset <- fixed
    start <- random_part
    if (has_size) response$setTheta(size)
    if (has_size || is_probit || max(abs(c(fixed, theta) - last)) > 0.3) {
      predictor$setTheta(theta)
      start <- approach_modes(predictor, row_derivatives(counts, problem$weights, size, family$link), fixed, start)
    }
    # lme4 takes its determinant from the weights before its last step, so it runs again until nothing moves.
    for (attempt in 1:50) {
      inner$lp0 <- start
      value <- deviance(theta) / 2
      moved <- max(abs(response$eta - fixed - start))
      start <- response$eta - fixed
      if (!(moved > 1e-6)) break
    }
    if (!(moved <= 1e-6)) stop("the conditional modes did not settle")
    random_part <<- start
    last <<- c(fixed, theta)
    # With one point, lme4 weights only part of a negative binomial row's likelihood. Its deviance is right.
    if (has_size && request$nagq == 1 && any(problem$weights != 1)) {
      value <- value + (response$resDev() - response$aic()) / 2 - saturated(size)
    }
    if (leaves_out_saturated) value <- value - saturated(size)
    has_gradient <- with_gradient && has_one_intercept(terms) && !is_probit
    by_row <- if (has_gradient) intercept_gradient(predictor, response, counts, size, request, rule)
    list(value = value, by_row = by_row, gradient = if (length(by_row)) -drop(crossprod(problem$basis, by_row)))
  }
  information <- function() response$sqrtWrkWt()^2

  # With several points, some versions of lme4 leave the saturated model's likelihood out. Without random effects
  # the right value is known, which shows what this version does.
  leaves_out_saturated <- FALSE
  if (request$nagq > 1) {
    inner$baseOffset <- inner$lp0 <- random_part
    if (has_size) response$setTheta(1)
    plain <- deviance(0)
    leaves_out_saturated <- abs(plain - response$resDev()) < abs(plain - response$resDev() + 2 * saturated(1))
  }
  mean_count <- mean(counts)
  list(
    terms = terms, evaluate = evaluate, inner = inner, random = structure$random,
    row_information = mean_count * (if (request$family == "binomial") 1 - mean_count / mean(problem$weights) else 1),
    logliks = function(point, clusters) {
      evaluate(point)
      cluster_logliks(inner, clusters, request$nagq, exp(or_else(point$log_size, Inf)))
    },
    directions = function(point) conditional_directions(problem$basis, predictor, information()),
    state = function(point) c(lme4_modes(structure$random, predictor, 1), list(pearson = response$wrss()))
  )
}

has_one_intercept <- function(terms) {
  length(terms) == 1 && are_intercepts(terms)
}

# A function of the size.
saturated_loglik <- function(counts, trials, family) {
  if (family == "negative_binomial") {
    unweighted <- round(counts / trials)
    values <- unique(unweighted)
    repeats <- drop(rowsum(trials, match(unweighted, values)))
    return(function(size) sum(repeats * dnbinom(values, size, mu = values, log = TRUE)))
  }
  means <- counts / trials
  total <- sum(if (family == "binomial") dbinom(counts, trials, means, TRUE) else trials * dpois(round(means), means, TRUE))
  function(size) total
}

penalised_solve <- function(loadings, weights, right) {
  weighted <- loadings %*% Matrix::Diagonal(x = sqrt(weights))
  as.matrix(Matrix::solve(Matrix::Cholesky(Matrix::tcrossprod(weighted), Imult = 1), loadings %*% right))
}

conditional_directions <- function(basis, predictor, weights) {
  loadings <- predictor$Lambdat %*% predictor$Zt
  shifts <- penalised_solve(loadings, weights, basis * weights)
  within <- basis - as.matrix(Matrix::crossprod(loadings, shifts))
  backsolve(chol(crossprod(within * sqrt(weights)) + crossprod(shifts)), diag(ncol(basis)))
}

# lme4 finds modes by Fisher scoring, which can fail from afar, and is slow from nearby in the negative binomial and
# under the probit link. Short Newton steps give it its start.
approach_modes <- function(predictor, derivatives, fixed, random_part) {
  loadings <- predictor$Lambdat %*% predictor$Zt
  for (iteration in 1:200) {
    rows <- derivatives(fixed + random_part)
    modes <- penalised_solve(loadings, rows$curvature, rows$curvature * random_part + rows$score)
    change <- as.vector(Matrix::crossprod(loadings, modes)) - random_part
    random_part <- random_part + change / max(1, abs(change))
    if (max(abs(change)) < 3e-6) break
  }
  random_part
}
