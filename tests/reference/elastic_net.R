# glmnet's path and cross-validation from a formula's columns. Run from the project's root.
case <- function(data, formula, family, alpha, unpenalised = character()) {
  rows <- read.csv(file.path("datasets", paste0(data, ".csv")), stringsAsFactors = TRUE)
  frame <- model.frame(as.formula(formula), rows)
  x <- model.matrix(as.formula(formula), rows)
  penalised <- !labels(terms(frame))[attr(x, "assign")] %in% unpenalised
  object <- switch(family, gamma = Gamma("log"), tweedie = statmod::tweedie(1.5, link.power = 0), family)
  fit <- glmnet::cv.glmnet(
    x[, -1], model.response(frame), offset = model.offset(frame), family = object, alpha = alpha,
    penalty.factor = as.numeric(penalised), foldid = rep_len(1:5, nrow(rows)),
    control = list(thresh = 1e-14, epsnr = 1e-13, mxitnr = 1000)
  )
  # glmnet rescales the penalty factors to a mean of 1, so its lambda is smaller by this share.
  share <- mean(penalised)
  list(
    data = data, formula = formula, family = family, l1_ratio = alpha, unpenalised = I(unpenalised),
    penalty_min = fit$lambda.min / share, penalty_1se = fit$lambda.1se / share, cv_deviance = fit$cvm[1:20],
    params = as.vector(coef(fit, s = "lambda.1se")), tenth = as.vector(coef(fit$glmnet.fit)[, 10])
  )
}
cases <- list(
  case("mtcars", "mpg ~ cyl + disp + hp + drat + wt + qsec + vs + am + gear + carb", "gaussian", 1),
  case("birthwt", "low ~ age + lwt + factor(race) + smoke + ptl + ht + ui", "binomial", 0.5),
  case("insurance", "Claims ~ factor(District) + Holders + offset(log(Holders))", "poisson", 1),
  case("mtcars", "mpg ~ cyl + disp + hp + drat + wt + qsec + am", "gamma", 0.5),
  case("insurance", "Claims ~ factor(District) + Holders + offset(log(Holders))", "tweedie", 1),
  case("mtcars", "mpg ~ factor(gear) + disp + hp + drat + wt + qsec", "gaussian", 1, "factor(gear)"),
  case("birthwt", "low ~ age + lwt + factor(race) + smoke + ptl + ht + ui", "binomial", 0.5, c("age", "smoke"))
)
jsonlite::write_json(cases, "tests/reference/elastic_net.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
