"""All that a command has to tell: to the terminal, to its manifest, and to its report."""

from dataclasses import dataclass, field
from typing import Any

from krimp_spark.report.content import Section, Tile
from krimp_spark.report.wording import counted

MOST_LINES = 12  # on the terminal


@dataclass
class Outcome:
    summary: list[str]  # the result in a few sentences; the first is the report's headline
    counts: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)  # notes that may call for action, the most pressing first
    routine_notes: list[str] = field(default_factory=list)  # notes on how things were done
    sections: list[Section] = field(default_factory=list)
    tiles: list[Tile] = field(default_factory=list)
    printed_table: list[str] = field(default_factory=list)  # printed in place of the summary, if there is room

    @property
    def notes(self) -> list[str]:
        return self.cautions + self.routine_notes

    def terminal_lines(self, report: str, seconds: float) -> list[str]:
        """Return the summary, as many cautions as there is room for, and the path of the report."""
        has_room = 0 < len(self.printed_table) < MOST_LINES
        lines, shown = (self.printed_table if has_room else self.summary)[: MOST_LINES - 1], list[list[str]]()
        for note in self.cautions:
            own = f"Note: {note}".splitlines()
            if len(lines) + sum(map(len, shown)) + len(own) < MOST_LINES:
                shown.append(own)
        lines += [line for own in sorted(shown, key=len) for line in own]  # settings to paste come last
        n_left = len(self.cautions) - len(shown)
        more = f", which has {counted(n_left, 'more note')}" if n_left else ""
        return [*lines, f"Wrote the result in {seconds:.1f} s. Its report is {report}{more}"]
