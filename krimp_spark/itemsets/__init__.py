"""Columns as items, counted transactions, and closed itemsets."""
