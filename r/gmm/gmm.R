# Difference and system GMM through plm.

fit_gmm <- function(model, request) {
  need_plm()
  sample <- gmm_sample(model, request)
  columns <- gmm_columns(sample, request)
  problem <- pgmm_problem(sample, request, columns)
  if (!request$system) sample <- drop_rows(sample, is.na(gmm_earlier(sample, request)), "with no previous period")
  # An instrument that is zero throughout makes plm warn of a general inverse. Ranks are checked here instead.
  suppressWarnings({
    fit <- call_pgmm(problem, request)
    vcov <- with_exact_inverse(getS3method("vcovHC", "pgmm", envir = asNamespace("plm")))(fit)
    n_changes <- problem$span - problem$lost[1]
    ar <- vapply(request$orders, function(order) {
      if (order < n_changes) plm::mtest(fit, order, vcov = vcov)$statistic[1] else NaN
    }, 1)
    hansen <- unname(plm::sargan(fit)$statistic)
  })
  moments <- gmm_moments(fit, request)
  n_instruments <- nrow(gmm_whitener(fit$A1))
  rank <- nrow(gmm_whitener(moments$covariance))
  if (length(coef(fit)) > if (request$steps == 2) rank else n_instruments) refuse_unidentified()
  transform <- columns$transform %*% problem$contrasts
  whole <- least_criterion(moments, TRUE)
  subsets <- instrument_subsets(problem, request, length(moments$target))
  list(
    sample = describe_sample(sample), columns = colnames(columns$regressors), collinear = columns$collinear,
    versions = versions_of("plm"), coef = drop(transform %*% coef(fit)),
    vcov = between_bread(transform, unname(vcov)), n_units = problem$n_units,
    n_instruments = n_instruments - problem$n_empty,
    is_singular = rank < n_instruments, hansen = hansen, two_step_hansen = whole[1], ar = ar,
    subsets = t(vapply(subsets, function(subset) whole - least_criterion(moments, !subset), numeric(2)))
  )
}

call_pgmm <- function(problem, request) {
  scope <- list2env(list(pgmm = with_exact_inverse(plm::pgmm), data = problem$data), parent = globalenv())
  call <- bquote(pgmm(
    .(as.formula(problem$formula, scope)), data,
    index = c("unit", "period"), effect = .(problem$effect), model = .(c("onestep", "twosteps")[request$steps]),
    collapse = .(request$collapse), lost.ts = .(problem$lost[seq_len(1 + request$system)]),
    transformation = .(if (request$system) "ld" else "d")
  ))
  tryCatch(eval(call, scope), error = function(condition) {
    if (grepl("singular", conditionMessage(condition))) refuse_unidentified() else stop(condition)
  })
}

refuse_unidentified <- function() {
  refuse(
    "EstimationError", "The instruments do not identify the coefficients. It takes at least as many relevant ",
    "instruments, and more units. Add lags to instruments=, or drop terms."
  )
}

# One instrument that is zero throughout sends plm to MASS::ginv, whose threshold discards real instruments: on
# Blundell and Bond's model it moves Hansen's J from 118.8 to 117.0. This copy of a function has a ginv that does not.
with_exact_inverse <- function(public) {
  environment(public) <- list2env(list(ginv = moore_penrose), parent = environment(public))
  public
}

moore_penrose <- function(matrix) {
  used <- diag(matrix) > 1e-20 * max(diag(matrix))
  root <- gmm_whitener(matrix[used, used, drop = FALSE])
  if (nrow(root) < sum(used)) root <- root %*% tcrossprod(qr.Q(qr(t(root) * diag(matrix)[used], tol = 0)))
  inverse <- 0 * matrix
  inverse[used, used] <- crossprod(root)
  inverse
}

# The instruments' products with the outcome and the regressors, and their covariance after one step.
gmm_moments <- function(fit, request) {
  first <- if (request$steps == 2) fit$coefficients[[1]] else fit$coefficients
  products <- Map(crossprod, fit$W, fit$model)
  total <- Reduce(`+`, products)
  by_unit <- matrix(vapply(products, function(own) drop(own %*% c(1, -first)), numeric(nrow(total))), nrow(total))
  list(target = total[, 1], slopes = total[, -1, drop = FALSE], covariance = tcrossprod(by_unit))
}

# R, with a row for each dimension of the matrix, such that R'R is a general inverse of it.
gmm_whitener <- function(matrix) {
  scales <- sqrt(abs(diag(matrix)))
  scales[scales <= 1e-10 * max(scales)] <- Inf
  spectrum <- eigen(matrix / tcrossprod(scales), symmetric = TRUE)
  spans <- spectrum$values > 1e-12 * max(spectrum$values)
  t(spectrum$vectors[, spans, drop = FALSE] / scales) / sqrt(spectrum$values[spans])
}

# Hansen's J at the efficient estimates from the chosen instruments, and their number.
least_criterion <- function(moments, chosen) {
  if (!any(chosen)) {
    return(c(NaN, NaN))
  }
  root <- gmm_whitener(moments$covariance[chosen, chosen, drop = FALSE])
  slopes <- qr(root %*% moments$slopes[chosen, , drop = FALSE])
  if (slopes$rank < ncol(moments$slopes)) {
    return(c(NaN, NaN))
  }
  c(sum(qr.resid(slopes, root %*% moments$target[chosen])^2), nrow(root))
}

# Masks of pgmm's instruments: each variable's, and then the level equation's. Its columns are each variable's lags,
# each variable's changes, and then the rest.
instrument_subsets <- function(problem, request, count) {
  later <- (problem$lost[1] + 1):problem$span
  lags <- vapply(problem$last, function(last) if (request$collapse) last - 1 else sum(pmin(last, later - 1) - 1), 1)
  changes <- if (request$collapse) 1 else problem$span - max(problem$lost[2], 2)
  owners <- c(rep(seq_along(lags), lags), if (request$system) rep(seq_along(lags), each = changes))
  in_levels <- seq_len(count) > sum(lags) & seq_len(count) <= length(owners)
  c(lapply(seq_along(lags), function(at) owners[seq_len(count)] %in% at), list(in_levels))
}
