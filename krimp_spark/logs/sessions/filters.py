"""Which requests are page views, as far as one line shows.

A view is a document that a person's browser navigated to. Where the log has the fetch headers or the content type,
those decide. Where it is silent, the method, the status, the path and the agent do, and `navigation.py` then
looks at each doubtful request beside the same visitor's others.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.kernels.dictionaries import per_line
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.parser import BLANK, COMMENT, Requests
from krimp_spark.logs.sessions.reasons import Reason

_DOCUMENT = -1  # in place of a reason: the log says that this is a document
_BY_DESTINATION = {
    "^document$": _DOCUMENT,
    "^(i?frame|fencedframe|embed|object)$": Reason.FRAME,
    "^(audio|video|track)$": Reason.MEDIA,
    "^(empty|report|json|websocket|webidentity)$": Reason.BACKGROUND,
    "^[a-z]{3,}$": Reason.ASSET,
}
_BY_CONTENT_TYPE = {
    "html|pdf": _DOCUMENT,
    "rss|atom|calendar": Reason.FEED,
    "^(audio|video)|mpegurl|dash": Reason.MEDIA,
    "^(image|font)|css|script|woff|wasm": Reason.ASSET,
    "json|xml|event-stream|protobuf|grpc|x-component": Reason.BACKGROUND,
    "octet-stream|zip|x-tar": Reason.DOWNLOAD,
}
_BY_QUERY = {
    r"(^|&)(feed=|(flav|format|type|output)=(rss|atom|feed))": Reason.FEED,
    r"=[^&:]*\.(jpe?g|png|gif|webp|avif|svg)(&|$)": Reason.ASSET,
    r"(^|&)([\w-]*ajax[\w-]*|_rsc|_data|callback|jsonp|rest_route|doing_wp_cron)=|(^|&)format=json": Reason.BACKGROUND,
}
_UPGRADED, _NO_CONTENT, PARTIAL_CONTENT, _NOT_MODIFIED = 101, (202, 204, 205), 206, 304


class Verdicts(NamedTuple):
    reasons: Ints  # why each line is no view, whatever its agent and its time; 0 if it may be one
    is_sure: Flags  # whether the log itself says that a browser navigated to it


def judge(requests: Requests, by_path: Ints) -> Verdicts:
    """`by_path` has the reason that each line's path suggests."""

    def says(role: int, pattern: str) -> Flags:
        return _first_match(requests, role, {pattern: 1}) > 0

    status, destination = requests.status, _first_match(requests, v.FETCH_DEST, _BY_DESTINATION)
    # A service worker passes a navigation on with the destination "empty".
    destination[(destination == Reason.BACKGROUND) & says(v.FETCH_MODE, "^navigate$")] = _DOCUMENT
    content, is_redirect = _first_match(requests, v.CONTENT_TYPE, _BY_CONTENT_TYPE), status // 100 == 3
    is_sure = destination == _DOCUMENT

    # HTML may be a site's answer to any path, so it overrules only a guess from the path's words.
    guess = np.where((content == _DOCUMENT) & np.isin(by_path, (Reason.FEED, Reason.BACKGROUND)), 0, by_path)
    guess = np.where(guess, guess, _first_match(requests, v.QUERY, _BY_QUERY, guess == 0))
    kind = np.select([content > 0, guess > 0, destination > 0], [content, guess, destination])
    kind = np.where((kind == 0) & says(v.REQUESTED_WITH, "XMLHttpRequest"), Reason.BACKGROUND, kind)
    kind = np.where((status == PARTIAL_CONTENT) & (kind == Reason.BACKGROUND), Reason.RANGE, kind)
    reasons = {
        Reason.BLANK: requests.outcome == BLANK,
        Reason.COMMENT: requests.outcome == COMMENT,
        Reason.SUB_REQUEST: says(v.IS_EDGE, "^(false|0)$") | says(v.IS_SUBREQUEST, "^[^f0-]|..{5}"),
        Reason.METHOD: by_path == Reason.METHOD,
        Reason.UPGRADE: status == _UPGRADED,
        Reason.ERROR: (status >= 400) | (status < 100),
        Reason.FORM_POST: is_redirect & requests.is_post,
        Reason.REDIRECT: is_redirect & (status != _NOT_MODIFIED),
        Reason.IGNORED: by_path == Reason.IGNORED,
        Reason.PREFETCH: says(v.PURPOSE, "prefetch|prerender|preview|^1$"),
    }
    kind = np.where(is_sure, 0, kind)
    kind = np.where((kind == 0) & np.isin(status, _NO_CONTENT), Reason.BACKGROUND, kind)
    return Verdicts(np.select(list(reasons.values()), list(reasons), kind), is_sure)


def _first_match(requests: Requests, role: int, values: Mapping[str, int], wanted: Flags | bool = True) -> Ints:
    """Return, for each line, the value of the first pattern that its field matches, or 0."""
    if not requests.has_role[role]:
        return np.zeros(len(requests.time), np.int8)
    texts: pa.Array = requests.text(role, wanted)
    matches = [np.array(pc.match_substring_regex(texts.dictionary, each, ignore_case=True), bool) for each in values]
    return per_line(texts, np.select(matches, list(values.values())).astype(np.int8), 0)
