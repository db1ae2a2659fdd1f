"""The negative binomial with θ estimated."""
