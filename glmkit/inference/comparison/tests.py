"""How a smaller model is tested within a larger one, and the columns that each table shows of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import scipy

from glmkit.arrays import Array, quietly
from glmkit.errors import ConvergenceWarning, NotAvailableError, listing, warn
from glmkit.fitting.penalty import Penalty
from glmkit.fitting.record import Record
from glmkit.fitting.robust import basis_notes
from glmkit.inference.comparison.joined import Joined
from glmkit.inference.comparison.nested import NestedPairs, Parent, fit_pairs
from glmkit.report.table import Table

EXACT = "The fit is exact: its residuals are only rounding error, so tests mean nothing."
Columns = dict[str, Array]
TESTS = (None, "Chisq", "LRT", "F", "Rao", "Wald", "none")


@quietly
def chi_squared(statistic: Array, df: Array) -> Array:
    """P-values, for differences taken in either direction."""
    return np.where(df == 0, np.nan, scipy.special.chdtrc(np.abs(df), np.maximum(statistic * np.sign(df), 0)))


@quietly
def f_test(change: Array, df: Array, scale: Any, scale_df: Any) -> tuple[Array, Array]:
    """F statistics and their p-values. An infinite `scale_df` means that the scale is known."""
    statistic = np.where(df == 0, np.nan, np.maximum(change / df, 0) / scale)
    known = chi_squared(statistic * np.abs(df), np.abs(df))
    estimated = scipy.special.fdtrc(np.abs(df), scale_df, statistic)
    return statistic, np.where(np.isinf(scale_df), known, estimated)


def after_gap(values: Any) -> Array:
    """A column with nothing in its first row."""
    return np.concatenate([[np.nan], values])


def _warn_of_reference_levels(record: Record) -> None:
    """A term's type III test depends on the contrasts of a factor that a higher term crosses it with."""
    terms, variables, culprits = [set(term) for term in record.formula.terms], record.layout.variables, set()
    for term in terms:
        for name in (name for higher in terms if term < higher for name in higher - term):
            variable = variables[name]
            if variable.kind != "number" and not np.allclose(variable.coding(False).table().sum(1), 0):
                culprits.add(name)
    if culprits:
        chosen = ", ".join(f"{name!r}: 'sum'" for name in sorted(culprits))
        warn(
            f"These type III tests depend on the reference levels of {listing(sorted(culprits))}. "
            f"Use sum contrasts, fit.update(contrasts={{{chosen}}}), or type=2."
        )


class Tests:
    """Likelihood-ratio and score tests, as R's tables for a GLM show them. A model changes what differs for it."""

    title = partial_title = "Analysis of Deviance Table"
    change_name = deviance_name = "Deviance"
    residual_name, df_name = "Resid. Dev", "Resid. Df"
    # What the path of a search calls the change and the deviance.
    path_names = "Deviance", "Resid. Dev"
    # Why each of the tests that the model lacks does not apply, with what to use.
    refused: ClassVar[Mapping[str, str]] = {
        "F": "needs a dispersion, and this model has none to estimate. Use 'Chisq'."
    }
    notes: tuple[str, ...] = ()
    # For a search: what its criterion is called, why a model can lack one, and whether the deviance bounds it.
    criterion_name, unranked, bounds_criterion = "AIC", "did not converge", True

    def __init__(self, record: Record, test: str | None = None) -> None:
        """Left out, the test follows from whether the dispersion is estimated."""

        self.record, self.fixed = record, record.likelihood.fixed_dispersion
        if test and test in self.refused:
            raise NotAvailableError(f"test={test!r} {self.refused[test]}")
        if test == "Rao" and record.groups:
            raise NotAvailableError("test='Rao' is not offered for a fit with groups. Use 'Chisq' or 'Wald'.")
        if test == "F" and self.fixed:
            warn(
                f"test='F' is for an estimated dispersion, and the {record.family.name} family's is fixed. Use 'Chisq'."
            )
        self.test = {None: "Chisq" if self.fixed else "F", "LRT": "Chisq"}.get(test, test)

    @property
    def scale(self) -> float:
        """What a change in deviance is divided by."""
        return self.record.dispersion

    @classmethod
    def instead(cls, record: Record, test: str | None) -> "Tests | None":
        """Tests of another class, where the model has its own for this `test`."""
        return None

    def compare(self, parent: Parent, smaller: Array, larger: Array) -> NestedPairs:
        """Fit the models with these free parameters, row by row a smaller and a larger one."""
        return fit_pairs(parent, smaller, larger, self.test == "Rao")

    def compare_within(self, parent: Parent, smaller: Array, larger: Array) -> NestedPairs:
        """The same for type II and type III tests."""
        return self.compare(parent, smaller, larger)

    def partial_pairs(self, parent: Parent, kind: int) -> NestedPairs:
        """The type II or type III tests of all terms."""
        if kind == 3:
            _warn_of_reference_levels(self.record)
        return self.compare_within(parent, *parent.partial_models(self.record.formula, marginality=kind == 2))

    def compare_candidates(self, parent: Parent, smaller: Array, larger: Array) -> NestedPairs:
        """The same for `drop1` and `add1`."""
        return self.compare(parent, smaller, larger)

    def criterion(self, deviance: Any, rank: Any, cost: Penalty) -> Array:
        """Each model's own AIC."""
        misfit, count = self.criterion_parts(deviance, rank)
        return np.asarray(misfit + cost(count))

    def criterion_parts(self, deviance: Any, rank: Any) -> tuple[Any, Any]:
        """Each model's −2 log-likelihood and count of parameters."""
        record, model = self.record, self.record.model
        count = rank + model.group_parameters + (not record.likelihood.fixed_dispersion)
        return -2 * model.loglik(record, deviance), count

    def criteria(self, parent: Parent, free: Array, deviance: Any, rank: Any, cost: Penalty) -> Array:
        """The criterion of the models with these free parameters, which have these deviances and ranks."""
        return self.criterion(deviance, rank, cost)

    def criterion_notes(self, cost: Penalty) -> list[str]:
        """What a table says of its column AIC."""
        return ["The column AIC holds the AICc."] * cost.corrected

    def residual_df(self, rank: Any) -> Any:
        return self.record.model.residual_df(self.record, rank) + self.record.model.nuisance_count

    def sequence(self, deviance: Array, rank: Array, score: Array) -> tuple[Columns, Columns, Columns]:
        """The columns of a sequence of models: of the changes, of the models, and of the tests."""
        df, scale = np.diff(rank), self.scale
        change = np.where(df == 0, 0 * deviance[1:], -np.diff(deviance))
        tests = {}
        if self.test == "F":
            tests["F"], tests["Pr(>F)"] = f_test(change, df, scale, self.record.dispersion_df)
        elif self.test == "Rao":
            tests = {"Rao": score * np.sign(df), "Pr(>Chi)": chi_squared(score / scale, np.abs(df))}
        elif self.test == "Chisq":
            tests = {"Pr(>Chi)": chi_squared(change / scale, df)}
        return (
            {"Df": after_gap(df), self.change_name: after_gap(change)},
            {self.df_name: self.residual_df(rank), self.residual_name: deviance},
            {name: after_gap(column) for name, column in tests.items()},
        )

    def sequential(self, parent: Parent, pairs: NestedPairs, labels: list[str], title: list[str]) -> Table:
        """Each term after those before it."""
        deviance, rank = np.r_[pairs.deviance[0], parent.deviance], np.r_[pairs.rank[0], parent.rank]
        changes, models, tests = self.sequence(deviance, rank, pairs.score)
        return self.table(changes | models | tests, ["NULL", *labels], title, pairs.failed(labels))

    def partial(
        self, parent: Parent, pairs: NestedPairs, labels: list[str], title: list[str], kind: int
    ) -> Table:
        """Type II or type III tests, as car shows them."""
        rao = self.test == "Rao"
        statistic = (pairs.score if rao else pairs.change) / self.scale
        name = "Rao Chisq" if rao else "LR Chisq"
        columns = {name: np.where(pairs.df > 0, statistic, np.nan), "Df": pairs.df}
        if self.test != "none":
            columns["Pr(>Chisq)"] = chi_squared(statistic, pairs.df)
        return self.table(columns, labels, title, pairs.failed(labels))

    def candidates(self, df: Array, deviance: Array, criterion: Array) -> Columns:
        """What `drop1`, `add1` and the trace of a search show of each model. The first is the current one."""
        return {"Df": df, self.deviance_name: deviance, "AIC": criterion}

    def single_term_tests(self, pairs: NestedPairs) -> Columns:
        rao = self.test == "Rao"
        statistic = (pairs.score if rao else pairs.change) / self.scale
        names = ("LRT", "Rao score") if self.fixed else ("scaled dev.", "scaled Rao sc.")
        return {names[rao]: statistic, "Pr(>Chi)": chi_squared(statistic, pairs.df)}

    def single_terms(
        self,
        parent: Parent,
        pairs: NestedPairs,
        labels: list[str],
        title: list[str],
        adding: bool,
        cost: Penalty,
    ) -> Table:
        """The fit, and then the fit with each term added or dropped."""
        deviance = np.r_[parent.deviance, pairs.deviance[int(adding)]]
        rank = np.r_[parent.rank, pairs.rank[int(adding)]]
        columns = self.candidates(after_gap(pairs.df), deviance, self.criterion(deviance, rank, cost))
        if np.isnan(columns["AIC"][0]):
            del columns["AIC"]
        if self.test != "none":
            columns |= {name: after_gap(column) for name, column in self.single_term_tests(pairs).items()}
        return self.table(
            columns, ["<none>", *labels], title, pairs.failed(labels), Tests.criterion_notes(self, cost)
        )

    def between(
        self, records: Sequence[Record], pairs: Iterable[Joined], labels: list[str], title: list[str]
    ) -> Table:
        """Each fit against the one before it. Only a test that needs them lays the `pairs` side by side."""
        solutions = [record.model.nested(record)[1] for record in records]
        deviance = np.array([solution.deviance if solution.converged else np.nan for solution in solutions])
        scores = np.array([pair.score() for pair in pairs] if self.test == "Rao" else [])
        groups = np.array(
            [own.model.group_parameters - self.record.model.group_parameters for own in records]
        )
        changes, models, tests = self.sequence(deviance, groups + [own.rank for own in solutions], scores)
        failed = [f"model {labels[i]}" for i in np.flatnonzero(np.isnan(deviance))]
        return self.table(models | changes | tests, labels, title, failed)

    def table(
        self,
        columns: Columns,
        labels: list[str],
        title: list[str],
        failed: Sequence[str] = (),
        remarks: Sequence[str] = (),
    ) -> Table:
        """A table in R's layout. `failed` names the rows whose model did not converge."""
        record, notes = self.record, list(remarks)
        if failed:
            notes.append(
                f"No result for {listing(failed)}: that model did not converge. Simplify it or change its link."
            )
            warn(notes[-1], ConvergenceWarning)
        if not record.solution.converged:
            notes.append("The fit did not converge, so these tests are unreliable.")
        if record.df_resid and record.exact:
            notes.append(EXACT)
        numbers = np.array(list(columns.values()), dtype=float).reshape(len(columns), -1).T
        frame = pd.DataFrame(numbers, labels, list(columns))
        return Table(frame, title=title, notes=[*self.notes, *notes, *basis_notes(record)], style="anova")


class SeparateTests(Tests):
    """Tests whose models' deviances do not compare from row to row, so that every table shows only the tests."""

    def columns(self, pairs: NestedPairs) -> Columns:
        columns = {"Df": pairs.df, "LRT": pairs.change}
        return columns if self.test == "none" else columns | {"Pr(>Chi)": chi_squared(pairs.change, pairs.df)}

    def sequential(
        self, parent: Parent, pairs: NestedPairs, labels: list[str], title: list[str], *_: Any, **__: Any
    ) -> Table:
        return self.table(self.columns(pairs), labels, title, pairs.failed(labels))

    partial = single_terms = sequential

    def between(
        self, records: Sequence[Record], pairs: Iterable[Joined], labels: list[str], title: list[str]
    ) -> Table:
        tests = NestedPairs.joined(self.compare(*pair.comparison()) for pair in pairs)
        return self.table({name: after_gap(own) for name, own in self.columns(tests).items()}, labels, title)
