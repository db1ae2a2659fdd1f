# Robust inference by sandwich, clubSandwich, survey, car and geepack, on one simulated data set.
# Usage, from the project's root: Rscript tests/reference/clusters.R
suppressMessages({library(sandwich); library(clubSandwich); library(survey); library(geepack)})
set.seed(31)
sizes <- c(1, 3, 5, 8, 9, 12, 14, 15, 18, 20, 25, 30)
n <- sum(sizes)
site <- rep(seq_along(sizes), sizes)
d <- data.frame(site, year = sample(7, n, TRUE), x = round(rnorm(n) + rnorm(12)[site], 2), z = round(rnorm(n), 2),
                g = sample(c("a", "b", "c"), n, TRUE), t = site %% 2, w = round(runif(n, 1, 9), 1),
                stratum = c("north", "south", "west")[site %% 3 + 1], psu = (site - 1) %/% 3)
eta <- 0.5 * d$x + 0.5 * (d$g == "b") + rnorm(12, sd = 0.5)[site]
d <- transform(d, y = round(eta + rnorm(n), 2), b = 1 * (rlogis(n) < eta), k = rpois(n, exp(eta / 2 + 0.5)),
               o = findInterval(eta + rlogis(n), c(-0.5, 1)), population = 20 + 5 * (site %% 3),
               rows = 300 + 50 * (site %% 3), gap = replace(z, c(1, 7, 50), NA))
d <- d[sample(n), ]
tight <- glm.control(1e-13, 100)
errors <- function(v) unname(sqrt(diag(as.matrix(v))))

# A GLM's CR2 is that of the linear model of its whitened working response.
whitened <- function(fit) {
  root <- sqrt(weights(fit, "working"))
  list(z = root * (fit$linear.predictors + fit$residuals), X = root * model.matrix(fit))
}
cr2 <- lapply(list(list("y ~ x + t + g", "gaussian"), list("b ~ x + t + g", "binomial"),
                   list("k ~ x + t + g", "poisson"), list("y ~ x + z + g", "gaussian", "w"),
                   list("y ~ x + z + g + factor(site) + factor(year)", "gaussian")), function(own) {
  d$prior <- if (length(own) > 2) d$w else 1
  fit <- lm(z ~ 0 + X, whitened(glm(own[[1]], own[[2]], d, weights = prior, control = tight)))
  v <- vcovCR(fit, d$site, "CR2")
  single <- coef_test(fit, v, coefs = names(coef(fit))[2:5])
  joint <- Wald_test(fit, constrain_zero(4:5), v, test = "HTZ")
  pair <- linear_contrast(fit, v, rbind(replace(0 * coef(fit), 4:5, c(1, -1))))
  list(formula = own[[1]], family = own[[2]], weights = own[3][[1]], bse = single$SE, df = single$df_Satt,
       joint = c(joint$Fstat, joint$df_denom, joint$p_val), pair = c(pair$SE, pair$df))
})

ways <- lapply(list(list("y ~ x + g", "gaussian", "site + year", "HC1"), list("b ~ x + z", "binomial", "site + year", "HC0"),
                    list("k ~ x", "poisson", "site + year + g", "HC0"), list("y ~ x", "gaussian", "site + year", "HC3"),
                    list("y ~ x + z + t + g", "gaussian", "stratum + psu", "HC1")), function(own) {
  fit <- glm(own[[1]], own[[2]], d, control = tight)
  v <- function(fix) vcovCL(fit, d[strsplit(own[[3]], " + ", fixed = TRUE)[[1]]], type = own[[4]], fix = fix)
  list(formula = own[[1]], family = own[[2]], cluster = own[[3]], cov_type = own[[4]], bse = errors(v(TRUE)),
       repaired = min(eigen(v(FALSE))$values) < 0)
})

designs <- list(
  list(options = list(sampling_weights = "w"), design = svydesign(~1, weights = ~w, data = d)),
  list(options = list(sampling_weights = "w", strata = "stratum", fpc = "rows"),
       design = svydesign(~1, strata = ~stratum, weights = ~w, fpc = ~rows, data = d)),
  list(options = list(sampling_weights = "w", strata = "stratum", cluster = "psu", fpc = "population"),
       design = svydesign(~psu, strata = ~stratum, weights = ~w, fpc = ~population, data = d, nest = TRUE)))
designs <- c(designs, lapply(designs[2:3], function(own) {
  list(options = c(own$options, subset = "site != 4 & year > 1"), design = subset(own$design, site != 4 & year > 1))
}))
surveys <- unlist(recursive = FALSE, lapply(designs, function(own) {
  lapply(list(c("y ~ x + g", "gaussian"), c("b ~ x + g", "binomial"), c("k ~ gap + g", "poisson")), function(model) {
    family <- get(sub("^(bin|poi)", "quasi\\1", model[2]))()
    fit <- eval(bquote(svyglm(.(as.formula(model[1])), .(own$design), family = .(family), control = tight)))
    list(formula = model[1], family = model[2], options = own$options, params = unname(coef(fit)), bse = errors(vcov(fit)),
         df = fit$df.residual, wald = c(regTermTest(fit, ~g)$p), lrt = regTermTest(fit, ~g, method = "LRT")$p,
         aic = if (model[2] == "binomial") AIC(fit)[["AIC"]])
  })
}))
ordinal <- svyolr(factor(o) ~ x + g, designs[[3]]$design, control = list(reltol = 1e-14))
averages <- svypredmeans(svyglm(y ~ x, designs[[1]]$design), ~factor(g))

fit <- glm(k ~ x * g + z, poisson, d, control = tight)
type2 <- car::Anova(fit, vcov. = vcovHC(fit, "HC1"), test.statistic = "Wald")$Chisq

# Visits are missed at random. geepack needs sorted rows, and for an unstructured matrix, its design.
panel <- data.frame(id = rep(1:70, each = 4), visit = 1:4, x = round(rnorm(280), 2), e = round(runif(280, 1, 3), 1))
eta <- 0.4 * panel$x + rnorm(70, sd = 0.7)[panel$id]
panel <- transform(panel, y = round(eta + rnorm(280), 2), b = 1 * (rlogis(280) < eta), k = rpois(280, e * exp(eta)))
panel <- panel[runif(280) < 0.8, ]
pairs <- do.call(rbind, lapply(split(panel$visit, panel$id), function(v) if (length(v) > 1) t(combn(v, 2))))
zcor <- 1 * outer(paste(pairs[, 1], pairs[, 2]), combn(4, 2, paste, collapse = " "), "==")
gees <- unlist(recursive = FALSE, lapply(c("independence", "exchangeable", "ar1", "unstructured"), function(corstr) {
  lapply(list(c("y ~ x + visit", "gaussian"), c("b ~ x", "binomial"), c("k ~ x + offset(log(e))", "poisson")), function(own) {
    free <- corstr == "unstructured"
    structure <- if (free) list(corstr = "userdefined", zcor = zcor) else list(corstr = corstr, waves = panel$visit)
    fit <- do.call(geeglm, c(list(as.formula(own[1]), get(own[2]), panel, id = panel$id,
                                  control = geese.control(epsilon = 1e-10, maxit = 200)), structure))
    list(formula = own[1], family = own[2], correlation = corstr, params = unname(coef(fit)), bse = errors(vcov(fit)),
         alpha = I(unname(fit$geese$alpha)), scale = unname(fit$geese$gamma))
  })
}))

result <- list(data = as.list(d), cr2 = cr2, ways = ways, surveys = surveys, type2 = type2, panel = as.list(panel), gees = gees,
               ordinal = list(params = unname(coef(ordinal)), bse = errors(vcov(ordinal))), averages = unname(coef(averages)))
jsonlite::write_json(result, "tests/reference/clusters.json", auto_unbox = TRUE, digits = 11, na = "null", null = "null")
