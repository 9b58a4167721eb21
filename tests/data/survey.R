# Makes survey.rds, with the classes that base R and haven give a survey's columns.
survey <- data.frame(
  id = 1:3,
  date = as.Date(c("2001-01-01", "2001-02-01", "2001-03-01")),
  size = factor(c("large", NA, "small"), c("small", "large"), ordered = TRUE),
  town = c("K\u00f6ln", NA, "Bern"),
  seen = as.POSIXct("2001-01-01 00:30", tz = "Europe/Berlin"),
  visits = c(3L, NA, 0L),
  smokes = c(TRUE, FALSE, NA)
)
survey$health <- structure(
  c(2, 9, 1),
  label = "Self-rated health", labels = c(Good = 1, Poor = 2, Moved = 9), na_values = 9,
  class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double")
)
class(survey) <- c("tbl_df", "tbl", "data.frame")
saveRDS(survey, "survey.rds")

# Makes sequences.rds, whose columns R stores as their ends alone.
columns <- list(id = 1:500, t = 2500:2001, name = as.character(1:500), long = 3e9:(3e9 + 499))
saveRDS(structure(columns, class = "data.frame", row.names = c(NA, -500L)), "sequences.rds")
