"""Repeats a fit's whole recipe on other rows or weights: imputation, knots, searches and the choice of penalty."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import GlmkitError, NotAvailableError, silenced
from glmkit.fitting.recipe import Recipe, role_node
from glmkit.fitting.record import Record
from glmkit.fitting.response import CASES
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.frame import Request, subset_mask
from glmkit.formula.snapshot import Snapshot
from glmkit.formula.syntax import Node
from glmkit.formula.transforms import TransformState
from glmkit.formula.values import cells, is_missing
from glmkit.inference.comparison.stepwise import select_again

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Refitter:
    """A fit's recipe, with only the columns of its data that the recipe can read."""

    recipe: Recipe
    data: Snapshot

    @classmethod
    def of(cls, record: Record, verb: str) -> "Refitter":
        if record.members:
            raise NotAvailableError(
                f"{verb} has to repeat the imputation on each sample, and a pooled fit does not hold it. "
                "Use it on a fit to the data with their gaps, with impute=."
            )
        recipe, state = replace(record.recipe, start=None), record.coding.state
        data = (frame := record.rows(verb)[0]).data
        if frame.request.frequencies is CASES:
            raise NotAvailableError(
                f"{verb} needs a row for each class, and {record.response.name} has a column for each. "
                "Melt the data, and give the counts as weights=."
            )
        response = recipe.formula.response
        assert response is not None
        if any(part.text in state for part in response.walk()):  # every refit must predict the same thing
            evaluator = Evaluator(data, recipe.request.bindings, TransformState(state, learning=False))
            value = evaluator.variable(response)
            data, node = data.with_columns({response.text: value}), Node("name", response.text, response.text)
            recipe = recipe.with_request(formula=replace(recipe.formula, response=node))
        if recipe.request.subset is not None:  # a subset such as x > median(x) must not be taken twice
            mask = subset_mask(
                recipe.request.subset, Evaluator(data, recipe.request.bindings, TransformState())
            )
            chosen, data = role_node("subset", mask, data)
            recipe = recipe.with_request(subset=chosen)
        nodes = [*recipe.request.nodes(), *(recipe.request.impute_from or ())]
        if selection := recipe.selection:
            if not selection.repeatable:
                raise NotAvailableError(
                    f"{verb} repeats the search that chose these terms, but its scope was not saved, or these data "
                    "lack its columns. Run step() again or, if the rows are new, use fit.update(fit.formula)."
                )
            nodes += [*Request(selection.start).nodes(), *selection.widest.variables.values()]
        names = [*(name for node in nodes for name in node.names()), *recipe.model.columns]
        names += [part.text for node in nodes for part in node.walk() if part.is_call("rep")]
        columns = {name: data[name] for name in names if name in data}
        return cls(recipe, Snapshot(pd.DataFrame(index=data.index), columns))

    def on_rows(self, rows: Array) -> "Refitter":
        """The same recipe on the rows at these positions of the data, which may repeat."""
        return replace(self, data=self.data.take(rows))

    def _without_constants(self, state: Mapping[str, Any]) -> "tuple[Refitter, list[str]]":
        """The recipe without the predictors that do not vary in these rows under a fit's `state`, and their names."""
        recipe, selection = self.recipe, self.recipe.selection
        evaluator = Evaluator(self.data, recipe.request.bindings, TransformState(dict(state)))
        nodes = (selection.widest if selection else recipe.formula).predictors
        values = {name: evaluator.variable(node, True) for name, node in nodes.items()}
        present = {name: cells(value)[..., ~is_missing(value)] for name, value in values.items()}
        names = [name for name, array in present.items() if (array == array[..., :1]).all()]
        selection = selection and replace(selection, left_out=tuple(names))
        recipe = replace(recipe.with_request(formula=recipe.formula.without(names)), selection=selection)
        return replace(self, recipe=recipe), names

    def attempt(
        self, work: "Callable[[Refitter], Result]", state: Mapping[str, Any]
    ) -> tuple[Result, list[str]]:
        """What `work` gives, if need be without the predictors that are constant in these rows, and their names."""
        try:
            return work(self), []
        except GlmkitError:
            reduced, names = self._without_constants(state)
            if not names:
                raise
        return work(reduced), names

    def fit(self) -> Record:
        """The fit, without its warnings."""
        with silenced():
            return select_again(self.recipe, self.data)
