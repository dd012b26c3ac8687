"""Access logs: formats, parsing, filters, sessions and gaps."""
