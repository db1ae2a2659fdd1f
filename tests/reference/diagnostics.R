# Makes diagnostics.json. Run from the repository's root.
suppressMessages({library(MASS); library(car); library(broom)})
cases <- list(
  list("mtcars", "am ~ wt + hp", "binomial", glm(am ~ wt + hp, binomial, mtcars)),
  list("mtcars", "mpg ~ wt + factor(carb)", "gamma", glm(mpg ~ wt + factor(carb), Gamma, mtcars)),
  list("mtcars", "carb ~ wt * factor(am)", "quasipoisson", glm(carb ~ wt * factor(am), quasipoisson, mtcars)),
  list("mtcars", "cbind(carb, gear) ~ wt + hp", "binomial", glm(cbind(carb, gear) ~ wt + hp, binomial, mtcars)),
  list("mtcars", "carb ~ wt + qsec + offset(log(gear))", "poisson", glm(carb ~ wt + qsec + offset(log(gear)), poisson, mtcars)),
  list("mtcars", "hp ~ wt + factor(cyl)", "negative_binomial", glm.nb(hp ~ wt + factor(cyl), mtcars)))
described <- function(fit) list(
  influence = unname(cbind(hatvalues(fit), cooks.distance(fit), rstandard(fit), rstudent(fit))),
  vif = unname(as.matrix(suppressMessages(vif(fit)))[, 1]))
dotted <- function(fit) as.list(augment(fit)[c(".fitted", ".resid", ".hat", ".sigma", ".cooksd", ".std.resid")])
crude <- glm(low ~ smoke + factor(race), binomial, birthwt)
adjusted <- glm(low ~ smoke + lwt, binomial, birthwt)
result <- list(
  glms = lapply(cases, function(case) c(list(formula = case[[2]], family = case[[3]]), described(case[[4]]))),
  augment_glm = dotted(cases[[1]][[4]]),
  augment_lm = dotted(lm(mpg ~ wt, mtcars, weights = hp)),
  ordinal_vif = unname(vif(polr(factor(ftv > 0):factor(ui) ~ age + lwt + factor(race), birthwt, Hess = TRUE))[, 1]),
  paper = lapply(list(crude, adjusted), function(fit) list(
    names = names(coef(fit)), ratios = unname(exp(cbind(coef(fit), suppressMessages(confint(fit))))),
    criteria = c(nobs(fit), AIC(fit), BIC(fit)))))
writeLines(jsonlite::toJSON(result, auto_unbox = TRUE, digits = I(9), na = "null"), "tests/reference/diagnostics.json")
