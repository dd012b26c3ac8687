"""Lines to requests: the known log formats, and the one parser that reads them all."""
