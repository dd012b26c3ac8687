"""Fill what big web logs and tables have lost, so that counts made on them come out right."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that the command line starts quickly.
_PUBLIC = {
    **dict.fromkeys(["KrimpImputer", "KrimpImputerModel", "McmcImputer", "McmcImputerModel"], "api.imputers"),
    **dict.fromkeys(["closed_itemsets", "evaluate", "pool", "repair", "sessionise"], "api.functions"),
    "rubins_rules": "pooling.rubin",
    "InputError": "errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'krimp_spark' has no attribute '{name}'")
    return getattr(import_module(f"krimp_spark.{_PUBLIC[name]}"), name)
