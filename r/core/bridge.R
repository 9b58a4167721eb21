# What every call from Python passes through.

# By default R scans both matrices for NaN before each product, which takes as long as a long, thin product does.
options(matprod = "blas")

# Calls a function of this folder, and returns its value, warnings and error as plain data.
guarded_call <- function(name, arguments) {
  reply <- list(value = NULL, warnings = character(), error = NULL, missing_package = NULL)
  target <- get(name, envir = environment(guarded_call), mode = "function", inherits = FALSE)
  # By name, so that an error's call does not hold, and print, the data.
  call <- as.call(c(target, sapply(names(arguments), as.name, simplify = FALSE)))
  tryCatch(
    withCallingHandlers(
      reply["value"] <- list(eval(call, arguments, emptyenv())),
      warning = function(condition) {
        reply$warnings <<- c(reply$warnings, conditionMessage(condition))
        invokeRestart("muffleWarning")
      },
      message = function(condition) invokeRestart("muffleMessage")
    ),
    missing_package = function(condition) reply$missing_package <<- conditionMessage(condition),
    refusal = function(condition) reply$error <<- c(condition$kind, conditionMessage(condition)),
    error = function(condition) reply$error <<- c("RError", paste("R failed:", conditionMessage(condition)))
  )
  reply
}

# Stops with the error of panelproof.errors that `kind` names.
refuse <- function(kind, ...) {
  stop(errorCondition(paste0(...), kind = kind, class = "refusal"))
}

# The worker fills this in from DESCRIPTION.
minimum_versions <- list()

need_package <- function(package) {
  minimum <- minimum_versions[[package]]
  found <- requireNamespace(package, quietly = TRUE)
  if (!found || (!is.null(minimum) && package_version(getNamespaceVersion(package)) < minimum)) {
    stop(errorCondition(package, class = "missing_package"))
  }
}

# The versions of R and of loaded packages.
versions_of <- function(...) {
  versions <- sapply(c(...), function(package) unname(getNamespaceVersion(package)), simplify = FALSE)
  c(list(R = as.character(getRversion())), versions)
}

# As versions_of(), with "" for a package that does not load.
installed_versions <- function(packages) {
  packages <- unlist(packages)
  loads <- vapply(packages, requireNamespace, logical(1), quietly = TRUE)
  c(versions_of(packages[loads]), sapply(packages[!loads], function(package) "", simplify = FALSE))
}

# The size of each vector that arrived: a call that costs nothing but the transfer.
count_received <- function(columns) {
  lengths(columns, use.names = FALSE)
}

or_else <- function(value, fallback) {
  if (length(value)) value else fallback
}

with_commas <- function(number) {
  format(number, big.mark = ",", scientific = FALSE, trim = TRUE)
}

check_choice <- function(option, value, choices) {
  if (!value %in% choices) {
    refuse("OptionError", option, "='", value, "' is not known. Choose from ", toString(sQuote(choices, FALSE)), ".")
  }
  value
}
