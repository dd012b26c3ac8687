"""All that a command has to tell: to the terminal, to its manifest, and to its report."""

from dataclasses import dataclass, field
from typing import Any

from krimp_spark.report.content import Section


@dataclass
class Outcome:
    summary: list[str]  # the lines that are printed
    counts: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)  # notes that bear on what the result is worth
    routine_notes: list[str] = field(default_factory=list)  # notes on how things were done
    findings: list[str] = field(default_factory=list)  # what the report leads with, if not the summary
    sections: list[Section] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        return self.cautions + self.routine_notes
