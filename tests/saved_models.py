"""Fits of every kind for the tests of saving, and the mutations that damage their files."""

import copy
import datetime
import hashlib
import json
import warnings

import numpy as np
import pandas as pd

import glmkit as gk

CUTOFF, KNOTS, FAVOURITES = 0.25, [-0.5, 0.5], ["a", "c"]


def squash(x):
    return x / (1 + abs(x))


class Cubic(gk.families.Family):
    name, default_link, mean_range = "cubic", "log", (0.0, np.inf)

    def variance(self, mu):
        return mu**3

    def unit_deviance(self, y, mu):
        return (y - mu) ** 2 / (y * mu**2)


class Log2(gk.families.Link):
    name, mean_range = "log2", (0.0, np.inf)

    def __call__(self, mu):
        return np.log2(mu)

    def inverse(self, eta):
        return np.exp2(eta)

    def derivative(self, eta):
        return np.log(2) * np.exp2(eta)


FUNCTIONS = {"squash": squash, "cubic": Cubic(), "log2": Log2()}


def sample(rows=120, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, rows))
    data = pd.DataFrame({"x": x, "z": z, "g": random.choice(list("abc"), rows)})
    data["h"], data["flag"] = random.choice(["é", "u v"], rows), random.random(rows) < 0.5
    data["y"] = x + random.normal(size=rows)
    data["b"] = random.random(rows) < 1 / (1 + np.exp(-x))
    data["n"] = random.negative_binomial(2, 2 / (2 + np.exp(1 + x / 2)))
    data["p"], data["w"] = np.exp(data.y / 3), random.integers(1, 4, rows)
    data["k"] = pd.cut(data.y, [-np.inf, -0.5, 0.5, np.inf])
    data["day"] = [datetime.date(2020, 1, 1 + b) for b in data.b]
    data["when"] = pd.Categorical(pd.to_datetime(data.day).dt.tz_localize("Europe/Paris"))
    data["day"] = pd.Categorical(data.day)
    data["gx"], data["gg"] = data.x.mask(random.random(rows) < 0.1), data.g.mask(random.random(rows) < 0.1)
    data["site"] = [f"site{i % 12}" for i in range(rows)]
    return data.assign(twice=2 * x, far=x + 1e3, sep=data.b | (data.g == "c"))


CONTRAST = pd.DataFrame({"ab": [1, -1, 0]}, list("abc"))
MODELS = {
    "logistic": lambda d: gk.glm("b ~ x * g + h + flag + gx", d, "binomial"),
    "lm": lambda d: gk.lm("y ~ poly(x, 3) + ns(z, 3) + scale(w) + relevel(g, 'b')", d, weights="w"),
    "bases": lambda d: gk.lm("y ~ bs(x, knots = KNOTS) + cut(z, 3) + I(w - mean(w)) + minmax(p)", d),
    "constants": lambda d: gk.lm("y ~ I(x > CUTOFF) + I(g %in% FAVOURITES) + as.numeric(factor(h))", d),
    "digits": lambda d: gk.lm("y ~ I(x + 0.12345678901234567)", d).update(". ~ . + z"),
    "dot": lambda d: gk.lm("y ~ .^2 - h", d[["y", "x", "g", "h", "w"]], freq_weights="w"),
    "contrasts": lambda d: gk.lm("y ~ g + C(h, sum) + ordered(w)", d, contrasts={"g": CONTRAST}),
    "offset": lambda d: gk.glm("n ~ x + offset(z/9)", d, "quasipoisson", offset="log(w)"),
    "cbind": lambda d: gk.glm("cbind(n, w) ~ x", d, "binomial", link="probit"),
    "aliased": lambda d: gk.glm("y ~ x + twice + g", d),
    "separated": lambda d: gk.glm("sep ~ x + g", d, "binomial"),
    "ill_conditioned": lambda d: gk.lm("y ~ far + I(far^2) + I(far^3)", d),
    "imputed": lambda d: gk.glm("b ~ gx + gg", d, "binomial", impute={"gx": "median", "gg": "level"}),
    "regressed": lambda d: gk.glm("y ~ z + gx + gg", d, impute="regression"),
    "clustered": lambda d: gk.glm("n ~ x + g", d, "poisson", cluster="site"),
    "weighted": lambda d: gk.glm("day ~ x", d, "binomial", class_weight={datetime.date(2020, 1, 2): 3}),
    "firth": lambda d: gk.glm("sep ~ x + g", d, "binomial", method="firth"),
    "theta": lambda d: gk.glm("n ~ x", d, "negative_binomial"),
    "infinite_theta": lambda d: gk.glm("w ~ x", d, "negative_binomial"),
    "fixed_theta": lambda d: gk.glm("n ~ x", d, gk.families.NegativeBinomial(2)),
    "tweedie": lambda d: gk.glm("n ~ x", d, gk.families.Tweedie(1.5), link=gk.families.Power(0.1)),
    "own": lambda d: gk.glm("p ~ squash(x) + np.tanh(z)", d, Cubic(), link=Log2()),
    "intercept": lambda d: gk.glm("when ~ 1", d, "binomial"),
    "empty": lambda d: gk.glm("y ~ 0", d),
    "step": lambda d: gk.glm("b ~ x + z + g + h", d, "binomial").step(k="bic"),
    "multinomial": lambda d: gk.multinomial("g ~ x + twice + h", d, cov_type="HC1"),
    "separated_classes": lambda d: gk.multinomial("k ~ I(y > 0.5) + z", d),
    "ordinal": lambda d: gk.ordinal("k ~ x + g", d, link="probit", weights="w"),
    "lasso": lambda d: gk.elastic_net("b ~ x + z + g", d, "binomial", seed=1, folds=3, rule="1se"),
    "ridge": lambda d: gk.elastic_net("n ~ 0 + gx + g", d, "poisson", l1_ratio=0, penalty=0.1, impute="mean"),
    "lmer": lambda d: gk.lmer("y ~ ns(x, 2) + (z | site) + (1 | g:h)", d, weights="w"),
    "uncorrelated": lambda d: gk.lmer("y ~ x + (z + flag || when)", d, reml=False),
    "glmer": lambda d: gk.glmer("b ~ x + twice + (1 | g)", d, "binomial", quadrature=7),
    "mixed_theta": lambda d: gk.glmer("n ~ gx + (1 | w) + (1 | site)", d, "negative_binomial", impute="mean"),
    "absorbed_lm": lambda d: gk.lm("y ~ x + flag | site + g^h", d, cluster="site"),
    "absorbed_glm": lambda d: gk.glm("sep ~ x + h | g + w", d, "binomial"),
    "absorbed_theta": lambda d: gk.glm("n ~ x + z | day", d, "negative_binomial"),
    "clogit": lambda d: gk.clogit("b ~ x + g + strata(site)", d),
}


def fitted(name, data):
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        return MODELS[name](data)


def calls(data, errors_of_predictions=True):
    """Everything that a loaded fit must repeat exactly."""
    with_errors = [
        lambda fit: fit.predict(data, type="link", se_fit=True),
        lambda fit: fit.predict(data, interval="confidence"),
        lambda fit: fit.predict(data, interval="prediction"),
    ]
    return [
        repr,
        lambda fit: repr(fit.summary()),
        lambda fit: fit.summary().to_html(),
        lambda fit: fit.params,
        lambda fit: fit.tidy(),
        lambda fit: fit.glance(),
        lambda fit: (fit.formula, fit.terms, repr(fit.event), repr(fit.nobs), repr(fit.family)),
        lambda fit: fit.predict(data),
        lambda fit: repr(fit.evaluate(data)),
        lambda fit: hasattr(type(fit), "bse") and repr(fit.vif()),
        *(with_errors if errors_of_predictions else []),
        lambda fit: hasattr(fit, "icc") and fit.predict(data, random=False, interval="confidence"),
        lambda fit: hasattr(fit, "icc") and fit.predict(data, random=False, interval="prediction"),
        lambda fit: hasattr(fit, "icc") and fit.variance_components,
        lambda fit: hasattr(fit, "icc") and repr((fit.icc, fit.singular, fit.random_effects)),
        lambda fit: repr(getattr(fit, "fixed_effects", None)),
        lambda fit: fit.predict(data, type="terms"),
        lambda fit: fit.predict(data, type="terms", se_fit=True),
        lambda fit: fit.predict(data, type="class"),
        lambda fit: hasattr(type(fit), "bse") and fit.cov_params(),
        lambda fit: hasattr(type(fit), "bse") and fit.confint(method="wald"),
        lambda fit: hasattr(type(fit), "bse") and repr(fit.wald_test(list(fit.terms[:1]))),
        lambda fit: hasattr(type(fit), "bse") and fit.steps.to_frame(),
        lambda fit: hasattr(type(fit), "bse") and repr(fit.steps),
        lambda fit: getattr(fit, "penalty_min", None) and fit.path,
        lambda fit: getattr(fit, "penalty_min", None) and fit.path_scores,
    ]


def outcome(call, fit):
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        try:
            return call(fit)
        except gk.GlmkitError as error:
            return type(error)


def rewrite(path, document):
    """Write a changed document with a checksum to match, as docs/saving.md defines it."""
    compact = json.dumps(document["model"], sort_keys=True, separators=(",", ":"))
    path.write_text(json.dumps(document | {"sha256": hashlib.sha256(compact.encode()).hexdigest()}))


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in list(keys)[: None if isinstance(value, dict) else 4]:
        yield value, key
        yield from _places(value[key])


NUMBERS = [0, 1, -1, 2, 3, 0.5, 1e-320, 1e308, -1e308, 2**53, 10**30, "Inf", "-Inf", "NaN"]
TEXTS = [
    "",
    "x",
    "g",
    "(",
    "y ~ .",
    "log(x)",
    "`",
    "\n",
    "\ud800",
    "poly",
    "sum",
    "matrix",
    "number",
    "factor",
]


def mutated(document, others, random):
    """A copy with a few values changed, removed, repeated, or taken from the same field of another file."""
    document = copy.deepcopy(document)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        holder, key = random.choice(list(_places(document["model"])))
        value, move = holder[key], random.random()
        if move < 0.3:
            donors = list(_places(random.choice(others)["model"]))
            donor, place = random.choice([pair for pair in donors if pair[1] == key] or donors)
            holder[key] = copy.deepcopy(donor[place])
        elif move < 0.4:
            del holder[key]
        elif move < 0.45:
            holder[key] = random.choice([None, True, [], {}, 1, "x"])
        elif isinstance(value, bool):
            holder[key] = not value
        elif isinstance(value, int | float):
            holder[key] = random.choice(NUMBERS)
        elif isinstance(value, str):
            holder[key] = random.choice(TEXTS)
        elif isinstance(value, list):
            holder[key] = random.choice([[], value[:-1], value + value[:1], value[::-1]])
    return document
