# mice's pooling of fits to six copies of birthwt, in which some values are moved by a fixed rule.
# Usage, from the project's root: Rscript tests/reference/pooling.R
suppressMessages(library(mice))
copies <- lapply(1:6, function(k) {
  d <- MASS::birthwt
  rows <- seq(0, 188, by = 4)
  d[rows + 1, c("lwt", "race")] <- d[(rows + 7 * k) %% 189 + 1, c("lwt", "race")]
  d
})
pooled <- function(fit, larger, smaller) {
  fits <- lapply(list(larger, smaller), function(f) as.mira(lapply(copies, fit, f = f)))
  p <- pool(fits[[1]])$pooled
  test <- D1(fits[[1]], fits[[2]])$result
  list(params = p$estimate, bse = sqrt(p$t), df = p$df, fmi = p$fmi, d1 = unname(test[1, 1:4]))
}
found <- list(
  lm = pooled(function(d, f) lm(f, d), bwt ~ lwt + smoke + factor(race), bwt ~ lwt + smoke),
  logistic = pooled(function(d, f) glm(f, binomial, d), low ~ lwt + smoke + factor(race), low ~ lwt + smoke)
)
lines <- vapply(found, jsonlite::toJSON, "", digits = 10)
writeLines(c("{", paste0('"', names(found), '": ', lines, collapse = ",\n"), "}"), "tests/reference/pooling.json")
