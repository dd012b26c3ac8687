"""What a table's rows always obey, which its fills must obey too. Start with `relations.py`."""
