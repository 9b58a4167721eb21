# K, the number of parameters, as each small-sample convention counts the fixed effects.

count_parameters <- function(state, rule, clusters = list()) {
  # As in fixest, every varying slope counts, whether or not its groups are nested in the clusters.
  varies <- is_slope(state$effects)
  if (any(varies) && rule != "levels") {
    refuse("UnsupportedError", "Varying slopes are counted only as fixest counts them. Use ssc=\"fixest\".")
  }
  # A negative binomial's size is a parameter too.
  k <- ncol(state$within) + length(state$sums$size) + sum(vapply(state$effects[varies], max, 1L))
  effects <- state$effects[!varies]
  if (!length(effects)) {
    return(k)
  }
  if (rule == "rank") {
    return(k + rank_of_effects(effects, state$limits))
  }
  if (rule != "unless_lone" || length(effects) == 1) {
    ways <- if (rule == "unless_lone") max(1, length(clusters)) else 1
    effects <- Filter(function(effect) sum(vapply(clusters, is_nested, TRUE, inner = effect)) < ways, effects)
  }
  redundant <- vapply(seq_along(effects), function(at) {
    if (rule != "connected" || at == 1) 1 else max(vapply(effects[seq_len(at - 1)], count_components, 1, effects[[at]]))
  }, 1)
  k + 1 + sum(vapply(effects, max, 1L) - redundant)
}

rank_of_effects <- function(effects, limits) {
  sizes <- vapply(effects, max, 1L)
  if (length(effects) <= 2) {
    return(sum(sizes) - if (length(effects) == 2) count_components(effects[[1]], effects[[2]]) else 0)
  }
  largest <- which.max(sizes)
  if (sum(sizes[-largest]) > limits$levels) {
    refuse(
      "LimitError", "Counting the dummies of three or more fixed effects exactly is limited to ",
      with_commas(limits$levels), " levels beside the largest effect's, and there are ",
      with_commas(sum(sizes[-largest])), ". Use ssc=\"fixest\" or ssc=\"stata\"."
    )
  }
  need_package("Matrix")
  dummies <- lapply(effects, function(effect) {
    Matrix::sparseMatrix(seq_along(effect), effect, x = 1 / sqrt(tabulate(effect))[effect])
  })
  others <- do.call(cbind, dummies[-largest])
  remainder <- Matrix::crossprod(others) - Matrix::crossprod(Matrix::crossprod(dummies[[largest]], others))
  sizes[[largest]] + sum(eigen(as.matrix(remainder), symmetric = TRUE, only.values = TRUE)$values > 1e-11)
}

# The sets of levels that no row connects: each takes the smallest label in reach until none changes.
count_components <- function(first, second) {
  smallest_by <- function(groups, labels) {
    descending <- order(labels, decreasing = TRUE)
    smallest <- integer(max(groups))
    smallest[groups[descending]] <- labels[descending]
    smallest
  }
  labels <- seq_len(max(first))
  repeat {
    reached <- smallest_by(first, smallest_by(second, labels[first])[second])
    while (any(reached != reached[reached])) reached <- reached[reached]
    if (all(reached == labels)) {
      return(length(unique(labels)))
    }
    labels <- reached
  }
}
