# Pesaran's CD statistic of a fit's residuals.
pesaran_cd <- function(residuals, units, periods) {
  need_plm()
  data <- plm::pdata.frame(data.frame(units, periods, residuals), index = c("units", "periods"))
  # It warns of pairs that share under two periods, and leaves them out.
  unname(suppressWarnings(plm::pcdtest(data$residuals, test = "cd"))$statistic)
}
