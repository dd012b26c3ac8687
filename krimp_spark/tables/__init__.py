"""Tables: reading them, the types and roles of their columns, and encoding them for the models."""
