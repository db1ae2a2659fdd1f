# The R side of the benchmarks. Each line of input is "time" or "value", a tab, and an expression.
# Packages: broom car caret data.table e1071 emmeans fastglm fixest glmnet logistf marginaleffects
# MASS nnet pROC sandwich clubSandwich geepack glmmTMB lmerTest MuMIn rms survey survival
# betareg boot mice ordinal pscl.
library(splines)
options(warn = -1)

read_frame <- function(path, factors) {
  frame <- data.table::fread(path, data.table = FALSE)
  for (name in strsplit(factors, " ")[[1]]) frame[[name]] <- factor(frame[[name]])
  frame
}

# fastglm's Cholesky solver, starting from the frame as glmkit does.
fast_glm <- function(formula, data, family = binomial(), weights = NULL) {
  frame <- model.frame(as.formula(formula), data)
  fastglm::fastglm(model.matrix(terms(frame), frame), model.response(frame), family = family,
                   weights = weights, offset = model.offset(frame), method = 2)
}

drawn <- function(plotting, panels = 1) {
  png(tempfile(), 700, 500)
  on.exit(dev.off())
  par(mfrow = c(panels, panels))
  if (inherits(plotting, "trellis")) print(plotting)
}

fit_survey <- function() {
  library(survey)
  design <<- svydesign(~site, weights = ~w, data = d)
  svyglm(f, design, family = quasibinomial)
}
fit_random <- function() do.call(lmerTest::lmer, list(update(f, level ~ . + (1 | site)), quote(d)), envir = globalenv())
fit_generalised <- function() lme4::glmer(update(f, event ~ . + (1 | site)), d, binomial)
fit_inflated <- function() pscl::zeroinfl(as.formula(paste(sub("y", "zeros", mixed), "| x2")), d, dist = "negbin")

# Inputs that are made on first use, off the clock.
delayedAssign("f", as.formula(mixed, globalenv()))
delayedAssign("fit", glm(f, binomial, d))
delayedAssign("smaller", glm(y ~ x1 + x2 + g, binomial, d))
delayedAssign("linear", lm(update(f, amount ~ .), d))
delayedAssign("counts", glm(update(f, visits ~ .), poisson, d))
delayedAssign("ranked", do.call(ordinal::clm, list(update(f, grade ~ .), data = quote(d))))
delayedAssign("survey", fit_survey())
delayedAssign("random", fit_random())
delayedAssign("generalised", fit_generalised())
delayedAssign("inflated", fit_inflated())
delayedAssign("gaps", transform(d[c("y", "gappy", "x2", "x3", "g")], g = replace(g, d$x6 > 1.5, NA)))
delayedAssign("imputed_fits", with(mice::mice(gaps, 5, printFlag = FALSE), glm(y ~ gappy + x2 + g, binomial)))
delayedAssign("one_row", d[1, ])
delayedAssign("by_response", d[order(d$y, d$g, d$x1), ])
delayedAssign("curve", pROC::roc(d$y, d$score, direction = "<", quiet = TRUE))
delayedAssign("other_curve", pROC::roc(d$y, d$x1, direction = "<", quiet = TRUE))
delayedAssign("x", as.matrix(d[grep("^x[0-9]+$", names(d))]))

local({
  answer <- function(kind, code) {
    sink(nullfile())
    on.exit(sink())
    call <- str2lang(code)
    mget(intersect(all.vars(call), ls(globalenv())), globalenv())
    for (package in regmatches(code, gregexpr("[[:alnum:].]+(?=::)", code, perl = TRUE))[[1]]) loadNamespace(package)
    if (kind == "value") return(eval(call, globalenv()))
    began <- Sys.time()
    assign("result", eval(call, globalenv()), globalenv())
    as.numeric(Sys.time() - began, units = "secs")
  }
  input <- file("stdin", "r")
  while (length(line <- readLines(input, 1))) {
    request <- strsplit(line, "\t")[[1]]
    reply <- tryCatch(
      c("<answer>\t", sprintf("%.17g", suppressMessages(answer(request[1], request[2])))),
      error = function(error) c("<error>\t", gsub("\\s+", " ", conditionMessage(error)))
    )
    cat("\n", reply, "\n")
    flush(stdout())
  }
})
