# R's coefficients for tests/formula/test_codings.py. Run from the project's root.
d <- warpbreaks
m <- cbind(c(-1, 0, 1))
short <- list(tension = m)
set <- function(fit) list(names = I(names(coef(fit))), values = I(unname(coef(fit))), df = fit$df.residual)
cases <- list(
  short = set(lm(breaks ~ tension, d, contrasts = short)),
  short_crossed = set(lm(breaks ~ wool * tension, d, contrasts = short)),
  short_without_intercept = set(lm(breaks ~ 0 + tension, d, contrasts = short)),
  completed = set(lm(breaks ~ C(tension, m), d)),
  treatment = set(lm(breaks ~ tension, d)),
  relevelled = set(lm(breaks ~ relevel(tension, "M"), d)),
  polynomial = set(lm(breaks ~ ordered(tension), d)),
  two_levels = set(lm(breaks ~ wool, d)),
  two_levels_polynomial = set(lm(breaks ~ ordered(wool), d))
)
writeLines(jsonlite::toJSON(cases, digits = NA, auto_unbox = TRUE), "tests/reference/codings.json")
