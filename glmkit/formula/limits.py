"""The largest input that glmkit accepts. Past these it refuses at once, before allocating."""

from glmkit.errors import LimitError

CHARACTERS = 500_000
NESTING = 50
TERMS = 20_000
PRODUCTS = 600_000
LEVELS = 10_000
COLUMNS = 50_000
COEFFICIENTS = 10_000
GROUPINGS = 30
RANDOM_COLUMNS = 30
DEGREE = 50
BASIS_SIZE = 500
SEQUENCE = 100_000
DENSE_CELLS = 1_000_000_000


def check_limit(count: float, limit: int, subject: str, unit: str, remedy: str) -> None:
    """Refuse a count past its limit."""
    if count > limit:
        raise LimitError(f"{subject} {count:,.0f} {unit}, and the limit is {limit:,}. {remedy}")
