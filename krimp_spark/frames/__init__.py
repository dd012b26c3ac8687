"""DataFrames in, DataFrames out. Nothing here creates or reconfigures a session."""
