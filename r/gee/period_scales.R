# An unstructured GEE whose correlations divide by each period's own scale, which geepack cannot estimate.

# The correlations are found here, and geepack then fits under them as a fixed correlation. NULL if either fails.
fit_with_period_scales <- function(problem, layout, family, rows) {
  first <- rows
  layout$patterns <- rows_by_pattern(layout)
  damping <- 1
  before <- Inf
  for (iteration in 1:2000) {
    if (!is.finite(rows$scale)) break
    alpha <- pair_correlations(problem, layout, rows, period_scales = TRUE)
    scoring <- tryCatch(scoring_step(problem, layout, rows, alpha), error = function(condition) refuse_unsettled_gee())
    size <- scoring$size
    if (size < max(1e-9, rows$noise)) {
      return(geese_under_fixed(problem, layout, family, first, alpha))
    }
    damping <- if (size > before) max(damping / 2, 0.1) else min(damping * 1.2, 1)
    before <- size
    rows <- gee_rows(problem, family, rows$coef + damping * scoring$step)
  }
  NULL
}

geese_under_fixed <- function(problem, layout, family, rows, alpha) {
  refuse_indefinite(layout, alpha)
  layout[c("corstr", "zcor", "estimated")] <- list("fixed", cbind(alpha[layout$pair_positions]), TRUE)
  for (iteration in 1:100) {
    fit <- geese_steps(problem, layout, family, rows, alpha = 1, at_most = 1)
    if (!all(is.finite(fit$coef))) break
    if (fit$settled) {
      return(modifyList(fit, list(alpha = alpha)))
    }
    rows <- gee_rows(problem, family, fit$coef)
  }
  NULL
}
