"""Estimates from a multiple imputation, pooled by Rubin's rules."""
