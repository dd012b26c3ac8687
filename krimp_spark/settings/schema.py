"""The settings, their defaults and their bounds. `logs.py` has those for logs, and `settings.toml` explains all."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    field_validator,
    model_validator,
)

from krimp_spark.settings.logs import Gap, LogSettings, RepairSettings
from krimp_spark.settings.values import COMMAS, Names, SettingsGroup, Support, Texts

Method = Literal[
    "random",
    "mode",
    "mean",
    "distribution",
    "tree",
    "tukey",
    "huber",
    "andrews",
    "sem",
    "sc",
    "kc",
    "km",
    "weighted",
    "mcmc",
]


class TableSettings(SettingsGroup):
    id_column: str | None = None
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    decimal_mark: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    missing: Texts = ()
    missing_in: dict[str, Texts] = Field(default={})
    applies_when: dict[str, dict[str, Texts]] = Field(default={})

    def markers(self, column: str) -> tuple[str, ...]:
        return () if column in self.ignore else self.missing + self.missing_in.get(column, ())


class KrimpSettings(SettingsGroup):
    min_support: Support | None = None
    refine: bool = False
    candidate_budget: PositiveInt = 300_000
    candidate_limit: PositiveInt = 5_000_000
    driver_rows: PositiveInt = 100_000
    sample_rows: PositiveInt = 30_000
    max_values: PositiveInt = 50_000


class ImputeSettings(SettingsGroup):
    method: Literal["weighted", "km", "kc", "sc"] = "weighted"
    choice: Literal["balanced", "likeliest", "draw"] | None = None
    imputations: int = Field(default=1, ge=1, le=100)
    probabilities: bool = False
    sample_rows: PositiveInt = 100_000
    shard_rows: PositiveInt = 50_000
    model: str | None = None
    as_published: bool = False
    max_iterations: int = Field(default=8, ge=2)
    max_values: PositiveInt = 5_000

    @property
    def needs_weighted(self) -> bool:
        return self.choice not in (None, "draw") or self.imputations > 1 or self.probabilities

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        if self.method != "weighted" and (self.needs_weighted or self.choice):
            raise ValueError("--choice, --imputations and --probabilities need --method weighted")
        if self.imputations > 1 and self.choice not in (None, "draw"):
            raise ValueError("several imputations must be drawn, or they would agree too well. Leave out --choice")
        return self


class McmcSettings(SettingsGroup):
    fill_absent_keys: bool = False
    columns: Names = ()
    imputations: int = Field(default=5, ge=1, le=1000)
    transform: Literal["auto", "none"] = "auto"
    chains: Literal["auto", "shared", "per-shard"] = "auto"
    covariance: Literal["auto", "full", "low-rank"] = "auto"
    components: int = Field(default=32, ge=1, le=256)
    bounds: dict[str, tuple[float, float]] = Field(default={})
    model: str | None = None
    max_keys: PositiveInt = 100
    max_steps: int = Field(default=20_000, ge=100)

    @field_validator("bounds")
    @classmethod
    def _are_ordered(cls, bounds: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (lower, upper) in bounds.items():
            if not lower <= upper:
                raise ValueError(f"give the lower bound of {name} first")
        return bounds

    @model_validator(mode="after")
    def _model_decides(self) -> Self:
        if self.model and (self.columns or self.bounds):
            raise ValueError("a saved model has its own columns and bounds, so give none beside it")
        return self


class EvaluateSettings(SettingsGroup):
    methods: Annotated[tuple[Method, ...], COMMAS] = ("mode", "mean", "distribution", "tree", "weighted", "mcmc")
    mechanism: Literal["mcar", "mar", "block"] = "mcar"
    protocol: Literal["incomplete", "folds"] = "incomplete"
    columns: Names = ()
    rate: float | None = Field(default=None, gt=0, lt=1)
    anchor: str | None = None
    repeats: PositiveInt = 3
    epsilon: float = Field(default=0.5, ge=0)
    min_support: Support = "1%"
    rows: int = Field(default=50_000, ge=100)
    run_rows: int = Field(default=3_000, ge=100)
    run_repeats: PositiveInt = 1
    report_rows: int = Field(default=1_000, ge=0, le=4_000)
    model: str | None = None
    holes: str | None = None
    completed: str | None = None

    @model_validator(mode="after")
    def _come_together(self) -> Self:
        if (self.holes is None) != (self.completed is None):
            raise ValueError("give both --holes and --completed, or neither")
        return self


class PoolSettings(SettingsGroup):
    means: tuple[str, ...] = ()
    proportions: tuple[str, ...] = ()
    supports: tuple[str, ...] = ()
    regressions: tuple[str, ...] = ()
    by: Names = ()
    confidence: float = Field(default=0.95, gt=0, lt=1)


class PromoteSettings(SettingsGroup):
    candidate: str | None = None
    current: str | None = None


class QualitySettings(SettingsGroup):
    min_sessions: int | None = None
    max_rejected_percent: float | None = None
    max_outages: int | None = None
    min_accuracy: float | None = None
    max_support_error: float | None = None
    max_relative_mse: float | None = None
    max_drift_percent: float | None = None


class SparkSettings(SettingsGroup):
    master: str | None = None
    partitions: PositiveInt | None = None
    verbose: bool = False
    conf: dict[str, str] = Field(default={})

    @field_validator("conf", mode="before")
    @classmethod
    def _flattened(cls, value: object) -> object:
        """TOML reads an unquoted `spark.driver.memory` as tables within tables."""
        return dict(_leaves(value)) if isinstance(value, dict) else value


def _leaves(table: dict[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value).lower() if isinstance(value, bool) else str(value)


class Settings(SettingsGroup):
    seed: int = Field(default=0, ge=0, lt=2**63)
    table_prefix: str | None = None
    logs: LogSettings = LogSettings()
    gaps: tuple[Gap, ...] = ()
    repair: RepairSettings = RepairSettings()
    table: TableSettings = TableSettings()
    krimp: KrimpSettings = KrimpSettings()
    impute: ImputeSettings = ImputeSettings()
    mcmc: McmcSettings = McmcSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    pool: PoolSettings = PoolSettings()
    promote: PromoteSettings = PromoteSettings()
    quality: QualitySettings = QualitySettings()
    spark: SparkSettings = SparkSettings()

    @field_validator("table_prefix")
    @classmethod
    def _starts_a_name(cls, prefix: str) -> str:
        if not re.fullmatch(r"(\w+\.){0,2}\w*", prefix, re.ASCII):
            raise ValueError(
                'give the start of a table\'s name in letters, digits and _, such as "web." or "web.shop_"'
            )
        return prefix

    @model_validator(mode="after")
    def _gaps_can_match(self) -> Self:
        for path in (path for gap in self.gaps for path in gap.paths):
            if "#" in path or not set(re.findall(r"[?&]([^=&*]+)", path)) <= set(self.logs.keep_query):
                raise ValueError(f'no page can match the gap\'s path "{path}". Name its parameters in logs.keep_query')
        return self

    @model_validator(mode="after")
    def _gaps_are_clear(self) -> Self:
        """Two shares for the same lines at the same time could be meant to add up, to multiply, or to be one."""
        for one, other in combinations(self.gaps, 2):
            overlap = one.seconds[0] < other.seconds[1] and other.seconds[0] < one.seconds[1]
            are_alike = (one.paths, one.unit, bool(one.start)) == (other.paths, other.unit, bool(other.start))
            if overlap and are_alike and 1 not in (one.share, other.share):
                raise ValueError(
                    "two gaps overlap, and each gives a share for the same paths. Give one for each stretch"
                )
        return self

    def public(self) -> dict[str, Any]:
        """Without Spark's options and its master's address, which may hold credentials."""
        return self.model_dump(mode="json", exclude={"spark": {"conf", "master"}})
