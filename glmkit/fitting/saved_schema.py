"""The model file, as types. Older files must stay readable: `saved_migration` brings them to this form.

Whatever has an order is a list, so a tool that sorts the keys of a file leaves its meaning alone.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

# JSON has no way to write these three as numbers.
Number = float | Literal["Inf", "-Inf", "NaN"]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
Strategy = Literal["mean", "median", "mode", "level", "regression"]


class Part(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An object in the file. A field at its default is left out."""


class Array(Part):
    """`values` runs along the rows, or down the columns if `by_column`."""

    shape: Annotated[list[Count], Meta(max_length=2)]
    values: list[Number]
    by_column: bool = False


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
    """`parameter` is a Tweedie power or a fixed θ."""

    name: str
    link: Link
    link_given: bool
    parameter: float | None = None
    own: bool = False


class Role(Part):
    """An argument such as `weights=`. Values that were given outright are not kept."""

    kind: Literal["column", "expression", "values"]
    text: str = ""


class Contrast(Part):
    scheme: Literal["treatment", "sum", "helmert", "poly", "matrix"]
    reference: str | None = None
    position: int | None = None
    matrix: list[list[float]] = []
    row_names: list[str] = []
    suffixes: list[str] = []
    completed: bool = False


class Numbers(Part, tag="numbers"):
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
    """The fitting function and its arguments. `dot` lists the columns that `.` stood for."""

    model: Literal["glm", "lm", "multinomial", "ordinal", "elastic_net"]
    formula: str
    dot: list[str]
    family: Family
    roles: dict[Literal["weights", "freq_weights", "offset", "cluster"], Role]
    missing: Literal["drop", "raise"]
    impute: Strategy | dict[str, Strategy] | None
    contrasts: dict[str, Contrast]
    cov_type: Literal["model", "HC0", "HC1", "HC2", "HC3"]
    class_weight: Literal["balanced"] | list[tuple[Label, Positive]] | None
    method: Literal["ml", "firth"]
    tol: float
    max_iter: Count
    constants: dict[str, Numbers | Labels]


class Variable(Part):
    """A predictor. `labels` are a factor's levels, or the suffixes of numeric columns."""

    kind: Literal["number", "logical", "factor"]
    labels: Annotated[list[str], Meta(min_length=1)]
    contrast: Contrast | None = None


class Response(Part):
    """`classes` pairs each printed label with the user's own value. It is `coded` if the data hold labels."""

    classes: list[tuple[str, Label]]
    coded: bool
    class_weights: list[Positive] | None = None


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


class Coding(Part):
    """`zones` are the time zones of the dates that the formula reads by the calendar."""

    variables: dict[str, Variable]
    response: Response
    learnt: dict[str, Learnt]
    imputation: dict[str, FillValue | FillRegression]
    zones: dict[str, Annotated[str, Meta(max_length=100)]] = {}


class Rows(Part):
    """Counts of rows. `nobs` takes in frequency weights; `missing` and `imputed` are by variable."""

    used: Annotated[int, Meta(ge=1, le=2**53)]
    nobs: Annotated[float, Meta(ge=1)]
    dropped: Count
    missing: list[tuple[str, Count]]
    imputed: list[tuple[str, Count]]


class Aliasing(Part):
    """The aliased parameters, and the combinations of columns that vanish, with the columns' sizes."""

    positions: list[Count]
    null_vectors: Array | None = None
    lengths: Array | None = None


class Separation(Part):
    direction: Array
    basis: Array
    signs: Array
    scales: Array
    pivots: list[Count]
    push: Number


class Estimates(Part):
    """`values` are finite: 0 where aliased, and far along the direction of any separation.

    `baseline` is each class's share, or else the linear predictor of the mean response and a typical offset.
    """

    names: list[str]
    values: Array
    converged: bool
    deviance: Number
    null_deviance: Number
    column_means: Array
    baseline: Array


class Theta(Part):
    """An estimated θ. The standard error of its logarithm is the length of `root`."""

    value: Positive | Literal["Inf"]
    root: Array


class Search(Part):
    """A stepwise search: its rule, and its table by column."""

    direction: Literal["both", "backward", "forward"]
    k: NotNegative | Annotated[str, Meta(max_length=10)]
    steps: list[str]
    columns: list[tuple[str, list[Count | Number]]]
    notes: list[str]


class Likelihood(Part, tag="likelihood"):
    """The covariance is dispersion · root · rootᵀ, or else sandwich_root · sandwich_rootᵀ."""

    root: Array
    dispersion: NotNegative | Literal["Inf", "NaN"]
    log_likelihood: Number
    null_log_likelihood: Number
    iterations: Count
    on_boundary: bool
    ill_conditioned: bool
    residual_quartiles: Array | None = None
    sandwich_root: Array | None = None
    clusters: Count | None = None
    ungrouped: Array | None = None
    firth_statistics: Array | None = None
    firth_overall: Number | None = None
    aliasing: Aliasing | None = None
    separation: Separation | None = None
    theta: Theta | None = None
    search: Search | None = None


class Validation(Part):
    """An elastic net's path and its held-out deviance. Each has an entry, or a row, for each penalty."""

    folds: Count
    penalties: Annotated[list[Positive], Meta(min_length=1, max_length=1000)]
    intercepts: Array
    slopes: Array
    deviances: Array
    null_deviance: Number
    mean: Array
    standard_error: Array
    converged: list[bool]
    folds_converged: list[bool]


class Penalised(Part, tag="penalised"):
    """The penalty was given if there is no `validation`."""

    penalty: NotNegative
    l1_ratio: Annotated[float, Meta(ge=0, le=1)]
    rule: Literal["min", "1se"]
    seed: Annotated[int, Meta(ge=0)]
    folds: Annotated[int, Meta(ge=2)] | str
    validation: Validation | None = None


class Model(Part):
    call: Call
    coding: Coding
    rows: Rows
    estimates: Estimates
    inference: Likelihood | Penalised
