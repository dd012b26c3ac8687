"""Data in blocks, processed on threads or on Spark behind one interface."""
