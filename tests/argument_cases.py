"""The calls that results/test_arguments.py makes: a value for each argument, and the idle combinations."""

import functools
import tempfile

import numpy as np
import pandas as pd

import glmkit as gk
import glmkit.sklearn


def simulated(size=96):
    rng = np.random.default_rng(4)
    x, z, g = rng.normal(size=size), rng.normal(size=size), rng.choice(list("abc"), size)
    site, visit = np.divmod(np.arange(size), 8)
    eta = 0.8 * x + 0.7 * (g == "b") + rng.normal(size=12)[site] * 1.1
    columns = {
        "normal": eta + rng.normal(size=size),
        "event": (rng.logistic(size=size) < eta).astype(int),
        "count": rng.poisson(rng.gamma(3, np.exp(eta / 2))),
        "amount": rng.gamma(4, np.exp(eta / 2) / 4),
        "grade": pd.cut(eta + rng.logistic(size=size), [-99, -0.5, 1, 99], labels=["low", "mid", "high"]),
        "w": rng.integers(1, 4, size),
        "dose": rng.uniform(1, 9, size),
        "h": rng.choice(list("uv"), size),
        "shuffled": np.concatenate([rng.permutation(8) for _ in range(12)]),
    }
    columns["share"] = rng.beta(3 * np.exp(eta / 2), 3)
    columns["zeros"] = rng.poisson(3 * np.exp(eta / 4)) * (rng.random(size) < 0.7)
    groups = {"site": site, "visit": visit, "region": site // 4, "site_w": 1 + site % 3, "units": 200}
    return pd.DataFrame({"x": np.r_[np.nan, x[1:]], "z": z, "g": g, **columns, **groups})


DATA = simulated()
FULL = DATA.dropna()
NEW = FULL.head(40)
GAPPY = DATA[["x", "z", "g", "normal"]].assign(z=DATA.z.mask(DATA.w == 1))
STRANGE = NEW.assign(g=["new", *NEW.g[1:]])
FRAME = pd.DataFrame({"Estimate": [1.23456789, 22.3456789], "Pr(>|z|)": [0.0123456, 0.5]}, ["a", "b"])


class Made(str):
    """Stands for one of the `MAKERS`' objects, which is made when a test first needs it."""


class Call:
    """A call of `gk.something`, or of a method of one of the `MAKERS`' objects."""

    def __init__(self, path, /, *args, **kwargs):
        self.path, self.args, self.kwargs = path, args, kwargs

    @property
    def function(self):
        head, *rest = self.path.split(".")
        return functools.reduce(getattr, rest, gk if head == "gk" else made(head))

    def given(self, **kwargs):
        return Call(self.path, *self.args, **self.kwargs | kwargs)

    def on(self, name):
        return Call(f"{name}.{self.path.partition('.')[2]}", *self.args, **self.kwargs)

    def __call__(self, **kwargs):
        kwargs = {name: resolved(own) for name, own in (self.kwargs | kwargs).items()}
        return self.function(*map(resolved, self.args), **kwargs)

    def __str__(self):
        shown = [own for own in (*self.args, *self.kwargs.values()) if isinstance(own, str | int | float)]
        return f"{self.path}({', '.join(map(str, shown))})"


class Value:
    """A value that needs other arguments beside it, or whose calls give an `expected` warning or error."""

    def __init__(self, value, expected=None, **beside):
        self.value, self.expected, self.beside = value, expected, beside


@functools.cache
def made(name):
    return MAKERS[name]()


def resolved(value):
    return made(value) if isinstance(value, Made) else value


def squash(values):
    return np.tanh(values)


def load_and_predict(**arguments):
    with tempfile.TemporaryDirectory() as folder:
        gk.lm("normal ~ squash(x)", DATA).save(f"{folder}/model.json")
        return gk.load(f"{folder}/model.json", **arguments).predict(NEW)


load_and_predict.__wrapped__ = gk.load

FITS = {
    "logit": Call("gk.glm", "event ~ x + g + dose", DATA, family="binomial"),
    "poisson": Call("gk.glm", "count ~ x + g + dose", DATA, family="poisson"),
    "quasi": Call("gk.glm", "count ~ x + g + dose", DATA, family="quasipoisson"),
    "theta": Call("gk.glm", "count ~ x + g + dose", DATA, family="negative_binomial"),
    "firth": Call("gk.glm", "event ~ x + g + dose", DATA, family="binomial", method="firth"),
    "robust": Call("gk.glm", "event ~ x + g + dose", DATA, family="binomial", cluster="site"),
    "absorbed": Call("gk.glm", "count ~ x + g + dose | site", DATA, family="poisson"),
    "lm": Call("gk.lm", "normal ~ x + g + dose", DATA),
    "multinomial": Call("gk.multinomial", "grade ~ x + g + dose", DATA),
    "ordinal": Call("gk.ordinal", "grade ~ x + g + dose", DATA),
    "gee": Call("gk.gee", "event ~ x + g + dose", DATA, family="binomial", cluster="site"),
    "net": Call("gk.elastic_net", "event ~ x + g + dose", DATA, family="binomial", penalty=0.01),
    "lmer": Call("gk.lmer", "normal ~ x + g + dose + (1 | site)", DATA),
    "glmer": Call("gk.glmer", "event ~ x + g + dose + (1 | site)", DATA, family="binomial"),
    "clogit": Call("gk.clogit", "event ~ x + g + dose + strata(visit)", DATA),
    "beta": Call("gk.glm", "share ~ x + g + dose", DATA, family="beta"),
    "inflated": Call("gk.zero_inflated", "zeros ~ x + g + dose | dose", DATA),
    "hurdle": Call("gk.hurdle", "zeros ~ x + g + dose | dose", DATA),
}
MAKERS = FITS | {
    "searched": Call("gk.elastic_net", "normal ~ x + g + dose", DATA, seed=1),
    "small": Call("gk.glm", "event ~ x", DATA, family="binomial"),
    "logged": Call("gk.lm", "log(amount) ~ x + g + dose", DATA),
    "nested": Call("gk.lmer", "normal ~ x + (1 | site) + (1 | g)", DATA),
    "curve": Call("gk.roc", FULL.event, FULL.x),
    "imputations": Call("gk.impute", GAPPY, m=2, seed=1),
    "screen": Call("gk.screen", FULL[["x", "z", "normal"]]),
    "validation": Call("gk.cross_validate", Made("small"), folds=3, seed=1),
    "scored": Call("logit.evaluate"),
    "calibration": Call("scored.calibration"),
    "decisions": Call("scored.decision_curve"),
    "lift": Call("scored.lift"),
    "evaluations": lambda: {"a": made("scored"), "b": made("firth").evaluate()},
    "bootstrap": Call("small.bootstrap", 50, seed=1),
    "pooled": lambda: gk.pool([made("logit").update(data=DATA.fillna({"x": own})) for own in (-1, 1)]),
    "importance": Call("logit.importance"),
    "rootogram": Call("poisson.rootogram"),
    "effects": Call("logit.marginal_effects"),
    "means": Call("logit.marginal_means", "dose"),
    "doses": Call("logit.dose_response", "dose", 5),
    "level_doses": Call("logit.dose_response", "g", "a"),
    "paper": Call("gk.compare", Made("small")),
    "subsets": Call("logit.all_subsets"),
    "pair": lambda: [made("small"), made("logit")],
    "load": lambda: load_and_predict,
    "regressor": lambda: glmkit.sklearn.GLMRegressor("normal ~ x"),
    "classifier": lambda: glmkit.sklearn.GLMClassifier("event ~ x"),
}
MAKERS |= {f"near {name}": lambda name=name: 0.95 * made(name).params for name in FITS}

AX = {"ax": "an Axes"}
LEVEL = {"level": 0.8}
RATIOS = {"exponentiate": True}
ROWS = {
    "subset": "dose > 1.5",
    "missing": Value("raise", gk.DataError),
    "impute": "mean",
    "contrasts": {"g": "sum"},
}
WEIGHTS = {"weights": "w", "freq_weights": "w"}
OFFSET = {"offset": "z / 4"}
SURVEY = {"sampling_weights": "site_w", "cov_type": "HC1", "strata": "region", "fpc": "units"}
CLUSTER = {"cluster": "site"}
BALANCED = {"class_weight": "balanced"}
MAX_ITER = {"max_iter": Value(1, gk.ConvergenceWarning)}
CLASSES = ROWS | WEIGHTS | SURVEY | CLUSTER | BALANCED | MAX_ITER
PROBIT = {"link": "probit"}
PREDICT = {
    "data": NEW,
    "type": "link",
    "se_fit": Value(True, type="link"),
    "interval": Value("confidence", type="link"),
    "level": Value(0.8, type="link", interval="confidence"),
    "threshold": Value(0.2, type="class"),
    "offset": Value("z", data=NEW),
    "unseen": Value("nan", gk.DataError, data=STRANGE),
}
CONFINT = LEVEL | RATIOS | {"method": Value("profile", method="wald"), "parm": "x"}
MEANS = LEVEL | {"population": "balanced", "per": "w"}
ESTIMATOR = {
    "formula": "x",
    "penalty": 0.05,
    "l1_ratio": Value(0.2, penalty=0.05),
    "unpenalised": Value("x", formula="x + dose", penalty=0.05),
    "seed": Value(2, penalty="cv", seed=1),
    "offset": "z / 4",
    "impute": Value("median", formula="gappy", impute="mean"),
    "contrasts": {"g": "sum"},
    "functions": Value({"own": np.sin}, formula="own(x)", functions={"own": np.tanh}),
}
FAMILIES = "Gaussian Binomial QuasiBinomial Poisson QuasiPoisson Gamma InverseGaussian Categorical"
FAMILIES += " Beta BetaBinomial TruncatedPoisson TruncatedNegativeBinomial Quasi"


def start(name):
    """A start shows in a fit that is stopped early. It must be better than the fit's own start."""
    return FITS[name], {"start": Value(Made(f"near {name}"), gk.ConvergenceWarning, max_iter=1)}


# Each base call, with another valid value for each of its arguments.
FITTING = [
    (FITS["logit"], CLASSES | OFFSET | PROBIT | {"family": "poisson", "method": "firth", "tol": 1e-14}),
    (FITS["lm"], ROWS | WEIGHTS | OFFSET | SURVEY | CLUSTER),
    (FITS["multinomial"], CLASSES),
    (FITS["ordinal"], CLASSES | OFFSET | PROBIT | {"nominal": "~ h"}),
    (FITS["beta"], ROWS | WEIGHTS | SURVEY | CLUSTER | MAX_ITER | OFFSET | PROBIT | {"precision": "~ z"}),
    *((FITS[name], ROWS | WEIGHTS | SURVEY | CLUSTER | MAX_ITER | OFFSET) for name in ("inflated", "hurdle")),
    *(
        (FITS[name].given(), {"family": Value("negative_binomial", gk.ConvergenceWarning)})
        for name in ("inflated", "hurdle")
    ),
    (FITS["gee"], ROWS | OFFSET | SURVEY | PROBIT | MAX_ITER | {"family": "poisson", "tol": 0.5}),
    (FITS["gee"], {"weights": "w", "correlation": "independence"}),
    (FITS["gee"].given(correlation="ar1", time="visit"), {"time": "shuffled"}),
    (FITS["net"], ROWS | WEIGHTS | OFFSET | BALANCED | {"sampling_weights": "w", "family": "gaussian"}),
    (FITS["net"], {"l1_ratio": 0.2, "penalty": 0.05, "unpenalised": "g"}),
    (MAKERS["searched"], CLUSTER | {"seed": 2, "folds": 3, "rule": "1se"}),
    (FITS["lmer"], ROWS | WEIGHTS | OFFSET | MAX_ITER | {"reml": False}),
    (FITS["glmer"], ROWS | WEIGHTS | OFFSET | MAX_ITER | PROBIT | {"quadrature": 5}),
    (Call("gk.glmer", "count ~ x + (1 | site)", DATA, family="poisson"), {"family": "negative_binomial"}),
    (FITS["clogit"], ROWS | OFFSET | MAX_ITER | {"freq_weights": "w", "cluster": "visit"}),
    *map(start, ("logit", "multinomial", "ordinal", "gee", "inflated", "hurdle")),
]
# The verbs that all fits share. These are tried on every kind of fit.
VERBS = [
    (Call("logit.predict"), PREDICT),
    (Call("logit.model_matrix"), {"data": NEW}),
    (Call("logit.update"), {"formula": ". ~ . - x"}),
    (Call("logit.tidy"), RATIOS | {"conf_int": True, "level": Value(0.8, conf_int=True, method="wald")}),
    (Call("logit.confint", parm="dose"), CONFINT),
    (Call("logit.augment"), {name: PREDICT[name] for name in ("data", "offset", "unseen")}),
    (Call("logit.residuals"), {"type": "working"}),
    (Call("logit.simulate", seed=1), {name: PREDICT[name] for name in ("data", "offset", "unseen")}),
    (Call("logit.simulate", seed=1), {"repeats": 2, "seed": 2}),
    (Call("logit.anova", type=1), {"type": 2, "test": "none"}),
    (Call("logit.drop1", scope="dose"), {"scope": "x", "test": "none", "k": 5}),
    (Call("logit.add1", "~ . + z"), {"test": "none", "k": 5}),
    (Call("logit.evaluate"), {"data": NEW, "threshold": 0.2, "offset": Value("z", data=NEW)}),
    (Call("logit.evaluate"), {"positive": 0}),
    (Call("logit.importance"), {"method": "permutation"}),
    (Call("logit.importance", method="permutation", seed=1), {"data": NEW, "repeats": 2, "seed": 2}),
    (Call("logit.estimate", "dose * 2"), LEVEL | RATIOS),
    (Call("logit.marginal_effects", variables="x"), LEVEL | {"variables": "g", "scale": "ratio", "by": "h"}),
    (Call("logit.marginal_effects", variables="x"), {"at": {"dose": [2, 3]}}),
    (Call("poisson.marginal_means", "g"), MEANS | {"at": {"x": 1}}),
    (Call("logit.pairwise", "g"), LEVEL | RATIOS | {"adjust": "none", "reference": "b", "by": "dose"}),
    (Call("logit.pairwise", "g"), {"at": {"g": ["a", "b"]}}),
    (Call("logit.dose_response", "dose", 5), LEVEL | {"at": {"dose": [2, 3]}}),
]
OTHERS = [
    (Call("small.bootstrap", repeats=20, seed=1), {"repeats": 10, "seed": 2}),
    (Call("small.validate", repeats=20, seed=1), {"repeats": 10, "seed": 2}),
    (Call("bootstrap.confint"), LEVEL | RATIOS),
    (Call("pooled.predict"), {"data": NEW}),
    (Call("pooled.update"), {"formula": ". ~ . - x"}),
    (Call("logit.tidy", conf_int=True), {"method": "wald"}),
    (Call("logit.residuals"), {"seed": Value(2, type="quantile", seed=1)}),
    (Call("logit.step", k=200), {"lower": "dose", "k": 0.001, "trace": True}),
    (Call("logit.step", k=0.001), {"scope": "~ . + normal"}),
    (Call("small.step", "~ . + normal"), {"direction": Value("forward", k=200)}),
    (Call("logit.all_subsets"), {"lower": "dose", "criterion": "bic"}),
    (Call("logged.marginal_means", "g"), RATIOS),
    (Call("logged.plot_effects", variables="dose"), RATIOS | {"variables": "g", "data": True, "log": "x"}),
    (Call("poisson.plot_effects", variables="g"), MEANS),
    (Call("logit.plot_coefficients"), AX | LEVEL | RATIOS | {"terms": "g", "method": "wald", "most": 1}),
    (Call("logit.plot_coefficients"), {"labels": {"x": "Ex"}}),
    (Call("logit.plot"), {"labelled": 1, "residuals": "quantile"}),
    (Call("logit.plot", residuals="quantile", seed=1), {"labelled": 1, "seed": 2}),
    (Call("logit.plot_partial_residuals"), {"terms": "x"}),
    (Call("poisson.rootogram"), {"most": 3}),
    (Call("rootogram.plot"), AX),
    (Call("lm.residuals"), {"type": "quantile"}),
    (Call("lmer.residuals"), {"type": "quantile", "seed": Value(2, type="quantile", seed=1)}),
    (Call("lmer.anova"), {"type": 1, "test": "Chisq"}),
    (Call("glmer.predict"), PREDICT | {"random": False}),
    (Call("lmer.confint", parm="dose"), CONFINT | {"variances": True}),
    (Call("lmer.plot_random_effects"), AX | LEVEL),
    (Call("nested.plot_random_effects"), {"group": "site"}),
    (Call("clogit.predict"), PREDICT),
    (Call("searched.plot_path"), AX),
    (Call("searched.plot_validation"), AX),
    (Call("curve.auc_interval"), LEVEL),
    (Call("curve.best_threshold"), {"cost_ratio": 9}),
    (Call("curve.plot"), AX | {"labels": ["Ex"]}),
    (Call("screen.plot"), AX),
    (Call("validation.plot", metrics="auc"), AX | {"metrics": "brier"}),
    (Call("importance.plot"), AX | {"most": 1}),
    (Call("effects.plot"), AX),
    (Call("means.plot"), AX | {"data": True, "log": "x"}),
    (Call("doses.plot"), AX | {"data": False, "log": "x"}),
    (Call("paper.plot"), AX),
    (Call("subsets.average"), LEVEL),
    (Call("gk.anova", Made("small"), Made("logit")), {"test": "Rao"}),
    (Call("gk.aic_table", Made("pair")), {"criterion": "bic"}),
    (Call("gk.compare", Made("logit")), LEVEL | RATIOS | {"method": "wald", "crude": True, "stars": True}),
    (Call("gk.compare", Made("logit")), {"statistic": "se", "p_values": True, "counts": True, "digits": 5}),
    (Call("gk.compare", Made("logit")), {"keep": "x", "drop": "x", "labels": {"x": "Ex"}}),
    (MAKERS["validation"], {"folds": 4, "repeats": 2, "groups": "site", "threshold": 0.2, "seed": 2}),
    (MAKERS["validation"], {"positive": 0, "metrics": "kappa"}),
    (MAKERS["calibration"], {"by": "g"}),
    (MAKERS["decisions"], {"thresholds": [0.2, 0.4]}),
    *((Call(f"{name}.plot"), AX) for name in ("calibration", "decisions", "lift")),
    (Call("gk.confusion_matrix", FULL.event, (FULL.x > 0).astype(int)), {"positive": 0}),
    (MAKERS["curve"], {"positive": 0}),
    (MAKERS["screen"], {"correlation": 0.1}),
    (Call("gk.split", DATA, seed=1), {"train": 0.5, "strata": "g", "seed": 2}),
    (Call("gk.impute", GAPPY, m=2, seed=1), {"m": 3, "columns": ["x", "z"], "iterations": 2, "seed": 2}),
    (Call("gk.impute", GAPPY, m=2, seed=1), {"formulas": {"z": "~ g"}}),
    (Call("imputations.plot"), {"columns": "z"}),
    (Call("load", functions={"squash": squash}), {"functions": {"squash": np.sin}}),
    (Call("gk.Table", FRAME), {"title": "Title", "notes": "Note", "style": "coefficients", "digits": 2}),
    (Call("gk.Table", FRAME), {"index": False, "cells": FRAME.map("{:.1f}".format)}),
    *((Call(f"gk.families.{name}"), {"link": "sqrt"}) for name in FAMILIES.split()),
    (Call("gk.families.NegativeBinomial"), {"link": "sqrt", "theta": 2}),
    (Call("gk.families.Quasi"), {"variance": "mu"}),
    (Call("gk.families.Tweedie", 1.5), {"link": "sqrt"}),
    (Call("gk.sklearn.GLMRegressor", formula="x + g"), ESTIMATOR | {"family": "poisson", "link": "log"}),
    (Call("gk.sklearn.GLMClassifier", formula="x + g"), ESTIMATOR | PROBIT | BALANCED | {"method": "firth"}),
    (Call("gk.sklearn.GLMClassifier", formula="x + g"), {"family": gk.families.Binomial("probit")}),
    (Call("regressor.fit", FULL), {"y": FULL.amount, "sample_weight": FULL.w}),
    (Call("classifier.fit", FULL), {"y": FULL.h, "sample_weight": FULL.w}),
]
# A model that glm() picks by its other arguments must honour the rest, or refuse them.
VARIANTS = [
    (FITS[name], CLASSES | OFFSET | {"link": link})
    for name, link in {"theta": "sqrt", "firth": "probit", "absorbed": "sqrt"}.items()
]
VARIANTS += map(start, ("theta", "firth", "absorbed"))
VARIANTS += [(Call("gk.lm", "normal ~ x + g | visit", DATA), ROWS | WEIGHTS | OFFSET | SURVEY | CLUSTER)]

# The arguments that cannot change a result, with the reason.
WITHOUT_EFFECT = {
    "elastic_net(link)": "Each family has one link on offer, and any other is refused.",
    "LmFit.residuals(seed)": "No residual of a linear model is random, and a seed asks only that the result repeats.",
}
# With the identity link and no weights, these values of an argument mean the same as its default.
SAME_IN_A_LINEAR_MODEL = {
    "lm.confint": "method",
    **{f"{fit}.{verb}": "type" for fit in ("lm", "lmer") for verb in ("predict", "residuals")},
    **{f"{fit}.marginal_means": "population" for fit in ("lm", "lmer")},
}

KEYED = {"x": "unread"}
# Calls that work, each with arguments that would have no effect on it. They are tried one at a time.
# A seed, a scope, a tolerance and an imputation promise something of the result. They are not listed where
# that holds anyway. Nor are an estimator's settings, since a grid search tries them in every combination.
IDLE = [
    (Call("logit.predict"), {"level": 0.8, "threshold": 0.2, "offset": "z", "unseen": "nan"}),
    (Call("logit.predict", se_fit=True), LEVEL),
    (Call("logit.predict", type="link"), {"threshold": 0.2}),
    (Call("logit.predict", NEW, type="terms"), {"offset": "z", "interval": "confidence"}),
    (Call("logit.predict", type="class"), {"se_fit": True, "level": 0.8}),
    (Call("lm.predict"), {"threshold": 0.2}),
    (Call("ordinal.predict", type="class"), {"threshold": 0.2}),
    (Call("clogit.predict"), {"level": 0.8, "threshold": 0.2}),
    (Call("glmer.predict"), {"level": 0.8, "threshold": 0.2, "unseen": "population"}),
    (Call("lmer.predict", NEW, random=False), {"unseen": "population"}),
    (Call("lmer.predict", type="terms"), {"random": False}),
    (Call("logit.augment"), {"offset": "z", "unseen": "nan"}),
    (Call("logit.simulate"), {"offset": "z", "unseen": "nan"}),
    (Call("logit.plot"), {"seed": 1}),
    (Call("multinomial.plot"), {"labelled": 1, "seed": 1, "residuals": "quantile"}),
    (Call("logit.plot_partial_residuals"), {"terms": {"x": "unread"}}),
    (Call("logit.evaluate"), {"offset": "z"}),
    (Call("lm.evaluate"), {"threshold": 0.2, "positive": 1}),
    (Call("gk.compare", Made("evaluations")), LEVEL | RATIOS | {"digits": 2, "keep": "auc"}),
    (Call("logit.tidy"), {"level": 0.8, "method": "wald"}),
    (Call("logit.importance"), {"data": NEW, "repeats": 2, "seed": 1}),
    (Call("logit.pairwise", "g"), {"adjust": ""}),
    (Call("logit.marginal_means", "g"), RATIOS),
    (Call("level_doses.plot"), {"data": False}),
    (Call("validation.plot"), {"metrics": []}),
    (Call("gk.compare", Made("net")), {"level": 0.8, "method": "wald", "stars": True, "p_values": True}),
    (Call("gk.cross_validate", Made("small"), folds="region"), {"repeats": 2, "groups": "site"}),
    (Call("gk.cross_validate", Made("lm"), folds=3), {"threshold": 0.2, "positive": 1}),
    (Call("gk.Table", FRAME, cells=FRAME.astype(str)), {"digits": 2, "style": "anova"}),
    (FITS["net"], {"folds": 3, "rule": "1se"}),
    (FITS["poisson"], BALANCED),
    (FITS["logit"], {"class_weight": {0: 1, 1: 2, 7: 3}, "start": {"z": 1}}),
    (FITS["logit"], {"contrasts": {"h": "sum"}}),
    (FITS["logit"], {"contrasts": {"x": "sum"}}),
    (FITS["logit"].given(cov_type="HC1"), {"fpc": "units"}),
    (FITS["logit"].given(link="cloglog"), {"family": gk.families.Binomial("probit")}),
    (Call("lm.update"), {"family": "poisson", "tol": 0.5, "nonsense": 1}),
    # Only the keys of these dicts would be read.
    (Call("logit.confint"), {"parm": KEYED}),
    (Call("logit.wald_test", what="x"), {"what": {"x": 1}}),
    (Call("logit.drop1"), {"scope": KEYED}),
    (Call("logit.step"), {"lower": KEYED}),
    (Call("logit.all_subsets"), {"lower": KEYED}),
    (Call("logit.marginal_means", by="x"), {"by": {"x": [0, 1]}}),
    (Call("logit.marginal_effects"), {"by": {"g": ["a"]}}),
    (Call("logit.pairwise", "g"), {"by": {"x": [0, 1]}}),
    (Call("logit.pairwise", factor="g"), {"factor": {"g": ["a", "b"]}}),
    (Call("logit.dose_response", variable="x", reference=0), {"variable": {"x": [0, 1]}}),
    (Call("logit.plot_effects", variables="x"), {"variables": {"x": [0, 1]}}),
    (Call("logit.plot_coefficients"), {"terms": KEYED}),
    (Call("gk.compare", Made("logit")), {"keep": KEYED, "drop": KEYED}),
    (Call("validation.plot", metrics="auc"), {"metrics": {"auc": "unread"}}),
    (Call("curve.plot"), {"labels": KEYED}),
    (Call("gk.Table", FRAME), {"title": KEYED, "notes": KEYED}),
]
