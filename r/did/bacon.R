# Goodman-Bacon's decomposition. fixest gives the coefficient, which the comparisons must add up to.

# `outcome` runs by period and then unit. A unit's start is its number of untreated periods.
fit_bacon <- function(outcome, starts) {
  need_package("fixest")
  wide <- matrix(outcome - mean(outcome), length(starts))
  rows <- data.frame(y = c(wide), unit = c(row(wide)), time = c(col(wide)), d = as.numeric(col(wide) > starts))
  fit <- fixest::feols(y ~ d | unit + time, rows, cluster = ~unit, notes = FALSE)
  cohorts <- sort(unique(starts))
  sizes <- tabulate(match(starts, cohorts))
  means <- rowsum(wide, starts) / sizes
  pairs <- expand.grid(control = seq_along(cohorts), treated = which(cohorts > 0 & cohorts < ncol(wide)))
  pairs <- pairs[pairs$control != pairs$treated, ]
  found <- mapply(function(treated, control) {
    times <- seq_len(ncol(wide))
    window <- if (cohorts[control] < cohorts[treated]) times > cohorts[control] else times <= cohorts[control]
    after <- times[window] > cohorts[treated]
    gap <- (means[treated, ] - means[control, ])[window]
    share <- sizes[treated] / (sizes[treated] + sizes[control])
    n_rows <- as.numeric(sizes[treated] + sizes[control]) * sum(window)
    c(mean(gap[after]) - mean(gap[!after]), n_rows^2 * share * (1 - share) * mean(after) * mean(!after))
  }, pairs$treated, pairs$control)
  list(
    coefficient = unname(coef(fit)), variance = fit$cov.scaled[1, 1], treated = cohorts[pairs$treated],
    control = cohorts[pairs$control], estimates = found[1, ], weights = found[2, ] / sum(found[2, ]),
    versions = versions_of("fixest")
  )
}
