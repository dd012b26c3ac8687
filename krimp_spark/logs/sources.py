"""Opening what users give as a log: text files, Parquet files of events, catalog tables and DataFrames."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from krimp_spark.errors import InputError
from krimp_spark.logs import window
from krimp_spark.logs.blocks import Run, runs_of
from krimp_spark.logs.events import open_events
from krimp_spark.logs.file_selection import files_within
from krimp_spark.logs.formats.grammar import MAX_LINE_BYTES
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.settings.schema import LogSettings
from krimp_spark.storage.catalog import catalog_table
from krimp_spark.storage.filesystems import can_list_files
from krimp_spark.storage.locations import File, Location, distinct_files, matching
from krimp_spark.storage.text import SplitName, codec_of, read_text

_LONGEST_KEPT = MAX_LINE_BYTES + 1000  # enough of a line's end to show that it is too long
_UNREADABLE = {
    b"\x1f\x8b": "is gzipped, but its name does not end in .gz. Rename it",
    b"BZh": "is compressed with bzip2, but its name does not end in .bz2. Rename it",
    b"\xfd7zXZ": "is compressed with xz. Unpack it, or gzip it",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. Unpack it, or gzip it",
    b"\x04\x22\x4d\x18": "is compressed with lz4. Unpack it, or gzip it",
    b"7z\xbc\xaf": "is a 7z archive. Unpack it",
    b"PK\x03\x04": "is a zip archive. Unpack it",
    b"PAR1": "is Parquet, but its name does not end in .parquet. Pass --format parquet",
    b"\xff\xfe": "is UTF-16. Save it as UTF-8",
    b"\xfe\xff": "is UTF-16. Save it as UTF-8",
}
_NEVER_READ = tuple(".xz .lzma .zst .lz4 .snappy .br .z .7z .zip .rar .tar .tgz .tar.gz .tar.bz2".split())  # noqa: SIM905


class Logs(NamedTuple):
    read_text: Callable[[Mapping[SplitName, str]], Partitions[Run]]  # given the directive at each split's start
    files: dict[str, Location]  # the text files that are read, by URI
    events: dict[str, Partitions[Run]]  # the tables, by name
    unread: window.Span  # the times of what is passed over for lying outside the window
    n_unread_files: int


def open_logs(engine: Engine, sources: Sequence[Any], settings: LogSettings) -> Logs:
    """Each source is a path, a glob, the name of a catalog table, or a DataFrame."""
    paths, tables = [], {}
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str):
            tables[f"DataFrame {number}"] = source
        elif (frame := catalog_table(engine, source)) is not None:
            tables[source] = frame
        else:
            paths.append(source)
    is_listed = can_list_files(engine.spark)
    texts, parquet = _text_and_parquet(distinct_files(matching(paths, engine.spark)) if is_listed else [], settings)
    if parquet:
        tables[str(parquet[0].parent)] = parquet
    chosen, unread = files_within(engine, texts, settings)
    events = {}
    for name, table in tables.items():
        events[name], logged = open_events(engine, table, name, settings)
        unread = unread.hull(logged)

    def text_runs(directives: Mapping[SplitName, str]) -> Partitions[Run]:
        if paths and not is_listed:
            from krimp_spark.storage import hadoop

            return hadoop.read_text(engine.spark, paths, partial(runs_of, directives), _LONGEST_KEPT)
        return read_text(engine, chosen, partial(runs_of, directives), _LONGEST_KEPT)

    files = {file.location.uri: file.location for file in chosen}
    return Logs(text_runs, files, events, unread, len(texts) - len(chosen))


def _text_and_parquet(files: list[File], settings: LogSettings) -> tuple[list[File], list[Location]]:
    texts, parquet = [], []
    for file in files:
        place = file.location
        if place.name.lower().endswith(_NEVER_READ):
            raise InputError(why_unreadable(place) or f"{place} is packed in a way that cannot be read. Unpack it.")
        if place.name.endswith(".parquet") or settings.format == ("parquet",):
            parquet.append(place)
        else:
            texts.append(file)
    return texts, parquet


def why_unreadable(file: Location) -> str | None:
    """Return the cause and the remedy, if a file's first bytes show that it is not plain text."""
    head = b"" if codec_of(file) else file.read(8)
    return next((f"{file} {cause}." for magic, cause in _UNREADABLE.items() if head.startswith(magic)), None)
