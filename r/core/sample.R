# The rows that a model is fitted on, settled before any factor is coded or cluster counted.

# A list of the model, its variables' values, the usable rows, the count dropped for each reason, and the groups
# that are already known on those rows.
settle_sample <- function(model) {
  sample <- list(model = model, values = list(), rows = seq_len(model$n_rows), dropped = integer(), groups = list())
  if (length(model$subset)) sample$rows <- which(model$subset)
  if (length(model$condition)) {
    sample <- drop_rows(sample, !sample_values(sample, model$condition) %in% 1, "outside the subset")
  }
  for (variable in model$required) {
    values <- variable_values(model, variable)
    sample$values[[variable]] <- values
    complete <- if (is.integer(values)) !anyNA(values) else is.finite(crossprod(values))
    if (!complete) {
      name <- variable_name(variable)
      lacks_input <- is.na(evaluate(model, model$variables[[variable]]$expression, presence_only = TRUE))
      sample <- drop_rows(sample, on_sample(sample, lacks_input & !is.finite(values)), paste("missing", name))
      sample <- drop_rows(sample, !is.finite(on_sample(sample, values)), paste("not finite:", name))
    }
  }
  weights <- sample_weights(sample)
  if (any(weights < 0)) {
    name <- variable_name(model$weights)
    refuse("DataError", "The weights ", name, " hold negative values. Weights must be zero or more.")
  }
  if (length(weights)) sample <- drop_rows(sample, weights == 0, "zero weight")
  refuse_if_empty(sample)
}

refuse_if_empty <- function(sample) {
  if (!length(sample$rows)) {
    reasons <- or_else(paste(sample$dropped, names(sample$dropped)), "the data are empty")
    refuse(
      "EstimationError", "No rows are left to fit (", paste(reasons, collapse = "; "), "). ",
      "Check those columns and, for lags, the panel's step=."
    )
  }
  sample
}

# `unwanted` is a logical vector over the sample.
drop_rows <- function(sample, unwanted, reason) {
  if (any(unwanted)) {
    sample$dropped[reason] <- sum(unwanted, sample$dropped[reason], na.rm = TRUE)
    sample$rows <- sample$rows[!unwanted]
    sample$groups <- list()
    refuse_if_empty(sample)
  }
  sample
}

# Drops the rows that are alone in a fixed effect, until that leaves no other row alone.
drop_singletons <- function(sample) {
  if (isTRUE(sample$model$keeps_singletons)) {
    return(sample)
  }
  repeat {
    alone <- FALSE
    for (grouping in sample$model$fixed_effects) {
      groups <- sample_groups(sample, grouping)
      sample$groups[[toString(grouping)]] <- groups
      is_single <- tabulate(groups) == 1L
      if (any(is_single)) alone <- alone | is_single[groups]
    }
    if (!any(alone)) {
      return(sample)
    }
    sample <- drop_rows(sample, alone, "alone in a fixed effect")
  }
}

on_sample <- function(sample, values) {
  if (length(sample$rows) == length(values)) values else values[sample$rows]
}

sample_values <- function(sample, variable) {
  known <- if (variable <= length(sample$values)) sample$values[[variable]]
  on_sample(sample, or_else(known, variable_values(sample$model, variable)))
}

sample_weights <- function(sample) {
  if (length(sample$model$weights)) sample_values(sample, sample$model$weights)
}

sample_offset <- function(sample) {
  Reduce(`+`, lapply(sample$model$offsets, sample_values, sample = sample))
}

# Group numbers from 1, with every group present, in the lexical order of the variables' codes.
sample_groups <- function(sample, grouping) {
  known <- sample$groups[[toString(grouping)]]
  or_else(known, combine_codes(lapply(grouping, function(variable) sample_values(sample, variable) + 1L)))
}

combine_codes <- function(codes) {
  groups <- renumber(codes[[1]])
  for (more in codes[-1]) {
    cells <- as.double(groups) * (max(more) + 1) + more
    are_few <- isTRUE(max(cells) <= 4 * length(cells))
    groups <- if (are_few) renumber(as.integer(cells)) else match(cells, sort(unique(cells)))
  }
  groups
}

renumber <- function(codes) {
  present <- tabulate(codes) > 0L
  if (all(present)) codes else cumsum(present)[codes]
}

# Of a vector or of a matrix's columns. Spelling out rowsum()'s names would take longer than the sums.
group_sums <- function(values, groups) {
  sums <- rowsum(values, as.vector(groups))
  attributes(sums) <- if (is.matrix(values)) list(dim = dim(sums))
  sums
}

# Of values that are not negative, and several times as fast. Each sum is too large by about 1e-15 of their total.
rough_group_sums <- function(values, groups) {
  running <- cumsum(if (is.unsorted(groups)) values[order(groups)] else values)[cumsum(tabulate(groups))]
  diff(c(0, running)) + 1e-15 * running[length(running)]
}

# Whether each group of `inner` lies within one group of `outer`. Both have every group present.
is_nested <- function(inner, outer) {
  if (max(inner) < max(outer)) {
    return(FALSE)
  }
  owners <- integer(max(inner))
  owners[inner] <- outer
  identical(owners[inner], outer)
}

describe_sample <- function(sample) {
  all_used <- length(sample$rows) == sample$model$n_rows
  list(
    unused = if (all_used) integer() else seq_len(sample$model$n_rows)[-sample$rows],
    reasons = as.character(names(sample$dropped)),
    counts = unname(sample$dropped)
  )
}
