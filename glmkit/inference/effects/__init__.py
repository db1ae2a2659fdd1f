"""Effects, marginal means and pairwise differences, by the delta method."""
