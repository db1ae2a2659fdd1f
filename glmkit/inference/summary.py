"""A fit's printouts, in R's layout."""

import textwrap

import numpy as np
import pandas as pd

from glmkit.arrays import quietly
from glmkit.engine.rows import Rows
from glmkit.errors import listing
from glmkit.families import Binomial, NegativeBinomial
from glmkit.fitting.estimate import caveats
from glmkit.fitting.recipe import ROLES
from glmkit.fitting.record import Record
from glmkit.fitting.residuals import residuals
from glmkit.formula.frame import describe_gaps, lost_to
from glmkit.formula.impute import state_key
from glmkit.inference.frames import linear_fit
from glmkit.inference.tables import EXACT, chi_squared, code_lines
from glmkit.report.numbers import format_column, format_number, format_pvalues, zap_small
from glmkit.report.table import Report, Table, named_values
from glmkit.report.text import LINE_WIDTH


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 80, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def call_text(record: Record) -> str:
    """The call as R would show it."""
    recipe, family = record.recipe, record.recipe.family
    arguments = {"formula": record.formula.text}
    if recipe.model in ("glm", "elastic_net"):
        name = "negative_binomial" if recipe.estimates_theta else family.name
        if family.link.name != family.default_link:
            opening = f"{name[:-1]}, " if name.endswith(")") else f"{name}("
            name = f'{opening}link = "{family.link.name}")'
        arguments["family"] = name
    elif recipe.model == "ordinal":
        arguments["link"] = f'"{family.link.name}"'
    for argument, role in ROLES.items():
        if node := getattr(recipe.request, role):
            arguments[argument] = "<values>" if node.text == f"({argument})" else node.text
    if recipe.method != "ml":
        arguments["method"] = f'"{recipe.method}"'
    return f"{recipe.model}({', '.join(f'{name} = {value}' for name, value in arguments.items())})"


def _count(number: float) -> str:
    return f"{number:.10g}"


def _signif(number: float) -> str:
    """To four digits, even where that rounds whole numbers."""
    return format_number(float(f"{number:.4g}"))


def _dropped_line(record: Record) -> list[str]:
    dropped = record.tally.dropped
    return [f"  ({dropped} observation{'s' * (dropped > 1)} deleted due to missingness)"] if dropped else []


def _imputed(record: Record, name: str, count: int) -> str:
    rule = record.coding.state.get(state_key(name), {"strategy": "a rule"})
    how = {"regression": "regression on the other predictors", "level": "a level of its own"}.get(
        rule["strategy"]
    )
    if how is None and "value" in rule:
        value = rule["value"]
        how = f"the {rule['strategy']}, {value if isinstance(value, str) else format_number(value, 4)}"
    return f"{name} ({count} by {how})"


def _weight(label: str, weight: float) -> str:
    return f"{label}: {format_number(weight, 4)}"


def _criterion_name(k: float | str) -> str:
    return k.upper() if isinstance(k, str) else "AIC" if k == 2 else f"k = {k:g}"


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


def notes(record: Record) -> list[str]:
    """What R's summary leaves unsaid: the event, the rows lost and filled, the covariance, and any caveat."""
    recipe, response, tally, lines = record.recipe, record.coding.response, record.tally, []
    if recipe.model == "multinomial":
        lines.append(f"Reference class: {response.name} = {response.labels[0]}")
    elif recipe.model == "ordinal":
        lines.append(f"Order: {' < '.join(response.labels)}. A positive slope favours later classes.")
    elif isinstance(record.family, Binomial):
        counted = record.formula.response is not None and record.formula.response.is_call("cbind")
        subject = "" if counted else f"{response.name} = "
        lines.append(f"Event: {subject}{response.labels[1]} (against {response.labels[0]})")
    if lost_to(tally.gaps) != set(tally.gaps):
        lines.append(f"Rows lost to {describe_gaps(tally.gaps)}")
    elif tally.dropped:
        lines.append(
            "Rows lost to missing values in: " + ", ".join(f"{name} ({n})" for name, n in tally.gaps.items())
        )
    if tally.filled:
        lines.append(
            "Imputed: " + ", ".join(_imputed(record, name, count) for name, count in tally.filled.items())
        )
    lines += _polynomial_note(record)
    if recipe.robust and recipe.model != "elastic_net":
        cluster = recipe.request.cluster
        by = f", clustered by {cluster.text} ({record.cluster_count} clusters)" if cluster else ""
        lines.append(f"Standard errors: sandwich ({record.cov_type}){by}")
    if response.class_weights is not None:
        weights = ", ".join(map(_weight, response.labels, response.class_weights))
        lines.append(f"Class weights ({weights}): the fitted probabilities are no longer calibrated.")
    if recipe.method == "firth":
        lines.append("Firth's penalised likelihood: p-values are from penalised likelihood-ratio tests.")
    if (selection := recipe.selection) is not None:
        rule = ", then ".join(_criterion_name(search.k) for search in selection.searches)
        lines.append(f"Terms chosen stepwise by {rule}: the p-values and intervals ignore that selection.")
    if recipe.model != "elastic_net" and record.df_resid and record.exact:
        lines.append(EXACT)
    lines += [f"Warning: {message}" for message, _ in caveats(record)]
    return [wrapped(line, "  ") for line in lines]


def _coefficient_frame(record: Record) -> pd.DataFrame:
    letter, shown = "z" if record.family.fixed_dispersion else "t", record.shown
    labels, statistics = [f"{letter} value", f"Pr(>|{letter}|)"], record.statistics
    if record.penalised_statistics is not None:
        labels, statistics = ["Chisq", "Pr(>Chi)"], record.penalised_statistics
    numbers = np.column_stack([record.estimates, record.errors, statistics, record.pvalues])[shown]
    return pd.DataFrame(numbers, list(record.names), ["Estimate", "Std. Error", *labels])


def _slope_count(record: Record) -> int:
    """How many of the reported parameters are not thresholds."""
    return record.layout.width - 1 if record.recipe.model == "ordinal" else len(record.names)


def _coefficients(record: Record, frame: pd.DataFrame) -> list[str | Table]:
    slopes, aliased = _slope_count(record), len(frame) - record.solution.rank
    heading = "Coefficients:" + f" ({aliased} not defined because of singularities)" * (aliased > 0)
    parts: list[str | Table] = ["No Coefficients"]
    if slopes:
        parts = [heading, Table(frame.iloc[:slopes], style="coefficients")]
    if slopes < len(frame):  # that a threshold is 0 is no hypothesis of interest
        parts += ["", "Thresholds:", Table(frame.iloc[slopes:, :3], style="coefficients")]
    return parts


def _residuals(record: Record) -> list[str]:
    if (quartiles := record.residual_quartiles) is None:
        return []
    linear, names = record.recipe.model == "lm", ["Min", "1Q", "Median", "3Q", "Max"]
    heading = (
        f"{'Weighted ' * bool(record.recipe.request.weights)}Residuals:" if linear else "Deviance Residuals:"
    )
    if not record.df_resid:
        return [heading, f"ALL {_count(record.nobs)} residuals are 0: no residual degrees of freedom!", ""]
    values, training = zap_small(quartiles, 5), record.training
    if record.df_resid <= 5 and training and isinstance(training.source, Rows):  # so few are listed in full
        listed = residuals(record)
        names, values = list(listed.index), listed.to_numpy() if linear else zap_small(listed, 5)
    return [heading, named_values(names, values, digits=4, gap=1 if linear else 2), ""]


def _linear_footer(record: Record) -> list[str]:
    numbers, df_resid = linear_fit(record), _count(record.df_resid)
    sigma = _signif(numbers["sigma"]) if record.df_resid else "NaN"
    plain, adjusted, statistic = (
        f"{numbers[name]:5.4g}".replace("nan", "NaN") for name in ("r_squared", "adj_r_squared", "statistic")
    )
    lines = [f"Residual standard error: {sigma} on {df_resid} degrees of freedom", *_dropped_line(record)]
    if numbers["df"]:
        lines += [
            f"Multiple R-squared:  {plain},\tAdjusted R-squared:  {adjusted}",
            f"F-statistic: {statistic} on {_count(numbers['df'])} and {df_resid} DF,  "
            f"p-value: {format_pvalues([numbers['p_value']], 4)[0]}",
        ]
    return lines


def _deviance_footer(record: Record) -> list[str]:
    lines, recipe = [], record.recipe
    if not recipe.has_classes and recipe.method == "ml":
        lines += [
            f"(Dispersion parameter for {record.family.name} family "
            f"taken to be {format_number(record.dispersion)})",
            "",
        ]
    deviances = format_column([record.null_deviance, record.deviance], 5)
    dfs = [_count(record.df_null), _count(record.df_resid)]
    for name, deviance, df in zip(("    Null", "Residual"), deviances, dfs, strict=True):
        lines.append(
            f"{name} deviance: {deviance:>{max(map(len, deviances))}}  "
            f"on {df:>{max(map(len, dfs))}}  degrees of freedom"
        )
    method = (
        "Fisher Scoring"
        if recipe.method == "ml" and not (recipe.has_classes or recipe.estimates_theta)
        else "Newton"
    )
    lines += [*_dropped_line(record), f"AIC: {format_number(record.information_criterion(2), 5)}", ""]
    if record.penalised_overall is not None and (tested := record.df_null - record.df_resid):
        p = format_pvalues([float(chi_squared(np.array(record.penalised_overall), np.array(tested)))], 4)[0]
        value = format_number(record.penalised_overall, 5)
        lines += [f"Penalised likelihood-ratio test: {value} on {_count(tested)} df,  p-value: {p}", ""]
    lines.append(f"Number of {method} iterations: {record.solution.iterations}")
    if record.joint is not None and isinstance(record.family, NegativeBinomial):
        error = record.family.theta * float(np.linalg.norm(record.joint.root[-1]))
        places = max(2 - int(np.floor(np.log10(error))), 0) if 0 < error < np.inf else 3
        lines += [
            "",
            "",
            f"{'Theta':>19}:  {record.family.theta:.{places}f}",
            f"{'Std. Err.':>19}:  {error:.{places}f}",
        ]
        lines += ["", f" 2 x log-likelihood:  {round(2 * record.llf, 3):.{max(places, 3)}f}"]
    return lines


@quietly
def summary(record: Record) -> Report:
    footer = _linear_footer(record) if record.recipe.model == "lm" else _deviance_footer(record)
    remarks = notes(record)
    head = ["Call:", code_lines(call_text(record)), "", *_residuals(record)]
    frame = _coefficient_frame(record)
    body = [*_coefficients(record, frame), "", *footer]
    return Report([*head, *body, *([""] if remarks else []), *remarks], Table(frame, style="coefficients"))


def _class_estimates(record: Record) -> list[str]:
    """As `multinom` and `polr` print: a row for each class, or the slopes and then the thresholds."""
    estimates, slopes, names = record.estimates[record.shown], _slope_count(record), record.names
    if not slopes:
        lines = ["No coefficients"]
    elif record.recipe.model == "multinomial":
        classes = list(record.coding.response.labels[1:])
        frame = pd.DataFrame(estimates.reshape(len(classes), -1), classes, list(record.layout.names))
        lines = ["Coefficients:", _in_panels(frame)]
    else:
        lines = ["Coefficients:", named_values(names[:slopes], estimates[:slopes], 7, 1)]
    if slopes < len(names):
        lines += ["", "Thresholds:", named_values(names[slopes:], estimates[slopes:], 7, 1)]
    deviance, aic = format_number(record.deviance), format_number(record.information_criterion(2))
    return [*lines, "", f"Residual Deviance: {deviance}", f"AIC: {aic}", *_dropped_line(record)]


def _in_panels(frame: pd.DataFrame) -> str:
    """A wide matrix, with as many columns at a time as fit a line."""
    panels, start = [], 0
    for stop in range(1, frame.shape[1] + 1):
        text = repr(Table(frame.iloc[:, start:stop]))
        if stop - start > 1 and text.index("\n") > LINE_WIDTH:
            panels.append(repr(Table(frame.iloc[:, start : stop - 1])))
            start = stop - 1
    return "\n".join([*panels, repr(Table(frame.iloc[:, start:]))])


@quietly
def overview(record: Record) -> str:
    """What R prints for the fit itself."""
    call, linear = code_lines(call_text(record)), record.recipe.model == "lm"
    warnings = [wrapped(f"Warning: {message}", "  ") for message, _ in caveats(record)]
    if record.recipe.has_classes:
        return "\n".join(["Call:", call, "", *_class_estimates(record), *warnings])
    lines = ["Call:", call, ""] if linear else [f"Call:  {call}", ""]
    estimates = record.estimates[record.shown]
    lines += (
        ["Coefficients:", named_values(record.names, estimates)] if len(estimates) else ["No coefficients"]
    )
    if not linear:
        null, residual, aic = (
            _signif(number)
            for number in (record.null_deviance, record.deviance, record.information_criterion(2))
        )
        lines += [
            "",
            f"Degrees of Freedom: {_count(record.df_null)} Total (i.e. Null);  "
            f"{_count(record.df_resid)} Residual",
        ]
        lines += [
            *_dropped_line(record),
            f"Null Deviance:\t    {null}",
            f"Residual Deviance: {residual} \tAIC: {aic}",
        ]
    return "\n".join(lines + warnings)
