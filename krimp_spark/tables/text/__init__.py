"""Reading CSV files as people save them, and files of transactions. Start with `csv.py`."""
