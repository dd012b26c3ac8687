"""What one pass over the lines shows of each file: its size, its rejects, its W3C directives, and its copies."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.logs.grammar import grammar
from krimp_spark.logs.parser import READ, parse
from krimp_spark.logs.views import Reading, Sifted, Tally, sift, span_of, utc_times
from krimp_spark.logs.window import NEVER, Span
from krimp_spark.partitions import Partitions
from krimp_spark.settings import LogSettings

Split = tuple[str, int]  # a file, and an offset in it

ANY_SPLIT = -1

_DIRECTIVE = b"#Fields:"
_SHOWN_BYTES = 400


class Reject(NamedTuple):
    line: int
    reason: str
    text: bytes


class Piece(NamedTuple):
    """Consecutive lines of one split, under one directive."""

    split: Split
    first_line: int  # from 0, within the split
    directive: str
    first_reject: Reject | None
    sifted: Sifted

    @property
    def n_lines(self) -> int:
        return len(self.sifted.digests)

    def skipped(self, reason: str) -> "Piece":
        views, rejected, reasons, digests, _ = self.sifted
        tally = Tally(filtered=Counter({reason: self.n_lines}))
        return self._replace(first_reject=None, sifted=Sifted(views[:0], rejected[:0], reasons[:0], digests * 0, tally))


def pieces_of(
    runs: Iterable[tuple[Split, pa.Array]], reading: Reading, inherited: Mapping[Split, str]
) -> Iterator[Piece]:
    """The runs of lines of each split must come together and in order."""
    for split, own in groupby(runs, lambda run: run[0]):
        first_line, directive = 0, inherited.get(split) or inherited.get((split[0], ANY_SPLIT), "")
        for _, lines in own:
            for directive, part in _by_directive(lines, directive):  # noqa: B020
                sifted, reject = sift(part, reading._replace(directive=directive)), None
                for place in sifted.rejected[:1].tolist():
                    reject = Reject(first_line + place, sifted.reasons[0].as_py(), part[place].as_py()[:_SHOWN_BYTES])
                yield Piece(split, first_line, directive, reject, sifted)
                first_line += len(part)


def times_of(lines: pa.Array, settings: LogSettings) -> Span:
    """The times that some lines of one file span."""
    span = NEVER
    for directive, part in _by_directive(lines, ""):
        requests = parse(part, grammar(settings, directive).tables)
        span = span.hull(span_of(utc_times(requests, settings)[requests.outcome == READ]))
    return span


def _by_directive(lines: pa.Array, directive: str) -> Iterator[tuple[str, pa.Array]]:
    first = 0
    for place in np.flatnonzero(pc.starts_with(lines, _DIRECTIVE)).tolist():
        fields = " ".join(lines[place].as_py()[len(_DIRECTIVE) :].decode(errors="replace").split())
        if fields != directive:
            yield from [(directive, lines[first:place])] if place > first else []
            first, directive = place, fields
    yield directive, lines[first:]


class Stretch(NamedTuple):
    """A summary of consecutive lines."""

    n_lines: int
    n_read: int
    n_rejected: int
    first_reject: Reject | None
    opening: int  # the digest of the first request, or 0
    n_through: int  # lines up to the last request
    directive: str  # in force at the end

    @classmethod
    def of(cls, piece: Piece) -> "Stretch":
        digests, reject = piece.sifted.digests, piece.first_reject
        read = np.flatnonzero(digests)
        opening, n_through = (int(digests[read[0]]), int(read[-1]) + 1) if len(read) else (0, 0)
        reject = reject and reject._replace(line=reject.line - piece.first_line)
        return cls(piece.n_lines, len(read), len(piece.sifted.rejected), reject, opening, n_through, piece.directive)

    def then(self, later: "Stretch") -> "Stretch":
        reject = later.first_reject and later.first_reject._replace(line=self.n_lines + later.first_reject.line)
        return Stretch(
            self.n_lines + later.n_lines,
            self.n_read + later.n_read,
            self.n_rejected + later.n_rejected,
            self.first_reject or reject,
            self.opening or later.opening,
            self.n_lines + later.n_through if later.n_through else self.n_through,
            later.directive or self.directive,
        )


_NOTHING = Stretch(0, 0, 0, None, 0, 0, "")


class Census(NamedTuple):
    tally: Tally
    stretches: dict[Split, dict[int, Stretch]]  # by their first lines, and joined where they meet

    @classmethod
    def gather(cls, pieces: Partitions[Piece]) -> "Census":
        def of(piece: Piece) -> Census:
            return cls(piece.sifted.tally, {piece.split: {piece.first_line: Stretch.of(piece)}})

        return pieces.map(of).reduce(cls.merge)

    def merge(self, other: "Census") -> "Census":
        for split, theirs in other.stretches.items():
            own = self.stretches[split] = self.stretches.get(split, {}) | theirs
            for first, later in reversed(list(pairwise(sorted(own)))):
                if first + own[first].n_lines == later:
                    own[first] = own[first].then(own.pop(later))
        return self._replace(tally=self.tally.merge(other.tally))

    def outline(self) -> tuple[dict[Split, Stretch], dict[str, Stretch]]:
        """For each split, all that precedes it in its file; and each whole file."""
        before, files = {}, defaultdict[str, Stretch](lambda: _NOTHING)
        for split, own in sorted(self.stretches.items()):
            before[split] = files[split[0]]
            files[split[0]] = before[split].then(own[0])
        return before, dict(files)


def copies(pieces: Partitions[Piece], census: Census) -> list[str]:
    """The files whose requests are, line for line, those that another file starts with."""
    before, files = census.outline()
    by_opening = defaultdict(list)
    for file in sorted(files, key=lambda file: -files[file].n_through):
        by_opening[files[file].opening].append(file)
    families = [family for opening, family in by_opening.items() if opening and len(family) > 1]
    if not families:
        return []
    lengths = {file: {files[other].n_through for other in family} for family in families for file in family}
    shifts = {split: stretch.n_lines for split, stretch in before.items() if split[0] in lengths}

    def sums(piece: Piece) -> Counter[tuple[str, int]]:
        file, first = piece.split[0], piece.first_line + shifts.get(piece.split, 0)
        return Counter({(file, n): int(piece.sifted.digests[: max(n - first, 0)].sum()) for n in lengths.get(file, ())})

    starts = pieces.map(sums).reduce(Counter.__iadd__)
    return [
        file
        for family in families
        for place, file in enumerate(family)
        if any(starts[file, files[file].n_through] == starts[other, files[file].n_through] for other in family[:place])
    ]
