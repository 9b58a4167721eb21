# Clusters and working correlations in the form that geepack reads rightly: sorted rows, whole-number ids, and
# waves that follow the calendar.

gee_layout <- function(sample, corstr, limits) {
  clusters <- sample_groups(sample, sample$model$clusters[[1]])
  sizes <- tabulate(clusters)
  if (length(sizes) < 2) refuse("EstimationError", "GEE needs two clusters or more, and the usable rows form one.")
  if (corstr != "independence" && all(sizes == 1)) {
    refuse(
      "EstimationError", "Every cluster has one row, so there is no correlation to estimate. ",
      "Use corstr='independence'."
    )
  }
  by_time <- corstr %in% c("ar1", "unstructured")
  periods <- if (by_time) on_sample(sample, sample$model$periods) else integer(length(clusters))
  order <- order(clusters, periods)
  layout <- list(
    corstr = corstr, order = order, clusters = clusters[order], sizes = sizes, waves = sequence(sizes),
    estimated = rep(TRUE, corstr != "independence")
  )
  periods <- periods[order]
  if (corstr == "ar1") {
    layout$waves <- as.integer(periods - rep(periods[layout$waves == 1], sizes) + 1)
    if (max(layout$waves) - 1 > limits$span) {
      span <- with_commas(limits$span)
      refuse("LimitError", "A unit spans over ", span, " time steps. Give the Panel a longer step=.")
    }
  }
  if (corstr == "unstructured") {
    return(unstructured_layout(layout, periods, limits))
  }
  check_geese_size(layout, 1, limits)
  layout
}

# geepack holds a row for each pair of rows in a cluster, and inverts each cluster's correlation as it stands.
check_geese_size <- function(layout, width, limits) {
  if (max(layout$sizes) > limits$cluster || sum(choose(layout$sizes, 2)) * width > limits$cells) {
    refuse(
      "LimitError", "These clusters, of up to ", with_commas(max(layout$sizes)),
      " rows, are too large for geepack. Use engine='python' with verify=False."
    )
  }
}

unstructured_layout <- function(layout, periods, limits) {
  layout$waves <- match(periods, sort(unique(periods)))
  n_waves <- max(layout$waves)
  if (n_waves > limits$periods) {
    refuse(
      "LimitError", "An unstructured correlation takes up to ", limits$periods, " periods, and the data have ",
      with_commas(n_waves), ". Use corstr='ar1' or 'exchangeable'."
    )
  }
  check_geese_size(layout, 1, limits)
  layout$positions <- matrix(0L, n_waves, n_waves)
  layout$positions[lower.tri(layout$positions)] <- seq_len(choose(n_waves, 2))
  pairs <- row_pairs(layout)
  layout$pair_positions <- layout$positions[cbind(layout$waves[pairs$later], layout$waves[pairs$earlier])]
  layout$estimated <- tabulate(layout$pair_positions, choose(n_waves, 2)) > 0
  layout
}

# geepack's own unstructured design fails where units miss waves, so it gets one with a column for each pair.
pair_design <- function(layout, limits) {
  check_geese_size(layout, length(layout$estimated), limits)
  zcor <- matrix(0, length(layout$pair_positions), sum(layout$estimated))
  zcor[cbind(seq_len(nrow(zcor)), cumsum(layout$estimated)[layout$pair_positions])] <- 1
  zcor
}

# The mean product of residuals for each pair of periods, over one scale or over the two periods' own.
pair_correlations <- function(problem, layout, rows, period_scales) {
  sums <- function(values) {
    wide <- matrix(0, length(layout$sizes), max(layout$waves))
    wide[cbind(layout$clusters, layout$waves)] <- values
    crossprod(wide)
  }
  products <- sums(sqrt(problem$weights) * rows$residuals) / sums(problem$weights)
  scales <- if (period_scales) sqrt(tcrossprod(diag(products))) else rows$scale
  (products / scales)[lower.tri(products)]
}

# The correlations that the residuals of `rows` have. For AR(1), to two digits.
moment_alpha <- function(problem, layout, rows) {
  residuals <- sqrt(problem$weights / rows$scale) * rows$residuals
  pair_sum <- function(values) sum(group_sums(values, layout$clusters)^2) - sum(values^2)
  switch(layout$corstr,
    exchangeable = pair_sum(residuals) / pair_sum(problem$weights),
    ar1 = first_alpha(layout, residuals, problem$weights),
    unstructured = pair_correlations(problem, layout, rows, period_scales = FALSE)
  )
}

# The inverse working correlation times `columns`. Clusters seen in the same periods share one inverse.
solve_working <- function(layout, alpha, columns) {
  if (layout$corstr == "independence") {
    return(columns)
  }
  if (layout$corstr == "exchangeable") {
    shared <- group_sums(columns, layout$clusters) * (alpha / (1 + (layout$sizes - 1) * alpha))
    return((columns - shared[layout$clusters, , drop = FALSE]) / (1 - alpha))
  }
  patterns <- or_else(layout$patterns, rows_by_pattern(layout))
  for (rows in patterns) {
    correlation <- working_correlation(layout, alpha, layout$waves[rows[, 1]])
    columns[c(rows), ] <- solve(correlation, matrix(columns[c(rows), ], nrow(rows)))
  }
  columns
}

# For each pattern of periods, a matrix of row numbers with a column for each cluster.
rows_by_pattern <- function(layout) {
  members <- split(seq_along(layout$clusters), layout$clusters)
  spelt <- vapply(members, function(rows) paste(layout$waves[rows], collapse = " "), "")
  lapply(split(members, spelt), function(alike) do.call(cbind, alike))
}

# Every pair of rows within a cluster, in geepack's order.
row_pairs <- function(layout) {
  following <- rep(layout$sizes, layout$sizes) - sequence(layout$sizes)
  earlier <- rep(seq_along(following), following)
  list(earlier = earlier, later = earlier + sequence(following))
}

# Zero will do, except for AR(1), whose squares can be flat there or have several minima.
first_alpha <- function(layout, residuals, weights) {
  if (layout$corstr != "ar1") {
    return(numeric(length(layout$estimated)))
  }
  pairs <- row_pairs(layout)
  values <- cbind(residuals, weights)
  distance <- layout$waves[pairs$later] - layout$waves[pairs$earlier]
  sums <- rowsum(values[pairs$earlier, , drop = FALSE] * values[pairs$later, , drop = FALSE], distance)
  distance <- sort(unique(distance))
  grid <- seq(0.99, 0.01, by = -0.02)^(1 / distance[1])
  grid <- c(grid, -grid)
  grid[which.min(vapply(grid, function(alpha) sum(alpha^distance * (alpha^distance * sums[, 2] - 2 * sums[, 1])), 1))]
}

# Of the two that depend on the periods.
working_correlation <- function(layout, alpha, waves) {
  correlation <- switch(layout$corstr,
    ar1 = alpha^abs(outer(waves, waves, `-`)),
    unstructured = c(1, alpha)[1 + (layout$positions + t(layout$positions))[waves, waves]]
  )
  correlation <- matrix(correlation, length(waves), length(waves))
  diag(correlation) <- 1
  correlation
}

# Numbers that are all positive where each cluster's correlation is positive definite, with a zero if it is singular.
gee_spectrum <- function(layout, alpha) {
  switch(layout$corstr,
    independence = 1,
    exchangeable = c(1 - alpha, 1 + (unique(layout$sizes) - 1) * alpha),
    ar1 = 1 - abs(alpha),
    unstructured = unlist(lapply(unique(split(layout$waves, layout$clusters)), function(waves) {
      eigen(working_correlation(layout, alpha, waves), symmetric = TRUE, only.values = TRUE)$values
    }))
  )
}
