"""Krimp: cover, encoded size, and the selection of a code table."""
