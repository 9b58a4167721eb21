# The values of a model's variables. An expression is data, walked here; nothing is parsed or evaluated.

operations <- list(
  log = log, log2 = log2, log10 = log10, log1p = log1p, exp = exp, sqrt = sqrt, abs = abs, asinh = asinh,
  negate = `-`, sum = function(...) Reduce(`+`, list(...)), `*` = `*`, `/` = `/`, `^` = `^`,
  `==` = `==`, `!=` = `!=`, `<` = `<`, `<=` = `<=`, `>` = `>`, `>=` = `>=`, `&` = `&`, `|` = `|`, `!` = `!`,
  `in` = function(values, ...) ifelse(is.na(values), NA, values %in% c(...)),
  among = function(values, ...) values %in% c(...),
  floor = floor, ceiling = ceiling, round = round, pmin = pmin, pmax = pmax,
  ifelse = function(test, yes, no) ifelse(rep_len(test, max(lengths(list(test, yes, no)))) != 0, yes, no),
  recode = function(x, ...) {
    table <- matrix(c(...), ncol = 2)
    table[match(x, table[, 1]), 2]
  },
  cut = function(x, right, closed, ...) .bincode(x, c(...), right == 1, closed == 1) - 1,
  poly = function(x, ...) {
    degree <- ...length() %/% 2
    coefs <- list(alpha = c(...)[seq_len(degree)], norm2 = c(1, c(...)[-seq_len(degree)]))
    stats::poly(x, degree = degree, coefs = coefs)[, degree]
  },
  bs = function(x, column, degree, low, high, ...) {
    x <- finite_or_missing(x)
    splines::bs(x, knots = c(...), degree = degree, intercept = TRUE, Boundary.knots = c(low, high))[, column + 1]
  },
  ns = function(x, column, intercept, low, high, ...) {
    x <- finite_or_missing(x)
    splines::ns(x, knots = c(...), intercept = intercept == 1, Boundary.knots = c(low, high))[, column + 1]
  }
)

finite_or_missing <- function(x) {
  replace(as.double(x), !is.finite(x), NA)
}

variable_name <- function(variable) {
  sprintf("v%04d_", variable)
}

# Numbers, or integer codes from 0, with NA for missing, on all of the model's rows.
variable_values <- function(model, variable) {
  described <- model$variables[[variable]]
  values <- suppressWarnings(evaluate(model, described$expression))
  if (described$coded) as.integer(values) else as.double(values)
}

# With `presence_only`, the result is NA where an input is, and not where the arithmetic fails.
evaluate <- function(model, expression, presence_only = FALSE) {
  kind <- expression[[1]]
  detail <- expression[[2]]
  if (kind == "constant") {
    return(if (presence_only) 0 else detail)
  }
  if (kind == "column") {
    values <- model$columns[[detail + 1]]
    if (is.integer(values) && min(values, 0L) < 0L) values[values < 0L] <- NA
    return(if (presence_only) replace(numeric(length(values)), is.na(values), NA) else values)
  }
  inputs <- lapply(expression[-(1:2)], evaluate, model = model, presence_only = presence_only)
  if (kind == "apply") {
    if (presence_only && detail == "among") {
      return(numeric(model$n_rows))
    }
    return(do.call(operations[[if (presence_only) "sum" else detail]], inputs))
  }
  now <- rep_len(inputs[[1]], model$n_rows)
  earlier <- now[rows_earlier(model$unit_codes, model$periods, detail)]
  if (kind == "shift") earlier else now - earlier
}

# The row of the same unit `steps` periods earlier by the calendar, or NA.
rows_earlier <- function(units, periods, steps) {
  periods <- as.double(periods) - min(periods)
  span <- max(periods) + 1
  wanted <- periods - steps
  wanted[wanted < 0 | wanted >= span] <- NA
  match(units * span + wanted, units * span + periods)
}
