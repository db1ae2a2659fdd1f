"""Generalised linear models from R formulas, with R's tables."""

import lazy_loader

__version__ = "0.3.0"

# The public names are listed in __init__.pyi. Each loads its modules when first used.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    from glmkit.habits import OF_THE_PACKAGE, Absent

    if name in OF_THE_PACKAGE:
        raise Absent(f"glmkit has no {name}. Use {OF_THE_PACKAGE[name]}.")
    return _load(name)
