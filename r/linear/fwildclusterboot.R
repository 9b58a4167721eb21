# The adapter to fwildclusterboot.
#
# It is handed an lm on weighted, orthonormal columns, whose first coefficient is the t statistic of the
# restriction. That is the same test as on the user's columns, and lets it serve any restriction, null,
# weights and fixed effects, in any units.

# The answer, or NULL where the package is absent or cannot serve the request.
through_fwildclusterboot <- function(problem, request, rules, plain) {
  if (!fwildclusterboot_serves(problem, request) || !requireNamespace("fwildclusterboot", quietly = TRUE)) {
    return(NULL)
  }
  found <- tryCatch(suppressWarnings(call_boottest(problem, request)), error = function(condition) NULL)
  if (is.null(found)) {
    return(NULL)
  }
  # Its own p-value lets rounding decide the draws that tie with the observed statistic.
  drawn <- found$t_boot[!is.na(found$t_boot)]
  answer <- list(
    p_value = mean(abs(drawn) > beyond_tie(found$t_stat, rules)), bounds = numeric(), curve = matrix(0, 0, 2),
    implementation = "fwildclusterboot", own_draws = !request$draws$enumerated,
    versions = versions_of("fixest", "fwildclusterboot")
  )
  if (is.null(request$alpha)) {
    return(answer)
  }
  # Where its search for the interval fails, as it does for a t statistic near zero, it returns no grid.
  if (length(found$conf_int) != 2 || anyNA(found$conf_int) || !is.numeric(found$grid_vals)) {
    return(NULL)
  }
  answer$bounds <- problem$observed - rev(found$conf_int)
  answer$curve <- cbind(problem$observed - found$grid_vals, found$p_grid_vals)[order(-found$grid_vals), ]
  if (request$draws$enumerated) {
    # With so few draws, a tie or a second crossing can move its interval far. The exact one then stands.
    exact <- plain()
    if (max(abs(exact$bounds - answer$bounds)) > 1e-7) {
      return(exact)
    }
    answer$curve <- exact$curve
  }
  answer
}

fwildclusterboot_serves <- function(problem, request) {
  draws <- request$draws
  n_scores <- sum(vapply(problem$signed$groups, max, 1L))
  wants_interval <- !is.null(request$alpha)
  !is.null(problem$basis) &&
    as.double(n_scores) * max(dim(draws$codes)) <= 5e7 && # it holds every draw's scores at once
    (!draws$enumerated || draws$kind == "rademacher") &&
    !(wants_interval && request$variant != "11") &&
    !(wants_interval && draws$kind == "mammen" && nrow(draws$codes) < 30) # many such draws tie
}

call_boottest <- function(problem, request) {
  basis <- problem$basis
  length <- sqrt(sum(problem$on_outcome^2))
  tested <- problem$on_outcome / length
  nuisance <- basis %*% qr.Q(qr(crossprod(basis, tested)), complete = TRUE)[, -1, drop = FALSE]
  colnames(nuisance) <- sprintf("x%d", seq_len(ncol(nuisance)))
  clusters <- setNames(problem$clusters, sprintf("cluster%d", seq_along(problem$clusters)))
  data <- data.frame(y = tested * problem$observed + problem$residuals * length, tested, nuisance, clusters)
  # The package and its helpers look the data up again, each in its own way, so the call holds them.
  formula <- reformulate(c("tested", colnames(nuisance)), "y", intercept = FALSE, env = environment())
  fit <- eval(bquote(lm(.(formula), data = .(data))))

  draws <- request$draws
  set.seed(draws$seed)
  dqrng::dqset.seed(draws$seed)
  # One way, no factor is needed, and for variants 13 and 33 it would reach only the observed statistic.
  corrects <- length(clusters) > 1 && request$factor != "none"
  ssc <- fwildclusterboot::boot_ssc(
    adj = FALSE, fixef.K = "none", cluster.adj = corrects,
    cluster.df = if (request$factor == "min") "min" else "conventional"
  )
  fwildclusterboot::boottest(
    fit,
    param = "tested", r = 0, B = ncol(draws$codes), type = draws$kind, impose_null = request$impose_null,
    clustid = names(clusters), bootcluster = names(clusters)[which.min(vapply(clusters, max, 1L))],
    bootstrap_type = if (request$variant == "11") "fnw11" else request$variant, p_val_type = "two-tailed",
    conf_int = !is.null(request$alpha), sign_level = or_else(request$alpha, 0.05), tol = 1e-10, maxiter = 200,
    ssc = ssc, engine = "R", sampling = "dqrng", nthreads = 1
  )
}
