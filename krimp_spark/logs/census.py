"""What one pass over the lines shows of each file, and which files are copies."""

from collections import Counter, defaultdict
from typing import NamedTuple

from krimp_spark.logs.pieces import Piece, Split, Stretch
from krimp_spark.logs.sessions.views import Tally
from krimp_spark.partitions.interface import Partitions

_Stretches = list[tuple[Split, int, Stretch]]  # each with its first line


class Census(NamedTuple):
    tally: Tally
    before: dict[Split, Stretch]  # all that precedes each split in its file
    files: dict[str, Stretch]

    @classmethod
    def gather(cls, pieces: Partitions[Piece]) -> "Census":
        def of(piece: Piece) -> tuple[Tally, _Stretches]:
            return piece.sifted.tally, [(part.split, part.first_line, part.stretch) for part in piece.parts]

        tally, stretches = pieces.map(of).reduce(
            lambda one, other: (one[0].merge(other[0]), _joined(one[1], other[1])), (Tally(), [])
        )
        before: dict[Split, Stretch] = {}
        files = defaultdict[str, Stretch](Stretch)
        for split, _, stretch in sorted(stretches, key=lambda each: each[:2]):
            before.setdefault(split, files[split[0]])
            files[split[0]] = files[split[0]].then(stretch)
        return cls(tally, before, dict(files))


def _joined(earlier: _Stretches, later: _Stretches) -> _Stretches:
    """A split's stretches come in order, so one summary a split reaches the driver."""
    for split, first_line, stretch in later:
        if earlier and earlier[-1][0] == split and earlier[-1][1] + earlier[-1][2].n_lines == first_line:
            earlier[-1] = split, earlier[-1][1], earlier[-1][2].then(stretch)
        else:
            earlier.append((split, first_line, stretch))
    return earlier


def copies(pieces: Partitions[Piece], census: Census) -> list[str]:
    """The files whose requests are, line for line, those that another file starts with."""
    length_of = {file: stretch.n_through for file, stretch in census.files.items()}
    by_opening = defaultdict(list)
    for file in sorted(length_of, key=lambda file: -length_of[file]):
        by_opening[census.files[file].opening].append(file)
    families = [family for opening, family in by_opening.items() if opening and len(family) > 1]
    if not families:
        return []
    cuts = {file: {length_of[other] for other in family} for family in families for file in family}
    shifts = {split: stretch.n_lines for split, stretch in census.before.items() if split[0] in cuts}

    def sums(piece: Piece) -> Counter[tuple[str, int]]:
        found: Counter[tuple[str, int]] = Counter()
        for split, first_line, place, stretch in piece.parts:
            digests = piece.sifted.digests[place : place + stretch.n_lines]
            for cut in cuts.get(split[0], ()):
                found[split[0], cut] += int(digests[: max(cut - first_line - shifts[split], 0)].sum())
        return found

    starts = pieces.map(sums).reduce(Counter.__iadd__)
    return [
        file
        for family in families
        for place, file in enumerate(family)
        if any(starts[file, length_of[file]] == starts[longer, length_of[file]] for longer in family[:place])
    ]
