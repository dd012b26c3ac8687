"""What a user agent says about its device, browser and system, and whether it is a person's browser."""

import json
import re
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import re2
import ua_parser

from krimp_spark.logs.sessions.reasons import Reason

NONE, SEPARATOR = "none", "\t"
IPV4 = re.compile(r"(?<!\d)\d{1,3}([.-]\d{1,3}){3}(?!\d)")
_LONGEST_AGENT = 512  # bytes; real ones are shorter, and the libraries' time grows with the length
_PROBE = re.compile(r"(?i)health.?check|kube-probe|GoogleHC|Envoy/HC|Prometheus|blackbox.exporter|Zabbix|nagios")
# Programs are countless and browsers are few, so an agent is a program's unless it starts as a browser's does.
_BROWSER = re.compile(
    r"""(?i)\W*(Mozilla/\d\S* *[(\[]|Opera|Safari|Firefox|Chrome|Lynx|E?Links|w3m|Dillo|NetSurf|Midori|Konqueror|NCSA"""
    r"|UCWEB|MQQBrowser|Nokia|BlackBerry|SAMSUNG|SonyEricsson|LG-|MOT-|DoCoMo|KDDI|SoftBank)"
)
_LIBRARY = re.compile(
    r"(?i)^(curl|wget|python|java|go-http|okhttp|axios|node|libwww|ruby|php|guzzle|apache-http)"
    r"|PowerShell|WinHttp|Indy Library|zgrab|nmap|masscan|nikto|sqlmap|nuclei|Microsoft Office|ms-office"
)
_CRAWLER = r"(?i:crawler|spider|\bbot\b|[ ;(+]https?://)"  # a browser has no need to give an address to write to
_MOBILE_SYSTEMS = {"Android", "iOS", "BlackBerry OS", "Windows Phone", "Symbian OS", "KaiOS", "Firefox OS"}
_DESKTOP_SYSTEMS = {"Windows", "Mac OS X", "Mac OS", "Chrome OS", "Linux", "Ubuntu", "Fedora", "Debian"}


class Agent(NamedTuple):
    device: str
    browser: str
    os: str
    reason: Reason  # why its requests are no views, if it is no person's browser

    @property
    def traits(self) -> str:
        """As one text, which keeps rows narrow."""
        return SEPARATOR.join(self[:3])


@lru_cache(maxsize=100_000)
def spelt_out(field: bytes) -> str:
    """Return an agent as text that is alike in all formats. IIS writes a space as +, and CloudFront as %20 or %2520."""
    text = field[:_LONGEST_AGENT].decode(errors="replace")
    return " ".join((text if " " in text else unquote(unquote(text))).replace("+", " ").split()) or "-"


@lru_cache(maxsize=100_000)
def classify(text: str) -> Agent:
    if text == "-":
        return Agent(NONE, NONE, NONE, Reason.NONE)
    parsed = ua_parser.parse(text).with_defaults()
    is_robot = parsed.device.family == "Spider" or _robots().search(text)
    is_program = _LIBRARY.search(text) or not (is_robot or _BROWSER.match(text))
    reasons = {Reason.HEALTH_CHECK: _PROBE.search(text), Reason.PROGRAM: is_program, Reason.ROBOT: is_robot}
    reason = next((reason for reason, applies in reasons.items() if applies), Reason.NONE)
    # For apps, the family is free text from the agent.
    browser = "Other" if IPV4.search(parsed.user_agent.family) else parsed.user_agent.family
    return Agent(_device(text, parsed.os.family), browser, parsed.os.family, reason)


@cache
def _robots() -> Any:
    """Compile the list of robots. RE2 tries all patterns at once, twenty times as fast as the list's own matcher."""
    # The package's module would read this file in the locale's encoding, which fails where UTF-8 mode is off.
    file = distribution("crawler-user-agents").locate_file("crawleruseragents/crawler-user-agents.json")
    robots, options = json.loads(Path(str(file)).read_bytes()), re2.Options()
    options.never_capture, options.max_mem = True, 64 << 20
    return re2.compile("|".join([_CRAWLER, *(each["pattern"] for each in robots)]), options)


def _device(text: str, system: str) -> str:
    """ua-parser names a model, not a kind. Android tablets are those that leave out "Mobile"."""
    if "iPad" in text or (system == "Android" and "Mobi" not in text):
        return "tablet"
    if system in _MOBILE_SYSTEMS or "Mobi" in text:
        return "mobile"
    return "desktop" if system in _DESKTOP_SYSTEMS or "X11" in text else "other"
