"""Analysis of deviance of one fit: sequential, type II and type III."""

import numpy as np

from glmkit.arrays import quietly
from glmkit.errors import check_choice, listing, warn
from glmkit.fitting.record import Record
from glmkit.inference.comparison.nested import Parent
from glmkit.inference.comparison.robust import tests_for
from glmkit.report.progress import progress
from glmkit.report.table import Table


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


@quietly
def anova(record: Record, kind: int | str = 1, test: str | None = None) -> Table:
    """The analysis of deviance of a fit's terms."""
    check_choice("type", kind, (1, 2, 3, "I", "II", "III"))
    parent, tests = Parent.of(record, "anova()"), tests_for(record, test)
    order, labels = len(kind) if isinstance(kind, str) else int(kind), list(record.formula.labels)
    response = f"Response: {record.response.name}"
    with progress("anova"):
        if order == 1:
            masks = parent.stack(
                parent.without(range(count, len(labels))) for count in range(len(labels) + 1)
            )
            model = f"Model: {record.model.distribution}, link: {record.family.link.name}"
            title = [tests.title, "", model, "", response, ""]
            title += ["Terms added sequentially (first to last)", "", ""]
            return tests.sequential(parent, tests.compare(parent, masks[:-1], masks[1:]), labels, title)
        if order == 3:
            _warn_of_reference_levels(record)
        pairs = tests.compare_within(parent, *parent.partial_models(record.formula, marginality=order == 2))
        title = [f"{tests.partial_title} (Type {'I' * order} tests)", "", response]
        return tests.partial(parent, pairs, labels, title, order)
