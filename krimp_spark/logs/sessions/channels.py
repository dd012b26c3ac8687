"""How a visitor came to the site: the channel, and the campaign that the landing page's query names."""

import re
from functools import lru_cache
from urllib.parse import parse_qs

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Ints
from krimp_spark.kernels.dictionaries import per_line
from krimp_spark.logs.sessions.agents import NONE, SEPARATOR
from krimp_spark.logs.sessions.hosts import INTERNAL
from krimp_spark.tables.page_names import masked

CHANNELS = "direct", "search", "social", "email", "paid", "referral", INTERNAL
CAMPAIGN_COLUMNS = "utm_source", "utm_medium", "utm_campaign"
_LONGEST_TAG = 100

_COUNTRY = r"(com?\.)?[a-z]{2,3}"
_BY_HOST = {  # an Android app sends its package's name as the host
    "email": r"^(web)?mail\.|^(e\.mail|outlook)\.|^com\.google\.android\.gm$|(^|\.)(fastmail|tutanota|gmx)\.\w+$",
    "paid": r"(^|\.)(googleadservices|doubleclick|googlesyndication|syndicatedsearch|taboola|outbrain|criteo)\.\w+$",
    "search": rf"^(www\.|m\.|cn\.|encrypted\.|images\.)?(google|bing|yandex|baidu|ask|sogou|so|aol)\.{_COUNTRY}$"
    r"|(^|\.)search\.|^com\.google\.android\.googlequicksearchbox$|^ya\.ru$"
    r"|(^|\.)(duckduckgo|ecosia|qwant|startpage|kagi|mojeek|yahoo|naver|seznam|daum|perplexity)\.[a-z.]{2,6}$",
    "social": r"(^|\.)(facebook|instagram|twitter|linkedin|reddit|pinterest|youtube|tiktok|tumblr|quora|snapchat"
    r"|threads|whatsapp|telegram|discord|weibo|xing|vk|bsky|mastodon)\.[a-z.]{2,10}$"
    r"|^(www\.)?(t\.co|x\.com|t\.me|fb\.me|lnkd\.in|youtu\.be|ok\.ru|news\.ycombinator\.com)$",
}
_BY_QUERY = {
    "paid": r"(^|&)((gclid|gbraid|wbraid|dclid|msclkid|ttclid|twclid|yclid)=|utm_medium=(cp[acmv]|ppc|paid|display))",
    "email": r"(^|&)(utm_(medium|source)=(e-?_?mail|newsletter)|mc_cid=)",
    "social": r"(^|&)(utm_medium=social|fbclid=)",
    "search": r"(^|&)utm_medium=organic",
}


def tagged_channels(queries: pa.Array) -> Ints:
    """Return the place in `CHANNELS` that each line's query names, or -1."""
    found = [
        np.array(pc.match_substring_regex(queries.dictionary, own, ignore_case=True)) for own in _BY_QUERY.values()
    ]
    channels = np.select([own.astype(bool) for own in found], list(map(CHANNELS.index, _BY_QUERY)), -1)
    return per_line(queries, channels.astype(np.int8), -1)


def channels_of(referrers: pa.Array, tagged: Ints) -> pa.Array:
    """A tag outranks the referrer. With neither, the channel is unknown."""
    by_referrer = np.array([CHANNELS.index(_channel(label)) for label in referrers.dictionary.to_pylist()], np.int32)
    codes = np.where(tagged >= 0, tagged, per_line(referrers, by_referrer, -1))
    return pa.DictionaryArray.from_arrays(codes, CHANNELS, mask=codes < 0)


def is_known_elsewhere(host: str) -> bool:
    """Whether it is a search engine, a social site or a mail service, and so not the site itself."""
    return _channel(host) != "referral"


@lru_cache(maxsize=100_000)
def _channel(referrer: str) -> str:
    by_host = (channel for channel, pattern in _BY_HOST.items() if re.search(pattern, referrer))
    return {NONE: "direct", INTERNAL: INTERNAL}.get(referrer) or next(by_host, "referral")


def campaigns(queries: pa.Array) -> pa.Array:
    """Return each line's three tags as one text. A tag that is absent is `none`, since it is not unknown."""

    def tags(query: bytes) -> str:
        given = parse_qs(query.decode(errors="replace").lower()) if b"utm_" in query.lower() else {}
        return SEPARATOR.join(" ".join(given.get(name, [NONE])[0].split())[:_LONGEST_TAG] for name in CAMPAIGN_COLUMNS)

    labels = masked(pa.array([*map(tags, queries.dictionary.to_pylist()), tags(b"")]))
    return pa.DictionaryArray.from_arrays(queries.indices.fill_null(len(labels) - 1), labels)
