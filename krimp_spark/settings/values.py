"""The kinds of value that several settings share, and how each may be written."""

import math
import re
from datetime import datetime
from fractions import Fraction
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
)


def _as_time(value: object) -> datetime:
    try:
        return datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError("write a day or a time, such as 2024-05-01 or 2024-05-01T06:00+02:00") from None


def _count_or_percent(value: object) -> str:
    text = str(value).strip()
    is_percent = re.fullmatch(r"\d*\.?\d+%", text) and 0 < Fraction(text[:-1]) <= 100
    if not is_percent and not re.fullmatch(r"0*[1-9]\d*", text):
        raise ValueError('give a number of rows, such as 50, or a share up to 100%, such as "0.5%"')
    return text


def _as_texts(values: object) -> list[str]:
    """Cells' values, however TOML lets them be written: -1, true, "?", or a list of such."""
    listed = values if isinstance(values, list | tuple) else [values]
    return [str(value).lower() if isinstance(value, bool) else str(value) for value in listed]


def support_count(support: str, n_rows: int) -> int:
    """A support in rows. Exact arithmetic, because ceil(0.07 * 100) is 8."""
    return max(1, math.ceil(Fraction(support[:-1]) * n_rows / 100)) if support.endswith("%") else int(support)


COMMAS = BeforeValidator(lambda value: re.split(r"\s*,\s*", value) if isinstance(value, str) else value)
Names = Annotated[tuple[str, ...], COMMAS, AfterValidator(lambda names: tuple(dict.fromkeys(names)))]
Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
Support = Annotated[str, BeforeValidator(_count_or_percent)]
Time = Annotated[datetime, BeforeValidator(_as_time)]


class SettingsGroup(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
