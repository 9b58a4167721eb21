# Staggered treatment in the R engine.

fit_did <- function(columns, covariates, request) {
  rows <- as.data.frame(columns)
  rows$covariates <- vapply(covariates, identity, numeric(nrow(rows)))
  panel <- did_panel(rows, request$anticipation)
  packages <- switch(request$method,
    callaway_santanna = c(if (suits_att_gt(panel)) "did", "DRDID"),
    imputation = c("fixest", "didimputation"),
    "fixest"
  )
  for (package in packages) need_package(package)
  found <- did_effects(panel, request)
  if ("did" %in% packages) found$own_summary <- summary_by_did(panel, found)
  if ("didimputation" %in% packages) found$own_summary <- summary_by_didimputation(panel, found, request)
  found$fit <- NULL
  c(found, list(package = packages[1], versions = versions_of(packages)))
}

# The ATT and its error, as the package aggregates its own cells. It would count anticipation as treatment.
summary_by_did <- function(panel, found) {
  if (all(panel$periods[panel$starts] >= panel$onsets) && any(found$kinds == 1)) {
    overall <- suppressWarnings(did::aggte(found$fit, "simple", na.rm = TRUE, bstrap = FALSE, cband = FALSE))
    cbind(1, overall$overall.att * panel$size, overall$overall.se * panel$size)
  }
}

# The ATT and the effects by event time. With weights, the package's errors belong to another estimator.
summary_by_didimputation <- function(panel, found, request) {
  data <- cbind(panel$rows, panel$covariates)
  plan <- did_plan(panel, request)
  shown <- which(found$kinds == 1 | (found$kinds == 2 & found$places >= 0))
  for (at in shown) {
    effect <- which(plan$kinds == found$kinds[at] & plan$places == found$places[at])
    of_rows <- plan$effects[[found$kinds[at]]][cbind(data$cohort, data$time)]
    data[[paste0("effect", at)]] <- as.numeric(of_rows %in% effect)
  }
  data$time <- data$period - panel$periods[1] + 1
  data$start <- ifelse(is.finite(data$onset), data$onset - request$anticipation - panel$periods[1] + 1, 0)
  is_weighted <- sd(panel$units$weight) > 0
  slopes <- setdiff(colnames(panel$covariates), colnames(panel$covariates)[found$collinear])
  fit <- suppressWarnings(didimputation::did_imputation(
    data, "outcome", "start", "time", "unit", wname = if (is_weighted) "weight", wtr = paste0("effect", shown),
    first_stage = as.formula(paste("~", paste(or_else(slopes, "0"), collapse = " + "), "| unit + time")),
    cluster_var = "cluster"
  ))
  at <- match(paste0("effect", shown), fit$term)
  cbind(shown, fit$estimate[at] * panel$size, if (is_weighted) NA else fit$std.error[at] * panel$size)
}
