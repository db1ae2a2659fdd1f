# R's model matrices for awkward formulas, on training rows with gaps and on new rows.
# Usage, from the project's root: Rscript tests/reference/formula.R
# Each row of a matrix is stored as one irregular sum of its columns.
library(splines)
set.seed(3)
options(warn = -1)

rows <- function(n) data.frame(
  y = round(rnorm(n), 3), x = round(rnorm(n, 2), 3), z = round(runif(n, 0.5, 9), 2),
  k = sample(0:4, n, TRUE, c(4, 2, 2, 1, 1)), g = sample(c("a", "B", "c"), n, TRUE),
  h = sample(c("u v", "w"), n, TRUE), b = runif(n) < 0.5, `my x` = round(runif(n), 2),
  m = sample(c(1, 2, 10), n, TRUE), check.names = FALSE
)
train <- rows(30)
for (name in c("x", "g", "b", "k")) train[sample(30, 2), name] <- NA
new <- train[complete.cases(train), ][1:5, ]
new$x[1:2] <- c(9, NA)
new$z[3] <- 12

formulas <- c(
  "x * g * h", "0 + g:h", "0 + x:g + h", "0 + b", "g/(x + z)", "(g + h)/x", "x %in% (g + h)", "(x + g + b)^2 - x:b",
  "x - (x - z)", "1 * x", "x > 1", "!b", "g == 'a'", "(x > 1):g", "`my x` * g", "log(`my x` + 1)", "I(x**2) + I(-x^2)",
  "I(x + 1L)", "I(x * 1e5) + I(x * 0.0001) + I(.5 * x)", "I(h == \"u\\u0020v\")", "I(k %% 2) + I(k %/% 2)",
  "I(b | x > 1)", "xor(b, x > 1)", "I(!g %in% 'a')", "I(g %in% c('a', NA))", "I(x %in% NA)", "I(m == '10')",
  "I(ordered(m) > 2)", "round(z, 1) + round(x, 2)", "log(z, base = 3)", "pmin(x, z, na.rm = TRUE)", "qlogis(z/20)",
  "ifelse(x > 3, 'hi', ifelse(x > 1, 'mid', 'lo'))", "ifelse(x > 2, NA_real_, x)", "is.na(x)", "as.logical(k)",
  "as.character(m)", "nchar(h) + tolower(g)", "as.numeric(as.character(factor(m)))", "factor(k, levels = 4:0)",
  "factor(g, exclude = NULL)", "addNA(g)", "ordered(m)",
  "interaction(g, h)", "interaction(g, h, sep = '_', lex.order = TRUE)",
  "I(factor(g):factor(h))", "C(factor(g), helmert)", "C(factor(g), contr.treatment(3, base = 2))",
  "C(factor(g), contr.SAS)", "C(factor(g), c(-1, 0, 1))", "cut(z * 1000, c(0, 2500, 5000, 1e5))",
  "cut(k, c(0, 1, 4), include.lowest = T, right = F)", "cbind(a = x, z, log(z))", "scale(x, center = FALSE)",
  "poly(z, 3)", "poly(z, degree = 2, raw = TRUE):g", "ns(z, 3)", "ns(k, 4)", "ns(z, 3, Boundary.knots = c(2, 7))",
  "bs(z, df = 6, intercept = TRUE)", "bs(k, df = 6)", "bs(z, knots = c(3, 3, 3))", ". - x"
)
# R computes these afresh on new rows, so only the training rows are stored.
unfrozen <- c(
  "I(x/var(x, na.rm = TRUE))", "I(z/sum(z))", "I(z/IQR(z))", "I(z/max(z, k, na.rm = TRUE))", "cut(z, 3)",
  "cut(z, quantile(z), include.lowest = TRUE)", "as.numeric(factor(m))", "factor(g, exclude = 'a')",
  "relevel(factor(m), ref = 2)", "relevel(factor(k), ref = '2')", "factor(m, labels = 'L')"
)
mixed <- function(matrix) I(unname(drop(matrix %*% cos(seq_len(ncol(matrix))))))
case <- function(right) {
  formula <- paste("y ~", right)
  frame <- model.frame(as.formula(formula), train, drop.unused.levels = TRUE)
  matrix <- model.matrix(terms(frame), frame)
  result <- list(formula = formula, names = I(colnames(matrix)), train = mixed(matrix))
  if (right %in% unfrozen) return(result)
  c(result, list(predicted = I(unname(predict(lm(as.formula(formula), train), new, rankdeficient = "NA")))))
}
update_case <- function(old, new) {
  list(old = old, new = new, text = deparse1(update(as.formula(old), as.formula(new))))
}
updates <- Map(update_case, USE.NAMES = FALSE,
  c("y ~ x + g", "y ~ x * g", "y ~ x - 1", "y ~ x - 1", "y ~ x + offset(z)", "y ~ x + g + h", "y + z ~ x", "y ~ x"),
  c(". ~ . + x:g", "~ . - x:g", ". ~ . + g", ". ~ . + 1", "log(.) ~ . * g", "~ .^2", "sqrt(.) ~ .", ". ~ g + .")
)
jsonlite::write_json(
  list(train = train, new = new, cases = lapply(c(formulas, unfrozen), case), updates = updates),
  "tests/reference/formula.json", auto_unbox = TRUE, digits = 10, na = "null", dataframe = "columns", rownames = FALSE
)
