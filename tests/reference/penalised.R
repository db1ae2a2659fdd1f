# Record glmnet's fits, paths and cross-validation, with the data they came from.
# Usage, from the project's root: Rscript tests/reference/penalised.R
library(glmnet)
tight <- list(thresh = 1e-16, maxit = 1e7)
set.seed(1)

record <- function(x, y, family, alpha, weights = NULL, offset = NULL, intercept = TRUE, folds = 5) {
  run <- function(f, ...) f(x, y, family = family, alpha = alpha, weights = weights, offset = offset,
                            intercept = intercept, control = tight, ...)
  path <- run(glmnet)
  foldid <- sample(rep_len(seq_len(folds), nrow(x)))
  # Given the grid, cv.glmnet fits each fold on it rather than interpolating.
  cv <- suppressWarnings(run(cv.glmnet, lambda = path$lambda, foldid = foldid))
  kept <- round(seq(2, length(path$lambda), length.out = 4))
  list(x = unname(t(x)), y = y, family = family, l1_ratio = alpha, weights = weights, offset = offset,
       intercept = intercept, folds = foldid, penalties = path$lambda, explained = path$dev.ratio,
       null_deviance = path$nulldev, kept = kept - 1, nonzero = path$df[kept],
       coefficients = unname(t(as.matrix(coef(path))[, kept])), mean = cv$cvm, standard_error = cv$cvsd,
       minimum = cv$index[1] - 1, one_standard_error = cv$index[2] - 1)
}

births <- model.matrix(low ~ age + lwt + factor(race) + smoke + ptl + ht + ui + ftv, MASS::birthwt)[, -1]
low <- MASS::birthwt$low
cars <- as.matrix(mtcars[-1])
claims <- model.matrix(~ District + as.integer(Group) + as.integer(Age), MASS::Insurance)[, -1]
school <- model.matrix(~ Eth + Sex + Age + Lrn, MASS::quine)[, -1]
wide <- matrix(round(rnorm(30 * 80), 1), 30)
signal <- wide[, 1] - wide[, 2] + wide[, 3]

cases <- list(
  binomial = record(births, low, "binomial", 1, folds = 10),
  binomial_weighted = record(births, low, "binomial", 0.5, weights = sample(1:4, 189, TRUE)),
  binomial_no_intercept = record(births, low, "binomial", 1, intercept = FALSE),
  gaussian = record(cars, mtcars$mpg, "gaussian", 1),
  gaussian_tiny_folds = record(cars, mtcars$mpg, "gaussian", 1, folds = 16),
  poisson = record(school, MASS::quine$Days, "poisson", 0.3),
  poisson_ridge = record(school, MASS::quine$Days, "poisson", 0),
  poisson_offset = record(claims, MASS::Insurance$Claims, "poisson", 1, offset = log(MASS::Insurance$Holders)),
  wide_gaussian = record(wide, round(signal + rnorm(30), 2), "gaussian", 1),
  wide_binomial = record(wide, rbinom(30, 1, plogis(2 * signal)), "binomial", 0.1)
)
lines <- vapply(cases, jsonlite::toJSON, "", auto_unbox = TRUE, digits = I(10), null = "null")
writeLines(c("{", paste0('"', names(cases), '": ', lines, collapse = ",\n"), "}"), "tests/reference/penalised.json")
