# R's answers for the verbs that take a fit to a paper: estimates, effects, contrasts, tables and averages.
# Usage, from the project's root: Rscript tests/reference/paper.R
suppressWarnings(suppressMessages({
  library(marginaleffects); library(emmeans); library(splines); library(MuMIn); library(lmerTest)
  library(survival); library(survey); library(fixest); library(glmmTMB); library(geepack)
}))
options(warn = -1, marginaleffects_safe = FALSE, marginaleffects_model_classes = "frozen")
emm_options(msg.interaction = FALSE, msg.nesting = FALSE, lmer.df = "satterthwaite")
set.seed(15)

# Simulated rows are stored with the answers. The levels of `f` lie within those of `nest`.
n <- 160
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n, 1, 4), 2), f = sample(letters[1:4], n, TRUE, 7:4),
                h = sample(c("u", "v"), n, TRUE), o = sample(3, n, TRUE), g = sort(sample(16, n, TRUE)),
                w = sample(3, n, TRUE), years = round(runif(n, 0.5, 3), 1), size = sample(8, n, TRUE))
eta <- with(d, 0.5 * x + 0.4 * (f == "b") + 0.6 * (f == "c") * (h == "v") + rnorm(16, 0, 0.6)[g])
d <- transform(d, nest = ifelse(f == "a", "p", "q"), y = round(6 + eta + rnorm(n), 2), b = rbinom(n, 1, plogis(eta)),
               s = rbinom(n, size, plogis(eta)), k = rnbinom(n, 3, mu = years * exp(eta / 2 + 0.3)),
               grade = c("g1", "g2", "g3")[findInterval(eta + rlogis(n), c(-0.5, 0.9)) + 1])
stored <- d
d <- transform(d, f = factor(f), h = factor(h), nest = factor(nest), o = ordered(o), grade = factor(grade))
tight <- glm.control(1e-13, 100)

# A model is R's fit, with the function and options by which glmkit fits the same thing.
models <- list()
model <- function(name, verb, formula, fitter, ..., vcov = NULL, df = Inf, wts = FALSE) {
  refit <- function(formula) fitter(as.formula(formula, env = globalenv()))
  fit <- refit(formula)
  models[[name]] <<- list(verb = verb, formula = formula, options = list(...), fit = fit, refit = refit, df = df,
                          wts = wts, vcov = if (!is.null(vcov)) vcov(fit))
}
# The formula is put into the call, so that R can refit a model from it.
by_call <- function(call) { call <- substitute(call); function(f) eval(do.call(substitute, list(call, list(f = f))), globalenv()) }
linear <- by_call(lm(f, d, na.action = na.fail))
logistic <- by_call(glm(f, binomial, d, control = tight, na.action = na.fail))
design <- svydesign(~g, weights = ~years, data = d)
full <- function(response, rest = "") paste0(response, " ~ x + z + f * h", rest)

model("lm", "lm", full("y"), linear, df = n - 10)
model("weighted", "lm", full("y"), by_call(lm(f, d, weights = w, na.action = na.fail)), weights = "w", df = n - 10)
model("HC3", "lm", full("y"), linear, cov_type = "HC3", vcov = function(m) sandwich::vcovHC(m, "HC3"), df = n - 10)
model("logit", "glm", full("b"), logistic, family = "binomial")
model("trials", "glm", full("cbind(s, size - s)"), logistic, family = "binomial", wts = d$size)
model("cluster", "glm", full("b"), logistic, family = "binomial", cluster = "g", cov_type = "HC1", df = 15,
      vcov = function(m) sandwich::vcovCL(m, d$g, type = "HC1"))
model("survey", "glm", full("b"), by_call(svyglm(f, design, family = quasibinomial, control = tight)),
      family = "binomial", cluster = "g", sampling_weights = "years", df = 6, wts = d$years)
model("poisson", "glm", full("k", " + offset(log(years))"), by_call(glm(f, poisson, d, control = tight, na.action = na.fail)),
      family = "poisson")
model("negbin", "glm", full("k", " + offset(log(years))"), by_call(MASS::glm.nb(f, d, control = tight, na.action = na.fail)),
      family = "negative_binomial")
model("gamma", "glm", full("y"), by_call(glm(f, Gamma("log"), d, control = tight)), family = "gamma", link = "log", df = n - 10)
# glmkit scales every cluster sandwich by G / (G - 1), as vcovCL does.
model("gee", "gee", full("b"), by_call(geeglm(f, binomial, d, id = g, corstr = "exchangeable", control = geese.control(1e-12, 100))),
      family = "binomial", cluster = "g", cov_type = "HC0", df = 15, vcov = function(m) vcov(m) * 16 / 15)
model("ordinal", "ordinal", full("grade"), by_call(ordinal::clm(f, data = d, na.action = na.fail)))
model("multinomial", "multinomial", full("grade"),
      by_call(nnet::multinom(f, d, trace = FALSE, reltol = 1e-16, maxit = 5000, na.action = na.fail)))
model("lmer", "lmer", full("y", " + (1 | g)"), by_call(lmer(f, d, REML = FALSE, na.action = na.fail)), reml = FALSE, df = NULL)
model("glmer", "glmer", full("b", " + (1 | g)"), by_call(glmmTMB(f, d, binomial, na.action = na.fail)), family = "binomial", quadrature = 1)
model("absorbed", "lm", full("y", " | g"), by_call(feols(f, d, vcov = ~g)), cluster = "g", df = 15)
model("clogit", "clogit", full("b", " + strata(g)"), by_call(clogit(f, d, na.action = na.fail)))
model("logged", "lm", "log(y) ~ x + f * h", linear, df = n - 9)
model("nested", "lm", "y ~ x + nest + f + h", linear, df = n - 6)
model("spline", "glm", "b ~ ns(z, 3) * h + poly(x, 2) + o", logistic, family = "binomial")
model("rcs", "glm", "b ~ ns(z, knots = c(2, 3), Boundary.knots = c(1.2, 3.8)) * h + x", logistic, family = "binomial")

# A case is a verb of a fit, its arguments, and the columns that it must give.
cases <- list()
case <- function(name, verb, arguments, expected, part = NULL)
  cases[[length(cases) + 1]] <<- list(model = name, verb = verb, arguments = arguments, part = part,
                                      expected = lapply(expected, function(column) I(unname(c(column)))))
covariance <- function(m) if (is.null(m$vcov)) as.matrix(if (m$verb == "glmer") vcov(m$fit)$cond else vcov(m$fit)) else m$vcov
slopes <- function(fit) if (inherits(fit, "glmmTMB")) fixef(fit)$cond else if (inherits(fit, "merMod")) fixef(fit) else coef(fit)
# A ratio's test and interval are on the log scale, and its error is on its own.
wald <- function(value, error, df, ratio = FALSE, level = 0.95) {
  undo <- if (ratio) exp else identity
  half <- qt((1 + level) / 2, df) * error
  list(estimate = undo(value), std_error = error * if (ratio) exp(value) else 1, p_value = 2 * pt(-abs(value / error), df),
       conf_low = undo(value - half), conf_high = undo(value + half))
}

# Functions of the coefficients.
for (name in c("lm", "HC3", "logit", "cluster", "survey", "negbin", "gee", "ordinal", "glmer", "absorbed", "clogit")) {
  m <- models[[name]]
  texts <- c("hv + `fc:hv`", "-fb / x", "plogis(x + 2 * z)^2")
  found <- do.call(rbind, lapply(texts, function(text)
    car::deltaMethod(slopes(m$fit), sub("plogis(", "(1 / (1 + exp(-(", sub(")^", "))))^", text, fixed = TRUE), fixed = TRUE), covariance(m))))
  texts <- gsub("`", "", texts)
  case(name, "estimate", list(what = texts), wald(found$Estimate, found$SE, m$df))
  case(name, "estimate", list(what = texts[1], exponentiate = TRUE, level = 0.9), wald(found$Estimate[1], found$SE[1], m$df, TRUE, 0.9))
}

# The design on new rows.
new <- list(z = c(1.5, 3.7), x = c(-1, 4), h = c("v", "u"), o = c(3, 1))
terms <- delete.response(terms(models$spline$fit))
frame <- model.frame(terms, transform(data.frame(new), o = ordered(o, 1:3)), xlev = models$spline$fit$xlevels)
case("spline", "model_matrix", list(data = new), as.data.frame(model.matrix(terms, frame)))

# Average effects. Under another class, marginaleffects calls predict(), which keeps the fit's knots.
average <- function(verb, m, ...) {
  fit <- if (identical(class(m$fit), c("glm", "lm"))) structure(m$fit, class = c("frozen", class(m$fit))) else m$fit
  as.data.frame(verb(fit, ..., vcov = if (is.null(m$vcov)) TRUE else m$vcov, wts = m$wts, numderiv = "fdcenter"))
}
effects <- function(name, arguments, ..., verb = avg_comparisons, ratio = FALSE) {
  m <- models[[name]]
  found <- average(verb, m, ...)
  found <- found[do.call(order, found[intersect(c("h", "term", "group"), names(found))]), ]
  case(name, "marginal_effects", arguments, wald(found$estimate, found$std.error, m$df, ratio))
}
for (name in c("HC3", "logit", "trials", "cluster", "survey", "negbin", "gamma", "gee", "ordinal", "multinomial", "spline")) {
  effects(name, list(variables = list(x = 2)), variables = list(x = 2))
  effects(name, list(variables = list(z = c(1.5, 3)), by = "h"), variables = list(z = c(1.5, 3)), by = "h")
}
for (name in c("lm", "logit", "poisson", "gamma", "multinomial", "spline"))
  effects(name, list(variables = "z", scale = "elasticity"), variables = "z", slope = "eyex", verb = avg_slopes)
for (name in c("logit", "trials", "cluster", "survey", "gee"))
  effects(name, list(variables = "h", scale = "odds_ratio"), variables = "h", comparison = "lnoravg", ratio = TRUE)
for (name in c("logit", "cluster", "negbin")) {
  effects(name, list(variables = list(f = c("c", "b")), scale = "ratio", by = "h"), variables = list(f = c("c", "b")),
          comparison = "lnratioavg", by = "h", ratio = TRUE)
  effects(name, list(variables = "x", at = list(h = c("u", "v"))), variables = "x", by = "h", verb = avg_slopes,
          newdata = rbind(transform(d, h = factor("u", levels(h))), transform(d, h = factor("v", levels(h)))))
}

# Tests that an effect is the same in all subgroups.
tested <- function(value, v, df) {
  q <- length(value)
  statistic <- c(value %*% solve(v, value))
  list(df = q, statistic = statistic / if (is.finite(df)) q else 1, p_value = pf(statistic / q, q, df, lower.tail = FALSE))
}
for (name in c("lm", "HC3", "logit", "poisson")) for (scale in c("difference", "ratio")) {
  m <- models[[name]]
  found <- avg_comparisons(m$fit, variables = "h", by = "f", comparison = c(difference = "differenceavg", ratio = "lnratioavg")[[scale]],
                           vcov = covariance(m), numderiv = "fdcenter")
  apart <- cbind(-1, diag(3))
  case(name, "marginal_effects", list(variables = "h", scale = scale, by = "f"),
       tested(c(apart %*% found$estimate), apart %*% vcov(found) %*% t(apart), m$df), "interactions")
}

# Means.
grid <- function(m, specs, ...) do.call(emmeans, c(list(m$fit, specs, data = d, ...), if (!is.null(m$vcov)) list(vcov. = m$vcov, vcov.method = m$vcov)[1 + (m$verb == "gee")]))
columns <- function(table) {
  table <- as.data.frame(table)
  at <- match("SE", names(table))
  list(estimate = table[[at - 1]], std_error = table$SE, conf_low = table[[at + 2]], conf_high = table[[at + 3]])
}
for (name in c("poisson", "negbin")) {
  found <- average(avg_predictions, models[[name]], variables = "f", type = "response")
  case(name, "marginal_means", list(by = "f", per = "years"),
       list(estimate = found$estimate / mean(d$years), std_error = found$std.error / mean(d$years)))
  case(name, "marginal_means", list(by = "f", per = "years", population = "balanced"),
       columns(summary(grid(models[[name]], "f", offset = 0), type = "response")))
}
case("logged", "marginal_means", list(by = c("f", "h"), population = "balanced", exponentiate = TRUE),
     columns(summary(grid(models$logged, c("f", "h")), type = "response")))
case("logged", "marginal_means", list(by = "f", exponentiate = TRUE),
     columns(summary(grid(models$logged, "f", weights = "proportional"), type = "response")))
for (by in c("nest", "f", "h"))
  case("nested", "marginal_means", list(by = by, population = "balanced"), columns(summary(grid(models$nested, by))))

# Contrasts. R's multivariate t is a simulation, so Dunnett's numbers come from a deterministic rule.
dunnett <- function(contrasts, table) {
  for (rows in split(seq_len(nrow(table)), if (is.null(table$h)) 1 else table$h)) {
    df <- table$df[rows[1]]
    inside <- function(q) sum(apply(
      expand.grid(rep(list(c(-1, 1)), 3)), 1, function(signs) prod(signs) * mvtnorm::pmvt(
        rep(-Inf, 3), signs * q, df = if (is.finite(df)) df else 0, corr = cov2cor(vcov(contrasts)[rows, rows]),
        algorithm = mvtnorm::TVPACK(1e-12))))
    half <- uniroot(function(q) inside(q) - 0.95, c(1, 6), tol = 1e-10)$root * table$SE[rows]
    table$p.value[rows] <- 1 - vapply(abs(table$estimate[rows] / table$SE[rows]), inside, 0)
    table[rows, match("SE", names(table)) + 2:3] <- table$estimate[rows] + cbind(-half, half)
  }
  table
}
compared <- function(name, adjust, by = NULL, at = NULL, reference = NULL, ratio = FALSE, factor = "f") {
  m <- models[[name]]
  means <- grid(m, factor, by = by, at = as.list(at))
  found <- if (is.null(reference)) pairs(means) else contrast(means, "trt.vs.ctrl", ref = reference)
  table <- as.data.frame(summary(found, TRUE, adjust = sub("dunnett", "none", adjust), df = m$df, type = "link"))
  if (adjust == "dunnett") table <- dunnett(found, table)
  expected <- c(columns(table), list(p_value = table$p.value))
  if (ratio) {
    expected$std_error <- expected$std_error * exp(expected$estimate)
    for (column in c("estimate", "conf_low", "conf_high")) expected[[column]] <- exp(expected[[column]])
  }
  case(name, "pairwise", list(factor = factor, adjust = adjust, by = by, at = at, reference = reference, exponentiate = ratio), expected)
}
for (name in c("lm", "weighted", "HC3", "logit", "cluster", "survey", "negbin", "gee", "ordinal", "glmer", "absorbed", "clogit")) {
  ratio <- models[[name]]$verb != "lm"
  compared(name, "dunnett", by = "h", reference = "b", ratio = ratio)
  compared(name, "tukey", at = list(h = "v"), ratio = ratio)
}
for (adjust in c("bonferroni", "holm", "none")) {
  compared("lm", adjust, by = "h")
  compared("trials", adjust, reference = "d", ratio = TRUE)
}
compared("lmer", "tukey", by = "h")
compared("lmer", "bonferroni", reference = "a")
compared("logged", "tukey", ratio = TRUE)
compared("nested", "tukey", factor = "nest")
compared("spline", "tukey", factor = "z", by = "h", at = list(z = c(1.5, 2.5, 3.5)))
for (name in c("lm", "HC3", "logit", "cluster", "negbin", "ordinal", "glmer", "absorbed", "clogit")) {
  m <- models[[name]]
  crossed <- grep(":", names(slopes(m$fit)), value = TRUE)
  case(name, "pairwise", list(factor = "f", by = "h"), tested(slopes(m$fit)[crossed], covariance(m)[crossed, crossed], m$df), "interactions")
}

# Curves against a reference value.
rcs <- rms::rcs
doses <- c(1.1, 2.5, 3.5)
curve <- rms::contrast(rms::lrm(b ~ rcs(z, c(1.2, 2, 3, 3.8)) * h + x, d, eps = 1e-12), list(z = doses, h = "v", x = 0),
                       list(z = 2, h = "v", x = 0))
case("rcs", "dose_response", list(variable = "z", reference = 2, at = list(z = doses, h = "v")), wald(curve$Contrast, curve$SE, Inf, TRUE))
for (name in c("spline", "HC3", "survey", "negbin", "gamma", "ordinal", "glmer", "clogit")) {
  m <- models[[name]]
  found <- summary(contrast(grid(m, "z", at = list(z = c(2, doses))), "trt.vs.ctrl"), type = "link")
  case(name, "dose_response", list(variable = "z", reference = 2, at = list(z = doses)), wald(found$estimate, found$SE, m$df, m$verb != "lm"))
}

# Intervals of one term. R interpolates its profiles.
for (name in c("logit", "poisson")) {
  bounds <- exp(confint(profile(models[[name]]$fit, del = 0.05, maxsteps = 200), c("fb", "fc", "fd")))
  case(name, "confint", list(parm = "f", exponentiate = TRUE), as.data.frame(bounds))
}

# Tables with each term alone beside the adjusted model.
tables <- list()
for (name in c("lm", "HC3", "trials", "survey", "poisson", "negbin", "ordinal", "glmer", "absorbed", "clogit")) {
  m <- models[[name]]
  numbers <- function(right, rows) {
    m$fit <- m$refit(sub("x + z + f * h", right, m$formula, fixed = TRUE))
    if (name == "HC3") m$vcov <- sandwich::vcovHC(m$fit, "HC3")
    df <- if (name %in% c("lm", "HC3", "survey")) df.residual(m$fit) else m$df
    as.data.frame(wald(slopes(m$fit)[rows], sqrt(diag(covariance(m)))[rows], df, m$verb != "lm"))
  }
  crude <- rbind(numbers("x", "x"), numbers("f", c("fb", "fc", "fd")), numbers("f * h", "fc:hv"))
  tables[[name]] <- list(rows = rownames(crude), Crude = crude, Adjusted = numbers("x + z + f * h", rownames(crude)))
}
counts <- list(trials = list(events = tapply(d$s, d$f, sum), n = tapply(d$size, d$f, sum)),
               poisson = list(events = tapply(d$k, d$f, sum), exposure = tapply(d$years, d$f, sum)),
               survey = list(events = tapply(d$b, d$f, sum), n = c(table(d$f))))

# Ranked subsets. The averaged errors are MuMIn's unadjusted ones.
subsets <- list()
for (name in c("lm", "weighted", "logit", "trials", "poisson", "negbin", "ordinal", "multinomial", "lmer", "glmer")) {
  m <- models[[name]]
  fixed <- c("x", if (grepl("offset", m$formula)) "offset(log(years))")
  ranked <- suppressMessages(dredge(m$fit, fixed = if (name == "glmer") "cond(x)" else fixed))
  plain <- function(text) gsub("cond\\((.*)\\)", "\\1", text)
  averaged <- function(rows) {
    table <- coefTable(model.avg(ranked[rows, ]), full = TRUE, adjust.se = FALSE)
    rownames(table) <- sub("^(g.)\\((.*)\\)$", "\\1:\\2", plain(rownames(table)))
    rownames(table) <- sub("(Int)", "(Intercept)", rownames(table), fixed = TRUE)
    list(term = rownames(table), estimate = table[, 1], std_error = table[, 2])
  }
  # A stepwise search goes from the full model to the best that is one term away, until none is better.
  present <- !is.na(as.data.frame(ranked)[attr(ranked, "terms")])
  at <- which.max(rowSums(present))
  while ((best <- min(which(colSums(t(present) != present[at, ]) <= 1))) != at) at <- best
  shares <- sw(ranked)
  shares <- shares[!grepl("offset", names(shares))]
  subsets[[name]] <- list(aicc = AICc(m$fit), stepped = ranked$AICc[at],
                          table = list(df = ranked$df, log_lik = c(ranked$logLik), criterion = ranked$AICc,
                                       delta = ranked$delta, weight = c(ranked$weight)),
                          term_weights = as.list(setNames(c(shares), plain(names(shares)))), average = averaged(TRUE),
                          within = averaged(ranked$delta <= 4))
}

# Fits of different kinds in one table.
ranks <- lapply(c(aicc = "AICc", aic = "AIC", bic = "BIC"), function(criterion) {
  values <- c(poisson = get(criterion)(models$poisson$fit), negbin = get(criterion)(models$negbin$fit))
  list(criterion = sort(values), weight = c(Weights(sort(values))), order = names(sort(values)))
})

found <- list(data = stored, models = lapply(models, `[`, c("verb", "formula", "options")), tables = tables, counts = counts,
              subsets = subsets, ranks = ranks)
json <- function(x) jsonlite::toJSON(x, auto_unbox = TRUE, digits = I(8), dataframe = "columns", rownames = FALSE, na = "null", null = "null")
writeLines(c("{", paste0('"', names(found), '": ', vapply(found, json, ""), ","), '"cases": [',
             paste(vapply(cases, json, ""), collapse = ",\n"), "]}"), "tests/reference/paper.json")
