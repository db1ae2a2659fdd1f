"""Attributes that are computed when first read."""

import functools
from typing import TYPE_CHECKING, TypeVar

Result = TypeVar("Result")


class cached_property(functools.cached_property[Result]):
    """As in Python 3.12. In 3.11 all instances share one lock, on which threads with their own blocks queue."""

    if not TYPE_CHECKING:  # the inherited signatures hold

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value
