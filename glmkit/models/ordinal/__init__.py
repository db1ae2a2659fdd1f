"""The cumulative link model."""
