"""A fit's printouts, and the table for a paper."""
