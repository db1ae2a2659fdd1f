"""Generalised linear models from R formulas."""
