"""Beta regression of proportions, and the beta-binomial."""
