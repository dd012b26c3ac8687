"""The Python interface. Its names are imported from `krimp_spark` itself."""
