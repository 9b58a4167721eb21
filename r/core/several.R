# One call for each of several models, which name their columns by position in one list.

# A model that warns or fails gets FALSE, and is then asked alone, so that the message is its own.
call_on_each <- function(columns, keys, models, target, arguments) {
  target <- get(target, envir = environment(call_on_each), mode = "function", inherits = FALSE)
  unanswered <- function(condition) FALSE
  unname(Map(function(content, own) {
    content$columns <- columns[content$columns]
    model <- list2env(c(content, keys), parent = emptyenv())
    tryCatch(do.call(target, c(list(model), own)), error = unanswered, warning = unanswered)
  }, models, arguments))
}
