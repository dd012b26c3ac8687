"""The figures by day, as logged and as repaired, with their intervals."""
