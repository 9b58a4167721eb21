# How many clusters a coefficient rests on, and whether one alone identifies it.

# From columns whose products with the outcome are the estimates.
effective_number <- function(outcome_weights, clusters) {
  shares <- rowsum(outcome_weights^2, clusters)
  colSums(shares)^2 / colSums(shares^2)
}

cluster_leverages <- function(leverages, clusters) {
  if (max(clusters) < length(clusters)) rough_group_sums(leverages, clusters) else leverages[order(clusters)]
}

# The coefficients that have no estimate once some one cluster is left out. `basis` is orthonormal, on rows scaled by
# the root of their weight, and `transform` takes its coefficients to the regressors'. `state` has any fixed effects.
identified_by_one <- function(basis, transform, clusters, state = list(),
                              leverages = cluster_leverages(rowSums(basis^2), clusters)) {
  # Leverages sum to the number of columns, so few clusters can hold the whole of any direction.
  if (max(leverages) < 1e-4) {
    return(integer())
  }
  whole <- 1 - 1e-9
  crossing <- Filter(function(effect) !is_nested(effect, outer = clusters), state$effects)
  if (max(leverages) < least_needed(crossing, clusters, state$weights)) {
    return(integer())
  }
  # Effects that cut across clusters spread part of such a direction over the others. Half is a margin.
  needed <- rep(if (length(crossing)) 0.5 else whole, length(leverages))
  # One cluster can hold nearly all of a slope's variation, whatever its share of the rows.
  for (effect in crossing) {
    needed <- needed * if (is.null(slope_of(effect))) 1 - largest_shares(effect, clusters, state$weights) else 0.5
  }
  directions <- transform / sqrt(rowSums(transform^2))
  lost <- numeric(nrow(transform))
  for (cluster in which(leverages >= pmax(needed, 1e-4))) {
    block <- svd(basis[clusters == cluster, , drop = FALSE], nu = 0)
    if (block$d[1]^2 < needed[cluster]) next
    axes <- block$v[, block$d^2 >= whole, drop = FALSE]
    if (length(crossing)) {
      left <- eigen(information_on(clusters != cluster, basis, state), symmetric = TRUE)
      axes <- left$vectors[, left$values <= 1 - whole, drop = FALSE]
    }
    lost <- lost + rowSums((directions %*% axes)^2)
  }
  which(lost > 1e-8)
}

# A bound on what is needed above, which settles most panels: no cluster has more of a level than its own whole weight.
least_needed <- function(crossing, clusters, weights) {
  heaviest <- if (length(crossing)) max(rough_masses(clusters, weights))
  0.5 * prod(vapply(crossing, function(effect) {
    if (is.null(slope_of(effect))) max(1 - heaviest / min(rough_masses(effect, weights)), 0) else 0.5
  }, 1))
}

# Each cluster's largest share of the weight of a level that it does not have to itself.
largest_shares <- function(effect, clusters, weights) {
  mass <- function(groups) if (is.null(weights)) tabulate(groups) else group_sums(weights, groups)
  cells <- combine_codes(list(clusters, effect))
  rows <- integer(max(cells))
  rows[cells] <- seq_along(cells)
  shares <- mass(cells) / mass(effect)[effect[rows]]
  shares[shares >= 1 - 1e-9] <- 0
  rising <- order(shares)
  replace(numeric(max(clusters)), clusters[rows][rising], shares[rising])
}

# Of these rows alone, with the fixed effects estimated afresh.
information_on <- function(rows, basis, state) {
  state$weights <- state$weights[rows]
  state$effects <- lapply(state$effects, effect_on_rows, rows)
  roots <- sqrt(or_else(state$weights, 1))
  crossprod(remove_effects(state, basis[rows, , drop = FALSE] / roots, state$effects) * roots)
}
