# The paths and traces of step() on random scopes.
# Usage, from the project's root: Rscript tests/reference/step.R
options(width = 200, warn = -1)
set.seed(1)
n <- 120
d <- data.frame(a = round(rnorm(n), 2), b = round(rt(n, 1.5), 2), c = round(rlnorm(n, 0, 1.5), 2),
                g = sample(c("p", "q", "r"), n, TRUE), h = sample(c("u", "v"), n, TRUE),
                w = sample(3, n, TRUE), t = sample(2:5, n, TRUE), m = replace(round(rnorm(n), 2), 1:6, NA))
d$a2 <- d$a + (d$h == "u")
eta <- with(d, 0.5 * a * (h == "u") + 0.4 * (g == "q") + 0.3 * tanh(b) + 0.1 * log(c + 0.1))
d <- within(d, {y <- round(rgamma(n, 5, 2 / exp(eta / 2)), 2); e <- rbinom(n, 1, plogis(eta)); k <- rpois(n, t * exp(eta))})
searches <- list()
while (length(searches) < as.integer(Sys.getenv("SEARCHES", 30))) {
  kind <- sample(c("lm", "gaussian", "binomial", "poisson"), 1)
  variables <- sample(c("a", "b", "c", "g", "h", "m", "a2"), sample(3:5, 1))
  upper <- sprintf("~ (%s)%s", paste(variables, collapse = " + "), sample(c("", "^2", "^2", "^3"), 1))
  first <- sample(variables, sample(0:length(variables), 1))
  start <- if (length(first)) sprintf("(%s)%s", paste(first, collapse = " + "), if (grepl("\\^", upper) && runif(1) < 0.5) "^2" else "") else "1"
  formula <- paste(switch(kind, binomial = "e", poisson = "k", "y"), "~", start,
                   if (kind == "poisson") "+ offset(log(t))" else "", if (length(first) && runif(1) < 0.15) "- 1" else "")
  lower <- if (length(first) && runif(1) < 0.3) paste("~", first[1]) else "~ 1"
  direction <- sample(c("both", "both", "forward", "backward"), 1)
  k <- sample(c(1, 2, 2, 4.5), 1)
  rows <- if ("m" %in% c(first, if (direction != "backward") variables)) d[-(1:6), ] else d
  call <- call(if (kind == "lm") "lm" else "glm", as.formula(formula), data = quote(rows))
  if (kind != "lm") call$family <- kind
  if (kind != "lm") call$control <- list(epsilon = 1e-10, maxit = 200)
  if (weighted <- runif(1) < 0.3) call$weights <- quote(w)
  trace <- try(capture.output(fit <- step(eval(call), list(upper = as.formula(upper), lower = as.formula(lower)),
                                          direction = direction, k = k)), silent = TRUE)
  if (inherits(trace, "try-error")) next
  searches[[length(searches) + 1]] <- list(
    kind = kind, formula = formula, upper = upper, lower = lower, direction = direction, k = k, weighted = weighted,
    terms = I(labels(terms(fit))), path = I(as.character(fit$anova$Step)), deviance = I(fit$anova$`Resid. Dev`),
    trace = I(if (kind %in% c("binomial", "poisson")) trace else character()))
}
jsonlite::write_json(list(data = d, searches = searches), Sys.getenv("OUT", "tests/reference/step.json"),
                     dataframe = "columns", auto_unbox = TRUE, digits = I(9), na = "null")
