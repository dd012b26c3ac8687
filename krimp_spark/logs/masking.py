"""A line that could not be read, made fit to show. Its fields are not known, so all that looks private goes."""

import re

_SHOWN = 240
_MASKS = {
    r"\?[^\s\"]+": "?<query>",
    r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)": "<address>",
    r"(?i)(?<![\w:/])(?=[\da-f:]*::|(?:[\da-f]{1,4}:){7})[\da-f]{0,4}(?::[\da-f]{0,4}){2,7}": "<address>",
    r"=[^\s\";]+": "=<value>",
    r"(?<= )(?!- |<address>)[^\s\"]+(?= \[\d)": "<user>",
    r"^[\w-]+(?:\.[\w-]+)+(?= )|[\w.+-]+@[\w.-]+": "<name>",
    r'(?<=": ")[^"]*|(?<=":")[^"]*': "...",
}


def masked(line: bytes) -> str:
    text = "".join(each if each.isprintable() else " " for each in line.decode(errors="replace"))
    for pattern, mask in _MASKS.items():
        text = re.sub(pattern, mask, text)
    return text.rstrip()[:_SHOWN]
