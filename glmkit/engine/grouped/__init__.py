"""The algebra that random effects, absorbed effects and matched sets share."""
