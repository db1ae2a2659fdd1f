"""Scores, folds and refits."""
