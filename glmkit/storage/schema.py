"""The model file, as types. Older files must stay readable: `migration` brings them to this form.

Whatever has an order is a list, so a tool that sorts the keys of a file leaves its meaning alone.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from glmkit.arrays import Array

# JSON has no way to write these three as numbers.
Number = float | Literal["Inf", "-Inf", "NaN"]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
Direction = Literal["both", "backward", "forward", "all"]
Argument = Literal[
    "weights", "freq_weights", "sampling_weights", "offset", "cluster", "strata", "fpc", "time", "subset"
]
Strategy = Literal["mean", "median", "mode", "level", "regression"]


class Part(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An object in the file. A field at its default is left out."""


class Numbers(Part):
    """An array. `values` runs along the rows, or down the columns if `by_column`."""

    shape: Annotated[list[Count], Meta(max_length=2)]
    values: list[Number]
    by_column: bool = False
    logical: bool = False


class Spelt(Part, tag="spelt"):
    """A value that JSON has no type for, as text. `detail` is a time zone or a period's frequency."""

    kind: Literal["float", "decimal", "date", "timestamp", "timedelta", "period"]
    text: Annotated[str, Meta(max_length=100)]
    detail: Annotated[str, Meta(max_length=100)] | None = None
    unit: Literal["s", "ms", "us", "ns"] | None = None


class Interval(Part, tag="interval"):
    left: int | float | Spelt
    right: int | float | Spelt
    closed: Literal["left", "right", "both", "neither"]


Label = bool | int | float | str | Spelt | Interval


class Link(Part):
    """A built-in link by `name`, any other `power`, or the name of the user's `own`."""

    name: str | None = None
    power: float | None = None
    own: bool = False


class Family(Part):
    """`parameter` is a Tweedie power or a fixed θ, and `variance` that of a quasi family."""

    name: str
    link: Link

    parameter: float | None = None
    own: bool = False
    variance: str | None = None


class Role(Part):
    """An argument such as `weights=`. Values that were given outright are not kept."""

    kind: Literal["column", "expression", "values"]
    text: str = ""


class Contrast(Part):
    scheme: Literal["treatment", "sum", "helmert", "poly", "matrix"]
    reference: str | None = None
    position: int | None = None
    matrix: tuple[tuple[float, ...], ...] = ()
    row_names: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    completed: bool = False
    kept: Annotated[int, Meta(ge=1)] | None = None


class NumericConstant(Part, tag="numbers"):
    array: Array
    logical: bool = False
    column_names: list[str] | None = None


class Labels(Part, tag="labels"):
    """A constant that holds text. `codes` count from 0 in `levels`, and are -1 where missing."""

    codes: int | list[int]
    levels: list[str]
    declared: bool
    ordered: bool
    originals: list[Label] | None = None


class Call(Part):
    """The model's key, and the arguments that all models share. `dot` lists the columns that `.` stood for."""

    model: str
    formula: str
    dot: list[str]
    family: Family
    roles: dict[Argument, Role]
    missing: Literal["drop", "raise"]
    impute: Strategy | dict[str, Strategy] | None
    contrasts: dict[str, Contrast]
    cov_type: Literal["model", "HC0", "HC1", "HC2", "HC3"]
    class_weight: Literal["balanced"] | list[tuple[Label, Positive]] | None

    tol: float
    max_iter: Count
    constants: dict[str, NumericConstant | Labels]
    impute_from: list[str] | None = None
    parts: dict[Literal["precision", "nominal"], str] = {}


class Variable(Part):
    """A predictor. `labels` are a factor's levels, or the suffixes of numeric columns."""

    kind: Literal["number", "logical", "factor"]
    labels: Annotated[list[str], Meta(min_length=1)]
    contrast: Contrast | None = None


class Response(Part):
    """`classes` pairs each printed label with the user's own value. It is `coded` if the data hold labels.

    It is `sampled` if `weights=` were taken as sampling weights, and `binary` if it is known to be 0 or 1.
    """

    classes: list[tuple[str, Label]]
    coded: bool
    class_weights: list[Positive] | None = None
    sampled: bool = False
    binary: bool = False


class LearntNumbers(Part, tag="numbers"):
    """Knots, a centre and a scale, a range, or a summary such as a mean."""

    values: Number | list[Number]


class LearntLevels(Part, tag="levels"):
    levels: list[str]


class LearntPolynomial(Part, tag="polynomial"):
    centres: list[float]
    norms: list[Positive]


class Unrepeatable(Part, tag="unrepeatable"):
    """The user's function looked at all the rows at once, so it has no value for new ones."""


Learnt = LearntNumbers | LearntLevels | LearntPolynomial | Unrepeatable


class FillValue(Part, tag="value"):
    strategy: Literal["mean", "median", "mode", "level"]
    value: float | str


class FillInput(Part):
    """A predictor in an imputation: one centre, or one for the indicator of each of its `levels`."""

    name: str
    centres: list[float]
    levels: list[str] | None = None


class FillRegression(Part, tag="regression"):
    """One row of slopes and the `bounds` of a number, or a row for each of a factor's `choices`."""

    inputs: list[FillInput]
    slopes: list[list[float]]
    choices: list[str | float] | None = None
    bounds: tuple[float, float] | None = None


class SavedCoding(Part):
    """`zones` are the time zones of the dates that the formula reads by the calendar."""

    variables: dict[str, Variable]
    response: Response
    learnt: dict[str, Learnt]
    imputation: dict[str, FillValue | FillRegression]
    zones: dict[str, Annotated[str, Meta(max_length=100)]] = {}


class Rows(Part):
    """Counts of rows. `missing` and `imputed` are by variable."""

    used: Annotated[int, Meta(ge=1, le=2**53)]

    dropped: Count
    missing: list[tuple[str, Count]]
    imputed: list[tuple[str, Count]]


class Aliasing(Part):
    """The aliased parameters, and the combinations of columns that vanish, with the columns' sizes."""

    positions: list[Count]
    null_vectors: Array | None = None
    lengths: Array | None = None


class Separation(Part):
    """A direction in which the likelihood rises for ever, a basis of all that the data leave open, the sign
    of each infinite estimate, and the sizes of the columns."""

    direction: Array
    basis: Array
    signs: Array
    scales: Array


class Estimates(Part):
    """`values` are finite: 0 where aliased, and far along the direction of any separation.

    The inverse information is root · rootᵀ.
    """

    names: list[str]
    values: Array
    root: Array
    converged: bool
    iterations: Count = 0
    on_boundary: bool = False
    ill_conditioned: bool = False
    several_peaks: bool = False
    aliasing: Aliasing | None = None
    separation: Separation | None = None


class Selection(Part):
    """The direction and the cost k of each stepwise search, and the last one's table by column."""

    searches: Annotated[
        list[tuple[Direction, NotNegative | Literal["aic", "aicc", "bic"]]], Meta(min_length=1)
    ]
    steps: list[str]
    columns: list[tuple[str, list[Count | Number]]]
    notes: list[str]


class Model(Part):
    """`state` holds the fields of the model's own class, and `covariance` is given if it is a sandwich.

    A pooled fit is its first member, with the others as `imputations`.
    """

    call: Call
    coding: SavedCoding
    rows: Rows
    estimates: Estimates
    statistics: dict[str, Number | list[Number]]
    state: dict[str, Any] = {}
    covariance: dict[str, Any] | None = None
    selection: Selection | None = None
    imputations: list["Model"] = []
