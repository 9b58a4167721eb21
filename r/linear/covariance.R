# Covariances of a fitted state. fixest or sandwich gives the plain sandwich, and the named
# convention its correction.

sample_clusters <- function(sample) {
  lapply(sample$model$clusters, function(grouping) {
    groups <- sample_groups(sample, grouping)
    if (max(groups) < 2) {
      name <- paste(variable_name(grouping), collapse = "^")
      refuse("EstimationError", name, " has one cluster in the sample. Cluster by another column, or use HC1.")
    }
    groups
  })
}

covariance <- function(state, request) {
  found <- with_own_df(state, request)
  if (is.null(request$df) || !length(state$coef)) {
    return(found)
  }
  found$df[] <- switch(as.character(request$df),
    effective = pmax(fewest_effective(state, sample_clusters(state$sample)) - 1, 1),
    clusters = min(found$n_clusters) - 1,
    z = Inf,
    request$df
  )
  found
}

with_own_df <- function(state, request) {
  kind <- check_choice("vcov", request$kind, c("iid", paste0("HC", 0:3), paste0("CR", 0:3), "DK", "NW"))
  clusters <- sample_clusters(state$sample)
  result <- list(
    n_parameters = 0, n_clusters = vapply(clusters, max, 1L), lag = 0, repaired = FALSE,
    one_cluster = integer(), effective = numeric()
  )
  n <- length(state$residuals)
  counted <- count_parameters(state, request$effects, clusters)
  residual_df <- n - if (request$test == "residual") count_parameters(state, request$effects) else counted
  if (residual_df < 1) {
    refuse("EstimationError", n, " rows are too few for ", n - residual_df, " parameters. Drop terms or fixed effects.")
  }
  if (length(state$coef) && kind %in% c("CR2", "CR3")) {
    return(modifyList(result, (if (kind == "CR2") bias_reduced else jackknife)(state, clusters[[1]])))
  }
  result$n_parameters <- counted
  shrunk <- (if (request$factor == "none") n else n - 1) / (n - counted)
  poisson <- state$estimator == "fepois"

  if (kind %in% c("DK", "NW")) {
    result <- modifyList(result, serial_covariance(state, kind, request$lag))
    result$matrix <- result$matrix * shrunk * cluster_factor(result$n_clusters, request$factor)
  } else if (!length(state$coef)) {
    result$matrix <- diag(0)
  } else if (length(clusters)) {
    one_way <- function(groups) plain_sandwich(state, groups)
    rule <- if (kind == "CR1") request$factor else "none"
    if (request$repairs) {
      result <- modifyList(result, clustered(one_way, state$transform, state$information, clusters, rule))
    } else {
      result$matrix <- between_bread(state$transform, signed_sum(one_way, clusters, rule))
    }
    if (kind == "CR1") result$matrix <- result$matrix * shrunk
  } else if (kind == "iid") {
    # The Poisson variance is known, and only fixest corrects it.
    known <- if (request$ssc == "fixest") shrunk else 1
    dispersion <- if (poisson) known else weighted_squares(state$residuals, state$weights) / (n - counted)
    result$matrix <- between_bread(state$transform, state$bread) * dispersion
  } else if (kind %in% c("HC0", "HC1")) {
    result$matrix <- between_bread(state$transform, plain_sandwich(state)) * if (kind == "HC1") n / (n - counted) else 1
  } else {
    inflation <- inflate(row_leverages(state), if (kind == "HC2") -0.5 else -1)
    result$matrix <- score_sandwich(row_scores(state) * inflation, state$transform %*% state$bread)
  }

  df <- if (length(result$n_clusters) && request$test != "residual") min(result$n_clusters) - 1 else residual_df
  if ((request$test == "normal" && kind != "iid") || (poisson && request$test != "clusters")) df <- Inf
  c(result, list(df = rep(df, length(state$coef))))
}

signed_sum <- function(one_way, clusters, rule) {
  signed <- signed_clusterings(clusters, rule)
  Reduce(`+`, Map(function(groups, factor) factor * one_way(groups), signed$groups, signed$factors))
}

row_scores <- function(state) state$within * (state$residuals * or_else(state$weights, 1))

# On the basis, with no correction.
plain_sandwich <- function(state, groups = NULL) {
  if (!is.object(state$fit)) {
    return(score_sandwich(row_scores(state), state$bread, groups))
  }
  found <- if (inherits(state$fit, "lm")) {
    sandwich::vcovCL(state$fit, cluster = groups, type = "HC0", cadjust = FALSE)
  } else {
    none <- fixest::ssc(K.adj = FALSE, K.fixef = "none", G.adj = FALSE)
    kind <- if (is.null(groups)) "hetero"
    cluster <- if (length(groups)) list2DF(list(cluster = groups))
    vcov(state$fit, vcov = kind, cluster = cluster, ssc = none, vcov_fix = FALSE, nthreads = state$threads)
  }
  matrix(as.vector(found), nrow(found)) * state$outcome_scale^2
}

serial_covariance <- function(state, kind, lag) {
  periods <- on_sample(state$sample, state$sample$model$periods)
  units <- if (kind == "NW") on_sample(state$sample, state$sample$model$unit_codes)
  n_periods <- length(unique(periods))
  if (n_periods < 2) refuse("EstimationError", kind, " needs more than one period in the sample.")
  lag <- or_else(lag, floor(n_periods^0.25))
  matrix <- serial_sandwich(row_scores(state), state$transform %*% state$bread, periods, units, lag)
  list(matrix = matrix, n_clusters = n_periods, lag = lag)
}
