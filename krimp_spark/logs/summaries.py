"""What one pass over the lines shows of the whole log and of each file, and which files are copies of others."""

from collections import Counter, defaultdict
from typing import NamedTuple

from krimp_spark.logs.blocks import LineSummary, ParsedBlock
from krimp_spark.logs.sessions.views import LineCounts
from krimp_spark.partitions.interface import Partitions
from krimp_spark.storage.text import SplitName

_Runs = list[tuple[SplitName, int, LineSummary]]  # each with the number of its first line


class LogSummary(NamedTuple):
    counts: LineCounts
    before: dict[SplitName, LineSummary]  # for each split, all that precedes it in its file
    files: dict[str, LineSummary]

    @classmethod
    def gather(cls, blocks: Partitions[ParsedBlock]) -> "LogSummary":
        def of(block: ParsedBlock) -> tuple[LineCounts, _Runs]:
            return block.classified.counts, [(run.split, run.first_line, run.summary) for run in block.runs]

        counts, runs = blocks.map(of).reduce(
            lambda one, other: (one[0].merge(other[0]), _joined(one[1], other[1])), (LineCounts(), [])
        )
        before: dict[SplitName, LineSummary] = {}
        files = defaultdict[str, LineSummary](LineSummary)
        for split, _, summary in sorted(runs, key=lambda each: each[:2]):
            before.setdefault(split, files[split[0]])
            files[split[0]] = files[split[0]].then(summary)
        return cls(counts, before, dict(files))


def _joined(earlier: _Runs, later: _Runs) -> _Runs:
    """Join runs that follow each other, so that about one summary a split reaches the driver."""
    for split, first_line, summary in later:
        if earlier and earlier[-1][0] == split and earlier[-1][1] + earlier[-1][2].n_lines == first_line:
            earlier[-1] = split, earlier[-1][1], earlier[-1][2].then(summary)
        else:
            earlier.append((split, first_line, summary))
    return earlier


def copies(blocks: Partitions[ParsedBlock], summary: LogSummary) -> list[str]:
    """Return the files whose requests are, line for line, those that another file starts with.

    Only files with the same first request are compared, by the sum of their requests' hashes up to each one's length.
    """
    length_of = {file: own.n_to_last_request for file, own in summary.files.items()}
    by_first_request = defaultdict(list)
    for file in sorted(length_of, key=lambda file: -length_of[file]):
        by_first_request[summary.files[file].first_hash].append(file)
    families = [family for first_hash, family in by_first_request.items() if first_hash and len(family) > 1]
    if not families:
        return []
    cuts = {file: {length_of[other] for other in family} for family in families for file in family}
    shifts = {split: own.n_lines for split, own in summary.before.items() if split[0] in cuts}

    def sums(block: ParsedBlock) -> Counter[tuple[str, int]]:
        found: Counter[tuple[str, int]] = Counter()
        for split, first_line, place, own in block.runs:
            hashes = block.classified.hashes[place : place + own.n_lines]
            for cut in cuts.get(split[0], ()):
                found[split[0], cut] += int(hashes[: max(cut - first_line - shifts[split], 0)].sum())
        return found

    starts = blocks.map(sums).reduce(Counter.__iadd__)
    return [
        file
        for family in families
        for place, file in enumerate(family)
        if any(starts[file, length_of[file]] == starts[longer, length_of[file]] for longer in family[:place])
    ]
