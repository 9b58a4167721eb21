"""Where a formula means something else here than in R, on purpose. The manual has the same list."""

DIFFERENCES = (
    "Within a term, the columns for `TRUE` come first, so that collinearity drops `FALSE` and `treat:post` "
    "keeps its sign. R drops `TRUE`.",
    "The sample is settled before factors are coded, so a level with no usable row has no column and is never "
    "the reference. A factor with one level is a constant, where R stops.",
    "Text that is all digits is ordered by size, with 9 before 10. An ordered categorical gets treatment "
    "contrasts, not polynomial ones.",
    "A row with an infinite value is dropped by every estimator. A variable that `-` removes altogether "
    "plays no part, where `lm` still drops the rows that lack it.",
    "With fixed effects, `0 +` and `- 1` change nothing. In `y ~ (1 | id) - 1 + x` the minus counts, where "
    "lme4 loses it.",
    "`x^2`, lags and `i()` mean in every estimator what they mean in fixest, and `i()` can be crossed with "
    "any factor.",
    "`x:(z > 0)` is `x:I(z > 0)`, where fixest computes `x * z > 0`, and `%in%` is always a condition, never "
    'nesting. A column whose name contains "factor" is read as any other.',
    "Names keep the formula's spelling and order, where fixest may write `I(I(x^2))`, `fit_d`, or `x:g::a` "
    "for `g::a:x`. In `ns(x, 2):g`, all the columns of one spline come before the next's.",
    "`cut()` is always a factor, where fixest takes its codes as one number among numeric regressors. `poly()` "
    "allows missing values, where R stops. `y1 + y2 ~ x` is refused, since it is a sum to fixest and two "
    "outcomes to pyfixest.",
    "Crossed with each other or with `i()`, curves give every product of their columns, as in `lm`. Among "
    "numeric regressors, fixest pairs them column by column.",
    "With instruments, R² comes from the residuals of the model itself, and fixest's from those of the second "
    "stage. An offset is taken from the outcome alone, which fixest does not do there.",
)
