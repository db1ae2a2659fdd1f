# Spellings from R's help pages, on mtcars.
# Usage, from the project's root: Rscript tests/reference/habits.R
cars <- mtcars
x <- as.matrix(cars[c("wt", "hp", "qsec")])
my.knots <- c(2.5, 3.5)
formulas <- c(
  "cars$mpg ~ cars$wt + log(cars$hp)", "mpg ~ x[, 1] + x[, 2:3]", 'mpg ~ x[, "hp"]',
  "mpg ~ rep(1:4, each = 8) + factor(rep(1:2, 16))", 'mpg ~ rep(c("a", "b"), c(12, 20))',
  "mpg ~ unclass(factor(cyl))", "mpg ~ poly(wt, hp, degree = 2)", "mpg ~ polym(wt, hp, qsec, degree = 2, raw = TRUE)",
  "mpg ~ C(factor(carb), poly, 2)", "mpg ~ C(factor(cyl), helmert, how.many = 1)",
  "mpg ~ poly(wt, 3)[, 2:3] + x[, -1]", "mpg ~ splines::ns(wt, knots = my.knots)"
)
lines <- vapply(formulas, function(f) {
  fit <- lm(as.formula(f), cars)
  jsonlite::toJSON(list(formula = jsonlite::unbox(f), names = names(coef(fit)), params = coef(fit)), digits = 12)
}, "")
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "tests/reference/habits.json")
