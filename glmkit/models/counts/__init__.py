"""Counts that cannot be zero, and negative binomial counts whose θ has a formula."""
