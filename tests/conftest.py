"""Applies to the tests and to the examples in docstrings."""

import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def close_figures():
    """Matplotlib warns at 20 open figures, which would fail whichever test came next."""
    yield
    plt.close("all")
