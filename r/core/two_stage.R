# Instrumental variables through fixest.

two_stage <- function(problem, outcome, exogenous, endogenous, instruments) {
  problem$intercept <- "(Intercept)" %in% colnames(exogenous)
  inside <- find_basis(problem, cbind(exogenous, endogenous))
  outside <- find_basis(problem, cbind(exogenous, instruments))
  is_endogenous <- inside$kept > ncol(exogenous)
  is_excluded <- outside$kept > ncol(exogenous)
  weights <- or_else(problem$weights, rep(1, length(outcome)))
  overlap <- crossprod(outside$basis * weights, inside$basis) / sum(weights)
  if (!any(is_endogenous) || sum(is_excluded) < sum(is_endogenous) || min(svd(overlap)$d) < 1e-7) {
    refuse(
      "EstimationError", "The model is not identified: ", sum(is_endogenous), " endogenous regressors and ",
      sum(is_excluded), " instruments vary apart from the other terms. ",
      "It needs a relevant instrument for each, and at least one."
    )
  }

  # Only the excluded instruments' coefficients are tested, and any basis for them gives the same test.
  excluded <- to_orthonormal(outside, sum(weights))[is_excluded, , drop = FALSE]
  first_stages <- lapply(inside$kept[is_endogenous] - ncol(exogenous), function(j) {
    stage <- suppressWarnings(fit_on_basis(problem, endogenous[, j], outside$basis, excluded))
    if (stage$sums$residual <= 1e-10 * stage$sums$within) {
      refuse("EstimationError", "The instruments explain an endogenous regressor exactly. Treat it as exogenous.")
    }
    stage
  })

  # fixest puts the endogenous regressors first, and so must the basis.
  first <- order(!is_endogenous)
  fitter <- function(scaled, outcome, basis) {
    fit <- fit_fixest_iv(scaled, outcome, basis, sum(is_endogenous), outside$basis[, is_excluded, drop = FALSE])
    fit$design_within <- outside$basis %*% overlap[, first, drop = FALSE]
    fit
  }
  shown <- order(ifelse(is_endogenous, 1, 2 * (inside$kept > 1 | !problem$intercept)))
  basis <- inside$basis[, first, drop = FALSE]
  state <- fit_on_basis(problem, outcome, basis, inside$transform[shown, first, drop = FALSE], fitter)

  c(state, list(
    columns = c(colnames(exogenous), colnames(endogenous)), kept = inside$kept[shown],
    spread = inside$spread[shown], first_stages = first_stages
  ))
}

# From coefficients on a basis that find_basis found to those on columns of length one, each with the sign of
# the column that it comes from.
to_orthonormal <- function(found, mass) diag(sqrt(mass) * sign(diag(found$transform)), length(found$kept))

fit_fixest_iv <- function(problem, outcome, basis, n_endogenous, instruments) {
  colnames(instruments) <- sprintf("z%d", seq_len(ncol(instruments)))
  data <- list2DF(c(list(y = outcome), as.data.frame(basis), as.data.frame(instruments)))
  plus <- function(names) paste(names, collapse = " + ")
  endogenous <- seq_len(n_endogenous)
  formula <- paste(
    "y ~", plus(c(0, colnames(basis)[-endogenous])), "|",
    plus(colnames(basis)[endogenous]), "~", plus(colnames(instruments))
  )
  arguments <- list(
    as.formula(formula, env = baseenv()), quote(data),
    vcov = "iid", collin.tol = 1e-12, nthreads = problem$threads, notes = FALSE
  )
  if (length(problem$weights)) arguments$weights <- quote(problem$weights)
  # Its warnings are about side statistics, such as the Wu-Hausman test, that are not used.
  suppressWarnings(call_fixest("feols", arguments))
}
