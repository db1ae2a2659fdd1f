# Effects, means and pairwise contrasts from marginaleffects and emmeans.
# Usage, from the project's root: Rscript tests/reference/effects.R
suppressMessages({library(marginaleffects); library(emmeans); library(splines)})
options(warn = -1, marginaleffects_safe = FALSE, marginaleffects_model_classes = "frozen")
emm_options(msg.interaction = FALSE, msg.nesting = FALSE)
cars <- transform(mtcars, straight = vs == 1, gears = ordered(gear))
births <- MASS::birthwt
quine <- MASS::quine
insurance <- MASS::Insurance
housing <- MASS::housing
titanic <- titanic::titanic_train
filled <- transform(titanic, Age = ifelse(is.na(Age), mean(Age, na.rm = TRUE), Age))
titanic <- titanic[!is.na(titanic$Age), ]
gappy <- subset(warpbreaks, !(wool == "B" & tension == "H"))
tight <- glm.control(1e-13, 100)

# `model` and `options` say how glmkit fits the same thing.
cases <- list()
case <- function(data, fit, model = "glm", options = NULL, means = list(), factors = NULL, at = NULL,
                 vcov = TRUE, wts = FALSE) {
  classes <- model %in% c("multinomial", "ordinal")
  text <- function(x, columns) unname(as.matrix(data.frame(lapply(x[columns], as.character))))
  table <- function(x, columns) {
    x <- as.data.frame(x)
    list(keys = text(x, intersect(columns, names(x))), estimate = I(x$estimate), std_error = I(x$std.error))
  }
  grid <- function(by, ...) {
    extra <- c(if (is.matrix(vcov)) list(vcov. = vcov), if (!is.null(at)) list(at = at), list(...))
    do.call(emmeans, c(list(fit, by, nesting = NULL), extra))
  }
  keys <- c("term", "group", "contrast")
  # For a plain glm, marginaleffects learns scale() and knots again from the changed rows. Under another
  # class it calls predict(), which keeps them as they were in the fit.
  frozen <- if (model == "glm") structure(fit, class = c("frozen", class(fit))) else fit
  shared <- list(frozen, vcov = vcov, wts = wts, numderiv = "fdcenter")
  result <- list(data = data, formula = deparse1(formula(fit)), model = model, options = options, at = at,
                 difference = table(do.call(avg_slopes, shared), keys))
  ratios <- as.data.frame(do.call(avg_comparisons, c(shared, comparison = "ratioavg")))
  result$ratio <- table(ratios[order(ratios$term, method = "radix"), ], keys)  # variables first, as for slopes
  result$means <- lapply(means, function(by) {
    d <- insight::get_data(fit, verbose = FALSE)
    values <- lapply(setNames(by, by), function(name) sort(unique(d[[name]])))
    values[names(at)] <- at
    observed <- do.call(avg_predictions, c(shared, list(variables = values, by = c(if (classes) "group", by), type =
      if (classes) "probs" else "response")))
    entry <- list(by = I(by), observed = table(observed, c("group", by)))
    if (!classes) {
      s <- as.data.frame(summary(grid(by), type = "response"))
      k <- length(by)
      entry$balanced <- list(keys = text(s, by), estimate = I(s[[k + 1]]), std_error = I(s$SE),
                             conf_low = I(s[[k + 4]]), conf_high = I(s[[k + 5]]))
    }
    entry
  })
  result$pairs <- lapply(factors, function(name) {
    means <- if (model == "multinomial") emmeans(fit, name, by = "Sat", mode = "latent") else grid(name)
    # glmkit takes z where the dispersion is known, and t where it is estimated.
    df <- if (classes) Inf else if (grepl("quasi", family(fit)$family)) df.residual(fit)
    test <- function(adjust) as.data.frame(summary(pairs(means), adjust = adjust, df = df))
    s <- test("tukey")
    list(factor = name, keys = text(s, intersect(c("Sat", "contrast"), names(s))), estimate = I(s$estimate),
         std_error = I(s$SE), tukey = I(s$p.value), holm = I(test("holm")$p.value), none = I(test("none")$p.value))
  })
  cases[[length(cases) + 1]] <<- result
}
binary <- list(family = "binomial")

case("cars", lm(mpg ~ wt * factor(cyl) + am + straight + gears, cars), "lm",
     means = list("cyl", c("cyl", "am"), "straight"), factors = c("cyl", "am", "straight", "gears"))
case("cars", lm(mpg ~ poly(hp, 2) * am + log(wt) + I(wt * qsec), cars), "lm",
     means = list("hp", c("hp", "am")), at = list(hp = c(80, 150, 250), qsec = 18))
case("cars", glm(mpg ~ ns(hp, 3) + sqrt(disp) * gears, Gamma, cars, control = tight),
     options = list(family = "gamma"), means = list("gears"), factors = "gears")
case("births", glm(low ~ bs(age, 4) + lwt * smoke + factor(race) * ui, binomial, births, control = tight),
     options = binary, means = list(c("race", "smoke")), factors = "race")
case("births", glm(low ~ scale(lwt) * age + factor(race), binomial("cloglog"), births, control = tight),
     options = c(binary, link = "cloglog"), means = list(c("lwt", "race")), at = list(lwt = c(100, 150)))
robust <- glm(low ~ age + I(age^2) + smoke * factor(race), binomial("probit"), births, control = tight)
case("births", robust, options = c(binary, link = "probit", cov_type = "HC3"), means = list("race"),
     factors = "race", vcov = sandwich::vcovHC(robust, "HC3"))
case("births", lm(bwt ~ lwt * smoke + factor(race), births, weights = age), "lm", list(weights = "age"),
     means = list("race"), factors = "race")
case("titanic", glm(Survived ~ Sex * Age + factor(Pclass), binomial, titanic, control = tight),
     options = binary, means = list(c("Pclass", "Sex")), factors = c("Pclass", "Sex"))
case("titanic", glm(Survived ~ Sex * Age + factor(Pclass), binomial, filled, control = tight),
     options = c(binary, impute = "mean"), means = list("Pclass"), factors = "Sex")
case("insurance", glm(Claims ~ District + Group + Age + offset(log(Holders)), poisson, insurance, control = tight),
     options = list(family = "poisson"), means = list("Age", c("Group", "District")), factors = c("Age", "District"))
case("insurance", glm(cbind(Claims, Holders - Claims) ~ Group + Age, binomial, insurance, control = tight),
     options = binary, means = list("Age"), factors = "Group", wts = insurance$Holders)
case("quine", glm(Days ~ Eth * Age + Sex, quasipoisson, quine, control = tight),
     options = list(family = "quasipoisson"), factors = "Age")
case("quine", MASS::glm.nb(Days ~ Eth * Age + Lrn, quine, control = tight),
     options = list(family = "negative_binomial"), means = list("Age"), factors = "Age")
case("warpbreaks", lm(breaks ~ 0 + tension * wool, warpbreaks), "lm", means = list("tension"), factors = "tension")
case("housing", nnet::multinom(Sat ~ Infl * Cont + Type, housing, weights = Freq, trace = FALSE, reltol = 1e-15,
                               maxit = 1000), "multinomial", list(weights = "Freq"),
     means = list("Infl"), factors = "Type", wts = "Freq")
case("housing", MASS::polr(Sat ~ Infl * Cont + Type, housing, weights = Freq, Hess = TRUE,
                           control = list(reltol = 1e-15)), "ordinal", list(weights = "Freq"),
     means = list(c("Infl", "Cont")), factors = "Type", wts = "Freq")
case("births", nnet::multinom(factor(race) ~ log(lwt) + age * smoke, births, trace = FALSE, reltol = 1e-16,
                              maxit = 5000), "multinomial", means = list("smoke"))
case("births", MASS::polr(factor(race) ~ log(lwt) + age * smoke, births, Hess = TRUE, method = "probit",
                          control = list(reltol = 1e-16, ndeps = rep(1e-5, 6))), "ordinal", list(link = "probit"),
     means = list("smoke"))

empty <- emmeans(lm(breaks ~ wool * tension, gappy), "tension")
beside <- emmeans(glm(carb ~ am, poisson, cars, offset = log(wt)), "am", type = "response")
json <- function(x) jsonlite::toJSON(x, auto_unbox = TRUE, digits = 10, na = "null", null = "null")
writeLines(paste0('{"cases": [\n', paste(vapply(cases, json, ""), collapse = ",\n"), '\n],\n"empty_cell": ',
                  json(list(means = summary(empty)$emmean, pairs = summary(pairs(empty))$p.value)),
                  ',\n"offset_beside": ', json(summary(beside)$rate), "}"), "tests/reference/effects.json")
