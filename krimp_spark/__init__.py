"""Fill what big web logs and tables have lost, so that counts made on them come out right."""

__version__ = "0.1.0"
