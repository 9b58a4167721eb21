# The last step of every script.

# A term gets a p-value only where the reported fit has a valid test of it.
results_table <- function(reported, estimate, covariance, df) {
  results <- data.frame(
    term = reported$term, estimate = as.vector(estimate), std_error = sqrt(pmax(unname(diag(covariance)), 0)), df = df
  )
  p_value <- 2 * pt(-abs(results$estimate / results$std_error), results$df)
  cbind(results, p_value = ifelse(reported$tested, p_value, NA))
}

# Each gap is measured against the standard error, so that it does not depend on units. An error that is all but zero
# is only rounding, and there a thousandth of the estimate, or the term's `floor` if it has one, takes its place.
gaps_between <- function(results, reported) {
  floor <- if (is.null(reported$floor)) 0 else reported$floor
  yardstick <- pmax(reported$std_error, 1e-3 * abs(reported$estimate), floor)
  c(
    estimates = max(abs(results$estimate - reported$estimate) / yardstick),
    std_errors = max(abs(results$std_error^2 - reported$std_error^2) / (2 * yardstick^2)),
    df = max(ifelse(results$df == reported$df | is.na(reported$df), 0, abs(results$df / reported$df - 1)))
  )
}

stop_unless_reproduced <- function(gaps, tolerance, n) {
  failed <- is.na(gaps) | gaps > tolerance
  if (any(failed)) {
    stop("NOT reproduced: ", toString(paste(names(gaps), "differ by", signif(gaps, 2))[failed]), call. = FALSE)
  }
  cat("Reproduced on", n, "rows. The largest gap is", signif(max(gaps), 2), "\n")
}
