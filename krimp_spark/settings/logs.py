"""The settings for logs: how they are read, what they have lost, and what the repair counts."""

import math
import re
from datetime import datetime
from ipaddress import ip_network
from typing import Annotated, Literal, Self
from urllib.parse import unquote
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    Field,
    PositiveInt,
    field_validator,
    model_validator,
)

from krimp_spark.settings.values import SettingsGroup, Texts, Time

ASSET_EXTENSIONS = tuple(
    """css js mjs map wasm webmanifest swf class
    png jpg jpeg gif svg webp avif ico bmp xbm tif tiff cur woff woff2 ttf otf eot
    mp3 wav au ogg m4a mp4 m4s m3u8 webm mpg mpeg mov avi flv""".split()  # noqa: SIM905
)
VISITOR_KEY = "KRIMP_SPARK_VISITOR_KEY"  # the environment variable; a secret has no place in a settings file
PRIVATE_NETWORKS = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "::1/128", "fc00::/7")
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


def _as_share(value: object) -> object:
    if value not in (None, "auto") and (
        isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 1
    ):
        raise ValueError('give a share above 0 and up to 1, such as 0.33, or "auto" to have it estimated')
    return value


def _as_page(glob: str) -> str:
    if not re.match(r"[/*]|(localhost|[a-z0-9-]+\.[a-z0-9.-]+)/", glob):
        raise ValueError('each path must start with "/", "*" or a host, as in "/shop/*" or "shop.example/*"')
    return glob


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
    fields: dict[LogField, str] = Field(default={})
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
    check_sources: bool = False
    sources: Texts = ()
