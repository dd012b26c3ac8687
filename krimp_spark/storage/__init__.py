"""Where data is kept: file systems, splits, reading and writing, publishing, and leases."""
