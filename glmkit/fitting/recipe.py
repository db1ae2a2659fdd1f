"""A recipe: everything that says how to fit a model, apart from its data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.errors import DataError, DataWarning, FormulaError, GlmkitError, check_choice, check_number, warn
from glmkit.families import FAMILIES, Binomial, Family, NegativeBinomial, as_family
from glmkit.fitting.partitions import Partitioned
from glmkit.formula import impute, terms
from glmkit.formula.contrasts import Contrast, as_contrast
from glmkit.formula.evaluate import capture
from glmkit.formula.frame import Request
from glmkit.formula.layout import check_contrasts
from glmkit.formula.snapshot import Snapshot, is_dask
from glmkit.formula.syntax import Node, name_node, parse
from glmkit.formula.terms import Formula
from glmkit.formula.values import Factor, cells, take

Model = Literal["glm", "lm", "multinomial", "ordinal", "elastic_net"]
COVARIANCES = ("model", "HC0", "HC1", "HC2", "HC3")
# Each argument that holds a value for every row, and its field in a request.
ROLES = {"weights": "weights", "freq_weights": "frequencies", "offset": "offset", "cluster": "cluster"}


@dataclass(frozen=True, eq=False)
class Search:
    """The arguments of one `step`, and the family that it ran under. In a scope, `.` is the model at that time."""

    scope: str | None
    lower: str | None
    direction: str
    k: float | str
    family: Family


@dataclass(frozen=True, eq=False)
class Selection:
    """How a model's terms were chosen, so that cross-validation can choose them again.

    From the `start`, each of the `stages` is a search or the formula of an `update`. `widest` has every
    term that was considered. A repetition treats the variables `left_out` as constants.
    """

    start: Formula
    stages: tuple[Search | str, ...]
    widest: Formula
    left_out: tuple[str, ...] = ()

    def then(self, stage: Search | str, considered: Formula) -> "Selection":
        new = [term for term in considered.terms if self.widest.find(term) is None]
        widest = self.widest.with_terms([*self.widest.terms, *new], considered.variables)
        return replace(self, stages=(*self.stages, stage), widest=widest)

    @property
    def searches(self) -> list[Search]:
        return [stage for stage in self.stages if isinstance(stage, Search)]


@dataclass(frozen=True, eq=False)
class Recipe:
    """`family` carries the link of an ordinal model too. `options` are an elastic net's own arguments."""

    model: Model
    request: Request
    family: Family
    link_given: bool = False
    contrasts: Mapping[str, Contrast] = field(default_factory=dict)
    cov_type: str = "model"
    class_weight: str | Mapping[Any, float] | None = None
    method: str = "ml"
    start: Mapping[str, float] | tuple[float, ...] | None = None
    tol: float = 1e-8
    max_iter: int = 100
    options: Mapping[str, Any] = field(default_factory=dict)
    selection: Selection | None = None

    @property
    def formula(self) -> Formula:
        return self.request.formula

    @property
    def has_classes(self) -> bool:
        """Whether the model gives a probability for each of several classes."""
        return self.model in ("multinomial", "ordinal")

    @property
    def estimates_theta(self) -> bool:
        return isinstance(self.family, NegativeBinomial) and bool(np.isnan(self.family.theta))

    @property
    def robust(self) -> bool:
        """Whether the covariance is a sandwich."""
        return self.cov_type != "model" or self.request.cluster is not None or self.class_weight is not None

    def with_request(self, **changes: Any) -> "Recipe":
        return replace(self, request=replace(self.request, **changes))


def snapshot(data: Any, partitions: bool = False) -> Snapshot:
    """The data as they are now. A Dask frame is taken only where `partitions` allows it."""
    return Partitioned.of(data) if partitions and is_dask(data) else Snapshot.of(data)


def role_node(argument: str, given: Any, data: Snapshot) -> tuple[Node | None, Snapshot]:
    """An argument such as `weights=` as an expression. Values given outright join the data under its name."""
    if given is None:
        return None, data
    if isinstance(given, str):
        return (name_node(given) if given in data else parse(given.strip().removeprefix("~"))), data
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
    """Whether half of the columns bear the index out, which sorting and renumbering the rows would not."""
    agreed = []
    for name in [name for name in old.columns if name in new.columns][:30]:
        before, after = old.frame[old.columns[name]], new.frame[new.columns[name]]
        if len(before) and not before.iloc[1:].array.equals(
            before.iloc[:-1].array
        ):  # a constant shows nothing
            agreed.append((before if rows is None else before.iloc[rows]).array.equals(after.array))
    return 2 * sum(agreed) >= len(agreed)


def _shares_rows(old: Snapshot, new: Snapshot, names: Collection[str]) -> bool:
    """Whether most rows of the smaller table are in the other too, or may be."""
    if isinstance(old, Partitioned) or isinstance(new, Partitioned):
        return True
    if not (shared := [name for name in names if name in old and name in new]):
        return False

    def hashes(data: Snapshot) -> Any:
        columns = [
            value.lookup(np.array(value.levels, dtype=object), "") if isinstance(value, Factor) else column
            for value in map(data.__getitem__, shared)
            for column in np.atleast_2d(cells(value)).astype(float)
        ]
        return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False)

    fewer, more = sorted(map(hashes, (old, new)), key=len)
    return bool(fewer.isin(more).mean() > 0.5)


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
    check_choice("cov_type", recipe.cov_type, COVARIANCES[:3] if recipe.has_classes else COVARIANCES)
    check_choice("method", recipe.method, ("ml", "firth"))
    check_number("tol", recipe.tol, 0, 1)
    check_number("max_iter", recipe.max_iter, 0, whole=True)
    if recipe.formula.response is None:
        raise FormulaError(f"The formula {recipe.formula.source!r} has no response. Write it as 'y ~ x'.")
    family = recipe.family
    if recipe.method == "firth" and (type(family) is not Binomial or family.link.name != "logit"):
        raise GlmkitError(
            "method='firth' is for logistic regression. Use family='binomial' with the logit link."
        )
    if recipe.method == "firth" and recipe.robust:
        raise GlmkitError("method='firth' has its own tests. Leave out cov_type, cluster and class_weight.")
    if recipe.class_weight is not None and not isinstance(family, Binomial):
        raise GlmkitError(
            f"class_weight needs classes, and the family is {family.name}. Use weights= instead."
        )
    if not isinstance(recipe.class_weight, Mapping):
        check_choice("class_weight", recipe.class_weight, (None, "balanced"))
    if recipe.model == "ordinal":
        check_choice("link", family.link.name, ("logit", "probit", "cloglog", "cauchit"))
        if not recipe.formula.intercept:
            raise FormulaError("An ordinal model's thresholds are its intercepts. Remove the 0 or - 1.")
    if recipe.model == "multinomial" and recipe.request.offsets:
        raise FormulaError(
            "A multinomial model has a predictor for each class, so it takes no offset. Remove it."
        )


def revise(
    recipe: Recipe, data: Snapshot, formula: Formula | str, arguments: Mapping[str, Any]
) -> tuple[Recipe, Snapshot]:
    """The recipe with its formula and some arguments changed, and the data that they need."""
    changes: dict[str, Any] = {}
    given = dict(arguments)
    for argument, role in ROLES.items():
        if argument in given:
            changes[role], data = role_node(argument, given.pop(argument), data)
    if isinstance(formula, str):
        roles = (changes.get(role, getattr(recipe.request, role)) for role in ROLES.values())
        formula = terms.read(formula, data.names, [name for node in roles if node for name in node.names()])
        if "Unnamed: 0" in formula.dot and "Unnamed: 0" in formula.inputs:
            warn(
                "The . takes in 'Unnamed: 0', which looks like saved row names. Read the file with index_col=0.",
                DataWarning,
            )
    if "impute" in given:
        impute.check_strategies(strategies := given.pop("impute"), formula, data)
        changes["impute"] = dict(strategies) if isinstance(strategies, Mapping) else strategies
        changes["impute_from"] = tuple(formula.predictors.values()) if strategies else None
    if "missing" in given:
        changes["missing"] = given.pop("missing")
    request = replace(recipe.request, formula=formula, **changes)
    data, bindings = capture(request.nodes(), data, request.bindings)

    if "family" in given or "link" in given:
        link = given.pop("link", recipe.family.link if recipe.link_given else None)
        family = given["family"] if "family" in given else recipe.family.with_link(recipe.family.default_link)
        given |= {"family": as_family(family, link), "link_given": link is not None}
    if "contrasts" in given:
        if not isinstance(chosen := given["contrasts"], Mapping | None):
            raise GlmkitError("contrasts must be a dict by variable, such as {'dose': 'sum'}.")
        given["contrasts"] = {str(name): as_contrast(name, value) for name, value in (chosen or {}).items()}
        check_contrasts(formula, given["contrasts"])
    if isinstance(given.get("class_weight"), Mapping):
        given["class_weight"] = dict(given["class_weight"])
    given["start"] = _start(given.get("start"))
    own = {name: given.pop(name) for name in list(given) if name not in Recipe.__dataclass_fields__}
    if bindings.constants or bindings.functions:
        request = replace(request, bindings=bindings)
    recipe = replace(recipe, request=request, options={**recipe.options, **own}, **given)
    check_recipe(recipe)
    return recipe, data


def new_recipe(
    model: Model, formula: str, data: Any, arguments: Mapping[str, Any]
) -> tuple[Recipe, Snapshot]:
    """The recipe and the snapshot for a call of a fitting function."""
    terms.sides(formula)  # a bad formula is reported before the data are converted
    family = FAMILIES["binomial" if model in ("multinomial", "ordinal") else "gaussian"]
    blank = Recipe(model, Request(terms.expand("y ~ 1")), family)
    return revise(blank, snapshot(data, partitions=model in ("glm", "lm")), formula, arguments)


def updated(
    recipe: Recipe, data: Snapshot, formula: str | None, arguments: Mapping[str, Any]
) -> tuple[Recipe, Snapshot]:
    """R's `update`. Searches are remembered while the terms follow from them and the data share their rows."""
    arguments, selection, old = dict(arguments), recipe.selection, data
    new = recipe.formula if formula is None else terms.update(recipe.formula, formula)
    if formula is not None or "data" in arguments:
        recipe = recipe.with_request(complete=())
    if selection and formula is not None:
        follows = any(node.text == "." for node in terms.sides(formula)[1].walk())
        selection = selection.then(formula, new) if follows else None
    if "data" in arguments:
        replaced: dict[str, Any] = {ROLES[name]: None for name in ROLES if name in arguments}
        kept = replace(recipe.request, formula=new, **replaced)
        wanted = {name for node in kept.nodes() for name in node.names()}
        data = _carry_extras(data, snapshot(arguments.pop("data"), recipe.model in ("glm", "lm")), wanted)
        for name in ROLES:  # a loaded model holds no values to carry over
            if f"({name})" in wanted and f"({name})" not in data:
                raise DataError(
                    f"The values given for {name} were not saved with the model. Pass {name}= again."
                )
        if selection and not _shares_rows(old, data, [*wanted, *selection.widest.inputs]):
            selection = None
    return revise(replace(recipe, selection=selection), data, new, arguments)
