# The formula as R reads it, to check the compiled model that both engines fit.
#
# The request holds the syntax tree and the data's columns under placeholder names. R's evaluator computes
# the variables, terms() and reformulas do the algebra, and fixest or model.matrix builds the columns.
# Where this departs from those packages on purpose, formula/differences.py says so.

read_formula <- function(request) {
  scope <- formula_scope(request)
  # Each variable's expression under its placeholder, and its value once something has needed it.
  variables <- list2env(list(calls = list(), texts = character(), values = list(), scope = scope))
  inside <- if (length(request$subset)) eval(as_call(request$subset), scope) %in% 1 else TRUE
  # fixest takes the subset before it places knots, and model.frame after.
  if (request$reader == "fixest") scope$learns_from <- inside
  # It splits the rows after that.
  if (request$is_split) scope$learns_from <- !is.na(eval(as_call(request$subset), scope))
  sides <- split_tree(request$formula, "~")
  parts <- split_tree(sides[[2]], "|")
  instrumented <- if (length(sides) == 3) list(parts[[length(parts)]], sides[[3]])
  absorbed <- if (length(parts) == length(sides)) absorbed_terms(parts[[2]], variables)
  effects <- absorbed$effects

  main <- one_sided(as_terms(parts[[1]], variables))
  bars <- if (any(c("|", "||") %in% all.names(main))) unique(reformulas::findbars(main))
  main <- terms(main)
  offsets <- lapply(as.list(attr(main, "variables"))[attr(main, "offset") + 1], `[[`, 2)
  if (length(request$offset)) offsets <- c(offsets, as_variable(as_call(request$offset), variables))
  weights <- if (length(request$weights)) as_variable(as_call(request$weights), variables)

  rows <- request$rows
  numbers <- function(name) as.double(variable_value(name, variables))[rows]
  groups <- function(names) {
    combine_codes(lapply(names, function(name) as.integer(categories(variable_value(name, variables)[rows]))))
  }
  columns <- function(terms, reader, absorbed = FALSE) read_columns(terms, variables, rows, reader, absorbed)
  is_pair <- identical(sides[[1]]$head, "cbind")
  outcomes <- if (is_pair) as.list(match.call(function(successes, failures) NULL, as_call(sides[[1]])))[-1]
  outcomes <- lapply(or_else(unname(outcomes), list(as_call(sides[[1]]))), as_variable, variables)

  reading <- list(
    outcomes = do.call(cbind, lapply(outcomes, numbers)),
    offset = Reduce(`+`, lapply(offsets, numbers), numeric(length(rows))),
    weights = if (length(weights)) numbers(weights) else rep(1, length(rows)),
    blocks = c(
      list(columns(main, request$reader, length(effects) > 0)),
      lapply(instrumented, function(part) columns(terms(one_sided(as_terms(part, variables))), request$reader, TRUE))
    ),
    fixed_effects = lapply(effects, groups),
    varying_slopes = lapply(absorbed$slopes, function(one) list(groups = groups(one$groups), values = numbers(one$slope))),
    random_effects = lapply(bars, function(bar) {
      list(columns = columns(terms(one_sided(bar[[2]])), "lm"), groups = groups(all.vars(bar[[3]])))
    })
  )
  grouping <- c(unlist(effects), unlist(lapply(absorbed$slopes, `[[`, "groups")))
  grouping <- c(grouping, unlist(lapply(bars, function(bar) all.vars(bar[[3]]))))
  present <- Map(is_present, variables$values, names(variables$values) %in% grouping)
  c(reading, list(complete = Reduce(`&`, present, inside)))
}

# ---- From the tree to a formula ----

split_tree <- function(tree, operator) {
  if (identical(tree$head, operator)) c(split_tree(tree$operands[[1]], operator), tree$operands[2]) else list(tree)
}

one_sided <- function(right) {
  as.formula(call("~", right), env = baseenv())
}

# `inner` converts the operands.
as_call <- function(tree, inner = as_call) {
  if (length(tree$name)) {
    return(as.name(tree$name))
  }
  if (length(tree$values)) {
    return(unlist(tree$values))
  }
  operands <- lapply(tree$operands, inner)
  if (length(tree$head)) {
    return(as.call(c(as.name(tree$head), setNames(operands, unlist(tree$keys)))))
  }
  Reduce(function(sum, at) call(tree$signs[[at]], sum, operands[[at + 1]]), seq_along(tree$signs), operands[[1]])
}

# The right side of a formula, with a placeholder for each variable.
as_terms <- function(tree, variables) {
  head <- or_else(tree$head, "")
  if (length(tree$values) || length(tree$signs) || head %in% c("+", "-", "*", "/", ":", "(")) {
    return(as_call(tree, function(operand) as_terms(operand, variables)))
  }
  if (head == "^" && identical(tree$operands[[1]]$head, "(")) {
    return(call("^", as_terms(tree$operands[[1]], variables), as_call(tree$operands[[2]])))
  }
  if (head %in% c("|", "||")) {
    return(call(head, as_terms(tree$operands[[1]], variables), as_groups(tree$operands[[2]], variables)))
  }
  written <- as_call(tree)
  if (head == "offset") {
    return(call("offset", as_variable(written[[2]], variables)))
  }
  shift <- if (head %in% c("l", "f", "d")) match.call(function(x, k, fill) NULL, written)
  if (is.call(shift$k) || length(shift$fill)) {
    steps <- as.double(eval(or_else(shift$k, 1), variables$scope))
    each <- lapply(steps, function(k) as_variable(as.call(c(as.name(head), shift$x, k, shift$fill)), variables))
    return(call("(", Reduce(function(sum, more) call("+", sum, more), each)))
  }
  as_variable(if (head == "^") call("I", written) else written, variables)
}

# Among groups, ^ combines levels as : does.
as_groups <- function(tree, variables) {
  if (identical(tree$head, "^")) tree$head <- ":"
  if (length(tree$values) || length(tree$signs) || any(tree$head %in% c("/", ":", "("))) {
    return(as_call(tree, function(operand) as_groups(operand, variables)))
  }
  as_variable(as_call(tree), variables)
}

# The fixed effects, and the varying slopes. terms() takes id[x] for a variable, which is then opened.
absorbed_terms <- function(tree, variables) {
  effects <- slopes <- list()
  for (term in variables_by_term(terms(one_sided(as_groups(tree, variables)), keep.order = TRUE))) {
    heads <- vapply(variables$calls[term], function(call) if (is.call(call)) as.character(call[[1]]) else "", "")
    for (at in which(heads %in% c("[", "[["))) {
      inner <- vapply(as.list(variables$calls[[term[at]]])[-1], function(x) as.character(as_variable(x, variables)), "")
      term <- sort(unique(replace(term, at, inner[1])))
      slopes <- c(slopes, lapply(inner[-1], function(slope) list(groups = term, slope = slope)))
    }
    if (!any(heads == "[[")) effects <- c(effects, list(sort(term)))
  }
  list(effects = unique(effects), slopes = unique(slopes))
}

# Less the random effects. reformulas::nobars would lose a minus sign that follows one.
variables_by_term <- function(terms) {
  strsplit(grep("|", attr(terms, "term.labels"), fixed = TRUE, invert = TRUE, value = TRUE), ":", fixed = TRUE)
}

as_variable <- function(call, variables) {
  text <- deparse1(call, control = c("digits17", "niceNames"))
  at <- match(text, variables$texts, nomatch = length(variables$texts) + 1L)
  variables$texts[at] <- text
  variables$calls[[paste0("v", at)]] <- call
  as.name(paste0("v", at))
}

# ---- Variables ----

# The columns, and the functions of the grammar that base R lacks. A new function of the grammar goes here.
formula_scope <- function(request) {
  shifted <- function(x, k = 1, fill = NULL) {
    if (length(x) == 1) x <- rep(x, request$n_rows)
    rows <- rows_earlier(request$unit_codes, request$periods, k)
    if (is.null(fill)) x[rows] else replace(x[rows], is.na(rows), fill)
  }
  as_factor <- function(x, ref = NULL) {
    if (is.logical(x)) x <- factor(x, c(FALSE, TRUE))
    coded <- categories(x)
    structure(coded, reference = level_names(ref, coded))
  }
  functions <- list(
    l = shifted,
    f = function(x, k = 1, fill = NULL) shifted(x, -k, fill),
    d = function(x, k = 1, fill = NULL) x - shifted(x, k, fill),
    ifelse = function(test, yes, no) ifelse(rep_len(test, request$n_rows), yes, no),
    I = function(x) x,
    level_names = level_names,
    factor = as_factor, as.factor = as_factor, C = as_factor, relevel = as_factor,
    i = function(factor_var, var = NULL, ref = NULL, keep = NULL, bin = NULL, ref2 = NULL, keep2 = NULL, bin2 = NULL) {
      coded <- as_factor(merged(as_factor(factor_var), bin), ref)
      kept <- if (length(keep)) coded %in% level_names(keep, coded)
      if (!is.factor(var)) {
        return(structure(list(factor = coded, kept = kept, by = if (length(var)) as.double(var)), class = "indicators"))
      }
      var <- merged(var, bin2)
      if (length(c(ref, keep, ref2, keep2))) {
        kept <- or_else(kept, TRUE) & !coded %in% level_names(ref, coded) & !var %in% level_names(ref2, var)
        if (length(keep2)) kept <- kept & var %in% level_names(keep2, var)
      }
      pairs <- categories(as.double(coded) * nlevels(var) + as.integer(var))
      structure(list(factor = pairs, kept = kept), class = "indicators")
    }
  )
  columns <- lapply(request$columns, function(column) {
    switch(column$kind,
      category = labelled(column$values + 1L),
      logical = as.logical(column$values),
      column$values
    )
  })
  scope <- list2env(c(columns, functions), parent = baseenv())
  scope$learns_from <- TRUE
  list2env(learning_functions(scope), scope)
  scope$numeric_columns <- names(Filter(function(column) column$kind == "number", request$columns))
  scope
}

# R's own functions find their constants on the finite values, and R's own methods apply them to every row.
learning_functions <- function(scope) {
  seen <- function(x) as.double(x)[is.finite(x) & scope$learns_from]
  basis <- function(make) {
    function(x, ...) {
      columns <- predict(make(seen(x), ...), finite_or_missing(x))
      matrix(columns, length(x))
    }
  }
  list(
    poly = basis(stats::poly), bs = basis(splines::bs), ns = basis(splines::ns),
    scale = function(x, ...) {
      found <- attributes(scale(seen(x), ...))
      (x - or_else(found$`scaled:center`, 0)) / or_else(found$`scaled:scale`, 1)
    },
    cut = function(x, breaks, labels = NULL, ...) {
      # With a count of intervals, only the range of what is seen may decide their ends.
      if (length(breaks) == 1) {
        ends <- range(seen(x))
        inside <- is.finite(x) & x >= ends[1] & x <= ends[2]
        codes <- replace(rep(NA, length(x)), inside, cut(as.double(x)[inside], breaks, labels = FALSE, ...))
      } else {
        codes <- cut(as.double(x), breaks, labels = FALSE, ...)
      }
      if (isFALSE(labels)) codes else labelled(replace(codes, is.na(codes), 0L))
    }
  )
}

# `bins` lists the members of every new level, in order. A level takes the name of its first member.
merged <- function(coded, bins) {
  if (length(bins)) {
    bins <- lapply(bins, level_names, coded)
    levels(coded) <- setNames(bins, vapply(bins, `[`, "", 1))
  }
  coded
}

# Code 0 is missing.
labelled <- function(codes) {
  present <- sort(unique(codes[codes > 0L]))
  factor(codes, present, sprintf("l%d_", present))
}

# A factor of exact values, which factor() would round to 15 digits. Its levels are their hexadecimal spellings.
categories <- function(x) {
  if (is.factor(x)) {
    return(x)
  }
  distinct <- sort(unique(as.double(x)))
  structure(match(x, distinct), levels = exact_text(distinct), class = "factor")
}

exact_text <- function(numbers) {
  sprintf("%a", as.double(numbers) + 0)
}

# What `coded` calls the levels that have these values.
level_names <- function(ref, coded) {
  if (is.character(ref) || !length(ref)) {
    return(ref)
  }
  if (identical(levels(coded), c("FALSE", "TRUE"))) as.character(as.logical(ref)) else exact_text(ref)
}

variable_value <- function(name, variables) {
  name <- as.character(name)
  if (is.null(variables$values[[name]])) {
    variables$values[[name]] <- suppressWarnings(eval(variables$calls[[name]], variables$scope))
  }
  variables$values[[name]]
}

is_present <- function(value, is_grouping) {
  if (inherits(value, "indicators")) {
    return(!is.na(value$factor) & is.finite(or_else(value$by, 0)))
  }
  if (is.matrix(value)) {
    return(is.finite(rowSums(value)))
  }
  if (is.factor(value) || is_grouping) !is.na(value) else is.finite(value)
}
