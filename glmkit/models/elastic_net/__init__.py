"""The elastic net, from the lasso to ridge regression."""
