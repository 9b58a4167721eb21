# Each row's likelihood in the linear predictor, exact far into the tails, where R's own families are clamped.
#
# `glm` holds the family, the link, the outcome and, for the negative binomial, the size.

bounded_linear <- function(glm, linear) {
  range <- switch(glm$link,
    probit = c(-25, 25),
    cloglog = c(-300, 5.7),
    inverse = c(-Inf, Inf),
    c(-300, 300)
  )
  if (isTRUE(min(linear) > range[1] && max(linear) < range[2])) linear else pmin(pmax(linear, range[1]), range[2])
}

# `bend` is the slope of the log of the density.
binomial_chances <- function(glm, linear) {
  switch(glm$link,
    logit = {
      success <- plogis(linear)
      failure <- plogis(-linear)
      list(success = success, failure = failure, density = success * failure, bend = failure - success)
    },
    probit = list(success = pnorm(linear), failure = pnorm(-linear), density = dnorm(linear), bend = -linear),
    cloglog = {
      hazard <- exp(linear)
      list(success = -expm1(-hazard), failure = exp(-hazard), density = hazard * exp(-hazard), bend = 1 - hazard)
    }
  )
}

# With a dispersion of one, and without binomial coefficients.
row_loglik <- function(glm, linear) {
  linear <- bounded_linear(glm, linear)
  y <- glm$outcome
  switch(glm$family,
    gamma = if (glm$link == "log") -y / exp(linear) - linear else log(pmax(linear, 0)) - y * linear,
    negative_binomial = dnbinom(y, size = glm$size, mu = exp(linear), log = TRUE),
    binomial = {
      chances <- binomial_chances(glm, linear)
      y * log(chances$success) + (1 - y) * log(chances$failure)
    }
  )
}

# The score, and the observed and the expected information.
row_slopes <- function(glm, linear) {
  linear <- bounded_linear(glm, linear)
  y <- glm$outcome
  if (glm$link == "inverse") {
    return(list(score = 1 / linear - y, observed = 1 / linear^2, expected = 1 / linear^2))
  }
  if (glm$family == "gamma") {
    return(list(score = y / exp(linear) - 1, observed = y / exp(linear), expected = rep(1, length(y))))
  }
  if (glm$family == "negative_binomial") {
    means <- exp(linear)
    inflation <- 1 + means / glm$size
    return(list(
      score = (y - means) / inflation, observed = means * (1 + y / glm$size) / inflation^2, expected = means / inflation
    ))
  }
  chances <- binomial_chances(glm, linear)
  up <- chances$density / chances$success
  down <- chances$density / chances$failure
  observed <- up * down
  if (glm$link != "logit") observed <- y * up * (up - chances$bend) + (1 - y) * down * (down + chances$bend)
  list(score = y * up - (1 - y) * down, observed = observed, expected = up * down)
}

# The size that maximises the likelihood at these means, sought within a factor of e of the present one.
next_size <- function(glm, means) {
  y <- glm$outcome
  counts <- sort(unique(y))
  shares <- drop(rowsum(glm$weights, y))
  score <- function(log_size) {
    size <- exp(log_size)
    sum(shares * (digamma(counts + size) - digamma(size))) +
      sum(glm$weights * ((means - y) / (means + size) - log1p(means / size)))
  }
  now <- log(glm$size)
  direction <- if (score(now) > 0) 1 else -1
  if (score(now + direction) * direction > 0) {
    return(exp(now + direction))
  }
  exp(uniroot(score, sort(c(now, now + direction)), tol = 1e-12)$root)
}

# At the maximum. The total deviance is about one common mean.
glm_sums <- function(glm, sample, linear) {
  y <- glm$outcome
  loglik <- function(linear) sum(glm$weights * row_loglik(glm, linear))
  saturated <- switch(glm$family,
    gamma = -1 - log(y),
    negative_binomial = dnbinom(y, size = glm$size, mu = y, log = TRUE),
    binomial = ifelse(y > 0 & y < 1, y * log(y) + (1 - y) * log1p(-y), 0)
  )
  saturated <- sum(glm$weights * saturated)
  fitted <- loglik(linear)
  common <- make.link(glm$link)$linkfun(weighted.mean(y, glm$weights))
  sums <- list(deviance = 2 * (saturated - fitted), total = 2 * (saturated - loglik(common)))
  switch(glm$family,
    gamma = sums,
    negative_binomial = c(sums, loglik = fitted, size = glm$size),
    binomial = c(sums, loglik = fitted + log_orderings(sample), corrected = 0)
  )
}

log_orderings <- function(sample) {
  if (!length(sample$model$failures)) {
    return(0)
  }
  successes <- sample_values(sample, sample$model$response)
  failures <- sample_values(sample, sample$model$failures)
  logs <- lgamma(successes + failures + 1) - lgamma(successes + 1) - lgamma(failures + 1)
  sum(or_else(sample_weights(sample), 1) * logs)
}
