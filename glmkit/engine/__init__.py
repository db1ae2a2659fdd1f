"""Solvers and linear algebra. They know likelihoods only by their interface."""
