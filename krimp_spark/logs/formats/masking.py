"""A line that could not be read, made fit to show. Its fields are not known, so only what is harmless stays."""

import re

_SHOWN = 240
_WORD = re.compile(r"""[^\s"',;|\[\]{}]+(":)?""")
_TIME = r"(\d{4}-\d\d-\d\d|\d\d/[A-Za-z]{3}/\d{4})?[T:]?(\d\d:\d\d:\d\d[\d.Z+:-]*)?"
_HARMLESS = re.compile(
    rf"[:+-]*(\d{{1,4}}(\.\d+)?|1\d{{9}}(\.\d+)?)?|{_TIME}|GET|POST|HEAD|PUT|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|"
    r"(?i:info|warn|warning|error|debug|notice|stdout|stderr|https?):?|<\d+>1?|HTTP/[\d.]+|[A-Za-z][\w.-]*\":"
)


def is_header(line: bytes) -> bool:
    """Whether a line is nothing but three or more names of columns."""
    return bool(re.fullmatch(rb'("?[A-Za-z_][\w ()-]{0,30}"?[,;\t|]){2,}"?[A-Za-z_][\w ()-]{0,30}"?', line.strip()))


def masked(line: bytes) -> str:
    def shown(word: re.Match[str]) -> str:
        if _HARMLESS.fullmatch(word[0]):
            return word[0]
        if re.fullmatch(r"[\d.]{7,15}(:\d+)?|[\da-f]*(:[\da-f]*){2,8}", word[0]):
            return "<address>"
        if key := re.match(r"[a-z_]{2,20}=", word[0]):  # as in logfmt
            return f"{key[0]}..."
        return path[0] + "..." * (path[0] != word[0]) if (path := re.match(r"/[A-Za-z_/.-]*", word[0])) else "..."

    text = "".join(each if each.isprintable() else " " for each in line.decode(errors="replace"))
    if is_header(line):
        return text.strip()[:_SHOWN]
    return re.sub(r"\.\.\.([ ;,]+\.\.\.)+", "...", _WORD.sub(shown, text)).rstrip()[:_SHOWN]
