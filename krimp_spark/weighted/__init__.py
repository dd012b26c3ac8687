"""The default imputer: a code table's patterns, softened and weighed by likelihood."""
