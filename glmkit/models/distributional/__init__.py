"""What the models share in which each parameter of a distribution can have a linear predictor."""
