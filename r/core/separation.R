# Separation: a combination of columns that predicts some outcomes perfectly and contradicts none.
#
# `sides` is -1 for an outcome at the bottom of its range, 1 at the top, and 0 in between.

# Newton's method on a loss that has a minimum exactly when the estimates are finite. A step that moves no
# edge row outwards by one proves that it has, and gives NULL. Otherwise, the coefficients on their way out.
escape_direction <- function(basis, sides) {
  inner <- sides == 0
  loss <- function(linear) sum(50 * linear[inner]^2, exp(-(sides * linear)[!inner]))
  coef <- numeric(ncol(basis))
  for (iteration in 1:200) {
    linear <- drop(basis %*% coef)
    weights <- ifelse(inner, 100, exp(-sides * linear))
    curvature <- eigen(crossprod(basis * sqrt(weights)), symmetric = TRUE)
    if (min(curvature$values) < 1e-13 * max(curvature$values, nrow(basis))) break
    score <- crossprod(basis, weights * ifelse(inner, -linear, sides))
    step <- drop(curvature$vectors %*% (crossprod(curvature$vectors, score) / curvature$values))
    if (max(sides * (basis %*% step)) < 0.9) {
      return(NULL)
    }
    while (loss(basis %*% (coef + step)) > loss(linear) * (1 + 1e-12)) step <- step / 2
    coef <- coef + step
  }
  coef
}

refuse_separation <- function(problem, design, sides) {
  direction <- if (any(sides != 0)) escape_direction(problem$basis, sides)
  if (is.null(direction)) {
    return(invisible())
  }
  design <- design[, problem$kept, drop = FALSE]
  slopes <- which(colnames(design) != "(Intercept)")
  culprits <- intersect(slopes, which(abs(colSums(sign(design) * sides)) == colSums(design != 0)))
  how <- "each predicts"
  if (!length(culprits)) {
    sizes <- abs(problem$transform %*% direction) * apply(design, 2, sd)
    culprits <- smallest_separating_set(design, sides, slopes[order(-sizes[slopes])])
    how <- "together they predict"
  }
  named <- paste0("'", head(colnames(design)[culprits], 8), "'", collapse = ", ")
  refuse(
    "EstimationError", "There is separation in ", named,
    if (length(culprits) > 8) paste(" and", length(culprits) - 8, "more"), ": ",
    if (length(culprits) == 1) "it predicts" else how, " ", variable_name(problem$sample$model$response),
    " perfectly in some rows, so no finite estimate exists. Remove the term or those rows, or merge rare levels."
  )
}

# Suspects that separate, with the intercept, and of which none can be spared.
smallest_separating_set <- function(design, sides, suspects) {
  always <- setdiff(seq_len(ncol(design)), suspects)
  separate <- function(chosen) {
    length(chosen) && length(escape_direction(standard_basis(design[, c(always, chosen), drop = FALSE])$basis, sides))
  }
  count <- 1
  while (count < length(suspects) && !separate(head(suspects, count))) count <- 2 * count
  chosen <- head(suspects, count)
  for (suspect in rev(chosen)) {
    if (separate(setdiff(chosen, suspect))) chosen <- setdiff(chosen, suspect)
  }
  sort(chosen)
}
