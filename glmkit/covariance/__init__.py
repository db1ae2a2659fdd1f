"""The covariance of the estimates, and the degrees of freedom of its tests."""
