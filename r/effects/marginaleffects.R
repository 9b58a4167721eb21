# The same averages from marginaleffects, through its interface for new classes of model.
#
# It gets the data's columns and a model that predicts from them. It takes the slopes, the weighted averages and the
# derivatives in the parameters. Those are standard errors along the columns of `root`, so one step suits them all.

averages_by_marginaleffects <- function(model, fit, question, root) {
  need_package("marginaleffects")
  register_given_model()
  before <- options(marginaleffects_model_classes = "given_model", marginaleffects_safe = FALSE)
  on.exit(options(before))
  model <- as.list(model)
  rows <- which(fit$used)
  given <- given_model(model, fit, question$link, as.matrix(root))
  frame_of <- function(at) {
    columns <- lapply(changed_model(model, question$averages[[at]])$columns, `[`, rows)
    keys <- list(cell = (at - 1L) * max(question$groups) + question$groups, share = question$shares)
    list2DF(c(setNames(columns, given$columns), keys))
  }
  along <- vapply(question$averages, function(average) or_else(average$along, -1), 1)
  found <- lapply(split(seq_along(along), along), function(own) {
    arguments <- list(
      given, newdata = do.call(rbind, lapply(own, frame_of)), by = "cell", wts = "share", vcov = diag(ncol(given$root)),
      numderiv = list("fdcenter", eps = 1e-3)
    )
    column <- along[own[1]] + 1
    if (column == 0) {
      return(do.call(marginaleffects::avg_predictions, arguments))
    }
    step <- 1e-5 * diff(range(model$columns[[column]][rows]))
    do.call(marginaleffects::avg_slopes, c(arguments, list(variables = given$columns[column], eps = step)))
  })
  order <- order(unlist(lapply(found, `[[`, "cell")))
  jacobian <- do.call(rbind, lapply(found, marginaleffects::components, "jacobian"))[order, , drop = FALSE]
  values <- unlist(lapply(found, `[[`, "estimate"), use.names = FALSE)[order]
  list(values = values, vcov = unname(tcrossprod(jacobian)), versions = versions_of("marginaleffects"))
}

given_model <- function(model, fit, link, root) {
  columns <- paste0("c", seq_along(model$columns))
  anchors <- level_anchors(prediction_values(model, which(fit$used)))
  # It asks for the same rows under each parameter, so their columns are kept.
  seen <- list()
  columns_of <- function(data) {
    for (one in seen) if (identical(one$data, data)) return(one$parts)
    n <- length(data[[1]])
    values <- prediction_values(replace(model, c("columns", "n_rows"), list(data, n)), seq_len(n))
    parts <- prediction_columns(model, fit, values, anchors, n)
    parts <- list(linear = drop(parts$design %*% fit$coef) + parts$offset, changes = parts$design %*% root)
    seen <<- c(seen, list(list(data = data, parts = parts)))
    parts
  }
  predict <- function(newdata, errors) {
    parts <- columns_of(unname(as.list(newdata)[columns]))
    make.link(link)$linkinv(parts$linear + drop(parts$changes %*% errors))
  }
  errors <- setNames(numeric(ncol(root)), paste0("e", seq_len(ncol(root))))
  structure(list(columns = columns, root = root, errors = errors, predict = predict), class = "given_model")
}

register_given_model <- function() {
  methods <- list(
    get_coef = function(model, ...) model$errors,
    set_coef = function(model, coefs, ...) replace(model, "errors", list(coefs)),
    get_vcov = function(model, ...) diag(length(model$errors)),
    get_predict = function(model, newdata, ...) {
      data.frame(rowid = seq_len(nrow(newdata)), estimate = model$predict(newdata, model$errors))
    }
  )
  for (name in names(methods)) registerS3method(name, "given_model", methods[[name]], asNamespace("marginaleffects"))
}
