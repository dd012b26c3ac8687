"""Settings from a TOML file and the command line, checked before Spark starts."""

import tomllib
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import ValidationError

from krimp_spark.errors import InputError
from krimp_spark.settings.schema import Settings
from krimp_spark.settings.values import SettingsGroup


def load_settings(file: str | None, overrides: Mapping[str, Any], read: Callable[[str], bytes]) -> Settings:
    return checked(_parsed(file, read) if file else {}, overrides)


def checked(values: dict[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """`overrides` are keyed `section__name`, and are None where the option was not given."""
    for key, value in overrides.items():
        section, _, name = key.rpartition("__")
        if value is not None:
            target = values.setdefault(section, {}) if section else values
            if isinstance(target, dict):
                target[name] = value
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(_explain(fault) for fault in error.errors())) from None


def _parsed(file: str, read: Callable[[str], bytes]) -> dict[str, Any]:
    try:
        return tomllib.loads(read(file).decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"The settings file {file} cannot be read: {error.strerror}. Check --config.") from None
    except ValueError as error:
        raise InputError(f"The settings file {file} is not TOML in UTF-8: {error}.") from None


def _explain(fault: Mapping[str, Any]) -> str:
    name = ".".join(part for part in fault["loc"] if isinstance(part, str))
    if fault["type"] == "extra_forbidden":
        known = _names(Settings)
        misplaced = [other for other in known if other.endswith(f".{fault['loc'][-1]}")]
        close = misplaced or get_close_matches(name, known, 1)
        hint = f"Did you mean '{close[0]}'?" if close else "`krimp-spark settings` lists them all."
        return f"There is no setting '{name}'. {hint}"
    if fault["type"] == "missing":
        return f"The setting '{name}' is missing. Add it."
    if name == "gaps" and fault["type"] == "tuple_type":
        return "Each gap is a table of its own. Write [[gaps]], with double brackets."
    problem = (
        "write a list, in [brackets]" if fault["type"] == "tuple_type" else fault["msg"].removeprefix("Value error, ")
    )
    if not name:
        return f"{problem[0].upper()}{problem[1:]}."
    given = "" if isinstance(fault["input"], dict) else f" cannot be {str(fault['input'])!r}"
    return f"The setting '{name}'{given}: {problem[0].lower()}{problem[1:]}."


def _names(section: type[SettingsGroup]) -> list[str]:
    names = []
    for name, field in section.model_fields.items():
        names.append(name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, SettingsGroup):
                names += [f"{name}.{inner}" for inner in _names(kind)]
    return names
