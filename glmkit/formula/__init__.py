"""From a formula and a table to blocks of the model matrix."""
