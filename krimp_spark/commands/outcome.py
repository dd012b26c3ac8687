"""What a command reports, and the manifest that records it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from krimp_spark.engine.files import Location
from krimp_spark.engine.results import write_manifest
from krimp_spark.progress import timing
from krimp_spark.settings import Settings


@dataclass
class Outcome:
    summary: list[str]
    notes: list[str] = field(default_factory=list)  # what was not done, and why
    counts: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)


Command = Callable[[Sequence[str], Location, Settings], Outcome]


def record(command: Command, sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    """Run a command into a folder, and write its manifest last."""
    with timing() as seconds:
        outcome = command(sources, folder, settings)
    folder.spark.catalog.clearCache()
    write_manifest(
        folder,
        {
            "command": command.__name__,
            "counts": outcome.counts,
            "metrics": outcome.metrics,
            "notes": outcome.notes,
            "seconds": seconds,
            # Spark's options and its master's address may hold credentials.
            "settings": settings.model_dump(mode="json", exclude={"spark": {"conf", "master"}}),
        },
    )
    return outcome
