# R's answers for mixed models, absorbed effects and matched sets, on simulated rows that are stored with them.
# Usage, from the project's root: Rscript tests/reference/grouped.R
suppressWarnings(suppressMessages({
  library(lmerTest); library(glmmTMB); library(fixest); library(survival); library(emmeans)
}))
set.seed(14)
n <- 360
site <- sample(12, n, TRUE, (1:12)^0.7)
d <- data.frame(site = site, ward = sample(3, n, TRUE), rater = sample(9, n, TRUE), x = round(rnorm(n), 3),
                z = round(runif(n, 1, 4), 3), f = sample(c("a", "b", "c"), n, TRUE, 3:1),
                h = sample(c("u", "v"), n, TRUE), w = sample(c(0.5, 1, 2.5), n, TRUE), size = sample(8, n, TRUE),
                arm = c("c", "t")[site %% 2 + 1], person = sample(110, n, TRUE))
eta <- with(d, 0.4 * x + 0.3 * (f == "b") + 0.3 * (f == "c") * (h == "v") + rnorm(12, 0, 0.7)[site] +
  x * rnorm(12, 0, 0.4)[site] + rnorm(36, 0, 0.45)[3 * site + ward - 3] + rnorm(9, 0, 0.4)[rater] +
  (h == "v") * rnorm(12, 0, 0.5)[site])
d <- transform(d, y = round(eta + rnorm(n) / sqrt(w), 3), s = rbinom(n, size, plogis(eta)), b = rbinom(n, 1, plogis(eta)),
               k = rpois(n, z * exp(eta / 2 - 0.7)), m = rnbinom(n, 3, mu = exp(1 + eta / 2)),
               amount = round(rgamma(n, 6, 6 / exp(1 + eta / 3)), 3))
new <- d[c(3, 50, 200), ]
new$x <- new$x + 1
rows <- function(table) apply(as.matrix(as.data.frame(table)), 1, unname, simplify = FALSE)
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))

linear <- function(formula, ..., profile = FALSE) {
  m <- do.call(lmer, list(as.formula(formula), d, ..., control = tight))
  v <- as.data.frame(VarCorr(m))
  tests <- function(table) rows(table[c("Sum Sq", "NumDF", "DenDF", "F value")])
  c(list(formula = formula, llf = c(logLik(m)), aic = AIC(m), bic = BIC(m), table = rows(coef(summary(m))[, 1:3]),
         groups = I(v$grp), spreads = I(v$sdcor), type1 = tests(anova(m, type = 1)), type2 = tests(anova(m, type = 2)),
         type3 = tests(anova(m)), drop1 = tests(drop1(m)), fitted = fitted(m)[1:5], leverage = hatvalues(m)[1:5],
         cooks = cooks.distance(m)[1:5], predicted = predict(m, new), effects = lapply(ranef(m), function(e) rows(e[1:3, , drop = FALSE]))),
    if (profile) list(bounds = rows(suppressMessages(confint(m, signames = FALSE))),
                      deviations = as.data.frame(ranef(m))$condsd,
                      pairs = rows(summary(pairs(emmeans(m, "f", lmer.df = "satterthwaite")))[-1])))
}
general <- function(formula, family, ...) {
  m <- do.call(glmmTMB, list(as.formula(formula), d, family, ...))
  list(formula = formula, llf = c(logLik(m)), aic = AIC(m), table = rows(coef(summary(m))$cond[, 1:2]), sigma = sigma(m),
       deviations = I(sort(unlist(lapply(VarCorr(m)$cond, attr, "stddev")))), predicted = predict(m, new, type = "response"),
       drop1 = if (stats::family(m)$link != "inverse") I(drop1(m, test = "Chisq")$LRT[-1]))
}
quadrature <- function(formula, family, points) {
  m <- glmer(as.formula(formula), d, family, nAGQ = points, control = glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12))
  list(formula = formula, table = rows(coef(summary(m))[, 1:2]), deviation = as.data.frame(VarCorr(m))$sdcor)
}
absorbed <- function(formula, family, ...) {
  m <- if (is.null(family)) feols(as.formula(formula), d, ..., fixef.tol = 1e-10, notes = FALSE)
       else feglm(as.formula(formula), d, family, ..., fixef.tol = 1e-10, glm.tol = 1e-12, notes = FALSE)
  errors <- lapply(list(site = ~site, rater = ~rater, `site + rater` = ~site + rater), function(way) I(se(m, cluster = way)))
  list(formula = formula, nobs = nobs(m), params = I(coef(m)), errors = errors, hetero = I(se(m, vcov = "hetero")),
       pvalues = I(pvalue(m, cluster = ~site)), within = if (is.null(family)) r2(m, "wr2") else NA)
}
matched <- function(formula, data = d) {
  m <- clogit(as.formula(formula), data, control = coxph.control(eps = 1e-11))
  s <- summary(m)
  list(formula = formula, table = rows(s$coefficients[, c(1, 3), drop = FALSE]), loglik = m$loglik, bic = BIC(m), score = m$score,
       concordance = s$concordance[1])
}
found <- list(
  data = d,
  lmer = list(
    slopes = linear("y ~ x + f + (x | site)", profile = TRUE),
    factorial = linear("y ~ f * h + arm * x + (x | site)"),
    three_way = linear("y ~ f * h * arm + (h | site)"),
    nested = linear("y ~ arm + f + (1 | site/ward)", profile = TRUE),
    crossed = linear("y ~ arm + f + x + (x | site) + (1 | site:ward) + (1 | rater)"),
    uncorrelated = linear("y ~ x + f + (x || site) + (1 | rater)"),
    weighted = linear("y ~ x + f + offset(z / 3) + (0 + h | site)", weights = d$w),
    ml = linear("y ~ poly(x, 2) + f + (1 | site) + (1 | person)", REML = FALSE)),
  glmer = list(
    trials = general("cbind(s, size - s) ~ x + f + (x | site)", binomial),
    probit = general("b ~ x + f + (1 | site/ward)", binomial("probit")),
    cloglog = general("b ~ x + arm + (1 | site) + (1 | rater)", binomial("cloglog")),
    exposure = general("k ~ x + f + offset(log(z)) + (x || site)", poisson),
    weighted = general("k ~ x + f + (1 | site)", poisson, weights = quote(size)),
    sqrt = general("m ~ x + f + (1 | site)", poisson("sqrt")),
    negative_binomial = general("m ~ x + f + (1 | site) + (1 | rater)", nbinom2),
    gamma = general("amount ~ x + f + (x | site)", Gamma("log")),
    inverse = general("amount ~ x + f + (1 | rater)", Gamma("inverse"), start = list(beta = c(0.4, 0, 0, 0), theta = -4))),
  quadrature = list(
    binomial = quadrature("b ~ x + f + (1 | person)", binomial, 11),
    poisson = quadrature("m ~ x + f + (0 + x | site)", poisson, 3)),
  absorbed = list(
    one_way = absorbed("y ~ x + f | site", NULL),
    weighted = absorbed("y ~ x + f | site^ward + rater", NULL, weights = d$w),
    singletons = absorbed("y ~ x * h | person + rater + site", NULL),
    poisson = absorbed("k ~ x + f + offset(log(z)) | person + ward", poisson),
    logistic = absorbed("b ~ x + f | person", binomial)),
  clogit = list(
    small = matched("b ~ x + f + strata(person)"),
    large = matched("b ~ x * h + offset(z / 2) + strata(site)"),
    cells = matched("b ~ x + f + strata(rater, h)")))
lines <- vapply(found, jsonlite::toJSON, "", auto_unbox = TRUE, digits = 9, dataframe = "columns", na = "null")
writeLines(c("{", paste0('"', names(found), '": ', lines, collapse = ",\n"), "}"), "tests/reference/grouped.json")
