# R's predictions for the models in tests/saved/. Run from the project's root.
library(splines)
read <- function(name) read.csv(file.path("datasets", paste0(name, ".csv")), stringsAsFactors = TRUE)
cases <- list()
add <- function(name, data, predictor, rows = c(0, 5, 17, 30)) {
  predicted <- unname(predictor(read(data)[rows + 1, ]))
  cases[[paste0("v1-", name)]] <<- list(data = data, rows = rows, predicted = predicted)
}
means <- function(fit) function(new) predict(fit, new, type = "response")
probabilities <- function(fit) function(new) predict(fit, new, type = "probs")

titanic <- read("titanic")
age <- mean(titanic$Age, na.rm = TRUE)
filled <- function(data) transform(data, Age = ifelse(is.na(Age), age, Age))
logistic <- glm(Survived ~ factor(Pclass) + Sex * Age, binomial, filled(titanic))
add("logistic", "titanic", function(new) means(logistic)(filled(new)))

cars <- read("mtcars")
add("lm", "mtcars", means(lm(mpg ~ poly(wt, 2) + ns(hp, 3) + C(factor(cyl), sum), cars, weights = gear)))
add("step", "mtcars", means(step(glm(mpg ~ wt + qsec + hp + drat + am, data = cars), trace = 0)))
add("separated", "mtcars", means(suppressWarnings(glm(am ~ factor(gear) + wt + I(2 * wt), binomial, cars))))
add("poisson", "insurance", means(glm(Claims ~ factor(District) + offset(log(Holders)), poisson, read("insurance"))))
add("negative-binomial", "quine", means(MASS::glm.nb(Days ~ Eth + Age, read("quine"))))

housing <- transform(read("housing"), Sat = factor(Sat, c("Low", "Medium", "High")))
add("multinomial", "housing",
    probabilities(nnet::multinom(Sat ~ Infl + Cont, housing, Freq, trace = FALSE, reltol = 1e-14)))
add("ordinal", "housing",
    probabilities(MASS::polr(Sat ~ Infl + Cont, housing, Freq, control = list(reltol = 1e-14))))

columns <- function(data) as.matrix(data[c("wt", "hp", "qsec")])
lasso <- glmnet::cv.glmnet(columns(cars), cars$mpg, foldid = rep(1:4, 8), control = list(thresh = 1e-14))
add("lasso", "mtcars", function(new) drop(predict(lasso, columns(new), s = "lambda.1se")))

jsonlite::write_json(cases, "tests/reference/saved.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
