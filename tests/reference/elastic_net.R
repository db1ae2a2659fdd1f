# glmnet's path and cross-validation from a formula's columns. Run from the project's root.
case <- function(data, formula, family, alpha) {
  rows <- read.csv(file.path("datasets", paste0(data, ".csv")), stringsAsFactors = TRUE)
  frame <- model.frame(as.formula(formula), rows)
  fit <- glmnet::cv.glmnet(
    model.matrix(as.formula(formula), rows)[, -1], model.response(frame), offset = model.offset(frame),
    family = family, alpha = alpha, foldid = rep_len(1:5, nrow(rows)), control = list(thresh = 1e-14)
  )
  list(
    data = data, formula = formula, family = family, l1_ratio = alpha,
    penalty_min = fit$lambda.min, penalty_1se = fit$lambda.1se, cv_deviance = fit$cvm[1:20],
    params = as.vector(coef(fit, s = "lambda.1se")), tenth = as.vector(coef(fit$glmnet.fit)[, 10])
  )
}
cases <- list(
  case("mtcars", "mpg ~ cyl + disp + hp + drat + wt + qsec + vs + am + gear + carb", "gaussian", 1),
  case("birthwt", "low ~ age + lwt + factor(race) + smoke + ptl + ht + ui", "binomial", 0.5),
  case("insurance", "Claims ~ factor(District) + Holders + offset(log(Holders))", "poisson", 1)
)
jsonlite::write_json(cases, "tests/reference/elastic_net.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
