"""Judging imputers by hiding what is known, and pooling what is estimated from several imputations."""
