# The derivative of the log-likelihood in each row's predictor, for one random intercept, at lme4's modes.
# Differences of it give the Hessian from 2p evaluations in place of p^2.
intercept_gradient <- function(predictor, response, counts, size, request, rule) {
  members <- predictor$Zt
  groups <- members@i + 1L
  total <- function(values) as.matrix(members %*% values)
  sd <- predictor$theta
  modes <- predictor$u(1)
  linear <- response$eta - if (is.finite(size)) log(size) else 0
  trials <- if (is.finite(size)) counts + response$weights * size else response$weights
  is_poisson <- request$family == "poisson"
  mean_at <- if (is_poisson) function(values) trials * exp(values) else function(values) trials * plogis(values)

  share <- if (is_poisson) 0 else plogis(linear)
  curvature <- mean_at(linear) * (1 - share)
  information <- if (is.finite(size)) response$weights * size * share else curvature
  slope <- information * (1 - if (is.finite(size)) share else 2 * share)
  sums <- total(cbind(curvature, information, slope))
  variance <- 1 / (1 + sd^2 * sums[, 2])
  mode_moves <- -curvature * (sd / (1 + sd^2 * sums[, 1]))[groups]
  spread_moves <- -(sd^2 * variance / 2)[groups] * (slope + sd * sums[groups, 3] * mode_moves)
  if (request$nagq == 1) {
    scores <- counts - mean_at(linear)
    return(scores + (sd * total(scores) - modes)[groups] * mode_moves + spread_moves)
  }
  distances <- outer(sqrt(variance), rule[, "z"])
  at_nodes <- linear + sd * distances[groups, ]
  means <- mean_at(at_nodes)
  densities <- total(counts * at_nodes + if (is_poisson) -means else trials * plogis(-at_nodes, log.p = TRUE))
  densities <- densities - (modes + distances)^2 / 2 + rep(log(rule[, "w"]) + rule[, "z"]^2 / 2, each = length(modes))
  shares <- exp(densities - densities[cbind(seq_along(modes), max.col(densities, "first"))])
  shares <- shares / rowSums(shares)
  pulls <- shares * (sd * total(counts - means) - modes - distances)
  counts - rowSums(shares[groups, ] * means) + rowSums(pulls)[groups] * mode_moves +
    (1 + rowSums(pulls * distances))[groups] * spread_moves
}
