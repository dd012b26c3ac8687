"""Numbers as people write them: `1,234.5`, `1.234,5 €`, `(12)`, `25%`, `3 kg`, `1.2E+03`."""

import re
import unicodedata
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

NO_VALUE = re.compile(
    r"n/?a|n\.a\.|<na>|nan|nat|null|none|\\n|[?.]"
    r"|#(n/a|div/0!|value!|ref!|num!|name\?|null!|error!|spill!|calc!)",
    re.IGNORECASE,
)
_CURRENCY = (
    r"(?:[A-Z]{1,2})?[$¢£¥\u20a0-\u20bf฿]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr|Rs|zł|Kč)\.?"
)
_UNIT = (
    r"[%‰°]|°[CF]|[kcmμn]?(?:m[23]?|g|l|L|s|W|Wh|Hz|Pa|J)|[KMGT]i?B|[MG](?:W|Wh|Hz)"
    r"|h|min|lbs?|oz|ft|in|mi|mph|km/h|m/s|pcs"
)
_NUMBER = re.compile(
    rf"(?P<open>\(?)(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>-?)"
    r"(?P<digits>\d(?:[\d.,'\u2019 ]*[\d.])?|[.,]\d+|(?i:inf|infinity))(?P<exponent>[eE][-+]?\d{1,3})?"
    rf"(?P<last_sign>-?)(?: ?(?P<after>{_CURRENCY}|{_UNIT})| (?P<word>[^\W\d]{{1,12}}))?(?P<close>\)?)"
)
_DIGITS = {  # by decimal mark; thousands may be grouped as in India too
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?P<group>[{others}'\u2019 ])(\d{{2,3}}(?P=group))*\d{{3}})([{mark}]\d*)?|(?i:inf.*)"
    )
    for mark, others in {".": ",", ",": "."}.items()
}
_PLAIN = re.compile(r"-?\d*\.?\d*([eE][-+]?\d+)?")


def is_unit(text: str) -> bool:
    """Whether a text is a currency, a common unit, or anything in brackets."""
    return bool(re.fullmatch(rf"{_CURRENCY}|{_UNIT}|[(\[].+[)\]]", unicodedata.normalize("NFKC", text)))


class NumberShape(NamedTuple):
    """What the shape of one cell says."""

    marks: frozenset[str]  # the decimal marks with which it can be read
    unit: str
    digits: str  # with their separators
    has_exponent: bool
    is_plain: bool  # whether Arrow reads it as it stands

    @classmethod
    def of(cls, shape: str) -> NumberShape | None:
        """Return None if it is no number."""
        found = _NUMBER.fullmatch(unicodedata.normalize("NFKC", shape).replace("\u2212", "-").strip())
        if not found or len(found["open"]) != len(found["close"]):
            return None
        signs = found["open"] + found["sign"] + found["inner_sign"] + found["last_sign"]
        digits, exponent = found["digits"], found["exponent"] or ""
        marks = frozenset(mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits))
        is_code = digits.isdecimal() and len(digits) > 1 and exponent[1:].isdecimal()  # such as 12E3
        if not marks or len(signs) > 1 or is_code:
            return None
        unit = "".join(found[part] or "" for part in ("before", "after", "word"))
        return cls(marks, unit, digits, bool(exponent), shape.isascii() and bool(_PLAIN.fullmatch(shape)))

    @property
    def has_currency(self) -> bool:
        return bool(re.fullmatch(_CURRENCY, self.unit))

    @property
    def is_label(self) -> bool:
        """Whether a number would lose something: it has leading zeros, as a postcode may, or is too long for a long."""
        return self.digits.isdecimal() and (len(self.digits) > 18 or (len(self.digits) > 1 and self.digits[0] == "0"))

    def is_whole(self, mark: str) -> bool:
        return mark not in self.digits and not self.has_exponent and self.digits[0].isdecimal()


class NumberFormat(NamedTuple):
    """How one column writes its numbers."""

    type: pa.DataType
    mark: str  # the decimal mark
    unit: str
    is_plain: bool

    def parsed(self, texts: pa.Array) -> pa.Array:
        if self.is_plain:
            return texts.cast(self.type)
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), r"(\pL)\.", r"\1")  # as in Rs.120
        is_negative = pc.match_substring_regex(texts, r"^[^\d]*[-(\x{2212}]|\d-([^\d]|$)")
        parts = pc.extract_regex(texts, r"(?P<number>(?:\d[\d.,'\x{2019} ]*|[.,]\d+)(?:[eE][-+]?\d+)?|(?i:inf))")
        digits = pc.replace_substring_regex(pc.struct_field(parts, "number"), rf"[^\w+\-{self.mark}]", "")
        numbers = pc.replace_substring(digits, ",", ".").cast(self.type)
        return pc.if_else(is_negative, pc.negate(numbers), numbers)
