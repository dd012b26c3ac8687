"""Judging imputers by hiding known values and scoring how they are refilled."""
