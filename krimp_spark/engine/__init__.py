"""Spark: partitions, files, reading tables and publishing results."""
