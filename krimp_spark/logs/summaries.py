"""What one pass over the lines shows of the whole log and of each file."""

from collections import defaultdict
from typing import NamedTuple

from krimp_spark.logs import clocks
from krimp_spark.logs.blocks import LineSummary, ParsedBlock
from krimp_spark.logs.sessions.views import LineCounts
from krimp_spark.partitions.interface import Partitions
from krimp_spark.storage.text import SplitName

_Runs = list[tuple[SplitName, int, LineSummary]]  # each with the number of its first line
_Part = tuple[LineCounts, _Runs, set[tuple[int, str]]]


class LogSummary(NamedTuple):
    counts: LineCounts
    before: dict[SplitName, LineSummary]  # for each split, all that precedes it in its file
    files: dict[str, LineSummary]
    names: set[tuple[int, str]]  # the JSON keys or the columns that were used, each with its role

    @classmethod
    def gather(cls, blocks: Partitions[ParsedBlock]) -> LogSummary:
        def of(block: ParsedBlock) -> _Part:
            return block.classified.counts, [(r.split, r.first_line, r.summary) for r in block.runs], block.names

        def merge(one: _Part, other: _Part) -> _Part:
            return one[0].merge(other[0]), _joined(one[1], other[1]), one[2] | other[2]

        counts, runs, names = blocks.map(of).reduce(merge, (LineCounts(), [], set()))
        before: dict[SplitName, LineSummary] = {}
        files = defaultdict[str, LineSummary](LineSummary)
        for split, _, summary in sorted(runs, key=lambda each: each[:2]):
            before.setdefault(split, files[split[0]])
            files[split[0]] = files[split[0]].then(summary)
        return cls(counts, before, dict(files), names)

    def second_passes(self) -> dict[SplitName, clocks.SecondPasses]:
        """Return where the clock passes through a repeated hour again, for each split of the files that show it."""
        by_file = {uri: clocks.second_passes(file.quarters) for uri, file in self.files.items()}
        return {
            split: clocks.counted_from(before.n_lines, by_file[split[0]])
            for split, before in self.before.items()
            if by_file[split[0]]
        }


def _joined(earlier: _Runs, later: _Runs) -> _Runs:
    """Join runs that follow each other, so that about one summary a split reaches the driver."""
    for split, first_line, summary in later:
        if earlier and earlier[-1][0] == split and earlier[-1][1] + earlier[-1][2].n_lines == first_line:
            earlier[-1] = split, earlier[-1][1], earlier[-1][2].then(summary)
        else:
            earlier.append((split, first_line, summary))
    return earlier
