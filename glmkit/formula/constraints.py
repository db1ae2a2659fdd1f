"""Reads written constraints on coefficients, such as "rank2 = rank3, gre = 0"."""

import re
from collections import Counter
from collections.abc import Sequence

from glmkit.arrays import Array
from glmkit.errors import FormulaError, listing, suggestion


def read_constraints(text: str, names: Sequence[str]) -> tuple[Array, Array]:
    """L and c of the constraints Lβ = c."""
    from patsy import DesignInfo, PatsyError

    # patsy cannot tell R's names from arithmetic, so it sees an alias for each.
    columns = [f"b{position}_" for position in range(len(names))]
    aliases = dict(zip(names, columns, strict=True))
    known = "|".join(re.escape(name) for name in sorted(aliases, key=len, reverse=True))
    pattern = rf"`({known})`|(?<![\w.])({known})(?![\w.])"
    rest = re.sub(pattern, " ", text)
    if stranger := re.search(r"(?<![\w.])[^\W\d][^\s=,+*/-]*", rest):
        hint = suggestion(stranger[0], names) or f" The coefficients are {listing(names)}."
        raise FormulaError(f"There is no term or coefficient named {stranger[0]!r}.{hint}")
    uses = Counter(names)
    for match in re.finditer(pattern, text):
        if uses[name := match[1] or match[2]] > 1:
            raise FormulaError(
                f"{uses[name]} coefficients are named {name!r}, so the constraint is ambiguous. "
                "Rename a column or a level, or test a whole term."
            )
    aliased = re.sub(pattern, lambda match: aliases[match[1] or match[2]], text).replace("==", "=")
    try:
        constraint = DesignInfo(columns).linear_constraint(aliased)
    except (PatsyError, ValueError, RecursionError) as error:
        cause = getattr(error, "message", error)
        raise FormulaError(f"{text!r} is not a linear constraint such as 'a = b, c = 0': {cause}.") from None
    return constraint.coefs, constraint.constants.ravel()
