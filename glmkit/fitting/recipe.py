"""A recipe: everything that says how to fit a model, apart from its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import (
    DataError,
    DataWarning,
    FormulaError,
    GlmkitError,
    check_choice,
    check_number,
    listing,
    warn,
)
from glmkit.families import Binomial, Categorical
from glmkit.fitting.dask.partitions import Partitioned
from glmkit.fitting.model import Model
from glmkit.formula import impute, parts, terms
from glmkit.formula.contrasts import Contrast, as_contrast
from glmkit.formula.evaluate import Bindings, capture
from glmkit.formula.frame import Request
from glmkit.formula.group_terms import ELSEWHERE
from glmkit.formula.groups import cluster_ways
from glmkit.formula.layout import check_contrasts
from glmkit.formula.sections import ARGUMENTS
from glmkit.formula.snapshot import Snapshot, is_dask
from glmkit.formula.syntax import Node, name_node, parse
from glmkit.formula.terms import Formula
from glmkit.formula.values import take
from glmkit.report.table import Table

# Each argument that holds a value for every row, and its field in a request.
ROLES = {"weights": "weights", "freq_weights": "frequencies"} | {
    name: name for name in ("sampling_weights", "offset", "cluster", "strata", "fpc", "time", "subset")
}
_OTHER_COVARIANCES = {
    "hac": " glmkit has no Newey-West errors. For repeated measures, use cluster= or gk.gee.",
    "cluster": " Pass cluster= instead.",
    "nonrobust": " Use 'model'.",
    "cr2": " With cluster=, 'HC2' is CR2.",
}
SHARED_ARGUMENTS = (*ROLES.keys() - {"time"}, "missing", "impute", "contrasts", "cov_type", "class_weight")


@dataclass(frozen=True, eq=False)
class Search:
    """The arguments of one `step`, and the model that it ran under. In a scope, `.` is the model at that time.

    The `direction` of a search through every subset is "all".
    """

    scope: str | None
    lower: str | None
    direction: str
    k: float | str
    model: Model


@dataclass(frozen=True, eq=False)
class Selection:
    """How a model's terms were chosen, so that cross-validation can choose them again.

    From the `start`, each of the `stages` is a search or the formula of an `update`. `widest` has every
    term that was considered. A repetition treats the variables `left_out` as constants. `path` is the
    table of the last search's steps.
    """

    start: Formula
    stages: tuple[Search | str, ...]
    widest: Formula
    left_out: tuple[str, ...] = ()
    path: Table | None = None
    repeatable: bool = True

    def then(self, stage: Search | str, considered: Formula) -> "Selection":
        new = [term for term in considered.terms if self.widest.find(term) is None]
        widest = self.widest.with_terms([*self.widest.terms, *new], considered.variables)
        return replace(self, stages=(*self.stages, stage), widest=widest)

    @property
    def searches(self) -> list[Search]:
        return [stage for stage in self.stages if isinstance(stage, Search)]


@dataclass(frozen=True, eq=False)
class Recipe:
    """The model, what to evaluate on the data, and the arguments that all models share.

    `sampled` says whether `weights=` are sampling weights. It is None until a fit has settled that.
    """

    model: Model
    request: Request
    contrasts: Mapping[str, Contrast] = field(default_factory=dict)
    cov_type: str = "model"
    class_weight: str | Mapping[Any, float] | None = None
    start: Mapping[str, float] | tuple[float, ...] | None = None
    tol: float = 1e-8
    max_iter: int = 100
    selection: Selection | None = None
    sampled: bool | None = None

    @property
    def formula(self) -> Formula:
        return self.request.formula

    @property
    def survey(self) -> bool:
        """Whether the rows are weighted or stratified as a survey's are."""
        request = self.request
        design = request.sampling_weights or request.strata or request.fpc
        return bool(design or self.sampled) or self.class_weight is not None

    @property
    def robust(self) -> bool:
        """Whether the covariance is a sandwich."""
        asked = self.cov_type != "model" or self.request.cluster is not None or self.survey
        return asked and "standard errors" not in self.model.lacks

    def start_for(self, names: Sequence[str], free: Array) -> Array:
        """The user's starting values, by name or in order, as parameters."""
        given: Any = self.start
        if isinstance(self.start, Mapping):
            if unknown := [name for name in given if name not in names]:
                raise GlmkitError(f"start names {unknown[0]!r}, but the coefficients are {listing(names)}.")
            given = tuple(self.start.get(name, 0.0) for name in names)
        if len(given) != len(names):
            raise GlmkitError(
                f"start has {len(given)} values for the {len(names)} coefficients {listing(names)}."
            )
        params = np.zeros(len(free))
        params[np.flatnonzero(free)[: len(given)]] = given
        return params

    def with_request(self, **changes: Any) -> "Recipe":
        return replace(self, request=replace(self.request, **changes))


# A variable that only chooses or orders the rows can still be a predictor.
_RESERVING_ROLES = tuple(role for role in ROLES.values() if role not in ("subset", "time"))


def snapshot(data: Any, partitions: bool = False) -> Snapshot:
    """The data as they are now. A Dask frame is taken only where `partitions` allows it."""
    return Partitioned.of(data) if partitions and is_dask(data) else Snapshot.of(data)


def _names_columns(given: Any, data: Snapshot) -> bool:
    """Whether a list holds the names of columns, rather than a label for each row."""
    short = isinstance(given, list | tuple) and 0 < len(given) <= 10 and len(given) != len(data)
    return short and all(isinstance(name, str) for name in given)


def role_node(argument: str, given: Any, data: Snapshot) -> tuple[Node | None, Snapshot]:
    """An argument such as `weights=` as an expression. Values given outright join the data under its name."""
    if given is None:
        return None, data
    if argument in ("cluster", "strata") and _names_columns(given, data):
        operator = " + " if argument == "cluster" else ":"
        given = given[0] if len(given) == 1 else operator.join(name_node(name).text for name in given)
    if isinstance(given, str):
        return (name_node(given) if given in data else parse(given.strip().removeprefix("~"))), data
    if type(given).__name__ == "Expr":
        raise GlmkitError(
            f"{argument}= is a Polars expression. Give a column's name, text such as 'x > 0', or values."
        )
    name = f"({argument})"
    return Node("name", name, name), data.with_columns({name: data.aligned(given, argument)})


def _carry_extras(old: Snapshot, new: Snapshot, wanted: set[str]) -> Snapshot:
    """Values that were given beside the old data follow their rows into the new, if the index shows how."""
    carried = {name: value for name, value in old.extras.items() if name in wanted and name not in new}
    if not carried:
        return new
    rows = None
    if not new.frame.index.equals(old.frame.index) and (
        not old.frame.index.is_unique
        or (rows := old.frame.index.get_indexer(new.frame.index)).min(initial=0) < 0
    ):
        raise DataError(f"The values given for {next(iter(carried))} belong to other rows. Pass them again.")
    if not _same_rows(old, new, rows):
        raise DataError(
            f"The values given for {next(iter(carried))} may belong to other rows. Pass them again."
        )
    return new.with_columns({name: v if rows is None else take(v, rows) for name, v in carried.items()})


def _same_rows(old: Snapshot, new: Snapshot, rows: Array | None) -> bool:
    """Whether rows with the same index label hold the same values, in at least half of the shared columns."""
    agreed = []
    for name in [name for name in old.columns if name in new.columns][:30]:
        before, after = old.frame[old.columns[name]], new.frame[new.columns[name]]
        if not before.array[1:].equals(before.array[:-1]):  # a constant shows nothing
            agreed.append((before if rows is None else before.iloc[rows]).array.equals(after.array))
    return 2 * sum(agreed) >= len(agreed)


def _start(given: Any) -> Mapping[str, float] | tuple[float, ...] | None:
    if given is None:
        return None
    named = isinstance(given, Mapping) or (isinstance(given, pd.Series) and given.index.is_unique)
    try:
        values = np.array(list(dict(given).values()) if named else given, dtype=float, ndmin=1)
    except (TypeError, ValueError):
        values = np.array([np.inf])
    if values.ndim > 1 or np.isinf(values).any():
        raise GlmkitError("start must hold one finite number for each coefficient.")
    numbers = np.nan_to_num(values).tolist()  # an aliased coefficient of an earlier fit is NaN
    return dict(zip(map(str, given.keys()), numbers, strict=True)) if named else tuple(numbers)


def check_recipe(recipe: Recipe) -> None:
    check_choice("missing", recipe.request.missing, ("drop", "raise"))
    check_choice("cov_type", recipe.cov_type, recipe.model.covariances, _OTHER_COVARIANCES)
    check_number("tol", recipe.tol, 0, 1)
    check_number("max_iter", recipe.max_iter, 0, whole=True)
    if recipe.formula.response is None:
        raise FormulaError(f"The formula {recipe.formula.source!r} has no response. Write it as 'y ~ x'.")
    recipe.model.check_formula(recipe.formula)
    for term in recipe.formula.groups:
        if term.kind != recipe.model.group_kind:
            raise FormulaError(
                f"{recipe.model.name}() cannot take {term.text}, which {ELSEWHERE[term.kind]}."
            )
    if recipe.survey and recipe.cov_type == "model" and len(cluster_ways(recipe.request.cluster)) > 1:
        raise GlmkitError(
            "In a survey design, cluster= names the first-stage units alone. Leave out the later stages, "
            "or, for weighted data that are clustered in several ways, pass cov_type='HC1'."
        )
    if recipe.request.fpc and recipe.cov_type != "model":
        raise GlmkitError(f"cov_type={recipe.cov_type!r} has no use for fpc=. Leave one of them out.")
    family = recipe.model.family
    if recipe.class_weight is not None and not isinstance(family, Binomial | Categorical):
        raise GlmkitError(
            f"class_weight needs classes, and the family is {family.name}. Use weights= instead."
        )
    if not isinstance(recipe.class_weight, Mapping):
        check_choice("class_weight", recipe.class_weight, (None, "balanced"))


def revise(
    recipe: Recipe, data: Snapshot, formula: Formula | str, arguments: Mapping[str, Any]
) -> tuple[Recipe, Snapshot]:
    """The recipe with its formula and some arguments changed, and the data that they need."""
    changes: dict[str, Any] = {}
    given = dict(arguments)
    for argument, role in ROLES.items():
        if argument in given:
            changes[role], data = role_node(argument, given.pop(argument), data)
    roles = (changes.get(role, getattr(recipe.request, role)) for role in _RESERVING_ROLES)
    reserved = [name for node in roles if node for name in node.names()]
    if isinstance(formula, str) and recipe.model.sides:
        formula = parts.read(formula, recipe.model.sides, data.names, reserved)
    elif isinstance(formula, str):
        formula = terms.read(formula, data.names, reserved, recipe.model.group_kind == "sets")
        if "Unnamed: 0" in formula.dot and "Unnamed: 0" in formula.inputs:
            warn(
                "The . takes in 'Unnamed: 0', which looks like saved row names. Read the file with index_col=0.",
                DataWarning,
            )
    further = {name: given.pop(name) for name in ARGUMENTS if name in given}
    if formula.sections or any(own is not None for own in further.values()):
        formula = parts.with_arguments(formula, further, data.names, reserved)
    if "impute" in given:
        impute.check_strategies(strategies := given.pop("impute"), formula, data)
        changes["impute"] = dict(strategies) if isinstance(strategies, Mapping) else strategies
        changes["impute_from"] = (
            tuple(dict.fromkeys(map(formula.bare, formula.predictors))) if strategies else None
        )
    if "missing" in given:
        changes["missing"] = given.pop("missing")
    request = replace(recipe.request, formula=formula, **changes)
    data, bindings = capture(request.nodes(), data, request.bindings)

    model = recipe.model.configured(given).for_formula(formula)
    if "contrasts" in given:
        if not isinstance(chosen := given["contrasts"], Mapping | None):
            raise GlmkitError("contrasts must be a dict by variable, such as {'dose': 'sum'}.")
        given["contrasts"] = {str(name): as_contrast(name, value) for name, value in (chosen or {}).items()}
        check_contrasts(formula, given["contrasts"])
    if isinstance(given.get("class_weight"), Mapping):
        given["class_weight"] = dict(given["class_weight"])
    given["start"] = _start(given.get("start"))
    if bindings.constants or bindings.functions:
        request = replace(request, bindings=bindings)
    check_recipe(recipe := replace(recipe, model=model, request=request, **given))
    return model.checked(recipe, data)


def new_recipe(
    model: Model, formula: str, data: Any, arguments: Mapping[str, Any], bindings: Bindings | None = None
) -> tuple[Recipe, Snapshot]:
    """The recipe and the snapshot for a call of a fitting function."""
    terms.sides(formula)  # a bad formula is reported before the data are converted
    blank = Recipe(model, Request(terms.expand("y ~ 1"), bindings=bindings or Bindings()))
    return revise(blank, snapshot(data, model.takes_dask), formula, arguments)


def updated(
    recipe: Recipe, data: Snapshot, formula: str | None, arguments: Mapping[str, Any]
) -> tuple[Recipe, Snapshot]:
    """R's `update`. Searches are remembered for as long as the terms follow from them."""
    arguments, selection, old = dict(arguments), recipe.selection, data
    new = recipe.formula if formula is None else terms.update(recipe.formula, formula)
    weights_kept = not {"weights", "sampling_weights", "family"} & arguments.keys()
    if not (recipe.sampled and weights_kept and new.response == recipe.formula.response):
        recipe = replace(recipe, sampled=None)
    if formula is not None or "data" in arguments:
        recipe = recipe.with_request(complete=())
    if selection and formula is not None:
        follows = any(node.text == "." for node in terms.sides(formula)[1].walk())
        selection = selection.then(formula, new) if follows else None
    if selection and ARGUMENTS.keys() & arguments.keys():  # the search ran with other terms in that part
        selection = replace(selection, repeatable=False)
    if "data" in arguments:
        replaced: dict[str, Any] = {ROLES[name]: None for name in ROLES if name in arguments}
        kept = replace(recipe.request, formula=new, **replaced)
        wanted = {name for node in kept.nodes() for name in node.names()}
        data = _carry_extras(data, snapshot(arguments.pop("data"), recipe.model.takes_dask), wanted)
        for name in ROLES:  # a loaded model holds no values to carry over
            if f"({name})" in wanted and f"({name})" not in data:
                raise DataError(
                    f"The values given for {name} were not saved with the model. Pass {name}= again."
                )
        if selection and not all(name in data for name in selection.widest.inputs if name in old):
            selection = replace(selection, repeatable=False)
    return revise(replace(recipe, selection=selection), data, new, arguments)
