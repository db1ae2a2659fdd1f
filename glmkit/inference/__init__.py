"""What is concluded from a fit."""
