"""The calls that calls.py times: their data, their inputs, and for each its name, its code and its peers."""

import importlib
import io

import numpy as np
import pandas as pd
from harness import in_python, in_r

import glmkit as gk

NUMBERS = "x1 + x2 + x3 + x4 + x5 + x6"
RIGHT = f"{NUMBERS} + g + h"
MIXED = f"y ~ {RIGHT}"
CLAIMS = (
    "ClaimNb ~ Area + factor(VehPower) + cut(VehAge, c(-1, 0, 10, Inf)) + ns(DrivAge, 5) + BonusMalus"
    " + VehBrand + VehGas + log(Density) + Region + offset(log(Exposure))"
)


def make_data(rows, seed):
    random = np.random.default_rng(seed)

    def factor(codes):
        return pd.Categorical.from_codes(codes, [f"L{level:04}" for level in range(codes.max() + 1)])

    def events(link):
        return (random.logistic(size=rows) < link).astype(int)

    x, g, h = random.normal(size=(rows, 6)), random.integers(5, size=rows), random.integers(3, size=rows)
    link = x @ [0.6, -0.4, 0.3, 0.15, 0, 0] + 0.15 * g - 0.2 * h
    mean = np.exp(0.5 + link / 2)
    d = pd.DataFrame(x, columns=NUMBERS.split(" + ")).assign(
        g=factor(g),
        h=factor(h),
        many=factor(random.permutation(rows) % 2000),
        y=events(link),
        rare=events(link - 6),
        visits=random.poisson(mean),
        spread=random.negative_binomial(2, 2 / (2 + mean)),
        amount=random.gamma(4, mean / 4),
        wins=random.binomial(10, 1 / (1 + np.exp(-link))),
        grade=factor(np.digitize(link + random.logistic(size=rows), [-0.6, 0.8])).as_ordered(),
        w=random.integers(1, 4, size=rows),
        site=random.integers(100, size=rows),
        gappy=np.where(random.random(rows) < 0.1, np.nan, x[:, 0]),
        score=link,
        guess=(link > 0).astype(int),
    )
    site = random.normal(0, 0.5, 100)[d.site]
    d = d.assign(
        level=link + site + random.normal(size=rows),
        event=events(link + site),
        zeros=d.spread * events(1 - x[:, 1]),
        share=random.beta(5 / (1 + np.exp(-link / 2)), 3),
        person=np.arange(rows) // 5,
    )
    return d.assign(g_text=d.g.astype(str), h_text=d.h.astype(str)).copy()


def drawn(plot):
    import matplotlib.pyplot as plt

    plot.figure.savefig(io.BytesIO(), format="png")
    plt.close("all")


def through_csv(frame):
    import polars as pl

    return pd.read_csv(io.StringIO(pl.from_pandas(frame[["y", *RIGHT.split(" + ")]]).write_csv()))


def saved(fit, path):
    fit.save(path)
    return path


def statsmodels_fit(frame):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    return smf.glm(MIXED, frame, family=sm.families.Binomial()).fit()


NAMES = {"gk": gk, "np": np, "pd": pd, "MIXED": MIXED, "module": importlib.import_module} | {
    function.__name__: function for function in (drawn, through_csv, saved, statsmodels_fit)
}
KEPT = {
    "numbers": repr(NUMBERS.split(" + ")),
    "one_row": "d.iloc[:1]",
    "by_response": "d.sort_values(['y', 'g', 'x1'])",
    "from_csv": "through_csv(d)",
    "polars_frame": "module('polars').from_pandas(d[['y', *numbers]])",
    "arrow_table": "module('pyarrow').table(d[['y', *numbers]])",
    "model_file": "saved(fit, folder + '/kept.json')",
    "estimators": "module('glmkit.sklearn')",
    "linear_model": "module('sklearn.linear_model')",
    "sk_metrics": "module('sklearn.metrics')",
    "selection": "module('sklearn.model_selection')",
    "inspection": "module('sklearn.inspection')",
    "Newton": "module('functools').partial(linear_model.LogisticRegression, C=np.inf, solver='newton-cholesky')",
    "features": "pd.get_dummies(d[[*numbers, 'g', 'h']], drop_first=True, dtype=float)",
    "sk_fit": "Newton().fit(features, d.y)",
    "sk_numbers": "Newton().fit(d[numbers], d.y)",
}
FRESH = {
    "fit": "gk.glm(MIXED, d, 'binomial')",
    "smaller": "gk.glm('y ~ x1 + x2 + g', d, 'binomial')",
    "linear": f"gk.lm('amount ~ {RIGHT}', d)",
    "softmax": f"gk.multinomial('grade ~ {RIGHT}', d)",
    "ranked": f"gk.ordinal('grade ~ {RIGHT}', d)",
    "classifier": "estimators.GLMClassifier().fit(d[numbers], d.y)",
    "counts": f"gk.glm('visits ~ {RIGHT}', d, 'poisson')",
    "inflated": f"gk.zero_inflated('zeros ~ {RIGHT} | x2', d, 'negative_binomial')",
    "random": f"gk.lmer('level ~ {RIGHT} + (1 | site)', d)",
    "generalised": f"gk.glmer('event ~ {RIGHT} + (1 | site)', d, 'binomial')",
    "survey": "gk.glm(MIXED, d, 'binomial', sampling_weights='w', cluster='site')",
    "scores": "fit.evaluate()",
    "curve": "gk.roc(d.y, d.score)",
    "other_curve": "gk.roc(d.y, d.x1)",
}
# Results that are slow to make and only drawn or printed here.
KEPT |= {
    "report": "fit.summary()",
    "gaps": "d[['y', 'gappy', 'x2', 'x3', 'g']].assign(g=d.g.mask(d.x6 > 1.5))",
    "imputed": "gk.impute(gaps, 5, seed=1)",
    "imputed_fits": "[gk.glm('y ~ gappy + x2 + g', own, 'binomial') for own in imputed]",
    "separated": "d.assign(y=d.y.mask(d.site % 10 == 5, 0))",
    "lasso": f"gk.elastic_net('amount ~ {RIGHT}', d, seed=1)",
    "validation": "gk.cross_validate(smaller, folds=3, seed=1)",
}

R_FIT = in_r("glm", "glm(f, binomial, d)")
# R's glm() has already done the work of these verbs, so each side's time includes its fit.
WITH_FIT = "fit + "


def fitting(name, formula, family="'binomial'", r_family="binomial()", more="", r_more="", data="d"):
    """A fit and its standard errors, which fastglm also computes."""
    code = f"gk.glm({formula!r}, {data}, {family}{more}).bse"
    return f"glm, {name}", code, in_r("fastglm", f"fast_glm({formula!r}, {data}, {r_family}{r_more})")


def with_fit(name, verb, r_code):
    return WITH_FIT + name, f"repr({FRESH['fit']}{verb})", in_r("R", r_code)


def from_frame(name, frame, columns="[numbers]"):
    peer = in_python("scikit-learn", f"Newton().fit({frame}{columns}, {frame}['y'])")
    return f"glm, {name}", f"gk.glm('y ~ {NUMBERS}', {frame}, 'binomial').bse", peer


def sandwich(name, argument, r_code):
    return (
        f"{WITH_FIT}sandwich, {name}",
        f"gk.glm(MIXED, d, 'binomial', {argument}).bse",
        in_r("sandwich", r_code),
    )


CLAIMS_CALL = fitting("motor claims", CLAIMS, "'poisson'", "poisson()")
FEWEST_ROWS = {"glm, 2,000 levels": 40_000}
# These take from several seconds to a minute on a million rows.
MOST_ROWS = dict.fromkeys(
    ["validate", "bootstrap", "Tweedie, power estimated", "count prediction interval"], 100_000
)

# fmt: off
CALLS = [
    # Fits
    (*from_frame("numeric columns", "d"), fitting("", f"y ~ {NUMBERS}")[-1]),
    fitting("with factors", MIXED),
    fitting("text columns", f"y ~ {NUMBERS} + g_text + h_text"),
    from_frame("Polars frame", "polars_frame"),
    from_frame("Arrow table", "arrow_table", ".select(numbers)"),
    ("glm, frame read from CSV", "gk.glm(MIXED, from_csv, 'binomial').bse", in_python("scikit-learn",
        "Newton().fit(pd.get_dummies(from_csv.drop(columns='y'), drop_first=True), from_csv.y)")),
    fitting("missing values", MIXED.replace("x1", "gappy")),
    ("glm, mean imputation", f"gk.glm({MIXED.replace('x1', 'gappy')!r}, d, 'binomial', impute='mean').bse",
        in_r("fastglm", "fast_glm(mixed, transform(d, x1 = replace(gappy, is.na(gappy), mean(gappy, na.rm = TRUE))))")),
    ("glm, regression imputation", f"gk.glm({MIXED.replace('x1', 'gappy')!r}, d, 'binomial', impute='regression').bse"),
    fitting("weights", MIXED, more=", weights='w'", r_more=", d$w"),
    fitting("frequency weights", MIXED, more=", freq_weights='w'", r_more=", d$w"),
    fitting("splines", "y ~ ns(x1, 5) + bs(x2, df = 5) + poly(x3, 3)"),
    fitting("factor by factor", "y ~ x1 + g * h"),
    fitting("factor by numeric", "y ~ g * (x1 + x2)"),
    ("glm, 2,000 levels", "gk.glm('visits ~ x1 + x2 + many', d, 'poisson').bse", in_r("fixest, levels absorbed",
        "fixest::fepois(visits ~ x1 + x2 | many, d, vcov = 'iid', nthreads = 0)")),
    fitting("sorted rows", MIXED, data="by_response"),
    fitting("rare events", f"rare ~ {NUMBERS}"),
    fitting("probit", MIXED, "'binomial', link='probit'", "binomial('probit')"),
    fitting("cloglog", MIXED, "'binomial', link='cloglog'", "binomial('cloglog')"),
    fitting("cbind response", f"cbind(wins, 10 - wins) ~ {RIGHT}"),
    fitting("Poisson with an offset", f"visits ~ {RIGHT} + offset(log(w))", "'poisson'", "poisson()"),
    fitting("gamma, log link", f"amount ~ {RIGHT}", "'gamma', link='log'", "Gamma('log')"),
    ("glm, Tweedie", f"gk.glm('spread ~ {NUMBERS}', d, gk.families.Tweedie(1.5)).bse", in_python("scikit-learn",
        "linear_model.TweedieRegressor(power=1.5, alpha=0, solver='newton-cholesky').fit(d[numbers], d.spread)")),
    ("model_matrix", "gk.model_matrix(MIXED, d)", in_r("R", "model.matrix(f, d)")),
    ("update", "fit.update('. ~ . + x1:x2')", in_r("R", "update(fit, . ~ . + x1:x2)")),
    # Reading a fit
    with_fit("print", "", "print(fit)"),
    with_fit("summary, printed", ".summary()", "print(summary(fit))"),
    with_fit("aic", ".aic", "AIC(fit)"),
    with_fit("fittedvalues", ".fittedvalues.size", "fitted(fit)"),
    with_fit("residuals", ".residuals().size", "residuals(fit)"),
    with_fit("glance", ".glance().size", "broom::glance(fit)"),
    sandwich("HC0", "cov_type='HC0'", "sandwich::sandwich(fit)"),
    sandwich("HC3", "cov_type='HC3'", "sandwich::vcovHC(fit)"),
    sandwich("clustered", "cluster='site'", "sandwich::vcovCL(fit, d$site)"),
    ("summary alone, printed", "repr(fit.summary())"),
    ("summary exports", "report._repr_html_(), report.to_html(), report.to_markdown(), report.to_latex()"),
    ("residuals, quantile", "fit.residuals('quantile', seed=1)"),
    ("tidy", "fit.tidy()", in_r("broom", "broom::tidy(fit)")),
    ("augment", "fit.augment()", in_r("broom", "broom::augment(fit)")),
    ("predict", "fit.predict(d)", in_r("R", "predict(fit, d, type = 'response')")),
    ("predict, one row", "fit.predict(one_row)", in_r("R", "predict(fit, one_row, type = 'response')")),
    ("predict, se_fit", "fit.predict(d, se_fit=True)", in_r("R", "predict(fit, d, type = 'response', se.fit = TRUE)")),
    ("predict, terms", "fit.predict(d, type='terms')", in_r("R", "predict(fit, d, type = 'terms')")),
    ("predict, class", "fit.predict(d, type='class')", in_r("R", "as.integer(predict(fit, d) > 0)")),
    ("save", "fit.save(folder + '/fit.json')"),
    ("load", "gk.load(model_file)"),
    ("to_statsmodels", "fit.to_statsmodels()", in_python("statsmodels, fitting", "statsmodels_fit(d)")),
    # Comparing models
    ("anova", "repr(fit.anova())", in_r("R", "print(anova(fit))")),
    ("anova, type 2", "fit.anova(type=2)", in_r("car", "car::Anova(fit)")),
    ("anova, type 3", "fit.anova(type=3)", in_r("car", "car::Anova(fit, type = 3)")),
    ("anova of two fits", "gk.anova(smaller, fit)", in_r("R", "anova(smaller, fit)")),
    ("drop1", "fit.drop1()", in_r("R", "drop1(fit, test = 'Chisq')")),
    ("add1", "smaller.add1('~ . + x3 + x4 + h')", in_r("R", "add1(smaller, ~ . + x3 + x4 + h, test = 'Chisq')")),
    ("step", "fit.step()", in_r("R", "step(fit, trace = 0)")),
    ("wald_test", "fit.wald_test('g')", in_r("car", "car::linearHypothesis(fit, paste0('gL000', 1:4))")),
    ("confint", "fit.confint()", in_r("R", "confint(fit)")),
    ("confint, Wald", "fit.confint(method='wald')", in_r("R", "confint.default(fit)")),
    ("compare", "repr(gk.compare(smaller, fit))"),
    # Diagnostics and effects
    ("influence", "fit.influence()", in_r("R",
        "{i <- influence(fit, do.coef = FALSE); list(cooks.distance(fit, i), rstandard(fit, i), rstudent(fit, i))}")),
    ("vif", "fit.vif()", in_r("car", "car::vif(fit)")),
    ("check", "repr(fit.check())"),
    ("marginal_effects", "fit.marginal_effects()", in_r("marginaleffects", "marginaleffects::avg_slopes(fit)")),
    ("marginal_means", "fit.marginal_means('g')",
        in_r("marginaleffects", "marginaleffects::avg_predictions(fit, variables = 'g')")),
    ("marginal_means, balanced", "fit.marginal_means('g', population='balanced')",
        in_r("emmeans", "summary(emmeans::emmeans(fit, 'g', type = 'response'))")),
    ("marginal_effects, by", "fit.marginal_effects('h', by='g')",
        in_r("marginaleffects", "marginaleffects::avg_comparisons(fit, variables = 'h', by = 'g')")),
    ("estimate", "fit.estimate('-x1 / x2')", in_r("car", "car::deltaMethod(fit, '-x1 / x2')")),
    ("dose_response", "fit.dose_response('x1', 0)", in_r("emmeans",
        "confint(emmeans::contrast(emmeans::emmeans(fit, 'x1', at = list(x1 = -4:4 / 2)), 'trt.vs.ctrl', ref = 5))")),
    ("pairwise, Dunnett", "fit.pairwise('g', reference='L0000')", in_r("emmeans",
        "summary(emmeans::contrast(emmeans::emmeans(fit, 'g'), 'trt.vs.ctrl'), infer = TRUE, adjust = 'mvt')")),
    ("compare, crude", "repr(gk.compare(fit, crude=True, counts=True, exponentiate=True))"),
    ("pairwise", "fit.pairwise('g')", in_r("emmeans", "summary(pairs(emmeans::emmeans(fit, 'g')))")),
    ("importance", "fit.importance()", in_r("caret", "caret::varImp(fit)")),
    ("importance, deviance", "fit.importance('deviance')", in_r("R", "drop1(fit)")),
    ("importance, permutation", "fit.importance('permutation', repeats=3, seed=1)", in_python("scikit-learn",
        "inspection.permutation_importance(sk_fit, features, d.y, scoring='neg_log_loss', n_repeats=3)")),
    # Prediction work
    ("screen", "repr(gk.screen(d))",
        in_r("caret", "list(caret::nearZeroVar(d), cor(Filter(is.numeric, d), use = 'pairwise'))")),
    ("split", "gk.split(d, strata='y', seed=1)",
        in_python("scikit-learn", "selection.train_test_split(d, train_size=0.7, stratify=d.y)")),
    ("confusion_matrix", "gk.confusion_matrix(d.y, d.guess).metrics",
        in_python("scikit-learn", "sk_metrics.confusion_matrix(d.y, d.guess)")),
    ("roc", "gk.roc(d.y, d.score).auc", in_python("scikit-learn", "sk_metrics.roc_auc_score(d.y, d.score)")),
    ("roc, curve", "gk.roc(d.y, d.score).curve", in_python("scikit-learn", "sk_metrics.roc_curve(d.y, d.score)")),
    ("roc, auc_interval", "curve.auc_interval()", in_r("pROC", "pROC::ci.auc(curve)")),
    ("roc, test", "curve.test(other_curve)", in_r("pROC", "pROC::roc.test(curve, other_curve)")),
    ("roc, best_threshold", "curve.best_threshold()", in_r("pROC", "pROC::coords(curve, 'best')")),
    ("evaluate", "repr(fit.evaluate(d))", in_python("scikit-learn",
        "(p := sk_fit.predict_proba(features)[:, 1], sk_metrics.confusion_matrix(d.y, p > 0.5),"
        " sk_metrics.roc_auc_score(d.y, p), sk_metrics.log_loss(d.y, p), sk_metrics.brier_score_loss(d.y, p))")),
    ("cross_validate", "repr(gk.cross_validate(fit, seed=1))", in_python("scikit-learn",
        "selection.cross_validate(Newton(), features, d.y, cv=10, scoring=['accuracy', 'roc_auc', 'neg_log_loss'])")),
    # Plots, drawn to a PNG
    ("plot, diagnostics", "drawn(fit.plot())", in_r("R", "drawn(plot(fit), 2)")),
    ("plot, coefficients", "drawn(fit.plot_coefficients())"),
    ("plot, marginal_means", "drawn(fit.marginal_means('x1').plot())"),
    ("plot, importance", "drawn(fit.importance().plot())"),
    ("plot, screen", "drawn(gk.screen(d).plot())"),
    ("plot, predictors", "drawn(gk.plot_predictors('y ~ x1 + x2 + x3 + x4', d))",
        in_r("caret", "drawn(caret::featurePlot(x[, 1:4], factor(d$y), 'box'))")),
    ("plot, partial residuals", "drawn(smaller.plot_partial_residuals())", in_r("car", "drawn(car::crPlots(smaller))")),
    ("plot, effects", "drawn(smaller.plot_effects())"),
    ("plot, random effects", "drawn(random.plot_random_effects())",
        in_r("lme4", "drawn(lattice::dotplot(lme4::ranef(random))$site)")),
    ("plot, calibration", "drawn(scores.calibration().plot())", in_r("rms", "drawn(rms::val.prob(fitted(fit), d$y))")),
    ("plot, roc", "drawn(curve.plot())", in_r("pROC", "drawn(pROC::plot.roc(curve))")),
    ("plot, evaluate", "drawn(fit.evaluate().plot())"),
    ("plot, cross_validate", "drawn(validation.plot())"),
    ("plot, elastic_net", "drawn(lasso.plot())"),
    # The other models
    ("lm, with summary", f"repr({FRESH['linear']}.summary())", in_r("R", f"print(summary(lm(amount ~ {RIGHT}, d)))")),
    ("lm, drop1", "linear.drop1()", in_r("R", "drop1(linear, test = 'F')")),
    ("lm, prediction interval", "linear.predict(d, interval='prediction')",
        in_r("R", "predict(linear, d, interval = 'prediction')")),
    ("negative binomial", f"gk.glm('spread ~ {RIGHT}', d, 'negative_binomial').bse",
        in_r("MASS", f"MASS::glm.nb(spread ~ {RIGHT}, d)")),
    ("Firth", "gk.glm(MIXED, d, 'binomial', method='firth').bse",
        in_r("logistf", "logistf::logistf(f, d, pl = FALSE)")),
    ("multinomial", f"{FRESH['softmax']}.bse", in_python("scikit-learn", "Newton().fit(features, d.grade)")),
    ("multinomial, predict", "softmax.predict(d)"),
    ("multinomial, drop1", "softmax.drop1()"),
    ("ordinal", f"{FRESH['ranked']}.bse", in_r("MASS", f"MASS::polr(grade ~ {RIGHT}, d, Hess = TRUE)")),
    ("ordinal, evaluate", "repr(ranked.evaluate())"),
    ("ordinal, marginal_effects", "ranked.marginal_effects('x1')"),
    ("elastic_net, one penalty", "gk.elastic_net(MIXED, d, 'binomial', penalty=0.01).params",
        in_r("glmnet", "glmnet::glmnet(model.matrix(f, d)[, -1], d$y, 'binomial', lambda = 0.01)")),
    ("elastic_net, cross-validated", f"repr({KEPT['lasso']}.summary())",
        in_r("glmnet", "glmnet::cv.glmnet(model.matrix(f, d)[, -1], d$amount)")),
    ("elastic_net, gamma", f"gk.elastic_net('amount ~ {RIGHT}', d, 'gamma', link='log', seed=1).params",
        in_r("glmnet", "glmnet::cv.glmnet(model.matrix(f, d)[, -1], d$amount, family = Gamma('log'))")),
    # Hard fits
    ("confint, log-binomial at its boundary", "gk.glm(MIXED, d, 'binomial', link='log').confint()"),
    ("confint, separated levels", "gk.glm('y ~ x1 + factor(site)', separated, 'binomial').confint()"),
    # Clusters and groups
    ("survey", f"{FRESH['survey']}.bse", in_r("survey", "fit_survey()")),
    ("survey, drop1", "survey.drop1()", in_r("survey", "drop1(survey)")),
    ("survey, anova of type 2", "survey.anova(type=2)", in_r("car", "car::Anova(survey)")),
    ("CR2", f"gk.lm('amount ~ {NUMBERS}', d, cluster='site', cov_type='HC2').pvalues",
        in_r("sandwich", f"sandwich::vcovCL(lm(amount ~ {NUMBERS}, d), d$site, type = 'HC2')")),
    ("gee", "gk.gee(MIXED, d, 'binomial', cluster='person').bse",
        in_r("geepack", "geepack::geeglm(f, binomial, d, id = person, corstr = 'exchangeable')")),
    ("lmer, with summary", f"repr({FRESH['random']}.summary())", in_r("lmerTest", "print(summary(fit_random()))")),
    ("lmer, drop1", "random.drop1()", in_r("lmerTest", "drop1(random)")),
    ("lmer, ranova", "random.ranova()", in_r("lmerTest", "lmerTest::ranova(random)")),
    ("lmer, confint", "random.confint(variances=True)", in_r("lme4", "confint(random)")),
    ("lmer, predict", "random.predict(d)", in_r("lme4", "predict(random, d)")),
    ("lmer, random_effects", "random.random_effects", in_r("lme4", "lme4::ranef(random)")),
    ("glmer", f"{FRESH['generalised']}.bse", in_r("lme4", "fit_generalised()")),
    ("glmer, drop1", "generalised.drop1()", in_r("lme4", "drop1(generalised, test = 'Chisq')")),
    ("glmer, marginal_effects", "generalised.marginal_effects('x1')",
        in_r("marginaleffects", "marginaleffects::avg_slopes(generalised, variables = 'x1')")),
    ("absorbed, linear", f"gk.lm('level ~ {NUMBERS} | person + site', d).bse",
        in_r("fixest", f"fixest::feols(level ~ {NUMBERS} | person + site, d, vcov = 'iid', nthreads = 0)")),
    ("absorbed, Poisson", f"gk.glm('visits ~ {NUMBERS} | person + site', d, 'poisson').bse",
        in_r("fixest", f"fixest::fepois(visits ~ {NUMBERS} | person + site, d, vcov = 'iid', nthreads = 0)")),
    ("clogit", f"gk.clogit('{MIXED} + strata(person)', d).bse",
        in_r("survival", f"{{library(survival); clogit({MIXED} + strata(person), d)}}")),
    # Choosing among models
    ("aic_table", "repr(gk.aic_table([smaller, fit]))", in_r("MuMIn", "print(MuMIn::model.sel(smaller, fit))")),
    ("all_subsets, averaged", "fit.all_subsets().average()",
        in_r("MuMIn", "MuMIn::model.avg(MuMIn::dredge(update(fit, na.action = na.fail)))")),
    ("model_matrix of a fit", "fit.model_matrix(d)", in_r("R", "model.matrix(terms(fit), d)")),
    # More responses
    ("zero_inflated", f"{FRESH['inflated']}.bse", in_r("pscl", "fit_inflated()")),
    ("zero_inflated, predict", "inflated.predict(d)", in_r("pscl", "predict(inflated, d)")),
    ("hurdle", f"gk.hurdle('zeros ~ {RIGHT}', d).bse", in_r("pscl", f"pscl::hurdle(zeros ~ {RIGHT}, d)")),
    ("truncated Poisson", f"gk.glm('I(visits + 1) ~ {RIGHT}', d, 'truncated_poisson').bse",
        in_r("glmmTMB", f"glmmTMB::glmmTMB(I(visits + 1) ~ {RIGHT}, d, glmmTMB::truncated_poisson())")),
    ("beta", f"gk.glm('share ~ {RIGHT}', d, 'beta', precision='~ x1').bse",
        in_r("betareg", f"betareg::betareg(share ~ {RIGHT} | x1, d)")),
    ("beta-binomial", "gk.glm('cbind(wins, 10 - wins) ~ x2 + g', d, 'beta_binomial').bse",
        in_r("glmmTMB", "glmmTMB::glmmTMB(cbind(wins, 10 - wins) ~ x2 + g, d, glmmTMB::betabinomial())")),
    ("Tweedie, power estimated", "gk.glm('I(visits * share) ~ x1 + g', d, gk.families.Tweedie(None)).bse",
        in_r("glmmTMB", "glmmTMB::glmmTMB(I(visits * share) ~ x1 + g, d, glmmTMB::tweedie())")),
    ("ordinal, partial odds", f"gk.ordinal('grade ~ {NUMBERS}', d, nominal='~ h').bse",
        in_r("ordinal", f"ordinal::clm(grade ~ {NUMBERS}, nominal = ~h, data = d)")),
    ("test_proportional_odds", "ranked.test_proportional_odds()", in_r("ordinal", "ordinal::nominal_test(ranked)")),
    ("simulate", "counts.simulate(10, seed=1)", in_r("R", "simulate(counts, 10)")),
    ("rootogram", "inflated.rootogram()", in_r("pscl", "colSums(predict(inflated, type = 'prob'))")),
    ("count prediction interval", "counts.predict(d, interval='prediction')"),
    # Missing data and validation
    ("impute", "list(gk.impute(gaps, 5, seed=1))", in_r("mice", "mice::mice(gaps, 5, printFlag = FALSE)")),
    ("pool", "gk.pool(imputed_fits).tidy()", in_r("mice", "summary(mice::pool(imputed_fits))")),
    ("bootstrap", "fit.bootstrap(100, seed=1).bse",
        in_r("boot", "boot::boot(d, function(d, i) coef(fast_glm(mixed, d[i, all.vars(f)])), 100)")),
    ("validate", "fit.validate(100, seed=1)",
        in_r("rms", "rms::validate(rms::lrm(f, d, x = TRUE, y = TRUE), B = 100)")),
    ("calibration", "scores.calibration()", in_r("rms", "rms::val.prob(fitted(fit), d$y, pl = FALSE, g = 10)")),
    ("decision_curve", "scores.decision_curve()"),
    ("lift", "counts.evaluate().lift()"),
    ("GLMClassifier, fit", FRESH["classifier"], in_python("scikit-learn", "Newton().fit(d[numbers], d.y)")),
    ("GLMClassifier, predict_proba", "classifier.predict_proba(d[numbers])",
        in_python("scikit-learn", "sk_numbers.predict_proba(d[numbers])")),
    ("GLMRegressor, fit", "estimators.GLMRegressor(family='poisson').fit(d[numbers], d.visits)", in_python(
        "scikit-learn", "linear_model.PoissonRegressor(alpha=0, solver='newton-cholesky').fit(d[numbers], d.visits)")),
    ("datasets.load", "gk.datasets.load('titanic')"),
]
# fmt: on
