"""Every setting, its default and its bounds. `settings.toml` explains them to users."""

import math
import re
from collections.abc import Iterator
from datetime import datetime
from fractions import Fraction
from ipaddress import ip_network
from itertools import combinations
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    field_validator,
    model_validator,
)

ASSET_EXTENSIONS = tuple(
    """css js mjs map wasm webmanifest swf class
    png jpg jpeg gif svg webp avif ico bmp xbm tif tiff cur woff woff2 ttf otf eot
    mp3 wav au ogg m4a mp4 m4s m3u8 webm mpg mpeg mov avi flv""".split()  # noqa: SIM905
)
VISITOR_KEY = "KRIMP_SPARK_VISITOR_KEY"  # the environment variable; a secret has no place in a settings file
PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "::1/128", "fc00::/7")


def _as_time(value: object) -> datetime:
    try:
        return datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError("write a day or a time, such as 2024-05-01 or 2024-05-01T06:00+02:00") from None


def _as_share(value: object) -> object:
    if value not in (None, "auto") and (
        isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 1
    ):
        raise ValueError('give a share above 0 and up to 1, such as 0.33, or "auto" to have it estimated')
    return value


def _count_or_percent(value: object) -> str:
    text = str(value).strip()
    is_percent = re.fullmatch(r"\d*\.?\d+%", text) and 0 < Fraction(text[:-1]) <= 100
    if not is_percent and not re.fullmatch(r"0*[1-9]\d*", text):
        raise ValueError('give a number of rows, such as 50, or a share up to 100%, such as "0.5%"')
    return text


def _as_page(glob: str) -> str:
    if not re.match(r"[/*]|(localhost|[a-z0-9-]+\.[a-z0-9.-]+)/", glob):
        raise ValueError('each path must start with "/", "*" or a host, as in "/shop/*" or "shop.example/*"')
    return glob


def _as_texts(values: object) -> list[str]:
    """Cells' values, however TOML lets them be written: -1, true, "?", or a list of such."""
    listed = values if isinstance(values, list | tuple) else [values]
    return [str(value).lower() if isinstance(value, bool) else str(value) for value in listed]


def support_count(support: str, n_rows: int) -> int:
    """A support in rows. Exact arithmetic, because ceil(0.07 * 100) is 8."""
    return max(1, math.ceil(Fraction(support[:-1]) * n_rows / 100)) if support.endswith("%") else int(support)


_COMMAS = BeforeValidator(lambda value: re.split(r"\s*,\s*", value) if isinstance(value, str) else value)
Names = Annotated[tuple[str, ...], _COMMAS, AfterValidator(lambda names: tuple(dict.fromkeys(names)))]
Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
Support = Annotated[str, BeforeValidator(_count_or_percent)]
Time = Annotated[datetime, BeforeValidator(_as_time)]
LogField = Literal[
    "time",
    "address",
    "forwarded_for",
    "client",
    "cookies",
    "host",
    "server",
    "request",
    "method",
    "path",
    "query",
    "status",
    "referrer",
    "agent",
    "request_id",
    "fetch_dest",
    "purpose",
    "content_type",
    "sample_rate",
]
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


class SettingsGroup(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Gap(SettingsGroup):
    start: AwareDatetime | None = None
    end: AwareDatetime | None = None
    paths: tuple[str, ...] = ()
    lost: Annotated[float | Literal["auto"] | None, BeforeValidator(_as_share)] = None
    unit: Literal["line", "visitor"] = "line"

    @field_validator("start", "end", mode="before")
    @classmethod
    def _is_a_time(cls, value: object) -> object:
        if not isinstance(value, str | datetime | None):
            raise ValueError("write a time with its offset, such as 2024-05-01T10:00:00Z")
        return value

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if bool(self.start) != bool(self.end):
            raise ValueError("give both start and end, or neither for a log that is always sampled")
        if not self.start and (self.lost == 1 or (self.paths and self.lost in (None, "auto"))):
            raise ValueError("a gap without start and end needs lost, a share below 1")
        if self.start and self.end and self.end <= self.start:
            raise ValueError("a gap must end after it starts")
        for path in self.paths:
            _as_page(path)
        return self

    @property
    def seconds(self) -> tuple[float, float]:
        """Its start and end since 1970 UTC."""
        return (self.start.timestamp(), self.end.timestamp()) if self.start and self.end else (-math.inf, math.inf)

    @property
    def share(self) -> float:
        """The share that was lost. One that is yet to be estimated is NaN."""
        return self.lost if isinstance(self.lost, float) else 1.0 if self.start and not self.lost else math.nan

    @property
    def whole_site(self) -> bool:
        return not self.paths or "/*" in self.paths or "*" in self.paths

    def named_as_pages(self, ignores_case: bool) -> Self:
        """Spell its paths as pages are spelt."""
        paths = (re.sub(r"(%(?!2[35Ff]|3[Ff])\w\w)+", lambda escapes: unquote(escapes[0]), path) for path in self.paths)
        return self.model_copy(update={"paths": tuple(path.lower() if ignores_case else path for path in paths)})


class LogSettings(SettingsGroup):
    format: Annotated[Texts, Field(min_length=1)] = ("auto",)
    fields: dict[LogField, str] = {}
    time_zone: str | None = None
    since: Time | None = None
    until: Time | None = None
    visitor: str = "address+agent"
    trusted_proxies: Texts = PRIVATE_NETWORKS
    idle_minutes: PositiveInt = 30
    max_session_hours: PositiveInt = 12
    max_views_per_minute: PositiveInt = 60
    site_hosts: tuple[str, ...] = ()
    main_host: str | None = None
    page_templates: tuple[str, ...] = ()
    collapse_ids: bool = True
    asset_extensions: tuple[str, ...] = ASSET_EXTENSIONS
    ignore_paths: tuple[str, ...] = ("/robots.txt",)
    keep_query: Texts = ()
    campaigns: bool = False
    index: str | None = None

    @field_validator("page_templates", "ignore_paths")
    @classmethod
    def _can_match(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            if not re.fullmatch(r"[/*][^#]*", pattern) or re.search(r"\s$|\$$|\\[.dw]", pattern):
                raise ValueError(f'"{pattern}" can match no path. Start with / or *, and write no host, # or regex')
        return patterns

    @field_validator("keep_query")
    @classmethod
    def _are_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[^=&?*\s]+", name) for name in names):
            raise ValueError('give the bare names of parameters, such as "page"')
        return names

    @field_validator("site_hosts")
    @classmethod
    def _are_bare(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if any(re.search(r"/|:\d+$", host) for host in hosts):
            raise ValueError('give bare host names, such as "example.com"')
        return hosts

    @field_validator("time_zone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        if name not in available_timezones():
            raise ValueError('give a zone by its name, such as "UTC" or "Europe/Oslo"')
        return name

    @field_validator("visitor")
    @classmethod
    def _is_a_key(cls, key: str) -> str:
        if not re.fullmatch(r"address(\+agent)?|user|(cookie|field):\S+", key):
            raise ValueError('give "address+agent", "address", "user", "cookie:NAME" or "field:NAME"')
        return key

    @field_validator("trusted_proxies")
    @classmethod
    def _are_networks(cls, networks: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(ip_network(network, strict=False)) for network in networks)

    @model_validator(mode="after")
    def _window_is_ordered(self) -> Self:
        if self.since and self.until and self.seconds(self.since) >= self.seconds(self.until):
            raise ValueError("--until must be later than --from")
        return self

    @property
    def has_own_keys(self) -> bool:
        return not self.visitor.startswith("address")

    def seconds(self, time: datetime) -> float:
        """Since 1970 UTC. A time without an offset is in `time_zone`, or else in UTC."""
        return time.replace(tzinfo=time.tzinfo or ZoneInfo(self.time_zone or "UTC")).timestamp()


class RepairSettings(SettingsGroup):
    funnels: tuple[Annotated[tuple[Annotated[str, AfterValidator(_as_page)], ...], Field(min_length=1)], ...] = ()
    history_days: int = Field(default=7, ge=0, le=366)


class TableSettings(SettingsGroup):
    id_column: str | None = None
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    missing: Texts = ()
    missing_in: dict[str, Texts] = {}
    applies_when: dict[str, dict[str, Texts]] = {}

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
    bounds: dict[str, tuple[float, float]] = {}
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
    methods: Annotated[tuple[Method, ...], _COMMAS] = ("mode", "mean", "distribution", "tree", "weighted", "mcmc")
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


class SparkSettings(SettingsGroup):
    master: str | None = None
    partitions: PositiveInt | None = None
    verbose: bool = False
    conf: dict[str, str] = {}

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
