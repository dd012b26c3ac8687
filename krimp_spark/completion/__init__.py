"""Completing rows with a code table: SC, KC and the KM loop."""
