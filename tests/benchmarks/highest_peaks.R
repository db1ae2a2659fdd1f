# Fits the designs that highest_peaks.py has written to a folder.
folder <- commandArgs(TRUE)[1]
rows <- read.csv(file.path(folder, "rows.csv"), stringsAsFactors = TRUE)
rows[c("a", "b", "c")] <- lapply(rows[c("a", "b", "c")], factor)
cases <- read.csv(file.path(folder, "cases.csv"))
one <- function(i) {
  case <- cases[i, ]
  d <- droplevels(rows[rows$seed == case$seed, ])
  warned <- FALSE
  fit <- function() {
    if (case$family == "gaussian") return(lme4::lmer(as.formula(case$formula), d, REML = case$reml == "True"))
    family <- switch(case$family, binomial = binomial(case$link), poisson = poisson(), gamma = Gamma("log"),
                     negative_binomial = glmmTMB::nbinom2())
    glmmTMB::glmmTMB(as.formula(case$formula), d, family)
  }
  # glmmTMB's logLik() is NA where its Hessian is not positive definite, so the objective is read instead.
  loglik <- function(m) if (inherits(m, "glmmTMB")) -m$fit$objective else as.numeric(logLik(m))
  value <- tryCatch(withCallingHandlers(loglik(suppressMessages(fit())), warning = function(w) {
    warned <<- warned || !grepl("version|different scales", conditionMessage(w))
    invokeRestart("muffleWarning")
  }), error = function(e) NA)
  data.frame(seed = case$seed, loglik = sprintf("%.10f", value), warned = as.integer(warned))
}
write.csv(do.call(rbind, lapply(seq_len(nrow(cases)), one)), file.path(folder, "found.csv"), row.names = FALSE)
