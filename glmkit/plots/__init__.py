"""Draws numbers. It knows nothing of fits."""
