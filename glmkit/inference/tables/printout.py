"""A fit's printouts and tidy frames, in R's layout."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Array, quietly
from glmkit.errors import check_choice, check_number, listing, warn_if_unused
from glmkit.families import Binomial, NegativeBinomial, Poisson
from glmkit.fitting.estimate import caveats
from glmkit.fitting.penalty import CRITERIA
from glmkit.fitting.recipe import ROLES
from glmkit.fitting.record import Record
from glmkit.fitting.robust import basis_notes
from glmkit.formula.frame import describe_gaps, lost_to
from glmkit.formula.impute import state_key
from glmkit.inference.comparison.tests import EXACT
from glmkit.inference.intervals import interval_bounds
from glmkit.report.cells import Style
from glmkit.report.numbers import format_number, format_padded
from glmkit.report.table import Report, Table, named_values
from glmkit.report.text import code_lines, missingness_lines, wrapped


def printout_of(record: Record) -> "Printout":
    """The model's own way of printing."""
    return (PooledPrintout if record.members else record.model.printout or Printout)(record)


def gives_risks(record: Record) -> bool:
    """Whether a log-linear model's mean is the risk of a 0/1 response, as in the modified Poisson regression."""
    binary = record.response.binary and not record.recipe.request.offsets
    return binary and record.recipe.robust and record.model.link_name == "log"


class Logged(NamedTuple):
    """A response that is the log of `inner`, which holds a constant `shift`. `unit` is the natural log of the base."""

    unit: float = 1.0
    shift: float = 0.0
    inner: str = ""


def log_response(record: Record) -> Logged | None:
    """How the response was logged, if the formula does that and the link is the identity."""
    node = record.formula.response
    while node and (node.kind == "group" or node.is_call("I")):
        node = node.parts[0]
    if not node or not node.is_call("log", "log2", "log10", "log1p") or record.model.link_name != "identity":
        return None
    inner, *base = node.parts
    if base and base[0].kind != "number":
        return None
    unit = math.log(base[0].value if base else {"log2": 2, "log10": 10}.get(node.value, math.e))
    added = [own.value for own in inner.parts if own.kind == "number" and inner.labels == ("+",)]
    return Logged(
        unit, float(sum(added) + node.is_call("log1p")), inner.text + " + 1" * node.is_call("log1p")
    )


def scale_name(record: Record, exponentiate: bool, of_mean: bool = False) -> str:
    """What the numbers shown for a model's slopes are, or those for contrasts `of_mean`."""
    family, link = record.family, record.model.link_name
    if not exponentiate:
        return "coefficient"
    if record.layout.sections and not (of_mean or record.response.by_class):
        return "ratio" if link in ("log", "logit") else "exp(coefficient)"
    if link == "logit":
        return "odds ratio"
    if link == "log" and (isinstance(family, Binomial) or gives_risks(record)):
        return "risk ratio"
    if link == "log":
        return "rate ratio" if isinstance(family, Poisson | NegativeBinomial) else "ratio of means"
    if (logged := log_response(record)) and logged[:2] == (1, 0):
        return "ratio of geometric means"
    return "hazard ratio" if link == "cloglog" and not record.response.by_class else "exp(coefficient)"


def count_text(number: float) -> str:
    return f"{number:.10g}"


def signif(number: float) -> str:
    """To four digits, even where that rounds whole numbers."""
    return format_number(float(f"{number:.4g}"))


def _imputed(record: Record, name: str, count: int) -> str:
    rule = record.coding.state.get(state_key(name), {"strategy": "a rule"})
    ways = {"regression": "regression on the other predictors", "level": "a level of its own"}
    how = ways.get(rule["strategy"])
    if how is None and "value" in rule:
        value = rule["value"]
        how = f"the {rule['strategy']}, {value if isinstance(value, str) else format_number(value, 4)}"
    return f"{name} ({count} by {how})"


def _criterion_name(k: float | str) -> str:
    return CRITERIA[k.lower()] if isinstance(k, str) else "AIC" if k == 2 else f"k = {k:g}"


def _polynomial_note(record: Record) -> list[str]:
    """Readers take every coefficient of a factor for a comparison of levels."""
    variables, layout = record.layout.variables, record.layout
    coded = {
        name for term in layout.terms for name, full in zip(term.names, term.full, strict=True) if not full
    }
    names = [n for n, v in variables.items() if n in coded and v.contrast and v.contrast.scheme == "poly"]
    if not names:
        return []
    return [
        f"The coefficients of {listing(names)} are polynomial trends (.L, .Q, ...), not levels. "
        f"To compare levels, use contrasts={{{names[0]!r}: 'treatment'}}."
    ]


class Printout:
    """The sections of what a fit prints, as R prints a GLM. A model changes those that differ for it."""

    iteration_name, error_name, coefficients_name = "Newton", "Std. Error", "Coefficients"
    table_style: Style = "coefficients"
    # The heading of the likelihood's extra parameters.
    extras_name = "Other parameters"
    test_name = "Wald"

    def __init__(self, record: Record) -> None:
        self.record = record
        self.dropped = missingness_lines(record.counts.dropped, "  ")
        self.aic_name = "Design-based AIC" if record.recipe.robust else "AIC"
        self.slope_count = len(record.shown) - record.likelihood.extras + record.likelihood.hidden

    def arguments(self, roles: dict[str, str]) -> dict[str, str]:
        """The arguments to show after the formula, given those that name a value for each row."""
        return roles

    def roles(self) -> dict[str, str]:
        """The arguments that name a value for each row."""
        nodes = {argument: getattr(self.record.recipe.request, role) for argument, role in ROLES.items()}
        return {
            name: "<values>" if node.text == f"({name})" else node.text
            for name, node in nodes.items()
            if node
        }

    def call(self) -> str:
        """The call as R would show it."""
        arguments = {"formula": self.record.formula.text} | self.arguments(self.roles())
        listed = ", ".join(f"{name} = {value}" for name, value in arguments.items())
        return f"{self.record.model.name}({listed})"

    def description(self) -> str:
        """What a table of several models calls this one."""
        return self.record.model.kind

    def interval_name(self, method: str) -> str:
        return "Wald" if method == "wald" else "profile-likelihood"

    def without_aic(self) -> str | None:
        """Why a table of several models shows no AIC for this one, if it does not."""
        if not self.record.solution.converged:
            return "No AIC without convergence."
        if self.record.recipe.robust and math.isnan(self.record.information_criterion(2)):
            return "No design-based AIC, since an estimate rests on one row or cluster."
        finite = math.isfinite(self.record.information_criterion(2))
        return None if finite else "No AIC, since this fit has no finite likelihood."

    def common_criteria(self, records: Sequence[Record]) -> tuple[Array, list[str]] | None:
        """If this fit's own criteria do not compare with others': every fit's misfit and count, and notes."""
        return None

    def group_notes(self) -> list[str]:
        """What the fit's groups are, and what became of them."""
        return []

    def response_notes(self) -> list[str]:
        """What the model's predictions are about."""
        record, labels = self.record, self.record.response.labels
        if len(labels) != 2:
            return ["The response is 0 or 1, so exp(coefficient) is a risk ratio"] * gives_risks(record)
        counted = record.formula.response is not None and record.formula.response.is_call("cbind")
        return [f"Event: {'' if counted else f'{record.response.name} = '}{labels[1]} (against {labels[0]})"]

    def method_notes(self) -> list[str]:
        """How the summary's own numbers were found, where that is unusual."""
        return []

    def notes(self, of_method: bool = True) -> list[str]:
        """What R's summary leaves unsaid: the event, the rows lost and filled, the covariance, and any caveat."""
        record, lines = self.record, self.response_notes()
        counts, tested = record.counts, "standard errors" not in record.lacks
        if lost_to(counts.gaps) != set(counts.gaps):
            lines.append(f"Rows lost to {describe_gaps(counts.gaps)}")
        elif counts.dropped:
            lines.append(
                "Rows lost to missing values in: " + ", ".join(f"{k} ({n})" for k, n in counts.gaps.items())
            )
        if counts.filled:
            lines.append("Imputed: " + ", ".join(_imputed(record, *item) for item in counts.filled.items()))
            lines += [
                "The errors take those values as known. For inference, use gk.impute and gk.pool."
            ] * tested
        lines += [] if of_method else self.group_notes()
        lines += _polynomial_note(record)
        lines += basis_notes(record)
        lines += self.method_notes() if of_method else []
        if (selection := record.recipe.selection) is not None:
            rule = ", then ".join(_criterion_name(search.k) for search in selection.searches)
            how = "among all subsets" if selection.searches[-1].direction == "all" else "stepwise"
            lines.append(f"Terms chosen {how} by {rule}: the p-values and intervals ignore that selection.")
        if record.solution.several_peaks:
            lines.append(
                "The likelihood has several peaks. These are the estimates at the highest one found."
            )
        if tested and record.df_resid and record.exact:
            lines.append(EXACT)
        return [*map(wrapped, lines), *self.warnings()]

    def robust_notes(self) -> list[str]:
        """What the fit itself prints of its weights and covariance."""
        return list(map(wrapped, basis_notes(self.record))) if self.record.recipe.robust else []

    def warnings(self) -> list[str]:
        return [wrapped(f"Warning: {message}") for message, _ in caveats(self.record)]

    def df_column(self) -> dict[str, Array]:
        """Each parameter's degrees of freedom, if they differ."""
        own = self.record.covariance.coefficient_df
        return {} if own is None else {"df": np.where(self.record.finite, own, np.nan)}

    def test_columns(self) -> dict[str, Array]:
        """The statistic and the p-value of each parameter."""
        letter = "z" if np.isinf(self.record.covariance.df) else "t"
        return self.df_column() | {
            f"{letter} value": self.record.tvalues,
            f"Pr(>|{letter}|)": self.record.pvalues,
        }

    def residuals(self) -> list[str]:
        return []

    def before_deviances(self) -> list[str]:
        return []

    def after_deviances(self) -> list[str]:
        return [f"Number of {self.iteration_name} iterations: {self.record.solution.iterations}"]

    def footer(self) -> list[str]:
        """What the summary shows below the coefficients."""
        record = self.record
        deviances = format_padded([record.null_deviance, record.deviance], 5)
        dfs = [count_text(record.df_null), count_text(record.df_resid)]
        width = max(len(text.strip()) for text in deviances)
        lines = [
            f"{name} deviance: {deviance[-width:]}  on {df:>{max(map(len, dfs))}}  degrees of freedom"
            for name, deviance, df in zip(("    Null", "Residual"), deviances, dfs, strict=True)
        ]
        aic = f"{self.aic_name}: {format_number(record.information_criterion(2), 5)}"
        return [*self.before_deviances(), *lines, *self.dropped, aic, "", *self.after_deviances()]

    def header(self) -> list[str | Table]:
        """What the summary shows above the coefficients."""
        return ["Call:", code_lines(self.call()), "", *self.residuals()]

    def coefficients(self) -> pd.DataFrame:
        record = self.record
        columns = {"Estimate": record.estimates, self.error_name: record.errors} | self.test_columns()
        numbers = np.column_stack(list(columns.values()))[record.shown]
        return pd.DataFrame(numbers, list(record.names), list(columns))

    @quietly
    def summary(self) -> Report:
        frame, slopes, parts = self.coefficients(), self.slope_count, self.header()
        aliased = int((~self.record.solution.estimated[self.record.shown]).sum())
        heading = f"{self.coefficients_name}:" + f" ({aliased} not defined because of singularities)" * (
            aliased > 0
        )
        parts += (
            [heading, Table(frame.iloc[:slopes], style=self.table_style)] if slopes else ["No Coefficients"]
        )
        if slopes < len(frame):  # that such a parameter is 0 is no hypothesis of interest
            parts += ["", f"{self.extras_name}:", Table(frame.iloc[slopes:, :3], style="coefficients")]
        parts += ["", *footer] if (footer := self.footer()) else []
        notes = self.notes()
        return Report([*parts, *([""] if notes else []), *notes], Table(frame, style=self.table_style))

    def estimate_lines(self) -> list[str]:
        names, estimates = self.record.names, self.record.estimates[self.record.shown]
        return ["Coefficients:", named_values(names, estimates)] if names else ["No coefficients"]

    def overview(self) -> list[str]:
        """What R prints for the fit itself."""
        record, aic = self.record, signif(self.record.information_criterion(2))
        return [
            f"Call:  {code_lines(self.call())}",
            "",
            *self.estimate_lines(),
            "",
            f"Degrees of Freedom: {count_text(record.df_null)} Total (i.e. Null);  "
            f"{count_text(record.df_resid)} Residual",
            *self.dropped,
            f"Null Deviance:\t    {signif(record.null_deviance)}",
            f"Residual Deviance: {signif(record.deviance)} \t{self.aic_name}: {aic}",
        ]

    @quietly
    def tidy(self, exponentiate: bool, conf_int: bool, level: float, method: str | None) -> pd.DataFrame:
        """As in broom, exponentiating leaves the standard error on the scale of the link."""
        check_number("level", level, 0, 1)
        check_choice("exponentiate", exponentiate, (False, True))
        check_choice("conf_int", conf_int, (False, True))
        check_choice("method", method, (None, "profile", "wald"))
        if not conf_int:
            warn_if_unused("without conf_int=True", level=level != 0.95, method=method)
        record, scaled = self.record, np.exp if exponentiate else np.asarray
        numbers = {"estimate": scaled(record.estimates)}
        if "standard errors" not in record.lacks:
            numbers |= {"std_error": record.errors, "statistic": record.tvalues, "p_value": record.pvalues}
        columns = {"term": list(record.names)} | {name: own[record.shown] for name, own in numbers.items()}
        if conf_int:
            columns["conf_low"], columns["conf_high"] = scaled(interval_bounds(record, level, method)).T
        return pd.DataFrame(columns)

    def likelihood_numbers(self) -> dict[str, Any]:
        record = self.record
        return {
            "null_deviance": record.null_deviance,
            "df_null": record.df_null,
            "log_lik": record.llf,
            "aic": record.information_criterion(2),
            "bic": record.information_criterion("bic"),
            "deviance": record.deviance,
            "df_residual": record.df_resid,
            "nobs": record.nobs,
        }

    def glance(self) -> dict[str, Any]:
        """The pseudo-R² are NaN without a likelihood, and for densities, whose values depend on the units."""
        trials, ways = self.record.ungrouped  # so that grouping the same rows changes nothing
        llf, llnull = self.record.llf - ways, self.record.llnull - ways
        discrete = 1.0 if self.record.family.fixed_dispersion else np.nan
        return self.likelihood_numbers() | {
            "mcfadden_r2": discrete * (1 - llf / llnull),
            "nagelkerke_r2": discrete * np.expm1(2 * (llnull - llf) / trials) / np.expm1(2 * llnull / trials),
        }


class PooledPrintout(Printout):
    """Only what holds for all the imputations is taken from the model's own printout."""

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self.own = printout_of(record.members[0])
        self.extras_name, self.slope_count = self.own.extras_name, self.own.slope_count

    def call(self) -> str:
        return self.own.call()

    def description(self) -> str:
        return self.record.model.kind

    def response_notes(self) -> list[str]:
        return self.own.response_notes()

    def without_aic(self) -> str:
        return "A pooled fit has no AIC."

    def header(self) -> list[str | Table]:
        return [f"Pooled over {len(self.record.members)} imputations:", code_lines(self.call()), ""]

    def _fractions(self) -> Array:
        covariance: Any = self.record.covariance
        return np.asarray(covariance.fraction_missing()[self.record.shown])

    def footer(self) -> list[str]:
        lines, fractions = [f"Observations: {count_text(self.record.nobs)}", *self.dropped], self._fractions()
        if np.isfinite(fractions).any():
            worst = int(np.nanargmax(fractions))
            lines.append(
                f"Largest fraction of missing information: {fractions[worst]:.2f}, for {self.record.names[worst]}"
            )
        return lines

    def method_notes(self) -> list[str]:
        """Von Hippel's rule keeps the chance variation of a standard error near 5%."""
        wanted = math.ceil(1 + 200 * np.nanmax(self._fractions(), initial=0) ** 2)
        advice = f"With about {wanted} imputations, the standard errors would depend less on the seed."
        return [advice] * (wanted > 1.5 * len(self.record.members))

    def overview(self) -> list[str]:
        return [*map(str, self.header()), *self.estimate_lines(), "", *self.footer()]

    def glance(self) -> dict[str, Any]:
        record = self.record
        numbers = {"imputations": len(record.members), "nobs": record.nobs, "df_residual": record.df_resid}
        return numbers | {
            "deviance": record.deviance,
            "fraction_missing": np.nanmax(self._fractions(), initial=0),
        }
