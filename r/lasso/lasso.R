# The lasso path by glmnet, with the held-out deviance of each fold.

# `folds` numbers each of the model's rows' fold from 1.
fit_lasso <- function(model, family, folds, n_penalties) {
  need_package("glmnet")
  check_choice("family", family, c("gaussian", "binomial", "poisson"))
  sample <- glm_sample(model, family, whole = FALSE)
  rows <- glm_response(sample)
  folds <- on_sample(sample, folds)
  design <- design_matrix(sample, model$regressors)
  # With more columns than rows, all are collinear and the lasso is what chooses among them.
  is_wide <- ncol(design) >= nrow(design)
  kept <- if (is_wide) seq_len(ncol(design)) else standard_basis(design)$kept
  kept <- kept[kept == 1 | apply(design[, kept, drop = FALSE], 2, function(column) any(column != column[1]))]
  if (length(kept) < 2) refuse("EstimationError", "No regressor varies, so there is nothing to select.")
  problem <- list(sample = sample, columns = colnames(design), kept = kept)
  design <- design[, kept, drop = FALSE]

  shares <- rows$weights / sum(rows$weights)
  centred <- sweep(design, 2, colSums(design * shares))
  spread <- c(0, sqrt(colSums(centred^2 * shares))[-1])
  link <- glm_family(family, c(gaussian = "identity", binomial = "logit", poisson = "log")[[family]])
  null_means <- link$linkinv(pooled_glm(c(rows, list(basis = design[, 1, drop = FALSE])), link) + rows$offset)
  largest <- (1 + 1e-5) * max(abs(colSums(centred * shares * (rows$outcome - null_means)) / spread)[-1])
  penalties <- largest * 10^seq(0, if (is_wide) -2 else -4, length.out = n_penalties)

  fold_deviance <- vapply(seq_len(max(folds)), function(fold) {
    held <- folds == fold
    coef <- glmnet_path(design[!held, , drop = FALSE], lapply(rows, `[`, !held), family, penalties)
    means <- link$linkinv(design[held, , drop = FALSE] %*% coef + rows$offset[held])
    # As in cv.glmnet, one confident miss cannot decide the choice.
    if (family == "binomial") means <- pmin(pmax(means, 1e-5), 1 - 1e-5)
    deviance <- apply(means, 2, function(mean) sum(link$dev.resids(rows$outcome[held], mean, rows$weights[held])))
    deviance / sum(rows$weights[held])
  }, penalties)
  list(
    design = describe_design(problem, "glmnet"), penalties = penalties,
    coef = t(glmnet_path(design, rows, family, penalties)), spread = unname(spread),
    fold_deviance = fold_deviance, fold_weights = as.vector(rowsum(rows$weights, folds))
  )
}

# Columns x penalties, with the intercept first.
glmnet_path <- function(design, rows, family, penalties) {
  if (family != "gaussian" && (all(rows$outcome == 0) || (family == "binomial" && all(rows$outcome == 1)))) {
    refuse("EstimationError", "Without one of the folds the outcome never varies. There are too few events.")
  }
  # glmnet needs two columns, and ignores a constant one such as the intercept's.
  outcome <- if (family == "binomial") cbind(1 - rows$outcome, rows$outcome) else rows$outcome
  fit_with <- function(...) {
    glmnet::glmnet(design, outcome, family, weights = rows$weights, offset = rows$offset, lambda = penalties, ...)
  }
  control <- list(thresh = 1e-15, maxit = 1e7)
  has_control <- "control" %in% names(formals(glmnet::glmnet))
  fit <- suppressWarnings(if (has_control) fit_with(control = control) else do.call(fit_with, control))
  if (length(fit$lambda) < length(penalties)) {
    refuse("EstimationError", "The lasso did not converge. Look for extreme values.")
  }
  unname(rbind(fit$a0, as.matrix(fit$beta)[-1, , drop = FALSE]))
}
