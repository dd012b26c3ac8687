"""Opening what users give as a log: text files, files of events, catalog tables and DataFrames."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from krimp_spark.errors import InputError
from krimp_spark.logs import events, window
from krimp_spark.logs.blocks import Run, runs_of
from krimp_spark.logs.formats.grammar import MAX_LINE_BYTES
from krimp_spark.logs.listing import Listing, list_logs
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.settings.logs import LogSettings
from krimp_spark.storage.catalog import catalog_table
from krimp_spark.storage.filesystems import can_list_files
from krimp_spark.storage.locations import File, Location
from krimp_spark.storage.text import SplitName, codec_of, ending_of, read_text
lazy from krimp_spark.storage import hadoop
lazy from krimp_spark.storage.dataframes import parquet_frame

_LONGEST_KEPT = MAX_LINE_BYTES + 1000  # enough of a line's end to show that it is too long
_UNREADABLE = {
    b"\x1f\x8b": "is gzipped, but its name does not end in .gz. Rename it",
    b"BZh": "is compressed with bzip2, but its name does not end in .bz2. Rename it",
    b"\xfd7zXZ": "is compressed with xz, but its name does not end in .xz. Rename it",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd, but its name does not end in .zst. Rename it",
    b"\x04\x22\x4d\x18": "is compressed with lz4. Unpack it, or gzip it",
    b"7z\xbc\xaf": "is a 7z archive. Unpack it",
    b"PK\x03\x04": "is a zip archive. Unpack it",
    b"PAR1": "is Parquet, but its name does not end in .parquet. Pass --format parquet",
    b"\xff\xfe": "is UTF-16. Save it as UTF-8",
    b"\xfe\xff": "is UTF-16. Save it as UTF-8",
}
_NEVER_READ = "lzma", "lz4", "snappy", "br", "z", "7z", "zip", "rar", "tar", "tgz"


class Logs(NamedTuple):
    """The logs that were given. No line has been read yet."""

    engine: Engine
    settings: LogSettings
    listing: Listing
    tables: dict[str, Any]  # DataFrames, by name
    unlisted: list[str]  # the paths that only the server of Spark Connect can list
    history_days: int = 0  # how many days before the window are read too
    sections: tuple[str, ...] = ()  # globs of the pages that were lost

    @property
    def needed(self) -> window.Span:
        return window.needed(self.settings, self.history_days)

    def runs(
        self, uris: Collection[str], directives: Mapping[SplitName, str]
    ) -> tuple[list[Partitions[Run]], window.Span]:
        """Lazily read some of the files, and all the tables. Also return the span of a table's rows that are skipped.

        `directives` has the W3C directive in force at the start of each split that has one.
        """
        engine, settings, parse = self.engine, self.settings, partial(runs_of, directives)
        by_reader: dict[Callable[..., Partitions[Run]], list[File]] = {_read_lines: []}
        for file in (file for uri, file in self.listing.files.items() if uri in uris):
            by_reader.setdefault(_reader(file, settings), []).append(file)
        parts = [read(engine, files, parse if read is _read_lines else settings) for read, files in by_reader.items()]
        if self.unlisted:
            parts.append(hadoop.read_text(engine.spark, self.unlisted, parse, _LONGEST_KEPT))
        skipped = window.NEVER
        for name, frame in self.tables.items():
            runs, span = events.read_frame(engine, frame, name, settings, self.needed)
            parts, skipped = [*parts, runs], skipped.hull(span)
        return parts, skipped


def open_logs(engine: Engine, sources: Sequence[Any], settings: LogSettings, needed: window.Span) -> Logs:
    """Each source is a path, a glob, the name of a catalog table, or a DataFrame.

    Files that cannot meet the `needed` span may be left out.
    """
    paths, tables = [], {}
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str):
            tables[f"DataFrame {number}"] = source
        elif (frame := catalog_table(engine, source)) is not None:
            tables[source] = frame
        else:
            paths.append(source)
    if not can_list_files(engine.spark):
        return Logs(engine, settings, Listing({}), tables, paths)
    listing = list_logs(paths, engine.spark, [needed])
    files = listing.files
    for place in (file.location for file in files.values() if ending_of(file.location) in _NEVER_READ):
        raise InputError(why_unreadable(place) or f"{place} is packed in a way that cannot be read. Unpack it.")
    if remote := [
        file.location for file in files.values() if file.location.needs_hadoop and _is_parquet(file, settings)
    ]:
        tables[str(remote[0].parent)] = parquet_frame(engine, remote)
        for place in remote:
            del files[place.uri]
    return Logs(engine, settings, listing, tables, [])


def why_unreadable(file: Location) -> str | None:
    """Return the cause and the remedy, if a file's first bytes show that it is not plain text."""
    head = b"" if codec_of(file) else file.read(8)
    return next((f"{file} {cause}." for magic, cause in _UNREADABLE.items() if head.startswith(magic)), None)


def _reader(file: File, settings: LogSettings) -> Callable[..., Partitions[Run]]:
    if _is_parquet(file, settings):
        return events.read_parquet
    may_be_csv = "csv" in settings.format or ("auto" in settings.format and ending_of(file.location) in ("csv", "tsv"))
    return events.read_csv if may_be_csv and file.size and events.has_header(file.location) else _read_lines


def _is_parquet(file: File, settings: LogSettings) -> bool:
    return ending_of(file.location) == "parquet" or settings.format == ("parquet",)


def _read_lines(engine: Engine, files: list[File], parse: Any) -> Partitions[Run]:
    return read_text(engine, files, parse, _LONGEST_KEPT)
