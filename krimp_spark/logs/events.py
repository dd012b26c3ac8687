"""Requests that are already rows of a table. They are written as lines of JSON, so that one parser reads all logs."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.logs import window
from krimp_spark.logs.blocks import Run
from krimp_spark.logs.formats import keys
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.known import EVENTS, event_keys
from krimp_spark.logs.formats.masking import masked
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.settings.logs import LogSettings
from krimp_spark.storage.locations import File, Location
from krimp_spark.storage.parquet import RowGroup, read_footers, row_group_batches
from krimp_spark.storage.sources import ROW_NUMBER, selected
from krimp_spark.storage.text import SplitName, read_text, unpacked
from krimp_spark.tables.text.header import Header
from krimp_spark.tables.text.records import csv_columns, csv_records, is_empty
lazy from krimp_spark.storage.dataframes import frame_within

_NEEDS = {"time": {v.TIME}, "address": {v.ADDRESS, v.FORWARDED, v.CLIENT, v.VISITOR}, "path": {v.PATH, v.REQUEST}}
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}

Paths = dict[int, list[str]]  # by role: a column, and the fields or keys that lead into it


def read_parquet(engine: Engine, files: list[File], settings: LogSettings) -> Partitions[Run]:
    schema, groups = read_footers([file.location for file in files])
    paths = _paths_by_role(schema, str(files[0].location.parent), settings)
    names = list({path[0] for path in paths.values()})

    def runs(group: RowGroup) -> Iterator[Run]:
        first = 0
        for batch in row_group_batches(group, names):
            yield _as_run((group.file.uri, group.number), first, paths, selected(batch, names, schema, 0, {}))
            first += len(batch)

    return engine.read(groups, runs, [group.n_bytes for group in groups])


def has_header(file: Location) -> bool:
    """Whether a file that is named as CSV starts with names, and not with a request."""
    with unpacked(file) as stream:
        return not re.search(rb"\d\d:\d\d:\d\d|^\W*#", stream.read(4096).partition(b"\n")[0])


def read_csv(engine: Engine, files: list[File], settings: LogSettings) -> Partitions[Run]:
    headers = {file.location.uri: Header.of(file.location) for file in files}
    schemas = {uri: pa.schema(dict.fromkeys(header.names, pa.string())) for uri, header in headers.items()}
    paths = {f.location.uri: _paths_by_role(schemas[f.location.uri], str(f.location), settings) for f in files}

    def runs(split: SplitName, chunks: Iterator[memoryview]) -> Iterator[Run]:
        header, own, first = headers[split[0]], paths[split[0]], 0
        for records in csv_records(header, split, chunks):
            if len(records := records.filter(~is_empty(records))):
                columns = csv_columns(header, records, [path[0] for path in own.values()])
                yield _as_run(split, first, own, pa.record_batch(columns))
            first += len(records)

    return read_text(engine, files, runs, whole_files=True)  # a cell may hold a line break


def read_frame(
    engine: Engine, frame: Any, name: str, settings: LogSettings, needed: window.Span
) -> tuple[Partitions[Run], window.Span]:
    """Also return the span of the events, if some are left unread. They can be only where the site's hosts are set."""

    def time_column(schema: pa.Schema) -> str:
        return ".".join(_paths_by_role(schema, name, settings)[v.TIME])

    is_site_known = settings.site_hosts and settings.main_host is not None
    source, logged = frame_within(engine, frame, time_column, needed if is_site_known else window.ALWAYS)
    paths = _paths_by_role(source.schema, name, settings)
    batches = source.read([*{path[0] for path in paths.values()}, ROW_NUMBER])
    return batches.map(lambda rows: _as_run((name, rows[ROW_NUMBER][0].as_py()), 0, paths, rows)), window.Span(*logged)


def _paths_by_role(schema: pa.Schema, name: str, settings: LogSettings) -> Paths:
    leaves = {".".join(path): path for field in schema for path in _leaves(field)}
    for key in settings.fields.values():  # only the user can name the keys of a map
        if any(pa.types.is_map(field.type) and key.startswith(f"{field.name}.") for field in schema):
            leaves[key] = key.split(".", 1)
    found = keys.best_names(leaves, event_keys(settings.fields).with_visitor(settings.visitor))
    paths = {role: leaves[leaf] for role, leaf in found.items() if role in keys.EVENT.by_role}
    if v.HOST in paths and not _NEEDS["address"] & paths.keys():  # the common format calls the client the host
        paths[v.ADDRESS] = paths.pop(v.HOST)
    unmapped = [field for field in settings.fields if keys.ROLES[field] not in paths]
    for field in unmapped + [field for field, any_of in _NEEDS.items() if not any_of & paths.keys()]:
        names = (each if re.fullmatch(r"[A-Za-z_][\w ()-]*", each) else masked(each.encode()) for each in schema.names)
        raise InputError(
            f"No column of {name} is known as the {field} of a request. Name it under [logs.fields], as in "
            f'{field} = "my_column". The columns are: {", ".join(names)[:300]}.'
        )
    return paths


def _leaves(field: pa.Field) -> list[list[str]]:
    if pa.types.is_struct(field.type):
        return [[field.name, *path] for inner in field.type for path in _leaves(inner)]
    return [] if pa.types.is_map(field.type) else [[field.name]]


def _as_run(split: SplitName, first: int, paths: Paths, batch: pa.RecordBatch) -> Run:
    texts = {role: _as_text(_cells_at(batch, path), role) for role, path in paths.items()}
    if v.AGENT in texts and v.REFERRER in texts:  # a loader that knew the agent stored - as null
        texts[v.REFERRER] = pc.coalesce(texts[v.REFERRER], pc.if_else(texts[v.AGENT].is_valid(), "-", None))
    members = [
        pc.binary_join_element_wise(f'"{keys.EVENT.by_role[role][0]}":"', cells, '",', "").fill_null("")
        for role, cells in texts.items()
    ]
    lines = pc.binary_join_element_wise("{", *members, '"":0}', "").cast(pa.large_binary())
    return Run(split, first, EVENTS, lines, {role: ".".join(path) for role, path in paths.items()})


def _cells_at(batch: pa.RecordBatch, path: list[str]) -> pa.Array:
    cells = batch[path[0]]
    for key in path[1:]:
        cells = pc.map_lookup(cells, key, "first") if pa.types.is_map(cells.type) else pc.struct_field(cells, [key])
    return cells


def _as_text(cells: pa.Array, role: int) -> pa.Array:
    """Return the cells as the inside of JSON strings. A time with a zone becomes milliseconds since 1970."""
    if pa.types.is_timestamp(cells.type) and cells.type.tz:
        cells = cells.cast(pa.timestamp("ms", "UTC"), safe=False).cast(pa.int64())
    elif pa.types.is_floating(cells.type) and role == v.TIME:
        cells = cells.cast(pa.decimal128(28, 6), safe=False)  # as text, a float has an exponent
    elif pa.types.is_list(cells.type):
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), ", ")
    cells = cells.cast(pa.string(), safe=False)
    if role == v.METHOD:
        cells = pc.ascii_upper(cells)
    elif role == v.STATUS:  # pandas saves a column of whole numbers that has holes as 200.0
        cells = pc.replace_substring_regex(cells, r"\.0+$", "")
    for character, escape in _ESCAPES.items():
        cells = pc.replace_substring(cells, character, escape)
    return cells
