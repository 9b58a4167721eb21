# Average predictions and slopes under given parameters, to check the Python engine's.
#
# Each scenario's design is built afresh by model.matrix. Slopes come from D(), and the derivatives in the
# parameters from central differences.

average_predictions <- function(model, fit, question) {
  # The worker's model is an environment, which a scenario must not change.
  model <- as.list(model)
  rows <- which(fit$used)
  variables <- prediction_variables(model)
  observed <- prediction_values(model, rows)
  anchors <- level_anchors(observed)
  columns_of <- function(values) prediction_columns(model, fit, values, anchors, length(rows))
  as_observed <- columns_of(observed)

  sample <- list(model = model, values = list(), rows = rows)
  if (length(fit$correction)) {
    linear <- drop(as_observed$design %*% fit$coef) + as_observed$offset + fit$absorbed
    fit$noise <- effect_noise(c(fit$correction, glm_response(sample)), sample, linear)
  }

  found <- lapply(question$averages, function(average) {
    changed <- changed_model(model, average)
    is_changed <- length(average$columns) || length(average$raised)
    values <- if (is_changed) prediction_values(changed, rows) else observed
    columns <- if (is_changed) columns_of(values) else as_observed
    slopes <- NULL
    for (variable in if (length(average$along)) variables) {
      slope <- expression_slope(changed, model$variables[[variable]]$expression, average)
      if (is.null(slope)) next
      # Every column is linear in each variable, so this difference is its exact derivative.
      with <- function(value) columns_of(replace(values, variable, list(value)))
      own <- Map(`-`, with(slope[rows]), with(numeric(length(rows))))
      slopes <- if (is.null(slopes)) own else Map(`+`, slopes, own)
    }
    one_average(fit, question, columns, slopes)
  })
  gradient <- do.call(rbind, lapply(found, `[[`, "gradient"))
  through <- NULL
  if (length(fit$information)) {
    need_package("fixest")
    effects <- sample_effects(sample)
    targets <- do.call(cbind, lapply(found, `[[`, "on_rows")) / fit$information
    through <- targets - remove_effects(list(effects = effects, weights = fit$information, threads = model$threads), targets)
    gradient <- gradient - crossprod(through * fit$information, as_observed$design)
  }
  values <- unlist(lapply(found, `[[`, "values"), use.names = FALSE)
  bias <- numeric(length(values))
  if (length(fit$noise)) {
    bias <- unlist(lapply(found, `[[`, "bias"), use.names = FALSE)
    bias <- bias + c(crossprod(through, fit$information * fit$noise$expected_score))
  }
  list(
    values = values - bias, bias = bias, gradient = unname(gradient), through = unname(through), versions = versions_of()
  )
}

prediction_blocks <- function(model) {
  Filter(length, c(list(model$regressors, model$endogenous), lapply(model$random_effects, `[[`, "effects")))
}

prediction_variables <- function(model) {
  variables <- unique(unlist(lapply(prediction_blocks(model), `[[`, "variables")))
  unique(c(variables, unlist(lapply(model$variables[variables], `[[`, "by")), model$offsets))
}

prediction_values <- function(model, rows) {
  values <- list()
  for (variable in prediction_variables(model)) values[[variable]] <- variable_values(model, variable)[rows]
  values
}

# Rows that hold every level, so that a scenario is coded as the fit was.
level_anchors <- function(observed) {
  coded <- Filter(is.integer, observed)
  lapply(observed, `[`, unique(unlist(lapply(coded, function(codes) which(!duplicated(codes))))))
}

changed_model <- function(model, average) {
  for (at in seq_along(average$columns)) {
    column <- average$columns[[at]] + 1
    value <- as.vector(average$values[[at]], typeof(model$columns[[column]]))
    model$columns[[column]] <- rep(value, model$n_rows)
  }
  if (length(average$raised)) model$columns[[average$raised + 1]] <- model$columns[[average$raised + 1]] + 1
  model
}

# The design, the offset, and then the columns of each random term.
prediction_columns <- function(model, fit, values, anchors, n) {
  # A level that the fit never saw gives an average that is not reported.
  known <- function(anchor, own) if (is.integer(own)) replace(own, !own %in% anchor, anchor[1]) else own
  extra <- max(lengths(anchors))
  stacked <- Map(function(anchor, own) c(anchor, known(anchor, own)), anchors, values)
  sample <- list(model = replace(model, "n_rows", extra + n), values = stacked, rows = seq_len(extra + n))
  kept <- extra + seq_len(n)
  design <- design_matrix(sample, model$regressors, length(model$fixed_effects) > 0)
  if (length(model$endogenous)) design <- cbind(design, design_matrix(sample, model$endogenous, TRUE))
  random <- Map(
    function(term, own) design_matrix(sample, term$effects)[kept, unlist(own$names), drop = FALSE],
    model$random_effects, fit$random
  )
  offset <- Reduce(`+`, values[model$offsets], numeric(n))
  c(list(design = design[kept, unlist(fit$names), drop = FALSE], offset = offset), random)
}

# On all of the model's rows, or NULL where the column is not involved.
expression_slope <- function(model, expression, average) {
  kind <- expression[[1]]
  detail <- expression[[2]]
  if (kind == "column" && detail == average$along) {
    return(if (average$proportional) model$columns[[detail + 1]] else rep(1, model$n_rows))
  }
  operands <- expression[-(1:2)]
  slopes <- lapply(operands, expression_slope, model = model, average = average)
  moving <- which(lengths(slopes) > 0)
  if (!length(moving)) {
    return(NULL)
  }
  if (kind != "apply") {
    earlier <- slopes[[1]][rows_earlier(model$unit_codes, model$periods, detail)]
    return(if (kind == "shift") earlier else slopes[[1]] - earlier)
  }
  inputs <- suppressWarnings(lapply(operands, evaluate, model = model))
  Reduce(`+`, lapply(moving, function(at) {
    partial <- suppressWarnings(partial_derivative(detail, inputs, at))
    ifelse(rep_len(partial, model$n_rows) == 0, 0, partial * slopes[[at]])
  }))
}

partial_derivative <- function(operation, inputs, at) {
  if (operation %in% c("log", "log2", "log10", "log1p", "exp", "sqrt", "*", "/", "^")) {
    names(inputs) <- letters[seq_along(inputs)]
    return(eval(D(as.call(lapply(c(operation, names(inputs)), as.name)), letters[at]), inputs, baseenv()))
  }
  x <- inputs[[at]]
  switch(operation,
    sum = 1,
    negate = -1,
    abs = sign(x),
    asinh = 1 / cosh(asinh(x)),
    ifelse = as.double((inputs[[1]] != 0) == (at == 2)),
    pmin = ,
    pmax = {
      chosen <- lapply(inputs, `==`, do.call(operations[[operation]], inputs))
      chosen[[at]] / Reduce(`+`, chosen)
    },
    poly = ,
    bs = ,
    ns = basis_slope(operation, x, inputs[-1]),
    refuse("UnsupportedError", "R has no slope through ", operation, "().")
  )
}

# By a central difference, with a step that is small beside the knots' spacing or the variable's spread.
basis_slope <- function(operation, x, constants) {
  numbers <- unlist(constants)
  norms <- numbers[length(numbers) %/% 2 + 1:2]
  width <- if (operation == "poly") sqrt(norms[2] / norms[1]) else min(diff(sort(unique(numbers[-(1:2)]))))
  has_corners <- operation == "bs" && numbers[2] == 1
  step <- width * if (has_corners) 1e-8 else 1e-6
  basis <- function(x) do.call(operations[[operation]], c(list(x), constants))
  (basis(x + step) - basis(x - step)) / ((x + step) - (x - step))
}

# One prediction or slope, averaged within each subgroup, with its derivatives.
one_average <- function(fit, question, columns, slopes) {
  average <- function(by_row) rowsum(by_row * question$shares, question$groups)
  terms <- seq_along(fit$random)
  predictor <- function(parts) {
    linear <- drop(parts$design %*% fit$coef) + parts$offset
    for (term in terms) {
      fitted <- fit$random[[term]]$fitted
      if (length(fitted)) linear <- linear + rowSums(parts[[term + 2]] * fitted)
    }
    linear
  }
  # The standard deviation of each row's random part, and its slope.
  spread_under <- function(roots) {
    if (!question$integrates) {
      return(list(sd = 0, slope = 0))
    }
    loads <- function(parts) do.call(cbind, Map(`%*%`, parts[terms + 2], roots))
    sd <- sqrt(rowSums(loads(columns)^2))
    list(sd = sd, slope = if (length(slopes)) rowSums(loads(columns) * loads(slopes)) / pmax(sd, 1e-300) else 0)
  }
  roots <- lapply(fit$random, function(term) as.matrix(term$root))
  spread <- spread_under(roots)
  linear <- predictor(columns) + fit$absorbed
  linear_slope <- if (length(slopes)) predictor(slopes)
  quantity <- row_quantity(question, max(spread$sd))

  has_units <- question$link %in% c("identity", "inverse")
  step <- 1e-5 * if (has_units) pmax(abs(linear), 1e-3 * mean(abs(linear)), 1e-100) else 1
  above <- quantity(linear + step, linear_slope, spread)
  in_linear <- (above - quantity(linear - step, linear_slope, spread)) / (2 * step)
  gradient <- average(columns$design * in_linear)
  if (length(slopes)) gradient <- gradient + average(slopes$design * quantity(linear, 1, list(sd = spread$sd, slope = 0)))
  for (term in if (question$integrates) terms) {
    for (row in seq_len(nrow(roots[[term]]))) {
      size <- max(abs(columns[[term + 2]][, row]))
      step <- 1e-5 / if (size > 0) size else 1
      for (column in seq_len(row)) {
        moved <- function(by) {
          roots[[term]][row, column] <- roots[[term]][row, column] + by
          average(quantity(linear, linear_slope, spread_under(roots)))
        }
        gradient <- cbind(gradient, (moved(step) - moved(-step)) / (2 * step))
      }
    }
  }
  on_rows <- if (length(fit$information)) {
    outer(question$groups, seq_len(max(question$groups)), `==`) * question$shares * in_linear
  }
  values <- average(quantity(linear, linear_slope, spread)) + if (length(slopes)) 0 else question$settled
  bias <- if (length(fit$noise)) average(own_bias(fit$correction, fit$noise, linear, linear_slope))
  list(values = values, bias = bias, gradient = gradient, on_rows = on_rows)
}

# What the noise in a row's fixed effects adds to its chance or, with `linear_slope`, to that chance's slope.
own_bias <- function(glm, noise, linear, linear_slope) {
  derivative <- function(linear) {
    chances <- binomial_chances(glm, bounded_linear(glm, linear))
    chances$density * if (is.null(linear_slope)) 1 else chances$bend * linear_slope
  }
  derivative(linear) * noise$feedback + (derivative(linear + 1e-5) - derivative(linear - 1e-5)) / 2e-5 * noise$variance / 2
}

# A function that gives each row's mean or, with `linear_slope`, its slope, by the trapezoid rule on the normal.
row_quantity <- function(question, largest_sd) {
  link <- make.link(question$link)
  nodes <- if (largest_sd > 0) seq(-7 - largest_sd, 7 + largest_sd, by = 0.6 / max(1, largest_sd)) else 0
  masses <- proportions(dnorm(nodes))
  function(linear, linear_slope, spread) {
    mean <- slope <- 0
    for (at in seq_along(nodes)) {
      point <- linear + spread$sd * nodes[at]
      if (question$logged || is.null(linear_slope)) mean <- mean + masses[at] * link$linkinv(point)
      if (length(linear_slope)) slope <- slope + masses[at] * link$mu.eta(point) * (linear_slope + spread$slope * nodes[at])
    }
    if (is.null(linear_slope)) {
      return(if (question$logged) log(mean) else mean)
    }
    if (question$logged) slope / mean else slope
  }
}
