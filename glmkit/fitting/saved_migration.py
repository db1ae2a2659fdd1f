"""Brings the content of an older model file up to the present version, with its meaning unchanged."""

from typing import Any


def _entries(holder: Any, *keys: str) -> list[Any]:
    """The values of a nested object. A damaged file has none here, and is refused when it is read."""
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return [entry for entry in holder.values() if isinstance(entry, dict)] if isinstance(holder, dict) else []


def upgrade(model: Any, version: int) -> Any:
    """The parsed `model` of a file of this version, changed in place."""
    if version < 2:
        # Every short contrast matrix was completed. Polynomial contrasts are written out in the file,
        # and a date whose zone is not listed is read in UTC, so neither needs a change.
        variables = _entries(model, "coding", "variables")
        for contrast in (*_entries(model, "call", "contrasts"), *(v.get("contrast") for v in variables)):
            if isinstance(contrast, dict) and contrast.get("scheme") == "matrix":
                contrast["completed"] = True
    return model
