# Instrumental variables through fixest.

two_stage <- function(problem, outcome, exogenous, endogenous, instruments) {
  problem$intercept <- "(Intercept)" %in% colnames(exogenous)
  net <- partial_out(problem, exogenous, endogenous, instruments, outcome)
  n_regressors <- ncol(exogenous) + ncol(endogenous)
  inside <- find_basis(problem, cbind(exogenous, endogenous), net, seq_len(n_regressors))
  at <- c(seq_len(ncol(exogenous)), n_regressors + seq_len(ncol(instruments)))
  outside <- find_basis(problem, cbind(exogenous, instruments), net, at)
  is_endogenous <- inside$kept > ncol(exogenous)
  is_excluded <- outside$kept > ncol(exogenous)
  weights <- problem$weights
  mass <- sum(or_else(weights, length(outcome)))
  overlap <- crossprod(times_weights(outside$basis, weights), inside$basis) / mass
  if (!any(is_endogenous) || sum(is_excluded) < sum(is_endogenous) || min(svd(overlap)$d) < 1e-7) {
    refuse(
      "EstimationError", "The model is not identified: ", sum(is_endogenous), " endogenous regressors and ",
      sum(is_excluded), " instruments vary apart from the other terms. ",
      "It needs a relevant instrument for each, and at least one."
    )
  }

  # Only the excluded instruments' coefficients are tested, and any basis for them gives the same test.
  excluded <- to_orthonormal(outside, mass)[is_excluded, , drop = FALSE]
  first_stages <- lapply(inside$kept[is_endogenous] - ncol(exogenous), function(j) {
    within <- net_column(net, ncol(exogenous) + j)
    stage <- fit_on_basis(problem, endogenous[, j], outside$basis, excluded, fit_directly, within)
    if (stage$sums$residual <= 1e-10 * stage$sums$within) {
      refuse("EstimationError", "The instruments explain an endogenous regressor exactly. Treat it as exogenous.")
    }
    stage
  })

  # fixest puts the endogenous regressors first, and so must the basis.
  first <- order(!is_endogenous)
  fitter <- function(outcome, basis, threads) {
    roots <- if (length(weights)) sqrt(weights / mean(weights))
    instruments <- times_weights(outside$basis[, is_excluded, drop = FALSE], roots)
    fit_fixest_iv(outcome, basis, sum(is_endogenous), instruments, threads)
  }
  shown <- order(ifelse(is_endogenous, 1, 2 * (inside$kept > 1 | !problem$intercept)))
  basis <- inside$basis[, first, drop = FALSE]
  transform <- inside$transform[shown, first, drop = FALSE]
  state <- fit_on_basis(problem, outcome, basis, transform, fitter, net_column(net, ncol(net$columns)))
  state$within <- outside$basis %*% overlap[, first, drop = FALSE]

  c(state, list(
    columns = c(colnames(exogenous), colnames(endogenous)), kept = inside$kept[shown],
    spread = inside$spread[shown], first_stages = first_stages
  ))
}

# From coefficients on a basis that find_basis found to those on columns of length one, each with the sign of
# the column that it comes from.
to_orthonormal <- function(found, mass) diag(sqrt(mass) * sign(diag(found$transform)), length(found$kept))

fit_fixest_iv <- function(outcome, basis, n_endogenous, instruments, threads) {
  regressors <- named_columns(basis, "b")
  instruments <- named_columns(instruments, "z")
  data <- list2DF(c(list(y = outcome), regressors, instruments))
  plus <- function(names) paste(names, collapse = " + ")
  endogenous <- seq_len(n_endogenous)
  formula <- paste(
    "y ~", plus(c(0, names(regressors)[-endogenous])), "|",
    plus(names(regressors)[endogenous]), "~", plus(names(instruments))
  )
  arguments <- list(
    as.formula(formula, env = baseenv()), quote(data),
    vcov = "iid", collin.tol = 1e-12, nthreads = threads, notes = FALSE
  )
  # Its warnings are about side statistics, such as the Wu-Hausman test, that are not used.
  suppressWarnings(call_fixest("feols", arguments))
}
