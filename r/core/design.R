# Design matrices, expanded by R's own model.matrix from generated names.

# With `absorbed_intercept`, factors are coded as if the intercept were there, and its column is left out.
design_matrix <- function(sample, block, absorbed_intercept = FALSE) {
  has_intercept <- block$intercept || absorbed_intercept
  n <- length(sample$rows)
  columns <- lapply(block$variables, design_variable, sample = sample, has_intercept = has_intercept)
  names(columns) <- variable_name(block$variables)
  labels <- vapply(block$terms, function(term) paste(variable_name(term), collapse = ":"), "")
  widths <- vapply(columns, function(column) max(nlevels(column) - 1, NCOL(column)), 1)
  check_size(sample$model, n, sum(vapply(block$terms, function(term) prod(widths[variable_name(term)]), 1)))

  if (all(lengths(block$terms) == 1) && all(vapply(columns, is.vector, TRUE))) {
    # Plain numeric terms need no expansion, and model.matrix would take five times as long.
    intercept <- if (block$intercept && !absorbed_intercept) list(`(Intercept)` = rep(1, n))
    return(or_else(do.call(cbind, c(intercept, columns[labels])), matrix(0, n, 0)))
  }
  # Adding and removing every variable first fixes their order within interactions, as the user wrote it.
  everything <- paste0("(", paste(names(columns), collapse = " + "), ")")
  formula <- reformulate(c(paste(everything, "-", everything), labels), intercept = has_intercept, env = baseenv())
  frame <- structure(columns, class = "data.frame", row.names = c(NA, -n))
  attr(frame, "terms") <- terms(formula, keep.order = TRUE)
  design <- model.matrix(attr(frame, "terms"), frame)
  rownames(design) <- NULL
  # model.matrix leaves the level out of the name of a lone indicator.
  for (name in names(columns)) {
    level <- colnames(columns[[name]])
    if (length(level) == 1) colnames(design) <- sub(name, paste0(name, level), colnames(design), fixed = TRUE)
  }
  is_logical <- vapply(sample$model$variables[block$variables], `[[`, TRUE, "logical")
  falses <- numeric(ncol(design))
  for (name in names(columns)[is_logical & block$true_first]) {
    falses <- falses + grepl(paste0(name, "l1_"), colnames(design), fixed = TRUE)
  }
  shown <- order(attr(design, "assign"), falses)
  design[, shown[!absorbed_intercept | colnames(design)[shown] != "(Intercept)"], drop = FALSE]
}

design_variable <- function(sample, variable, has_intercept) {
  described <- sample$model$variables[[variable]]
  values <- sample_values(sample, variable)
  if (!described$coded) {
    return(values)
  }
  values <- values + 1L
  present <- which(tabulate(values) > 0L)
  references <- described$references
  if (!all(references %in% present)) {
    refuse(
      "EstimationError", "The reference level of ", variable_name(variable),
      " has no usable rows. Choose another with ref=."
    )
  }
  check_size(sample$model, length(values), length(present) - 1)
  if (described$logical && !described$indicators) present <- 1:2
  if (!described$indicators && length(present) > 1) {
    levels <- c(references, setdiff(present, references))
    coded <- structure(match(seq_len(max(levels)), levels)[values], levels = paste0("l", levels, "_"), class = "factor")
    attr(coded, "contrasts") <- "contr.treatment"
    return(coded)
  }
  if (described$indicators) {
    omits_first <- or_else(described$omits_first, has_intercept && !length(described$by))
    present <- setdiff(present, c(or_else(references, if (omits_first) present[1]), described$omitted))
  }
  indicator_columns(values, present, if (length(described$by)) sample_values(sample, described$by) else 1)
}

indicator_columns <- function(values, levels, by) {
  columns <- outer(values, levels, `==`) * by
  colnames(columns) <- sprintf("l%d_", levels)
  columns
}

check_size <- function(model, n_rows, n_columns) {
  limits <- model$limits
  if (n_columns > limits$columns || as.double(n_rows) * n_columns > limits$cells) {
    refuse(
      "LimitError", "The design has ", with_commas(n_columns), " columns and ", with_commas(n_rows),
      " rows; the limits are ", with_commas(limits$columns), " columns and ", with_commas(limits$cells),
      " cells. Put a factor with many levels after the bar, as a fixed effect."
    )
  }
}
