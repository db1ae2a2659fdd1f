# Printouts and numbers of glm, lm, glm.nb, multinom, polr and logistf on simulated data.
# Usage, from the project's root: Rscript tests/reference/models.R
suppressMessages({library(MASS); library(nnet); library(car); library(sandwich); library(logistf)})

# The level at which R's normal cut-off is the F cut-off at 95%, where the dispersion is estimated.
f_level <- function(fit) {
  if (fit$family$family %in% c("binomial", "poisson")) 0.95 else 2 * pnorm(qt(0.975, fit$df.residual)) - 1
}
options(useFancyQuotes = FALSE, width = 80, warn = -1)
set.seed(as.integer(Sys.getenv("SEED", 1)))
n <- 48
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n, 1, 9), 1), g = sample(rep(c("a", "b", "c"), 16)),
                h = sample(rep(c("u", "v"), 24)), w = sample(4, n, TRUE), t = sample(3:9, n, TRUE),
                id = rep(1:12, 4))
eta <- with(d, 0.5 * x + 0.4 * (g == "b") + 0.1 * z - 0.5)
d <- within(d, {
  y <- round(rgamma(n, 6, 2 / exp(eta / 2)), 2); b <- rbinom(n, 1, plogis(eta)); s <- rbinom(n, t, plogis(eta))
  k <- rnbinom(n, mu = t * exp(eta), size = 2); x2 <- 2 * x; m <- replace(round(rnorm(n), 2), c(3, 17), NA)
  o <- findInterval(eta + rlogis(n), c(-0.6, 0.8)); r <- round(y * (k > 2), 2)
})
new <- transform(d[c(1, 5, 9), ], x = x + 0.5, x2 = x2 + 1, t = t + 1)
text <- function(x) tryCatch(capture.output(print(x)), error = function(e) NULL)
values <- function(x) tryCatch(I(as.vector(as.matrix(x))), error = function(e) NULL)
table_of <- function(x) tryCatch(list(text = capture.output(print(x)), columns = lapply(x, I)),
                                 error = function(e) NULL)
known <- function(x) Filter(Negate(is.null), x)

# `...` holds the arguments of the fitting function, as Python writes them.
case <- function(model, formula, ..., rows = n) {
  given <- list(...)
  call <- call(model, formula = as.formula(formula), data = d[seq_len(rows), ])
  for (role in intersect(names(given), c("weights", "offset"))) call[[role]] <- str2lang(given[[role]])
  if (model == "glm") call$family <- do.call(given$family, as.list(given$link))
  fit <- eval(call)
  linear <- model == "lm"
  # Tables are compared at the exact maximum.
  if (!linear) call$control <- list(epsilon = 1e-11, maxit = 200)
  exact <- eval(call)
  shown <- fit
  shown$call <- quote(call())
  tables <- list()
  for (test in if (linear) c("F", "Chisq") else c("Chisq", "F", "Rao")) {
    smaller <- function() update(exact, paste(". ~ . -", tail(labels(terms(exact)), 1)))
    tables[[test]] <- known(list(
      anova = if (!linear || test == "F") table_of(anova(exact, test = test)),
      drop1 = table_of(drop1(exact, test = test)),
      add1 = table_of(add1(exact, ~ . + I(z^2) + factor(w), test = test)),
      between = if (is.null(fit$na.action)) table_of(anova(smaller(), exact, test = test)),
      type2 = if (test == "F" || (test == "Chisq" && !linear)) table_of(Anova(exact, test = sub("Chisq", "LR", test))),
      type3 = if (test == "F" || (test == "Chisq" && !linear))
        table_of(Anova(exact, type = 3, test = sub("Chisq", "LR", test)))))
  }
  types <- c("deviance", "pearson", "working", "response")
  hc <- paste0("HC", 0:3)
  errors <- function(f) known(sapply(hc, function(type) values(sqrt(diag(f(type)))), simplify = FALSE))
  both <- function(...) with(predict(fit, new, se.fit = TRUE, ...), cbind(fit, se.fit))
  known(list(
    model = model, formula = formula, arguments = if (length(given)) given, rows = rows,
    print = text(shown),
    summary = tryCatch(capture.output(print(summary(shown), show.residuals = TRUE)), error = function(e) NULL),
    numbers = c(logLik(fit), AIC(fit), BIC(fit), deviance(fit), df.residual(fit)),
    residuals = sapply(types, function(type) values(head(residuals(fit, type))), simplify = FALSE),
    predict = known(sapply(c("response", if (!linear) "link", "terms"), function(type) values(both(type = type)),
                           simplify = FALSE)),
    prediction = if (linear)
      values(predict(fit, new, interval = "prediction", weights = if (is.null(given$weights)) 1 else new$w)),
    confint = values(suppressMessages(if (linear) confint(fit) else confint(profile(exact, del = 0.1, maxsteps = 60), level = f_level(exact)))),
    hc = errors(function(type) vcovHC(fit, type = type)),
    clustered = errors(function(type) vcovCL(fit, cluster = d[names(fitted(fit)), "id"], type = type)),
    tables = tables))
}
fits <- list(
  case("lm", "y ~ x * g + z"), case("lm", "y ~ x + g * h", weights = "w"), case("lm", "y ~ 0 + g + x"),
  case("lm", "y ~ x + x2 + g"), case("lm", "y ~ m + g + offset(z/10)"), case("lm", "x ~ 1"), case("lm", "y ~ 0"),
  case("lm", "y ~ x + z", rows = 7),
  case("lm", "y ~ x", weights = "w", offset = "log(t)"),
  case("glm", "y ~ x + g", family = "gaussian", weights = "w"),
  case("glm", "y ~ x + g", family = "gaussian", link = "log"),
  case("glm", "y ~ x * h", family = "Gamma", weights = "w"),
  case("glm", "y ~ poly(x, 2) + g", family = "Gamma", link = "log", offset = "log(t)"),
  case("glm", "y ~ x + h", family = "inverse.gaussian", link = "log", weights = "w"),
  case("glm", "b ~ x * h + m", family = "binomial"),
  case("glm", "b ~ 0 + x + g", family = "binomial", link = "probit", weights = "w"),
  case("glm", "cbind(s, t - s) ~ x + g * h", family = "binomial", link = "cloglog"),
  case("glm", "cbind(s, t - s) ~ x + x2 + g", family = "binomial", weights = "w"),
  case("glm", "s/t ~ x + g", family = "binomial", link = "cauchit", weights = "t"),
  case("glm", "cbind(s, t - s) ~ x + g", family = "quasibinomial"),
  case("glm", "k ~ x + g + offset(log(t))", family = "poisson"),
  case("glm", "k ~ z + h", family = "poisson", link = "sqrt", weights = "w"),
  case("glm", "k ~ x * g", family = "quasipoisson", offset = "log(t)"),
  case("glm", "k ~ 0 + offset(log(t))", family = "poisson"), case("glm", "b ~ 1", family = "binomial"),
  case("glm", "t ~ x + z", family = "poisson", rows = 7))

other <- function(fit, estimates = coef(fit), ...)
  list(params = I(unname(estimates)), bse = I(unname(sqrt(diag(vcov(fit))))), ...)
likelihood <- function(fit, ...) other(fit, ..., llf = c(logLik(fit)), aic = AIC(fit))
tight <- glm.control(epsilon = 1e-13, maxit = 200)
nb <- glm.nb(k ~ x + g + offset(log(t)), d, weights = w, control = tight)
multi <- multinom(factor(o) ~ x + g, d, weights = w, Hess = TRUE, reltol = 1e-15, trace = FALSE)
firth <- logistf(b ~ x + g, d, control = logistf.control(xconv = 1e-10, gconv = 1e-10, maxit = 500),
                 plcontrol = logistpl.control(xconv = 1e-10, lconv = 1e-10, maxit = 500))
tweedie <- glm(r ~ x + g, statmod::tweedie(1.4, 0), d, weights = w)
others <- list(
  negative_binomial = likelihood(nb, theta = nb$theta, summary = text(summary(nb))),
  multinomial = likelihood(multi, c(t(coef(multi)))),
  firth = other(firth, confint = values(confint(firth)), pvalues = unname(firth$prob),
                overall = 2 * unname(firth$loglik["full"] - firth$loglik["null"]), drop1 = unname(drop1(firth)[, 1])),
  tweedie = other(tweedie, deviance = deviance(tweedie)))
for (link in c("logit", "probit", "cloglog", "cauchit")) {
  fit <- ordinal::clm(factor(o) ~ x + g + offset(z / 10), data = d, weights = w, link = link)
  if (link != "cauchit")  # polr cuts the Cauchy's tails short
    fit <- polr(factor(o) ~ x + g + offset(z / 10), d, weights = w, method = sub("logit", "logistic", link),
                Hess = TRUE, control = list(reltol = 1e-15))
  order <- c("x", "gb", "gc", "0|1", "1|2")
  others[[link]] <- list(params = unname(c(coef(fit), fit$zeta)[order]), bse = unname(sqrt(diag(vcov(fit)))[order]),
                         llf = c(logLik(fit)), aic = AIC(fit))
}
jsonlite::write_json(list(data = d, new = new, fits = fits, others = others),
                     Sys.getenv("OUT", "tests/reference/models.json"),
                     dataframe = "columns", auto_unbox = TRUE, digits = I(9), na = "null")
