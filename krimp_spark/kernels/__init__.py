"""The numba decorators and their cache, with helpers for bits, arrays, hashes and random numbers."""
