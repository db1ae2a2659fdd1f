"""What users of R and statsmodels type first, each with glmkit's own spelling. These point, and are no aliases."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from glmkit.errors import GlmkitError, respelling

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Absent(GlmkitError, AttributeError):
    """A name that glmkit spells otherwise. `hasattr` understands it."""


class UnknownArgument(GlmkitError, TypeError):
    """A keyword that the call does not take."""


def _spread(spellings: dict[str, str]) -> dict[str, str]:
    return {name: own for names, own in spellings.items() for name in names.split()}


OF_FITS = _spread(
    {
        "coef coefs coef_ coefficients intercept_ fe_params": "fit.params",
        "fixef": "fit.params, or fit.fixed_effects for effects after a |",
        "df_residual": "fit.df_resid",
        "sigma": "fit.dispersion ** 0.5",
        "fvalue f_pvalue df_model": "fit.glance()",
        "vcov": "fit.cov_params()",
        "se std_errors": "fit.bse",
        "resid resid_response": "fit.residuals('response')",
        "resid_pearson": "fit.residuals('pearson')",
        "resid_deviance": "fit.residuals('deviance')",
        "fitted fitted_values mu": "fit.fittedvalues",
        "conf_int": "fit.confint(), or fit.confint(method='wald') for statsmodels' intervals",
        "get_margeff margins avg_slopes": "fit.marginal_effects()",
        "emmeans": "fit.marginal_means(by, population='balanced')",
        "get_prediction": "fit.predict(data, interval='confidence')",
        "predict_proba": "fit.predict(data)",
        "get_influence hatvalues cooks_distance rstandard rstudent": "fit.influence()",
        "get_robustcov_results": "fit.update(cov_type='HC1'), or fit.update(cluster=...)",
        "f_test linearHypothesis": "fit.wald_test('a = b')",
        "t_test": "fit.estimate('a - b')",
        "logLik loglik": "fit.llf",
        "AIC": "fit.aic",
        "BIC": "fit.bic",
        "prsquared pseudo_rsquared": "fit.glance()",
        "scale": "fit.dispersion",
        "ranef": "fit.random_effects",
        "VarCorr cov_re": "fit.variance_components",
        "summary2": "fit.summary()",
        "fit": "the fit as it is: one call builds and fits the model",
    }
)
OF_THE_PACKAGE = _spread(
    {
        "aov anova_lm": "gk.lm(formula, data).anova()",
        "Anova": "fit.anova(type=2)",
        "ols OLS wls WLS": "gk.lm(formula, data)",
        "GLM": "gk.glm(formula, data, family)",
        "logit Logit lrm": "gk.glm(formula, data, 'binomial')",
        "probit Probit": "gk.glm(formula, data, 'binomial', link='probit')",
        "poisson Poisson": "gk.glm(formula, data, 'poisson')",
        "glm_nb negativebinomial": "gk.glm(formula, data, 'negative_binomial')",
        "betareg": "gk.glm(formula, data, 'beta')",
        "logistf": "gk.glm(formula, data, 'binomial', method='firth')",
        "polr clm": "gk.ordinal",
        "multinom mnlogit": "gk.multinomial",
        "zeroinfl": "gk.zero_inflated",
        "glmnet cv_glmnet": "gk.elastic_net",
        "mixedlm lme": "gk.lmer",
        "glmmTMB": "gk.glmer",
        "geeglm": "gk.gee",
        "feols fepois feglm": "gk.lm or gk.glm, with the effects after a |",
        "svyglm": "gk.glm with sampling_weights=, strata= and cluster=",
        "mice": "gk.impute",
        "stepAIC step": "fit.step()",
        "dredge": "fit.all_subsets()",
        "summary predict confint drop1 add1 update": "the fit's own method of that name",
    }
)
_KEYWORDS = _spread(
    {
        "newdata new_data exog": "data=",
        "exposure": "offset='log(exposure)'",
        "var_weights": "weights=",
        "na_action": "missing=",
        "cov_kwds vcov": "cov_type= or cluster=",
        "maxiter maxit": "max_iter=",
        "dist": "family=",
        "dispformula": "precision=",
        "nAGQ": "quadrature=",
        "corstr cov_struct": "correlation=",
        "random_state": "seed=",
        "re_form": "random=True to include the groups' effects, or random=False to leave them out",
        "alpha": "level=, which is 1 - alpha",
        "typ which": "type=",
        "nsim B R": "repeats=",
        "cv nfolds": "folds=",
        "method": "link= to choose the link",
    }
)


def unknown_argument(call: str, name: str, known: list[str]) -> UnknownArgument:
    own = _KEYWORDS.get(name, "")
    # A pointer is given only to an argument that this call has.
    offered = own.partition("=")[0] in known
    hint = f" Use {own}." if offered else respelling(name, known)
    return UnknownArgument(f"{call}() has no argument {name!r}.{hint}")


def checks_keywords(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The function, with a pointer for a keyword that it does not take."""
    known = frozenset(inspect.signature(function).parameters)

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for name in kwargs.keys() - known:
            raise unknown_argument(function.__name__, name, sorted(known))
        return function(*args, **kwargs)

    return checked


def checks_all_keywords(kind: type) -> None:
    """Give each public method of a class its pointers."""
    for name, member in list(vars(kind).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            open_ended = inspect.getfullargspec(inspect.unwrap(member)).varkw
            setattr(kind, name, member if open_ended else checks_keywords(member))
