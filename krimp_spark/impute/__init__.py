"""Filling a table's categories, sets and numbers, as the `impute` command does."""
