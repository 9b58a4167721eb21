# Effects for each cohort in each period. R scripts get a copy of these functions.

# `rows` has unit (from 1), period, onset (Inf if untreated), outcome, weight, cluster, and the matrix covariates.
# It gains time, the period's rank, and start, the first time that treatment or its anticipation can affect.
did_panel <- function(rows, anticipation) {
  periods <- sort(unique(rows$period))
  rows$time <- match(rows$period, periods)
  rows$start <- findInterval(rows$onset - anticipation, periods, left.open = TRUE) + 1
  # The packages' thresholds are absolute, so they get standardised columns.
  size <- sd(rows$outcome)
  if (size == 0) size <- 1
  rows$outcome <- (rows$outcome - mean(rows$outcome)) / size
  rows$weight <- rows$weight / mean(rows$weight)
  covariates <- scale(rows$covariates)
  covariates[is.nan(covariates)] <- 0
  colnames(covariates) <- sprintf("x%d", seq_len(ncol(covariates)))
  rows$covariates <- NULL
  units <- rows[match(seq_len(max(rows$unit)), rows$unit), c("onset", "start", "weight", "cluster")]
  row_at <- matrix(NA_integer_, nrow(units), length(periods))
  row_at[cbind(rows$unit, rows$time)] <- seq_len(nrow(rows))
  onsets <- sort(unique(units$onset[is.finite(units$onset)]))
  rows$cohort <- match(rows$onset, onsets)
  list(
    rows = rows, covariates = covariates, units = units, row_at = row_at, periods = periods, onsets = onsets,
    starts = units$start[match(onsets, units$onset)], size = size, is_clustered = anyDuplicated(units$cluster) > 0
  )
}

# The sums of a vector or of columns over each cluster's units. `values` has the rows of these `units`.
cluster_sums <- function(panel, values, units = TRUE) {
  if (panel$is_clustered) rowsum(values, panel$units$cluster[units]) else as.matrix(values)
}

# One over the effective number of clusters, for each column of units' weights.
cluster_leverage <- function(panel, weights, units) {
  sums <- cluster_sums(panel, weights, units)
  totals <- colSums(sums)
  ifelse(totals > 0, colSums(sums^2) / totals^2, 1)
}

# Which units stand on each side of a cell. With `paired`, only those that are seen in the base period too.
cell_sides <- function(panel, cohort, time, control, paired) {
  start <- panel$starts[cohort]
  seen <- !is.na(panel$row_at[, time])
  if (paired) seen <- seen & !is.na(panel$row_at[, start - 1])
  controls <- if (control == "never") is.infinite(panel$units$onset) else panel$units$start > max(time, start)
  list(treated = seen & panel$units$onset == panel$onsets[cohort], controls = seen & controls)
}

# One cohort's cells. `estimate_cell` gives an estimate and each unit's influence, or NULL for want of overlap.
cohort_cells <- function(panel, cohort, control, paired, estimate_cell) {
  times <- seq_along(panel$periods)
  members <- which(panel$units$onset == panel$onsets[cohort])
  influence <- matrix(0, nrow(panel$units), length(times))
  exposure <- matrix(0, length(members), length(times))
  estimates <- rep(NA_real_, length(times))
  no_overlap <- logical(length(times))
  control_leverage <- rep(1, length(times))
  for (time in times[-(panel$starts[cohort] - 1)]) {
    sides <- cell_sides(panel, cohort, time, control, paired[time])
    if (!any(sides$treated) || !any(sides$controls)) next
    cell <- estimate_cell(cohort, time, sides)
    no_overlap[time] <- is.null(cell)
    if (no_overlap[time]) next
    estimates[time] <- cell$estimate
    influence[, time] <- cell$influence
    exposure[, time] <- panel$units$weight[members] * sides$treated[members]
    control_leverage[time] <- cluster_leverage(panel, panel$units$weight[sides$controls], sides$controls)
  }
  list(
    estimates = estimates, influence = influence, exposure = exposure, control_leverage = control_leverage,
    no_overlap = no_overlap
  )
}

# The did package discards incomplete units, refuses few controls, and judges overlap without the weights.
suits_att_gt <- function(panel) {
  is_weighted <- ncol(panel$covariates) > 0 && sd(panel$units$weight) > 0
  n_untreated <- sum(is.infinite(panel$units$onset))
  !anyNA(panel$row_at) && !anyDuplicated(panel$starts) && !is_weighted && n_untreated >= ncol(panel$covariates) + 5
}

# Times are ranks, and a cohort is dated by its first affected time, which is how anticipation is defined.
fit_att_gt <- function(panel, request) {
  data <- cbind(panel$rows[c("unit", "time", "start", "outcome", "weight", "cluster")], panel$covariates)
  data$start[data$start > length(panel$periods)] <- 0
  # With no covariates the three adjustments are one estimator, and regression needs no logit.
  adjustment <- if (ncol(panel$covariates)) request$adjustment else "regression"
  suppressWarnings(did::att_gt(
    "outcome", "time", "unit", "start", xformla = reformulate(c("1", colnames(panel$covariates))), data = data,
    control_group = c(never = "nevertreated", not_yet = "notyettreated")[[request$control]],
    est_method = c(doubly_robust = "dr", weighting = "ipw", regression = "reg")[[adjustment]],
    weightsname = if (sd(panel$units$weight) > 0) "weight", clustervars = if (panel$is_clustered) "cluster",
    base_period = "universal", bstrap = FALSE, cband = FALSE
  ))
}

att_gt_cell <- function(panel, fit) {
  influence <- unname(as.matrix(fit$inffunc))[order(as.integer(rownames(fit$inffunc))), ] / fit$n
  function(cohort, time, sides) {
    at <- which(fit$group == panel$starts[cohort] & fit$t == time)
    if (!is.na(fit$att[at])) list(estimate = fit$att[at], influence = influence[, at])
  }
}

# A comparison of the units that are seen in both periods. Covariates are read in the earlier one.
drdid_cell <- function(panel, adjustment, outcome = panel$rows$outcome, covariates = panel$covariates) {
  if (!ncol(covariates)) adjustment <- "regression"
  estimator <- switch(adjustment,
    doubly_robust = DRDID::drdid_panel, weighting = DRDID::std_ipw_did_panel, regression = DRDID::reg_did_panel
  )
  function(cohort, time, sides) {
    base <- panel$starts[cohort] - 1
    units <- which(sides$treated | sides$controls)
    treated <- as.numeric(sides$treated[units])
    weights <- panel$units$weight[units]
    design <- cbind(1, covariates[panel$row_at[units, min(time, base)], , drop = FALSE])
    if (!has_overlap(design, treated, weights, adjustment)) {
      return(NULL)
    }
    fit <- suppressWarnings(estimator(
      outcome[panel$row_at[units, time]], outcome[panel$row_at[units, base]], treated, design, weights, inffunc = TRUE
    ))
    list(estimate = fit$ATT, influence = replace(numeric(nrow(panel$units)), units, fit$att.inf.func / length(units)))
  }
}

# The did package's rule: the controls' covariates have full rank, and no propensity score reaches 0.999.
has_overlap <- function(design, treated, weights, adjustment) {
  spectrum <- eigen(crossprod(design * sqrt(weights * (1 - treated))), symmetric = TRUE, only.values = TRUE)$values
  if (min(spectrum) <= 1e-12 * max(spectrum)) {
    return(FALSE)
  }
  adjustment == "regression" ||
    max(suppressWarnings(glm.fit(design, treated, weights, family = quasibinomial()))$fitted.values) < 0.999
}

# A regression on unit effects, periods, covariates and dummies. `labels` has each row's dummy, or NA.
# Periods are regressors, so that fixest's demeaning is exact.
dummy_regression <- function(panel, used, labels) {
  rows <- panel$rows[used, ]
  labels <- labels[used]
  distinct <- sort(unique(labels))
  discrete <- cbind(outer(rows$time, seq_along(panel$periods)[-1], `==`), outer(labels, distinct, `==`))
  discrete[is.na(discrete)] <- FALSE
  colnames(discrete) <- c(paste0("t", seq_along(panel$periods)[-1]), sprintf("d%d", distinct))
  design <- cbind(discrete + 0, panel$covariates[used, , drop = FALSE])
  fit <- fixest::feols.fit(
    rows$outcome, design, rows["unit"], weights = rows$weight, fixef.rm = "none", notes = FALSE, vcov = "iid"
  )
  terms <- names(coef(fit))
  if (!all(colnames(discrete) %in% terms)) stop("too few units link the periods and cohorts for this method")
  scores <- matrix(0, nrow(panel$units), length(terms))
  scores[sort(unique(rows$unit)), ] <- rowsum(fit$scores, rows$unit)
  kept <- colnames(design) %in% terms
  influence <- scores %*% solve(fit$hessian[kept, kept])
  colnames(influence) <- terms
  clusters <- length(unique(panel$units$cluster))
  list(
    coef = coef(fit), influence = influence, labels = distinct,
    collinear = which(!colnames(panel$covariates) %in% terms),
    factor = clusters / (clusters - 1) * (nrow(rows) - 1) / max(nrow(rows) - length(terms) - 1, 1)
  )
}

# Sun and Abraham's regression has a dummy for each cohort in each period but its reference.
interacted_regression <- function(panel) {
  rows <- panel$rows
  labels <- ifelse(rows$time == rows$start - 1, NA, (rows$cohort - 1) * length(panel$periods) + rows$time)
  dummy_regression(panel, rep(TRUE, nrow(rows)), labels)
}

interacted_cell <- function(panel, fit) {
  function(cohort, time, sides) {
    term <- sprintf("d%d", (cohort - 1) * length(panel$periods) + time)
    list(estimate = fit$coef[[term]], influence = fit$influence[, term])
  }
}

# A treated row's outcome less its prediction from `fit`, the regression on the unaffected rows. Before a cohort
# starts, plain comparisons measure the noise of the leads.
imputed_cell <- function(panel, fit, analytic) {
  rows <- panel$rows
  unaffected <- rows$time < rows$start
  periods <- outer(rows$time, seq_along(panel$periods)[-1], `==`)
  slopes <- setdiff(seq_len(ncol(panel$covariates)), fit$collinear)
  columns <- cbind(rows$outcome, periods, panel$covariates[, slopes, drop = FALSE])
  means <- rowsum(columns * unaffected, rows$unit) / pmax(tabulate(rows$unit[unaffected], nrow(panel$units)), 1)
  columns <- columns - means[rows$unit, , drop = FALSE]
  effects <- drop(columns %*% c(1, -fit$coef))
  net <- rows$outcome - drop(panel$covariates[, slopes, drop = FALSE] %*% fit$coef[colnames(panel$covariates)[slopes]])
  function(cohort, time, sides) {
    if (time < panel$starts[cohort]) {
      return(mean_difference(panel, net, time, panel$starts[cohort] - 1, sides))
    }
    at <- panel$row_at[sides$treated, time]
    shares <- rows$weight[at] / sum(rows$weight[at])
    centre <- weighted.mean(effects[at], if (analytic) shares^2 else shares)
    influence <- -drop(fit$influence %*% colSums(columns[at, -1, drop = FALSE] * shares))
    influence[sides$treated] <- influence[sides$treated] + shares * (effects[at] - centre)
    list(estimate = sum(shares * effects[at]), influence = influence)
  }
}

mean_difference <- function(panel, outcome, time, base, sides) {
  change <- outcome[panel$row_at[, time]] - outcome[panel$row_at[, base]]
  change[is.na(change)] <- 0
  shares <- lapply(sides, function(side) panel$units$weight * side / sum(panel$units$weight[side]))
  means <- vapply(shares, function(share) sum(share * change), 1)
  list(
    estimate = means[[1]] - means[[2]],
    influence = shares[[1]] * (change - means[[1]]) - shares[[2]] * (change - means[[2]])
  )
}
