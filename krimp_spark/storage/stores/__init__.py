"""Object stores, reached with no JVM. `store.py` says what each must do, and `locations.py` builds on that."""
