"""Race the other models, ROC and the import against their peers, and check that the answers agree.

    python tests/benchmarks/models.py

The data have 20 numeric columns. A time is the best of up to five runs; a slow peer runs once. glmkit starts
from the frame and computes standard errors; glmnet and scikit-learn are handed a matrix and compute none.
The difference is the largest between the two answers. R is Rscript on PATH, or GLMKIT_RSCRIPT.
"""

import functools
import importlib
import subprocess
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import (
    Peer,
    PythonSession,
    RSession,
    best_time,
    duration,
    in_python,
    in_r,
    options,
    print_header,
    print_row,
    times,
)

import glmkit as gk

COLUMNS = [f"x{number}" for number in range(1, 21)]
RIGHT = " + ".join(COLUMNS)
TEN = " + ".join(COLUMNS[5:15])
REPEAT_SECONDS = 2


class Race(NamedTuple):
    name: str
    rows: int
    target: float  # the least ratio of the peer's time to glmkit's
    code: str
    answer: str
    tolerance: float
    peers: list[Peer]  # the fastest of those that agree is shown


def softmax(solver, tolerance):
    code = f"linear_model.LogisticRegression(C=np.inf, solver={solver!r}, tol={tolerance}, max_iter=1000)"
    answer = "np.c_[result.intercept_, result.coef_][1:] - np.r_[result.intercept_[0], result.coef_[0]]"
    return in_python(f"scikit-learn {solver}, tol={tolerance}", code + ".fit(x, codes)", answer)


MULTINOMIAL = f"with_errors(gk.multinomial('kind ~ {RIGHT}', d))"
SURVEY = f"with_errors(gk.glm('y ~ {RIGHT}', d, 'binomial', sampling_weights='w', strata='stratum', cluster='site'))"
DESIGN = "survey::svydesign(~site, strata = ~stratum, weights = ~w, data = d)"
SVYGLM = f"survey::svyglm(y ~ {RIGHT}, {DESIGN}, family = quasibinomial)"
# fmt: off
RACES = [
    Race("negative binomial", 100_000, 10, f"with_errors(gk.glm('visits ~ {RIGHT}', d, 'negative_binomial'))",
        "[*result.params, result.theta]", 1e-4,
        [in_r("glm.nb", f"MASS::glm.nb(visits ~ {RIGHT}, d)", "c(coef(result), result$theta)")]),
    Race("multinomial", 100_000, 10, MULTINOMIAL, "result.params", 2e-3,
        [in_r("multinom", f"nnet::multinom(kind ~ {RIGHT}, d, trace = FALSE, maxit = 1000)", "t(coef(result))")]),
    Race("multinomial, equal accuracy", 100_000, 2, MULTINOMIAL, "result.params", 1e-6,
        [softmax(solver, tolerance) for solver in ("lbfgs", "newton-cg", "newton-cholesky")
            for tolerance in (1e-6, 1e-8)]),
    Race("ordinal", 100_000, 10, f"with_errors(gk.ordinal('grade ~ {RIGHT}', d))", "result.params", 2e-3,
        [in_r("polr", f"MASS::polr(grade ~ {RIGHT}, d, Hess = TRUE)", "c(coef(result), result$zeta)")]),
    Race("zero-inflated", 100_000, 2,
        f"gk.zero_inflated('I(visits * event) ~ {RIGHT} | x1 + x2', d, 'negative_binomial')",
        "result.params", 5e-3,
        [in_r("pscl", f"pscl::zeroinfl(I(visits * event) ~ {RIGHT} | x1 + x2, d, dist = 'negbin')", "coef(result)")]),
    Race("hurdle", 100_000, 2, f"gk.hurdle('visits ~ {RIGHT}', d)", "result.params", 1e-3,
        [in_r("pscl", f"pscl::hurdle(visits ~ {RIGHT}, d)", "coef(result)")]),
    Race("beta", 20_000, 2, f"gk.glm('share ~ {RIGHT}', d, 'beta', precision='~ x1')", "result.params", 1e-3,
        [in_r("glmmTMB", f"glmmTMB::glmmTMB(share ~ {RIGHT}, d, glmmTMB::beta_family(), dispformula = ~x1)",
            "result[['fit']][['par']]")]),
    Race("Tweedie power", 10_000, 2, f"gk.glm('I(visits * share) ~ {RIGHT}', d, gk.families.Tweedie(None))",
        "result.params", 1e-3,
        [in_r("glmmTMB", f"glmmTMB::glmmTMB(I(visits * share) ~ {RIGHT}, d, glmmTMB::tweedie())",
            "glmmTMB::fixef(result)$cond")]),
    Race("partial odds", 100_000, 2, f"gk.ordinal('grade ~ {TEN}', d, nominal='~ x1')", "[result.llf]", 1e-3,
        [in_r("clm", f"ordinal::clm(grade ~ {TEN}, nominal = ~x1, data = d)", "result$logLik")]),
    # The folds are the same, but the grids of penalties need not end at the same place.
    Race("cross-validated lasso", 100_000, 2, f"gk.elastic_net('y ~ {RIGHT}', d, 'binomial', folds=d.fold)",
        "result.params", 1e-2,
        [in_r("cv.glmnet", "glmnet::cv.glmnet(x, d$y, family = 'binomial', foldid = d$fold)",
            "as.vector(coef(result, s = 'lambda.min'))")]),
    Race("Firth with intervals", 10_000, 5, f"gk.glm('y ~ {RIGHT}', d, 'binomial', method='firth').tidy(conf_int=True)",
        "result[['estimate', 'conf_low', 'conf_high']].T", 1e-4,
        [in_r("logistf", f"logistf::logistf(y ~ {RIGHT}, d)", "c(coef(result), result$ci.lower, result$ci.upper)")]),
    Race("gee, exchangeable", 100_000, 20, f"with_errors(gk.gee('y ~ {RIGHT}', d, 'binomial', cluster='person'))",
        "result.params", 1e-4,
        [in_r("geeglm", f"geepack::geeglm(y ~ {RIGHT}, binomial, d, id = person, corstr = 'exch')", "coef(result)")]),
    Race("survey", 100_000, 2, SURVEY, "result.bse", 1e-6, [in_r("svyglm", SVYGLM, "survey::SE(result)")]),
    Race("survey, Rao-Scott anova", 10_000, 2, f"{SURVEY}.anova(test='LRT')", "result.to_frame().iloc[:, -1]", 1e-3,
        [in_r("anova.svyglm", f"{{library(survey); anova({SVYGLM})}}", "sapply(result, function(own) own$p)")]),
    Race("two-way clusters", 100_000, 2, f"gk.glm('y ~ {RIGHT}', d, 'binomial', cluster='site + fold').bse",
        "result", 1e-4,
        [in_r("feglm", f"fixest::se(fixest::feglm(y ~ {RIGHT}, d, binomial, cluster = ~site + fold, "
            "ssc = fixest::ssc(cluster.df = 'conventional')))", "result")]),
    Race("CR2", 2_000, 2, f"gk.lm('visits ~ {RIGHT}', d, cluster='fold').pvalues", "result", 1e-6,
        [in_r("clubSandwich", f"clubSandwich::coef_test(lm(visits ~ {RIGHT}, d), 'CR2', cluster = d$fold)",
            "result$p_Satt")]),
    Race("lmer, slopes", 100_000, 2, f"gk.lmer('amount ~ {RIGHT} + (x1 | site)', d).pvalues", "result", 1e-3,
        [in_r("lmerTest", f"coef(summary(lmerTest::lmer(amount ~ {RIGHT} + (x1 | site), d)))", "result[, 5]")]),
    Race("lmer, crossed", 100_000, 2, f"gk.lmer('amount ~ {RIGHT} + (1 | site) + (1 | person)', d)",
        "result.params", 1e-4,
        [in_r("lme4", f"lme4::lmer(amount ~ {RIGHT} + (1 | site) + (1 | person), d)", "lme4::fixef(result)")]),
    Race("glmer", 20_000, 2, f"gk.glmer('event ~ {RIGHT} + (1 | site)', d, 'binomial', quadrature=1)",
        "result.params", 1e-3,
        [in_r("glmmTMB", f"glmmTMB::glmmTMB(event ~ {RIGHT} + (1 | site), d, binomial)",
            "glmmTMB::fixef(result)$cond")]),
    Race("absorbed, Poisson", 100_000, 2, f"gk.glm('visits ~ {RIGHT} | person + site', d, 'poisson', cluster='site')",
        "result.params", 1e-5,
        [in_r("fepois", f"fixest::fepois(visits ~ {RIGHT} | person + site, d, cluster = ~site)", "coef(result)")]),
    Race("clogit", 100_000, 2, f"gk.clogit('y ~ {RIGHT} + strata(person)', d)", "result.params", 1e-5,
        [in_r("survival", f"{{library(survival); clogit(y ~ {RIGHT} + strata(person), d)}}", "coef(result)")]),
    Race("all subsets, averaged", 1_000, 20, f"gk.glm('y ~ {TEN}', d, 'binomial').all_subsets().average()",
        "sorted(result.to_frame().estimate)", 1e-5,
        [in_r("MuMIn", f"MuMIn::model.avg(MuMIn::dredge(glm(y ~ {TEN}, binomial, d, na.action = na.fail)))",
            "sort(coef(result, full = TRUE))")]),
    Race("ROC with its interval", 1_000_000, 0.5, "(curve := gk.roc(d.y, d.x1)).auc, curve.auc_interval()",
        "result[0]", 1e-12, [in_python("roc_auc_score", "metrics.roc_auc_score(d.y, d.x1)", "result")]),
    Race("import glmkit", 0, 0, "start_python('import glmkit')", "", 0,
        [in_python("import pandas", "start_python('import pandas')")]),
    Race("import glmkit, every name", 0, 0, "start_python('from glmkit import *')", "", 0,
        [in_python("import pandas", "start_python('import pandas')")]),
]
# fmt: on
INPUTS = {
    "x": f"np.ascontiguousarray(d[{COLUMNS}])",
    "codes": "d.kind.cat.codes.to_numpy()",
    "linear_model": "module('sklearn.linear_model')",
    "metrics": "module('sklearn.metrics')",
}


def with_errors(fit):
    fit.cov_params()
    return fit


def start_python(code):
    subprocess.run([sys.executable, "-c", code], check=True)


def _group_effects(random, slope):
    rows = np.arange(len(slope))
    sites, people = (
        random.normal(0, 0.6, (2, 400))[:, rows % 400],
        random.normal(0, 0.4, len(rows))[rows // 5],
    )
    return sites[0] + sites[1] * slope / 2 + people


def make_data(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, len(COLUMNS))) + 0.6 * random.normal(size=(rows, 1))  # correlated columns
    link = x[:, :10] @ random.normal(0, 0.25, 10)
    utility = x @ random.normal(0, 0.2, (len(COLUMNS), 4)) + random.gumbel(size=(rows, 4))
    grade = np.digitize(link + random.logistic(size=rows), [-1, 0, 1])
    return pd.DataFrame(x, columns=COLUMNS).assign(
        y=(random.logistic(size=rows) < link).astype(int),
        visits=random.negative_binomial(2, 2 / (2 + np.exp(0.5 + link / 2))),
        kind=pd.Categorical.from_codes(utility.argmax(axis=1), list("abcd")),
        grade=pd.Categorical.from_codes(grade, list("abcd"), ordered=True),
        fold=random.permutation(rows) % 10 + 1,
        person=np.arange(rows) // 5,
        site=np.arange(rows) % 400,
        stratum=np.arange(rows) % 20,
        w=random.lognormal(0, 0.5, rows),
        amount=(grouped := link + _group_effects(random, x[:, 0])) + random.normal(size=rows),
        event=(random.logistic(size=rows) < grouped).astype(int),
        share=random.beta(3 * np.exp(link / 2), 3),
    )


def measure(session, code, answer):
    seconds = best_time(functools.partial(session.time, code), REPEAT_SECONDS)
    return seconds, np.ravel(session.value(answer) if answer else 0.0)


def run(race, rows, seed, with_peers):
    """Print the race's row, and return whether the answers agree."""
    frame = make_data(rows, seed)
    names = {"gk": gk, "np": np, "d": frame, "module": importlib.import_module}
    python = PythonSession(names | {"with_errors": with_errors, "start_python": start_python}, INPUTS)
    python.time(race.code)  # loads what glmkit imports on first use
    seconds, ours = measure(python, race.code, race.answer)
    start = race.name, f"{rows:,}" if rows else "", duration(seconds)
    if not with_peers:
        print_row(*start, *[""] * 6)
        return True
    results = []
    with RSession(frame) as r:
        for peer in race.peers:
            taken, theirs = measure(r if peer.language == "R" else python, peer.code, peer.answer)
            difference = np.abs(ours - theirs).max()
            results.append((not difference <= race.tolerance, taken, peer.name, difference))
    differs, taken, peer, difference = min(results)
    verdict = "answers differ" if differs else "met" if taken / seconds >= race.target else "missed"
    checks = (times(race.target), f"{difference:.0e}", verdict) if race.answer else ("", "", "")
    print_row(*start, peer, duration(taken), times(taken / seconds), *checks)
    return not differs


def main():
    args = options(__doc__, None).parse_args()
    warnings.simplefilter("ignore")
    print_header("race", "rows", "glmkit", "peer", "peer's time", "ratio", "target", "difference", "verdict")
    agreed = [
        run(race, rows, args.seed, args.peers)
        for race in RACES
        if args.only.lower() in race.name.lower()
        for rows in (args.rows if args.rows and race.rows else [race.rows])
    ]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
