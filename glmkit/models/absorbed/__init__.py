"""Linear and generalised linear models with absorbed effects."""
