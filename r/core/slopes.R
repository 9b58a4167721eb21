# Varying slopes. Such an effect is a vector of group numbers whose attribute "slope" multiplies its dummies.

slope_of <- function(effect) attr(effect, "slope")

is_slope <- function(effects) vapply(effects, function(effect) !is.null(slope_of(effect)), TRUE)

spans_constant <- function(effects) !all(is_slope(effects))

same_groups <- function(first, second) identical(as.vector(first), as.vector(second))

times_slope <- function(values, effect) if (is.null(slope_of(effect))) values else values * slope_of(effect)

effect_on_rows <- function(effect, rows) {
  structure(match(effect[rows], unique(effect[rows])), slope = slope_of(effect)[rows])
}

# Each level's weighted sum of squares. A slope that nothing is left of gets an infinite one, and so stays at zero.
effect_masses <- function(effect, weights, sum_by_group = group_sums) {
  squares <- if (is.null(slope_of(effect))) weights else times_weights(slope_of(effect)^2, weights)
  masses <- if (length(squares)) sum_by_group(squares, effect) else tabulate(effect)
  replace(masses, masses == 0, Inf)
}

rough_masses <- function(effect, weights) effect_masses(effect, weights, rough_group_sums)

# The same span, with each slope orthogonal, group by group, to the earlier effects on its groups. Its attribute "shares"
# has what was taken out of it, with a column for each effect.
orthogonal_effects <- function(effects, weights) {
  for (at in which(is_slope(effects))) {
    effect <- effects[[at]]
    slope <- slope_of(effect)
    shares <- matrix(0, max(effect), length(effects))
    earlier <- Filter(function(other) same_groups(effects[[other]], effect), seq_len(at - 1))
    # A second pass removes what rounding left of a large mean.
    masses <- lapply(effects[earlier], effect_masses, weights)
    for (k in rep(seq_along(earlier), 2)) {
      other <- effects[[earlier[k]]]
      share <- group_sums(times_slope(times_weights(slope, weights), other), effect) / masses[[k]]
      slope <- slope - times_slope(share[effect], other)
      shares[, earlier[k]] <- shares[, earlier[k]] + share
    }
    squares <- group_sums(times_weights(cbind(slope, slope_of(effect))^2, weights), effect)
    is_left <- squares[, 1] > 1e-22 * squares[, 2]
    effects[[at]] <- structure(as.vector(effect), slope = slope * is_left[effect], shares = shares)
  }
  effects
}

# The effects as fixest::demean takes them: each set of groups once, with a count of its slopes that is negative
# where it has no intercepts.
as_fixest_dimensions <- function(effects) {
  first <- vapply(effects, function(effect) Position(function(other) same_groups(other, effect), effects), 1L)
  families <- unname(split(effects, first))
  slopes <- unlist(lapply(families, function(family) lapply(family[is_slope(family)], slope_of)), recursive = FALSE)
  list(
    f = list2DF(setNames(lapply(families, function(family) as.vector(family[[1]])), paste0("f", seq_along(families)))),
    slope.vars = list2DF(setNames(slopes, paste0("s", seq_along(slopes)))),
    slope.flag = vapply(families, function(family) sum(is_slope(family)) * if (spans_constant(family)) 1L else -1L, 1L)
  )
}

# Levels and slopes that add up to `total`, by conjugate gradients.
split_with_slopes <- function(effects, total) {
  effects <- orthogonal_effects(unname(effects), NULL)
  masses <- lapply(effects, effect_masses, NULL)
  levels <- direction <- lapply(masses, function(mass) numeric(length(mass)))
  goal <- 1e-25 * sum(total^2)
  previous <- Inf
  for (iteration in seq_len(10 * most_sweeps)) {
    sums <- lapply(effects, function(effect) group_sums(times_slope(total, effect), effect))
    size <- sum(unlist(sums)^2 / unlist(masses))
    if (size <= goal) break
    direction <- Map(function(sum, mass, old) sum / mass + old * size / previous, sums, masses, direction)
    image <- Reduce(`+`, Map(function(found, effect) times_slope(found[effect], effect), direction, effects))
    step <- size / sum(image^2)
    levels <- Map(function(known, more) known + step * more, levels, direction)
    total <- total - step * image
    previous <- size
  }
  for (at in rev(which(is_slope(effects)))) {
    shares <- attr(effects[[at]], "shares")
    for (other in which(colSums(shares != 0) > 0)) levels[[other]] <- levels[[other]] - shares[, other] * levels[[at]]
  }
  levels
}
