# Export the bundled data sets from their R packages, and record R's view of each for the tests.
# Usage, from the project's root: Rscript tests/reference/datasets.R
blank_to_missing <- function(d) {
  d[] <- lapply(d, function(x) if (is.character(x)) replace(x, x == "", NA) else x)
  d
}
unordered <- function(d) {
  d[] <- lapply(d, function(x) if (is.ordered(x)) factor(x, levels(droplevels(x)), ordered = FALSE) else x)
  d
}
data(api, package = "survey")
sets <- list(
  titanic = blank_to_missing(titanic::titanic_train),
  titanic_test = blank_to_missing(titanic::titanic_test),
  attrition = unordered(as.data.frame(modeldata::attrition)),
  mtcars = datasets::mtcars,
  warpbreaks = datasets::warpbreaks,
  birthwt = MASS::birthwt,
  quine = MASS::quine,
  insurance = MASS::Insurance,
  housing = MASS::housing,
  ohio = geepack::ohio,
  sleepstudy = lme4::sleepstudy,
  cbpp = lme4::cbpp,
  biochemists = pscl::bioChemists,
  infert = datasets::infert,
  pima = MASS::Pima.tr2,
  apistrat = apistrat[c("stype", "dnum", "api00", "sch.wide", "ell", "meals", "mobility", "enroll", "pw", "fpc")]
)
for (name in names(sets)) {
  d <- sets[[name]]
  if (name == "mtcars") d <- cbind(car = rownames(d), d)
  write.csv(d, file.path("datasets", paste0(name, ".csv")), row.names = FALSE, na = "")
}

# The checksum weights each value by its row, so it also notices rows out of order.
describe <- function(x) {
  values <- if (is.character(x)) nchar(x) else as.numeric(x)
  c(list(missing = sum(is.na(x)), checksum = sum(values * seq_along(x), na.rm = TRUE)),
    if (is.factor(x)) list(levels = I(levels(x)), ordered = is.ordered(x)))
}
views <- lapply(sets, function(d) list(rows = nrow(d), columns = lapply(d, describe)))
lines <- vapply(views, jsonlite::toJSON, "", auto_unbox = TRUE, digits = NA)
writeLines(c("{", paste0('"', names(sets), '": ', lines, collapse = ",\n"), "}"), "tests/reference/datasets.json")
