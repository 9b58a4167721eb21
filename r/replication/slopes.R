# For a fit with varying slopes, these take the place of the functions of the same name in the other files.

# What remains of the columns once the effects are taken out. An effect's attribute "slope" multiplies its dummies.
net_of <- function(columns, effects, w) {
  if (!length(effects)) {
    return(columns)
  }
  slopes <- unname(lapply(effects, attr, "slope"))
  varies <- lengths(slopes) > 0
  fixest::demean(
    columns, list2DF(unname(lapply(effects, as.vector))),
    slope.vars = if (any(varies)) do.call(cbind, slopes), slope.flag = if (any(varies)) -as.integer(varies),
    weights = w / mean(w), tol = 1e-11, iter = 1e5
  )
}

# Leverage includes the fixed effects and slopes, so the basis gains the columns of all but the `absorbed` ones.
basis_with_dummies <- function(parts, absorbed) {
  if (all(absorbed)) {
    return(parts$q)
  }
  dummies <- do.call(cbind, lapply(parts$effects[!absorbed], function(effect) {
    slope <- if (is.null(attr(effect, "slope"))) 1 else attr(effect, "slope")
    outer(as.vector(effect), unique(effect), "==") * slope / sqrt(mean(slope^2))
  }))
  spectrum <- svd(net_of(dummies, parts$effects[absorbed], parts$w) * sqrt(parts$w / mean(parts$w)))
  cbind(parts$q, spectrum$u[, spectrum$d > 1e-6, drop = FALSE])
}

# HC2 has a power of 1/2, and HC3 of 1.
leverage_covariance <- function(parts, power) {
  leverage <- rowSums(basis_with_dummies(parts, logical(length(parts$effects)))^2)
  crossprod(parts$influence * parts$e * inflation(leverage, power))
}
