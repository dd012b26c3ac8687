"""Repairing the traffic itself: finding losses, and putting back the views and sessions that they took."""
