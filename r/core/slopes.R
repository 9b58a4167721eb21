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
effect_masses <- function(effect, weights) {
  masses <- drop(rowsum(times_slope(times_slope(weights, effect), effect), effect))
  replace(masses, masses == 0, Inf)
}

# The same span, with each slope orthogonal, group by group, to the earlier effects on its groups. Its attribute "shares"
# has what was taken out of it, with a column for each effect.
orthogonal_effects <- function(effects, weights) {
  for (at in which(is_slope(effects))) {
    effect <- effects[[at]]
    slope <- slope_of(effect)
    shares <- matrix(0, max(effect), length(effects))
    earlier <- Filter(function(other) same_groups(effects[[other]], effect), seq_len(at - 1))
    for (other in c(earlier, earlier)) {
      share <- drop(rowsum(times_slope(weights * slope, effects[[other]]), effect)) /
        effect_masses(effects[[other]], weights)
      slope <- slope - times_slope(unname(share)[effect], effects[[other]])
      shares[, other] <- shares[, other] + share
    }
    is_left <- rowsum(weights * slope^2, effect) > 1e-22 * rowsum(weights * slope_of(effect)^2, effect)
    effects[[at]] <- structure(as.vector(effect), slope = slope * is_left[as.vector(effect)], shares = shares)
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
  weights <- rep(1, length(total))
  effects <- orthogonal_effects(unname(effects), weights)
  masses <- lapply(effects, effect_masses, weights)
  levels <- direction <- lapply(masses, function(mass) numeric(length(mass)))
  goal <- 1e-25 * sum(total^2)
  previous <- Inf
  for (iteration in seq_len(10 * most_sweeps)) {
    sums <- lapply(effects, function(effect) unname(drop(rowsum(times_slope(total, effect), effect))))
    size <- sum(unlist(sums)^2 / unlist(masses))
    if (size <= goal) break
    direction <- Map(function(sum, mass, old) unname(sum / mass) + old * size / previous, sums, masses, direction)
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
