"""What a user agent says about its device, browser and system, and whether it is a robot's."""

import re
from functools import lru_cache
from typing import NamedTuple

import crawleruseragents
import ua_parser

NONE = "none"
IPV4 = re.compile(r"(?<!\d)\d{1,3}([.-]\d{1,3}){3}(?!\d)")
_LONGEST_AGENT = 512  # bytes; real ones are shorter, and the libraries' time grows with the length
_MOBILE_SYSTEMS = {"Android", "iOS", "BlackBerry OS", "Windows Phone", "Symbian OS", "KaiOS", "Firefox OS"}
_DESKTOP_SYSTEMS = {"Windows", "Mac OS X", "Mac OS", "Chrome OS", "Linux", "Ubuntu", "Fedora", "Debian"}


class Agent(NamedTuple):
    device: str
    browser: str
    os: str
    is_robot: bool


@lru_cache(maxsize=100_000)
def classify(field: bytes) -> Agent:
    text = field[:_LONGEST_AGENT].decode(errors="replace").strip()
    if text in ("", "-"):
        return Agent(NONE, NONE, NONE, False)
    parsed = ua_parser.parse(text).with_defaults()
    is_robot = parsed.device.family == "Spider" or crawleruseragents.is_crawler(text)
    # For apps, the family is free text from the agent.
    browser = "Other" if IPV4.search(parsed.user_agent.family) else parsed.user_agent.family
    return Agent(_device(text, parsed.os.family), browser, parsed.os.family, is_robot)


def _device(text: str, system: str) -> str:
    """ua-parser names a model, not a kind. Android tablets are those that leave out "Mobile"."""
    if "iPad" in text or (system == "Android" and "Mobi" not in text):
        return "tablet"
    if system in _MOBILE_SYSTEMS or "Mobi" in text:
        return "mobile"
    return "desktop" if system in _DESKTOP_SYSTEMS or "X11" in text else "other"
