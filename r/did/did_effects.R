# From cells to the ATT and the effects by event time, cohort and calendar time. R scripts get a copy.

# Which cells make each effect. For each kind, a matrix of cohorts by periods has the effect that a cell is in.
did_plan <- function(panel, request) {
  events <- outer(-panel$onsets, panel$periods, `+`)
  is_cell <- col(events) != panel$starts - 1
  binned <- events
  if (request$bin_ends) {
    binned <- pmin(binned, request$last_event)
    if (request$first_event < -1 - request$anticipation) binned <- pmax(binned, request$first_event)
  }
  shown <- is_cell & binned >= request$first_event & binned <= request$last_event
  if (length(request$balance)) shown <- shown & events[, ncol(events)] >= request$balance & events <= request$balance
  places <- list(0 * events, binned, panel$onsets[row(events)], panel$periods[col(events)])
  plan <- list(events = events, is_cell = is_cell, is_affected = col(events) >= panel$starts, effects = list())
  for (kind in 1:4) {
    counts <- if (kind == 2) shown else events >= 0
    distinct <- sort(unique(places[[kind]][counts]))
    plan$effects[[kind]] <- ifelse(counts, length(plan$kinds) + match(places[[kind]], distinct), NA)
    plan$kinds <- c(plan$kinds, rep(kind, length(distinct)))
    plan$places <- c(plan$places, distinct)
  }
  plan
}

# The covariance over periods of one cluster's noise, pooled from a cohort and its controls.
pooled_noise <- function(panel, cells, is_member, leverage) {
  others <- cells$control_leverage
  products <- function(units) crossprod(cluster_sums(panel, cells$influence[units, , drop = FALSE], units))
  squares <- products(is_member) / tcrossprod(leverage) + products(!is_member) / tcrossprod(others)
  squares / tcrossprod(sqrt(pmax(1 / leverage + 1 / others - 2, 1)))
}

# Each effect is a mean over treated rows. `influence` takes the cohorts' shares in it as known, and `shares` is
# what estimating them adds. `lost` is the covariance that centring absorbs: all of a lone cluster's own noise.
aggregate_cells <- function(panel, plan, cells_of) {
  size <- length(plan$kinds)
  influence <- exposure <- totals <- matrix(0, nrow(panel$units), size)
  treated_noise <- control_noise <- control_spread <- control_leverage <- 0
  estimates <- no_overlap <- NULL
  for (cohort in seq_along(panel$onsets)) {
    cells <- cells_of(cohort)
    is_member <- panel$units$onset == panel$onsets[cohort]
    members <- matrix(0, length(panel$periods), size)
    for (effects in plan$effects) members[na.omit(cbind(seq_along(panel$periods), effects[cohort, ]))] <- 1
    own <- cells$exposure
    weights <- members * colSums(own)
    influence <- influence + cells$influence %*% weights
    exposure[is_member, ] <- own %*% members
    totals[is_member, ] <- own %*% (members * ifelse(is.na(cells$estimates), 0, cells$estimates))
    leverage <- cluster_leverage(panel, own, is_member)
    noise <- pooled_noise(panel, cells, is_member, leverage)
    on_treated <- weights * sqrt(leverage)
    on_controls <- weights * cells$control_leverage
    treated_noise <- treated_noise + crossprod(on_treated, noise %*% on_treated)
    from_controls <- crossprod(on_controls, noise %*% on_controls)
    control_noise <- control_noise + from_controls
    control_spread <- control_spread + sqrt(pmax(diag(from_controls), 0))
    control_leverage <- control_leverage + colSums(on_controls)
    estimates <- rbind(estimates, cells$estimates)
    no_overlap <- rbind(no_overlap, cells$no_overlap)
  }
  mass <- colSums(exposure)
  coef <- colSums(totals) / mass
  per_mass <- diag(1 / ifelse(mass > 0, mass, 1), size)
  fractions <- cluster_sums(panel, exposure %*% per_mass)
  squares <- colSums(fractions^2)
  lost_share <- pmax(2 * colSums(fractions^2 * fractions) / squares - squares, 0)
  # Cohorts share their controls, so that part is added as if their noise were the same.
  apart <- sqrt(pmax(diag(control_noise), 0))
  list(
    exists = mass > 0, coef = coef, influence = influence %*% per_mass, factors = rep(1, size),
    shares = (totals - exposure %*% diag(ifelse(mass > 0, coef, 0), size)) %*% per_mass,
    lost = tcrossprod(sqrt(lost_share) / mass) * treated_noise +
      tcrossprod(ifelse(apart > 0, control_spread / apart, 0) / mass) * control_noise,
    treated_clusters = 1 / squares, control_clusters = mass / control_leverage,
    treated_evidence = squares^2 / colSums((fractions^2)^2),
    cells = estimates, no_overlap = no_overlap
  )
}

# Replaces the effects of one kind by the coefficients of their dummies. Cells that are in no effect get dummies
# too, or they would join the reference.
regress_effects <- function(found, panel, plan, kind, used) {
  size <- length(plan$kinds)
  labels <- ifelse(is.na(plan$effects[[kind]]), size + 1 + plan$events - min(plan$events), plan$effects[[kind]])
  labels[!(if (kind == 2) plan$is_cell else plan$is_affected)] <- NA
  fit <- dummy_regression(panel, used, labels[cbind(panel$rows$cohort, panel$rows$time)])
  shown <- fit$labels[fit$labels <= size]
  found$coef[shown] <- fit$coef[sprintf("d%d", shown)]
  found$influence[, shown] <- fit$influence[, sprintf("d%d", shown)]
  found$factors[shown] <- fit$factor
  if (kind == 1) found$collinear <- fit$collinear
  found
}

# Satterthwaite's. Without `equal_noise`, only a side's own clusters count as evidence on its noise.
did_df <- function(panel, found, equal_noise) {
  counts <- cbind(found$treated_clusters, found$control_clusters)
  if (equal_noise) {
    uncertainty <- pmax(counts - 1, 1e-12) / counts^4
  } else {
    # A variance weighs clusters by their squared shares, so unequal ones say less of it than of a mean.
    untreated <- is.infinite(panel$units$onset)
    sizes <- prop.table(cluster_sums(panel, panel$units$weight[untreated], untreated))
    evidence <- cbind(found$treated_evidence, found$control_clusters * sum(sizes^2)^3 / sum(sizes^4))
    uncertainty <- 1 / (counts^2 * pmax(evidence - 1, 1e-12))
  }
  df <- pmin(rowSums(1 / counts)^2 / rowSums(uncertainty), rowSums(counts) - 2)
  pmin(pmax(df, 1), length(unique(panel$units$cluster)) - 1)
}

# The effects, their joint covariance and the degrees of freedom of the default tests.
did_effects <- function(panel, request) {
  plan <- did_plan(panel, request)
  method <- request$method
  times <- seq_along(panel$periods)
  unaffected <- panel$rows$time < panel$rows$start
  fit <- switch(method,
    callaway_santanna = if (suits_att_gt(panel)) fit_att_gt(panel, request),
    sun_abraham = interacted_regression(panel),
    dummy_regression(panel, unaffected, rep(NA_integer_, length(unaffected)))
  )
  estimate_cell <- switch(method,
    callaway_santanna = if (is.null(fit)) drdid_cell(panel, request$adjustment) else att_gt_cell(panel, fit),
    sun_abraham = interacted_cell(panel, fit),
    imputed_cell(panel, fit, request$analytic)
  )
  found <- aggregate_cells(panel, plan, function(cohort) {
    paired <- method == "callaway_santanna" | (method != "sun_abraham" & times < panel$starts[cohort])
    cohort_cells(panel, cohort, request$control, paired, estimate_cell)
  })
  found$collinear <- fit$collinear
  if (method == "callaway_santanna") found$influence <- found$influence + found$shares
  errors <- sqrt(colSums(cluster_sums(panel, found$influence)^2))
  if (method != "callaway_santanna" && !request$analytic) found$influence <- found$influence + found$shares
  if (method == "sun_abraham") found$factors[] <- fit$factor
  if (method == "imputation") found <- regress_effects(found, panel, plan, 2, unaffected)
  if (method == "twfe") {
    for (kind in 1:4) found <- regress_effects(found, panel, plan, kind, rep(TRUE, length(unaffected)))
  }
  kept <- found$exists
  vcov <- crossprod(cluster_sums(panel, found$influence))
  vcov <- if (request$analytic) vcov * tcrossprod(sqrt(found$factors)) else vcov + found$lost
  list(
    kinds = plan$kinds[kept], places = plan$places[kept], coef = found$coef[kept] * panel$size,
    vcov = vcov[kept, kept, drop = FALSE] * panel$size^2, analytic_errors = errors[kept] * panel$size,
    df = did_df(panel, found, request$equal_noise)[kept], cells = found$cells * panel$size,
    treated_clusters = found$treated_clusters[kept], control_clusters = found$control_clusters[kept],
    no_overlap = found$no_overlap, collinear = as.integer(found$collinear), fit = fit
  )
}
