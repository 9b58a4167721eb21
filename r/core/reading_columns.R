# The columns of one part of a formula that R reads for itself, from fixest or from model.matrix.

# With `absorbed`, the intercept is there whatever the formula says, and its column is left out.
read_columns <- function(terms, variables, rows, reader, absorbed) {
  intercept <- absorbed || attr(terms, "intercept") == 1
  by_term <- variables_by_term(terms)
  used <- setNames(nm = unique(unlist(by_term)))
  values <- lapply(used, function(name) on_rows(variable_value(name, variables), rows))
  of_numbers <- vapply(variables$calls[names(values)], is_of_numbers, TRUE, variables$scope$numeric_columns)
  # A basis stands for its columns, each in a term of its own.
  members <- as.list(used)
  for (name in names(Filter(is.matrix, values))) {
    members[[name]] <- paste0(name, "column", seq_len(ncol(values[[name]])))
    values[members[[name]]] <- split(values[[name]], col(values[[name]]))
    of_numbers[members[[name]]] <- of_numbers[name]
    values[[name]] <- NULL
  }
  if (!all(used %in% names(values))) {
    by_term <- do.call(c, lapply(by_term, function(term) {
      products <- as.matrix(expand.grid(members[term]))
      unname(split(products, row(products)))
    }))
  }
  design <- if (reader == "fixest" && suits_fixest(values, by_term)) {
    fixest_columns(values, of_numbers, by_term, intercept, length(rows))
  } else {
    lm_columns(values, by_term, intercept, length(rows))
  }
  unname(design[, !absorbed | colnames(design) != "(Intercept)", drop = FALSE])
}

# A factor keeps the levels that these rows have, with a chosen reference first.
on_rows <- function(value, rows) {
  if (inherits(value, "indicators")) {
    coded <- droplevels(value$factor[rows])
    references <- match(attr(value$factor, "reference"), levels(coded))
    kept <- if (length(value$kept)) setdiff(as.integer(coded)[value$kept[rows]], references)
    return(list(codes = as.integer(coded), by = value$by[rows], references = references, kept = kept))
  }
  if (is.matrix(value)) {
    return(value[rows, , drop = FALSE])
  }
  if (!is.factor(value)) {
    return(value[rows])
  }
  present <- if (identical(levels(value), c("FALSE", "TRUE"))) levels(value) else levels(droplevels(value[rows]))
  factor(as.character(value[rows]), union(attr(value, "reference"), present))
}

is_of_numbers <- function(call, numeric_columns) {
  factors <- c("factor", "as.factor", "C", "relevel", "cut")
  all(all.vars(call) %in% numeric_columns) && !any(all.names(call) %in% factors)
}

# fixest differs from model.matrix only over conditions and i(), and takes as long to ask as a small fit does.
# It stops at a factor or an i() with one level, and at i() crossed with other categories.
suits_fixest <- function(values, by_term) {
  is_indicators <- vapply(values, is.list, TRUE)
  is_categories <- is_indicators | vapply(values, is.factor, TRUE)
  crosses <- vapply(by_term, function(term) any(is_indicators[term]) && sum(is_categories[term]) > 1, TRUE)
  is_single <- vapply(values, function(value) (if (is.list(value)) max(value$codes) else nlevels(value)) == 1, TRUE)
  any(is_indicators | vapply(values, is.logical, TRUE)) && !any(crosses) && !any(is_single)
}

right_side <- function(by_term, spelt, intercept) {
  labels <- vapply(by_term, function(term) paste(spelt[term], collapse = ":"), "")
  # In brackets of a hundred, since a sum of thousands is too deep for fixest's recursion.
  sums <- vapply(split(labels, (seq_along(labels) - 1) %/% 100), paste, "", collapse = " + ")
  paste(c(as.integer(intercept), if (length(sums) > 1) sprintf("(%s)", sums) else sums), collapse = " + ")
}

# How fixest reads a condition depends on the types of the columns in the formula. So each variable is spelt
# with columns that are all numeric only if the user's were.
fixest_columns <- function(values, of_numbers, by_term, intercept, n) {
  data <- list(outcome = sin(seq_len(n)), spare = cos(seq_len(n)), yes = rep(TRUE, n))
  spelt <- setNames(nm = names(values))
  for (name in names(values)) {
    value <- data[[name]] <- values[[name]]
    if (is.list(value)) {
      data[[name]] <- value$codes
      data[[paste0(name, "by")]] <- value$by
      references <- if (length(value$references)) sprintf("ref = c(%s)", toString(value$references))
      if (length(value$kept)) references <- sprintf("keep = c(%s)", toString(value$kept))
      spelt[name] <- sprintf("i(%s)", toString(c(name, if (length(value$by)) paste0(name, "by"), references)))
    } else if (is.logical(value) && of_numbers[name]) {
      data[[name]] <- as.double(value)
      spelt[name] <- sprintf("I(%s == 1)", name)
    } else if (is.numeric(value) && !of_numbers[name]) {
      spelt[name] <- sprintf("I(%s * yes)", name)
    }
  }
  data <- list2DF(data)
  # fixest looks for i() on the search path, and not in the formula's environment.
  attach(list(i = fixest::i), name = "indicators", warn.conflicts = FALSE)
  on.exit(detach("indicators"))
  # Only the columns are wanted. The spare regressor makes sure that there is a fit to take them from.
  formula <- as.formula(paste("outcome ~ spare +", right_side(by_term, spelt, intercept)), env = baseenv())
  fit <- suppressWarnings(fixest::feols(formula, data, vcov = "iid", nthreads = 1, notes = FALSE, warn = FALSE))
  design <- model.matrix(fit, type = "rhs", collin.rm = FALSE)
  design[, colnames(design) != "spare", drop = FALSE]
}

lm_columns <- function(values, by_term, intercept, n) {
  # As in fixest, an i() that stands alone leaves out its first level, but for the first where there is no intercept.
  lone <- which(vapply(by_term, function(term) length(term) == 1 && is.list(values[[term]]), TRUE))
  for (at in if (intercept) lone else lone[-1]) {
    value <- values[[by_term[[at]]]]
    if (!length(value$by)) value$references <- or_else(value$references, 1L)
    by_term[[at]] <- paste0(by_term[[at]], "alone")
    values[[by_term[[at]]]] <- value
  }
  values <- lapply(values, function(value) {
    if (is.list(value)) {
      shown <- if (is.null(value$kept)) setdiff(seq_len(max(value$codes)), value$references) else value$kept
      outer(value$codes, shown, `==`) * or_else(value$by, 1)
    } else if (nlevels(value) == 1) {
      rep(1, n)
    } else {
      value
    }
  })
  by_term <- Filter(function(term) all(lengths(values[term])), by_term)
  formula <- as.formula(paste("~", right_side(by_term, setNames(nm = names(values)), intercept)), env = baseenv())
  model.matrix(formula, structure(values, class = "data.frame", row.names = c(NA, -n)))
}
