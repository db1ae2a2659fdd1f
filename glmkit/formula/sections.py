"""The parts of a model that has a formula for each of several linear predictors.

They share one design. The name of each variable begins with its part's prefix, so a term belongs to one part.
"""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Section:
    """One part. It is written in the formula, or in an `argument`. The terms of one that `leads` come first."""

    prefix: str
    argument: str = ""
    leads: bool = False
    intercept: bool = True
    # The columns of the data whose own names begin with the prefix.
    namesakes: frozenset[str] = frozenset()


# Where the same term is in both, the nominal one has to be kept, and so comes first.
ARGUMENTS = {
    "precision": Section("precision_", "precision"),
    "nominal": Section("nominal_", "nominal", leads=True),
}


def prefix_of(sections: Sequence[Section], name: str) -> str:
    """The prefix of the part that a variable belongs to."""
    return next((own.prefix for own in reversed(sections) if name.startswith(own.prefix)), "")


def joined(prefix: str, names: Sequence[str]) -> str:
    """The label of a term or a column, with its prefix once."""
    return prefix + ":".join(name.removeprefix(prefix) for name in names)
