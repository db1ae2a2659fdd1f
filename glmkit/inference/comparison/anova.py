"""Analysis of deviance of one fit: sequential, type II and type III."""

from glmkit.arrays import quietly
from glmkit.errors import check_choice
from glmkit.fitting.record import Record
from glmkit.inference.comparison.nested import Parent
from glmkit.inference.comparison.robust import tests_for
from glmkit.report.progress import progress
from glmkit.report.table import Table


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
        pairs = tests.partial_pairs(parent, order)
        title = [f"{tests.partial_title} (Type {'I' * order} tests)", "", response]
        return tests.partial(parent, pairs, labels, title, order)
