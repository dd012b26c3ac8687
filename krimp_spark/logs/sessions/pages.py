"""From a request's target to its published path and its page, and what the target alone says of the request."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.kernels.dictionaries import Memo, distinct, per_line, with_labels
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.settings.logs import LogSettings
from krimp_spark.tables import page_names

_MEDIA = "mp3 wav au ogg oga ogv opus aac flac m4a m4v mp4 m4s m3u8 mpd ts vtt webm mkv mpg mpeg mov avi flv wmv"
_DOWNLOADS = "zip gz tgz bz2 xz zst 7z rar tar jar whl gem deb udeb rpm apk msi exe dmg pkg iso bin sig asc md5 sha256"
_BY_PATH = {
    Reason.HEALTH_CHECK: r"^/([_.-]*/?)(health(z|[_-]?check)?|(ready|live)z?|server-status|nginx_status)/?$"
    r"|/actuator/|^(/(api|site|app|_\w*))?/ping/?$",
    Reason.FEED: r"/(feed|rss2?|atom)(/(rss2?|atom|rdf))?/?$|\.(rss|atom|rdf|ics)$|(feed|rss2?|atom|/index)\.xml$",
    Reason.MEDIA: rf"\.({_MEDIA.replace(' ', '|')})$",
    Reason.DOWNLOAD: rf"\.({_DOWNLOADS.replace(' ', '|')})$",
    Reason.BACKGROUND: r"\.(json|jsonp|xml|asmx|svc)$|^/(api|\.well-known|cdn-cgi)/|ajax(/|\.php|$)|/(ads|humans)\.txt$"
    r"|/(xmlrpc|wp-cron)\.php|/(wp-json|graphql|socket\.io|sockjs|signalr|_next/data|_blazor|livewire)(/|$)"
    r"|apple-app-site-association$",
}
_ASSET_HANDLERS = r"\.axd$|/_next/image|/(load|css|js)\.php$|/sites/\w+/files/(css|js|styles)/"
_EMBEDDED = r"/(image|img|thumb(nail)?s?|avatars?|icons?|logo|captcha)(/|$)|[/_-]i?frame\.html$"


class Naming(NamedTuple):
    """The settings that name paths."""

    templates: tuple[str, ...]
    ignored: tuple[str, ...]
    asset_extensions: tuple[str, ...]
    kept_parameters: tuple[str, ...]
    ignores_case: bool

    @classmethod
    def of(cls, settings: LogSettings, ignores_case: bool) -> Naming:
        patterns = settings.page_templates, settings.ignore_paths
        return cls(*patterns, settings.asset_extensions, settings.keep_query, ignores_case)

    @property
    def reads_queries(self) -> bool:
        return bool(self.kept_parameters) or any("?" in pattern for pattern in self.templates + self.ignored)


def named(paths: pa.Array, queries: pa.Array | None, naming: Naming) -> tuple[pa.Array, Ints]:
    """Return each line's published path, and any `Reason` why a request for it is no view. All texts are encoded."""
    if queries is not None:
        parts = paths.dictionary_decode(), queries.dictionary_decode().fill_null(b"")
        paths = pc.binary_join_element_wise(*parts, pa.scalar(b"?", pa.large_binary())).dictionary_encode()
    names, reasons = _namer(naming)(paths.dictionary)
    return with_labels(paths, pa.array(names, pa.string())), per_line(paths, np.array(reasons, np.int8), 0)


def look_embedded(paths: pa.Array) -> Flags:
    """Return which lines have the path of an image or a frame, though no extension says so. A few such are pages."""
    return per_line(
        paths, np.array(pc.match_substring_regex(paths.dictionary, _EMBEDDED, ignore_case=True), bool), False
    )


def pages_of(paths: pa.Array, settings: LogSettings) -> pa.Array:
    """Return the pages of published paths. Both are dictionary-encoded, and the pages' dictionary is distinct."""
    if not settings.collapse_ids:
        return distinct(paths)
    (pages,) = _collapser(settings.page_templates)(paths.dictionary)
    return distinct(with_labels(paths, pa.array(pages, pa.string())))


@lru_cache(maxsize=8)
def _namer(naming: Naming) -> Memo:
    return Memo(partial(_named, naming), 2)


@lru_cache(maxsize=8)
def _collapser(templates: tuple[str, ...]) -> Memo:
    def collapsed(paths: pa.Array) -> list[pa.Array]:
        is_template = pc.is_in(pc.replace_substring_regex(paths, "^[^/]+", ""), pa.array(templates, pa.string()))
        return [pc.if_else(is_template, paths, page_names.with_ids_collapsed(paths))]

    return Memo(collapsed, 1)


def _named(naming: Naming, targets: pa.Array) -> list[pa.Array]:
    logged, queries = pc.extract_regex(targets, r"(?s)^(?P<path>[^?]*)\??(?P<query>.*)").flatten()
    paths, queries = page_names.without_parameters(page_names.spelt_plainly(logged)), page_names.spelt_plainly(queries)
    names = page_names.masked(paths)
    names = _with_parameters(pc.utf8_lower(names) if naming.ignores_case else names, queries, naming.kept_parameters)
    whole = pc.binary_join_element_wise(paths, queries, "?")
    for template in reversed(naming.templates):
        names = pc.if_else(_fit(whole, [template], naming.ignores_case), template, names)

    def matches(pattern: str) -> Flags:
        return np.array(pc.match_substring_regex(paths, pattern, ignore_case=True), bool)

    endings = "|".join(re.escape(extension.lstrip(".")) for extension in naming.asset_extensions) or "/"
    reasons = {reason: matches(pattern) for reason, pattern in _BY_PATH.items()}
    reasons[Reason.ASSET] = matches(rf"\.({endings})$|{_ASSET_HANDLERS}")
    reasons[Reason.IGNORED] = _fit(whole, naming.ignored, naming.ignores_case)
    reasons[Reason.METHOD] = matches("^$")
    return [names, pa.array(np.select([reasons[reason] for reason in sorted(reasons)], sorted(reasons)))]


def _with_parameters(paths: pa.Array, queries: pa.Array, parameters: Sequence[str]) -> pa.Array:
    """Append the kept parameters, in the order of the setting."""
    kept = pa.repeat("", len(paths))
    for name in parameters:
        pairs = pc.struct_field(pc.extract_regex(queries, rf"(?:^|&)(?P<pair>{re.escape(name)}=[^&]+)"), 0)
        kept = pc.binary_join_element_wise(kept, pairs, "&", null_handling="skip")
    return pc.binary_join_element_wise(paths, page_names.masked(pc.replace_substring_regex(kept, "^&", "?")), "")


def _fit(targets: pa.Array, patterns: Sequence[str], ignores_case: bool) -> Flags:
    """Return which targets, each written `path?query`, fit any of the user's patterns.

    `*` stands for any text, and `{name}` for text within a segment. What follows a `?` may lie anywhere in the query.
    """

    def as_regex(text: str, anything: str) -> str:
        parts = re.split(r"(\{\w*\}|\*)", page_names.spelt_plainly(pa.array([text]))[0].as_py())
        wild = (anything if part == "*" else "[^/?&]+" for part in parts[1::2])
        return "".join(re.escape(literal) + next(wild, "") for literal in parts[::2])

    found = np.zeros(len(targets), bool)
    for path, _, query in (pattern.partition("?") for pattern in patterns):
        regex = rf"(?s)^{as_regex(path, '[^?]*')}\?" + (rf"(.*&)?{as_regex(query, '.+')}(&|$)" if query else "")
        found |= np.array(pc.match_substring_regex(targets, regex, ignore_case=ignores_case), bool)
    return found
