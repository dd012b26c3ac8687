"""Spellings of one category that differ only in case or accents, such as `Malmö` and `MALMO`."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

_CODE_LENGTH, _CODE_SHARE = 2, 0.25


def folded(texts: pa.Array) -> pa.Array:
    """Return the texts in lower case, and without the accents of the Latin, Greek and Cyrillic scripts."""
    if pc.string_is_ascii(texts).false_count:
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFD"), r"[\x{300}-\x{36f}]", "")
    return pc.utf8_lower(texts)


def places_of(texts: pa.Array, values: pa.Array) -> pa.Array:
    """Return each text's place among the values, or else that of the first with its letters, or else null."""
    places = pc.index_in(texts, values)
    if not places.null_count:
        return places
    encoded = texts.dictionary_encode()
    return pc.coalesce(places, pc.index_in(folded(encoded.dictionary), folded(values)).take(encoded.indices))


def merged_spellings(counts: Mapping[str, int]) -> dict[str, int]:
    """Add the count of each rarer spelling to that of the commonest. The result runs from frequent to rare.

    Codes of one or two letters stay apart if both are common, as the genotypes `Aa` and `aa` are.
    """
    texts, commonest, merged = (
        sorted(counts, key=lambda text: (-counts[text], text)),
        dict[str, str](),
        dict[str, int](),
    )
    for text, letters in zip(texts, folded(pa.array(texts, pa.string())).to_pylist(), strict=True):
        usual = commonest.setdefault(letters, text)
        if len(letters) <= _CODE_LENGTH and counts[text] >= _CODE_SHARE * counts[usual]:
            usual = text
        merged[usual] = merged.get(usual, 0) + counts[text]
    return dict(sorted(merged.items(), key=lambda entry: (-entry[1], entry[0])))
