# Reading the data and finding the sample. A script gets a copy of each function here that it calls.

# The file beside this script, or else in the working directory. All but `numbers` stay text, so that long ids and
# leading zeros survive.
read_data <- function(file, numbers) {
  script <- gsub("~+~", " ", sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE)), fixed = TRUE)
  places <- file.path(c(dirname(script), "."), file)
  found <- places[which.max(file.exists(places))]
  data <- read.csv(found, colClasses = "character", na.strings = "", encoding = "UTF-8")
  data[numbers] <- lapply(data[numbers], as.numeric)
  data
}

# The row of the same unit k periods earlier, which need not be the previous row.
row_before <- function(unit, period, k) match(paste(unit, period - k), paste(unit, period))

# Splines stop at an infinite value. Its row leaves the sample either way.
finite_or_missing <- function(x) replace(x, !is.finite(x), NA)

# The rows where every needed column is present and finite.
complete_rows <- function(data, needed) {
  usable <- function(x) if (is.numeric(x)) is.finite(x) else !is.na(x)
  data[Reduce(`&`, lapply(data[needed], usable)), , drop = FALSE]
}

# A row that is alone in a fixed effect says nothing of the slopes. Nor does one in an effect whose counts are all zero.
informative_rows <- function(data, effects, counts = NULL) {
  repeat {
    positive <- if (is.null(counts)) TRUE else data[[counts]] > 0
    idle <- Reduce(`|`, lapply(data[effects], function(effect) {
      !effect %in% effect[duplicated(effect)] | !effect %in% effect[positive]
    }))
    if (!any(idle)) {
      return(data)
    }
    data <- data[!idle, ]
  }
}
