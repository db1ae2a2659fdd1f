# caret's confusion matrices and near-zero variance, and pROC's curves and tests.
# Usage, from the project's root: Rscript tests/reference/prediction.R
suppressMessages({library(caret); library(pROC)})
set.seed(1)
confusion <- function(counts, levels) {
  k <- length(levels)
  tally <- as.table(matrix(as.integer(counts), k, dimnames = list(Prediction = levels, Reference = levels)))
  result <- confusionMatrix(tally, positive = if (k == 2) levels[2], mode = "everything")
  list(counts = unclass(tally), levels = levels, overall = unname(result$overall),
       by_class = unname(result$byClass), text = capture.output(print(result)))
}
two <- list(c(839, 25, 73, 93), c(50, 0, 7, 0), c(50, 0, 0, 0), c(0, 3, 4, 0), c(0, 0, 4, 9), c(9, 4, 0, 0),
            c(0, 5, 0, 8), c(500000, 100000, 3, 200000), c(10, 4, 4, 10), c(10, 4, 5, 10), c(9000, 1, 2, 0))
matrices <- c(
  lapply(two, confusion, c("No", "Yes")),
  lapply(1:10, function(i) confusion(rpois(4, 10^runif(4, 0, 3)), c("0", "1"))),
  list(confusion(c(5, 2, 1, 9), c("stayed with the firm", "left")),
       confusion(c(5, 2, 1, 9), c("ninechars", "b")),
       confusion(c(50, 3, 1, 7, 20, 4, 0, 9, 33), c("Low", "Medium", "High")),
       confusion(c(500, 3, 0, 7, 2, 0, 1, 9, 0), c("a", "b", "c")),
       confusion(c(5, 0, 1, 0, 2, 3, 0, 0, 0), c("a", "b", "c")),
       confusion(diag(12) * 30 + rpois(144, 2), paste0("level", 1:12))))

curves <- lapply(list(c(12, 0), c(60, 1), c(150, 0), c(80, 4)), function(setting) {
  y <- rep(0:1, length.out = setting[1] + 1)[sample(setting[1])] * rbinom(setting[1], 1, 0.8)
  a <- round(y + rnorm(length(y)), setting[2])
  b <- round(a / 2 - y + rnorm(length(y)), setting[2])
  first <- roc(y, a, direction = "<", quiet = TRUE)
  second <- roc(y, b, direction = "<", quiet = TRUE)
  test <- roc.test(first, second, method = "delong")
  points <- coords(first)
  list(y = y, a = a, b = b, auc = c(first$auc, second$auc), interval = ci.auc(first, conf.level = 0.9)[-2],
       threshold = head(points$threshold[-1], -1), sensitivity = points$sensitivity,
       specificity = points$specificity, test = unname(c(test$statistic, test$p.value)),
       test_text = capture.output(print(test)),
       best = lapply(c(0.5, 1, 3), function(cost)
         I(coords(first, "best", best.weights = c(cost, mean(y)))$threshold)))
})

columns <- data.frame(
  at_cut = rep(1:2, c(95, 5)), past_cut = rep(1:2, c(96, 4)), empty = NA, single = c(1, rep(NA, 99)),
  few = c(rep(1, 91), 2:10), many = c(rep(1, 90), 2:11), constant = "a", text = rep(c("a", "b"), c(98, 2)),
  gappy = c(rep(1, 40), 2, 3, 4, 5, 6, rep(NA, 55)), flag = rep(c(TRUE, FALSE), c(99, 1)), noise = round(rnorm(100), 1))
variance <- list(data = as.list(columns), metrics = as.list(nearZeroVar(columns, saveMetrics = TRUE)))

json <- function(x) jsonlite::toJSON(x, auto_unbox = TRUE, digits = NA, na = "null")
rows <- function(items) paste0("[\n", paste(vapply(items, json, ""), collapse = ",\n"), "\n]")
writeLines(paste0('{"confusion": ', rows(matrices), ',\n"roc": ', rows(curves), ',\n"variance": ', json(variance), "}"),
           "tests/reference/prediction.json")
