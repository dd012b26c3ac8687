"""Running one command into a folder, and recording its outcome there as a report and a manifest."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from pydantic import TypeAdapter

from krimp_spark.commands.quality import check_quality
from krimp_spark.partitions.interface import Engine
from krimp_spark.partitions.progress import timing
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.page import page
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.locations import Location
from krimp_spark.storage.results import REPORT, write_manifest
from krimp_spark.tables.reading import read_table
from krimp_spark.tables.table import Table

_STORED = "_outcome.json"


class Job(NamedTuple):
    """What a command is given."""

    engine: Engine
    sources: Sequence[str]
    folder: Location  # to write into; it becomes the output once the command has succeeded
    settings: Settings
    earlier_drafts: Sequence[Location] = ()  # the folders of runs that did not finish

    def locate(self, path: str) -> Location:
        return Location.of(path, self.engine.spark)

    def table(self, text_columns: Collection[str] = ()) -> Table:
        """Open the job's one source as a table."""
        return read_table(self.engine, self.sources[0], self.settings.table, text_columns)


def record(name: str, command: Callable[[Job], Outcome], job: Job, basis: str | None = None) -> Outcome:
    """Run a command, and write its manifest last. With a `basis`, a hash of its inputs, `recorded` can read it back."""
    with timing() as seconds:
        outcome = command(job)
    check_quality(name, outcome.counts, outcome.metrics, job.settings.quality)
    report = page(name, outcome)
    (job.folder / REPORT).write(report.encode(errors="backslashreplace"))
    if basis:
        (job.folder / _STORED).write(TypeAdapter(Outcome).dump_json(outcome))
    manifest = {
        "command": name,
        "counts": outcome.counts,
        "metrics": outcome.metrics,
        "notes": outcome.notes,
        "seconds": seconds,
        "settings": job.settings.public(),
        "basis": basis,
    }
    write_manifest(job.folder, manifest)
    return outcome


def recorded(folder: Location) -> Outcome:
    return TypeAdapter(Outcome).validate_json((folder / _STORED).read())
