"""What a command reports, and the manifest and the page that record it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from krimp_spark.commands.quality import check_quality
from krimp_spark.engine.files import Location
from krimp_spark.engine.results import REPORT, write_manifest
from krimp_spark.partitions.progress import timing
from krimp_spark.report.content import Section
from krimp_spark.report.page import page
from krimp_spark.settings.schema import Settings

_STORED = "_outcome.json"
# Notes on how things were done, as against those that bear on what the result is worth.
ROUTINE = ("Not modelled (derived", "Not modelled (neither", "Left null, because impute", "Not evaluated")


@dataclass
class Outcome:
    summary: list[str]  # what is printed
    notes: list[str] = field(default_factory=list)  # what was not done, and why
    counts: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)  # what the report leads with, if not the summary
    sections: list[Section] = field(default_factory=list)


Command = Callable[[Sequence[str], Location, Settings], Outcome]


def record(
    name: str, command: Command, sources: Sequence[str], folder: Location, settings: Settings, basis: str | None = None
) -> Outcome:
    """Run a command into a folder, and write its manifest last. With a `basis`, `recorded` can read it back."""
    with timing() as seconds:
        outcome = command(sources, folder, settings)
    folder.spark.catalog.clearCache()
    check_quality(name, outcome.counts, outcome.metrics, settings.quality)
    cautions = [note for note in outcome.notes if not note.startswith(ROUTINE)]
    (folder / REPORT).write(page(name, outcome.findings or outcome.summary, cautions, outcome.sections).encode())
    if basis:
        (folder / _STORED).write(TypeAdapter(Outcome).dump_json(outcome))
    manifest = {
        "command": name,
        "counts": outcome.counts,
        "metrics": outcome.metrics,
        "notes": outcome.notes,
        "seconds": seconds,
        "settings": settings.public(),
        "basis": basis,
    }
    write_manifest(folder, manifest)
    return outcome


def recorded(folder: Location) -> Outcome:
    return TypeAdapter(Outcome).validate_json((folder / _STORED).read())
