# R's answers for the models with several parts, on the bundled data.
# Usage, from the project's root: Rscript tests/reference/parts.R
suppressMessages({library(pscl); library(glmmTMB); library(betareg); library(ordinal); library(sandwich)})
bio <- transform(bioChemists, w = 1 + seq_along(art) %% 3, school = round(phd * 10))
quine <- MASS::quine
housing <- MASS::housing
cbpp <- lme4::cbpp
tight <- list(reltol = 1e-15, maxit = 5000)
parts <- function(fit) list(
  params = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))), llf = as.numeric(logLik(fit)), aic = AIC(fit),
  predicted = unname(predict(fit, bio[c(1, 400, 900), ])),
  count = unname(predict(fit, bio[c(1, 400, 900), ], type = "count")),
  zero = unname(predict(fit, bio[c(1, 400, 900), ], type = "zero")))
zeros <- function(f, ...) do.call(f, c(list(..., data = quote(bio)), tight))
tmb <- function(fit) list(
  params = unname(fit$fit$par), bse = unname(sqrt(diag(vcov(fit, full = TRUE)))), llf = as.numeric(logLik(fit)),
  aic = AIC(fit), predicted = predict(fit, type = "response")[1:3],
  se_fit = predict(fit, type = "response", se.fit = TRUE)$se.fit[1:3])
plain <- function(fit) list(
  params = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))), llf = as.numeric(logLik(fit)), aic = AIC(fit))
zip <- zeros(zeroinfl, art ~ fem + ment | ment + kid5)
partial <- clm(Sat ~ Infl + Type, nominal = ~Cont, data = housing, weights = Freq)
wide <- reshape(housing, idvar = c("Infl", "Type", "Cont"), timevar = "Sat", direction = "wide")
counted <- nnet::multinom(cbind(Freq.Low, Freq.Medium, Freq.High) ~ Infl + Cont, wide, trace = FALSE, reltol = 1e-14)
quasis <- lapply(c(constant = "constant", mu = "mu", `mu^2` = "mu^2", `mu^3` = "mu^3"), function(v) {
  fit <- glm(breaks ~ wool + tension, do.call(quasi, list(link = "log", variance = v)), warpbreaks)
  list(params = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))), deviance = deviance(fit))
})
pairs <- summary(pairs(emmeans::regrid(emmeans::emmeans(zip, "fem"), "log")))
found <- list(
  inflated = parts(zip),
  inflated_theta = parts(zeros(zeroinfl, art ~ fem * kid5 + offset(log(phd)) | ment, dist = "negbin")),
  hurdle = parts(zeros(hurdle, art ~ mar + log(ment + 1))),
  hurdle_theta = parts(zeros(hurdle, art ~ fem + ment + offset(log(phd)) | 0 + mar, dist = "negbin", weights = bio$w)),
  pearson = unname(residuals(zip)[c(1, 400, 900)]),
  clustered = unname(sqrt(diag(vcovCL(zip, cluster = bio$school, type = "HC0", cadjust = TRUE)))),
  sandwich = unname(sqrt(diag(sandwich(zip)))),
  pairs = c(pairs$estimate, pairs$SE),
  beta = tmb(glmmTMB(I(mpg / 40) ~ wt, mtcars, beta_family("cloglog"), dispformula = ~I(hp / 100))),
  betareg = plain(betareg(I(mpg / 40) ~ wt + am, mtcars, link = "loglog", hessian = TRUE)),
  beta_binomial = tmb(glmmTMB(cbind(incidence, size - incidence) ~ period, cbpp, betabinomial, dispformula = ~size)),
  truncated = tmb(glmmTMB(art ~ fem + ment, subset(bio, art > 0), truncated_nbinom2, dispformula = ~kid5)),
  precision = tmb(glmmTMB(Days ~ Eth + Age, quine, nbinom2, dispformula = ~Sex)),
  tweedie = tmb(glmmTMB(Days ~ Eth + Age, quine, tweedie)),
  partial = plain(partial),
  partial_probit = plain(clm(Sat ~ Type, nominal = ~Infl, data = housing, weights = Freq, link = "probit")),
  nominal_test = nominal_test(clm(Sat ~ Infl + Type, data = housing, weights = Freq, link = "loglog"))$LRT[-1],
  counted = list(params = c(t(coef(counted))), bse = unname(sqrt(diag(vcov(counted)))), deviance = deviance(counted)),
  quasi = quasis
)
lines <- vapply(found, jsonlite::toJSON, "", auto_unbox = TRUE, digits = 10)
writeLines(c("{", paste0('"', names(found), '": ', lines, collapse = ",\n"), "}"), "tests/reference/parts.json")
