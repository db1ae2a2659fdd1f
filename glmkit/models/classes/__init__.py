"""What the multinomial and the ordinal model share."""
