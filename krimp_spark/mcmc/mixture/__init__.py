"""A mixture of normal distributions, for numbers that one normal does not fit. `fitting.py` lists the steps."""
