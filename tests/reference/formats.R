# R's own printing of random numbers and tables.
# Usage, from the project's root: Rscript tests/reference/formats.R [scale [output]]
# A larger scale makes proportionally more cases.
arguments <- commandArgs(trailingOnly = TRUE)
scale <- if (length(arguments) > 0) as.integer(arguments[1]) else 1
output <- if (length(arguments) > 1) arguments[2] else "tests/reference/formats.json"
set.seed(1)
options(width = 10000, useFancyQuotes = FALSE)

exact <- function(x) I(sub("NA", "nan", sprintf("%.17g", as.numeric(x))))
printed <- function(x) I(sub(" +$", "", capture.output(x)))
cases <- function(n, make) replicate(n * scale, make(), simplify = FALSE)
sprinkle <- function(x, values, share = 0.1) {
  hit <- runif(length(x)) < share
  replace(x, hit, values[sample.int(length(values), sum(hit), TRUE)])
}
numbers <- function(n, tiny = -120) {
  centre <- sample(c(tiny, -12, -5:6, -2:2, 12, 110), 1)
  x <- rnorm(n) * 10^(centre + rnorm(n) * sample(c(0, 0.5, 1, 3), 1))
  if (runif(1) < 0.3) signif(x, sample(1:3, 1)) else x
}
pvalues <- function(n) {
  p <- runif(n)^sample(c(1, 1, 4, 12, 60), n, TRUE)
  sprinkle(p, c(0, 1, 0.05, 0.1, 0.001, 1e-4, NA))
}
table_case <- function(x, text, digits) {
  list(rows = I(rownames(x)), columns = I(colnames(x)), digits = digits, text = text,
       values = lapply(seq_len(ncol(x)), function(j) exact(x[, j])))
}
anova_case <- function(x, digits = 5) {
  attr(x, "heading") <- NULL
  table_case(x, printed(print(x, digits = digits)), digits)
}
coefficient_case <- function(x, digits = 4) table_case(x, printed(printCoefmat(x, digits = digits)), digits)
labels <- function(n) paste0(strrep("x", sample(1:9, n, TRUE)), seq_len(n))

columns <- cases(150, function() {
  x <- sprinkle(numbers(sample(c(1, 1, 2, 4), 1)), c(0, NA, Inf, -Inf, 1e5, 99999.7, 9.9996, 0.001, 1e-4))
  digits <- sample(c(1:7, 15), 1)
  list(values = exact(x), digits = digits, text = I(format(x, digits = digits, trim = TRUE)))
})
p_values <- cases(80, function() {
  p <- pvalues(sample(1:4, 1))
  digits <- sample(1:6, 1)
  list(values = exact(p), digits = digits, text = I(trimws(format.pval(p, digits))))
})
zapped <- cases(30, function() {
  x <- sprinkle(numbers(3), c(0, NA))
  digits <- sample(3:7, 1)
  list(values = exact(x), digits = digits, result = exact(zapsmall(x, digits)))
})
named <- cases(15, function() {
  n <- sample(1:14, 1)
  x <- setNames(sprinkle(numbers(n), NA), labels(n))
  gap <- sample(1:2, 1)
  list(names = I(names(x)), values = exact(x), gap = gap,
       text = printed(print(x, digits = 4, print.gap = gap, width = 80)))
})
coefficients <- cases(50, function() {
  n <- sample(1:5, 1)
  # Near 1e-120, powers of ten are inexact, and R can break a tie in the last digit the other way.
  estimate <- sprinkle(numbers(n, tiny = -15), 0, 0.03)
  error <- abs(estimate + (estimate == 0)) * 10^rnorm(n, -0.3, sample(c(0.3, 2), 1))
  x <- cbind(estimate, error, estimate / error, pvalues(n))
  dimnames(x) <- list(labels(n), c("Estimate", "Std. Error", "z value", "Pr(>|z|)"))
  x[c(FALSE, runif(n - 1) < 0.1), ] <- NA
  if (n > 1 && runif(1) < 0.1) x[n, ] <- c(sample(c(Inf, -Inf), 1), NA, NA, NA)
  coefficient_case(x[, seq_len(sample(c(3, 4, 4, 4), 1)), drop = FALSE], sample(c(3, 4, 4, 4, 5, 7), 1))
})
layouts <- list(
  c("Df", "Deviance", "Resid. Df", "Resid. Dev", "Pr(>Chi)"),
  c("Resid. Df", "Resid. Dev", "Df", "Deviance", "F", "Pr(>F)"),
  c("Df", "Deviance", "Resid. Df", "Resid. Dev", "Rao", "Pr(>Chi)"),
  c("Df", "Sum Sq", "Mean Sq", "F value", "Pr(>F)"),
  c("Res.Df", "RSS", "Df", "Sum of Sq", "F", "Pr(>F)"),
  c("Df", "Deviance", "AIC", "scaled dev.", "Pr(>Chi)"),
  c("Df", "Deviance", "AIC", "Rao score", "Pr(>Chi)"),
  c("Df", "Sum of Sq", "RSS", "Cp", "F value", "Pr(>F)"),
  c("Df", "Deviance", "AIC"),
  c("LR Chisq", "Df", "Pr(>Chisq)"),
  c("Df", "Chisq", "Pr(>Chisq)"),
  c("Sum Sq", "Df", "F values", "Pr(>F)"),
  c("#Df", "LogLik", "Df", "Chisq", "Pr(>Chisq)"),
  c("Df", "t value", "LR stat.", "Pr(Chi)")
)
anovas <- cases(60, function() {
  n <- sample(1:4, 1)
  layout <- sample(layouts, 1)[[1]]
  x <- lapply(layout, function(name) {
    if (startsWith(name, "Pr(")) return(pvalues(n))
    if (endsWith(name, "Df")) return(sprinkle(sample(c(-2:9, 12.3456, 399, 678012, 1e5), n, TRUE), NA))
    sprinkle(rnorm(n, 1) * 10^(sample(-4:7, 1) + rnorm(n)), c(NA, NA, 0, 1e-13, -2e-9), 0.2)
  })
  x <- structure(x, names = layout, row.names = labels(n), class = c("anova", "data.frame"))
  anova_case(x, sample(c(4, 5, 5, 5, 7), 1))
})
plain <- cases(15, function() {
  n <- sample(1:4, 1)
  x <- data.frame(a = sprinkle(numbers(n), NA), estimate = numbers(n), row.names = labels(n))
  digits <- sample(c(3, 7), 1)
  table_case(x, printed(print(x, digits = digits)), digits)
})

fits <- list(
  lm(mpg ~ wt * hp + factor(cyl), mtcars),
  glm(am ~ wt + disp, binomial, mtcars),
  glm(breaks ~ wool * tension, poisson, warpbreaks),
  glm(mpg ~ disp * hp, Gamma, mtcars)
)
for (fit in fits) {
  test <- if (inherits(fit, "glm") && fit$family$family != "Gamma") "Chisq" else "F"
  smaller <- update(fit, . ~ 1)
  tables <- list(anova(fit, test = test), anova(fit, smaller, smaller, test = test),
                 drop1(fit, test = test), add1(smaller, formula(fit)), car::Anova(fit))
  anovas <- c(anovas, lapply(tables, anova_case))
  coefficients <- c(coefficients, list(coefficient_case(coef(summary(fit)))))
}

all <- list(columns = columns, pvalues = p_values, zapped = zapped, named = named,
            coefficients = coefficients, anova = anovas, plain = plain)
groups <- vapply(all, function(group) {
  paste(vapply(group, jsonlite::toJSON, "", auto_unbox = TRUE), collapse = ",\n")
}, "")
writeLines(c("{", paste0('"', names(all), '": [\n', groups, "\n]", collapse = ",\n"), "}"), output)
