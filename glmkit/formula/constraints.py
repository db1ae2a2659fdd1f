"""Reads text that names coefficients, such as "rank2 = rank3, gre = 0" or "-(Intercept) / dose"."""

import re
from collections.abc import Collection, Sequence

from glmkit.arrays import Array
from glmkit.errors import FormulaError, listing, suggestion


def alias(position: int) -> str:
    return f"b{position}_"


def _pattern(name: str) -> str:
    """Spaces after a comma or around a sign are optional."""
    return re.sub(r"(?<!\w)\\ |\\ (?!\w)", r"\\s*", re.escape(name))


def with_aliases(text: str, names: Sequence[str], functions: Collection[str] = ()) -> str:
    """The text with a plain name for each coefficient, since no parser can tell R's names from arithmetic."""
    squeezed = re.sub(r"\s", "", text)
    present = [name for name in dict.fromkeys(names) if re.sub(r"\s", "", name) in squeezed]
    present.sort(key=len, reverse=True)
    known = "|".join(f"({_pattern(name)})" for name in present) or "(?!)"
    pattern = rf"`(?:{known})`|(?<![\w.:])(?:{known})(?![\w.:]|\s*\()"
    for stranger in re.finditer(r"(?<![\w.])[^\W\d][^\s=,+*/^()-]*", re.sub(pattern, " ", text)):
        if stranger[0] not in functions or not re.search(rf"{stranger[0]}\s*\(", text):
            whole = re.search(rf"{re.escape(stranger[0])}(\([^()]*\)[\w.:]*)?", text)
            name = whole[0] if whole else stranger[0]
            swapped = [own for own in names if sorted(own.split(":")) == sorted(name.split(":"))]
            hint = suggestion(name, swapped or names) or f" The coefficients are {listing(swapped or names)}."
            raise FormulaError(f"There is no term or coefficient named {name!r}.{hint}")

    def replaced(match: re.Match[str]) -> str:
        name = present[((match.lastindex or 1) - 1) % len(present)]
        if (count := names.count(name)) > 1:
            raise FormulaError(
                f"{count} coefficients are named {name!r}, so the text is ambiguous. "
                "Rename a column or a level, or test a whole term."
            )
        return f" {alias(names.index(name))} "

    return re.sub(pattern, replaced, text)


def read_constraints(text: str, names: Sequence[str]) -> tuple[Array, Array]:
    """L and c of the constraints Lβ = c."""
    from patsy import DesignInfo, PatsyError

    aliased = with_aliases(text, names).replace("==", "=")
    try:
        constraint = DesignInfo(list(map(alias, range(len(names))))).linear_constraint(aliased)
    except (PatsyError, ValueError, RecursionError) as error:
        cause = getattr(error, "message", error)
        raise FormulaError(f"{text!r} is not a linear constraint such as 'a = b, c = 0': {cause}.") from None
    return constraint.coefs, constraint.constants.ravel()
