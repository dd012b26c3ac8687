"""Requests that are already rows of a table. They are written as lines of JSON, so that one parser reads all logs."""

from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.logs import window
from krimp_spark.logs.blocks import Run
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.known import EVENT_KEYS, EVENTS, ROLES, mapped
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.settings.schema import LogSettings
from krimp_spark.storage.sources import ROW_NUMBER
from krimp_spark.storage.time_ranges import open_within

_NEEDS = {"time": {v.TIME}, "address": {v.ADDRESS, v.FORWARDED, v.VISITOR}, "path": {v.PATH, v.REQUEST}}
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}

Path = list[str]  # a column, and the fields or keys that lead into it


def open_events(engine: Engine, table: Any, name: str, settings: LogSettings) -> tuple[Partitions[Run], window.Span]:
    """Open a DataFrame or a list of Parquet files. Also return the span of the events, if some are left unread."""

    def time_column(schema: pa.Schema) -> str:
        return ".".join(_paths_by_role(schema, name, settings)[v.TIME])

    source, logged = open_within(engine, table, time_column, window.needed(settings))
    paths = _paths_by_role(source.schema, name, settings)
    batches = source.read([*{path[0] for path in paths.values()}, ROW_NUMBER])
    return batches.map(partial(_as_run, name, paths)), window.Span(*logged)


def _paths_by_role(schema: pa.Schema, name: str, settings: LogSettings) -> dict[int, Path]:
    paths, columns = {}, {column.lower(): column for column in schema.names}
    for role, keys in mapped(settings.fields).with_visitor(settings.visitor).items():
        for key in reversed(keys):  # the best comes last, and stays
            top, *inner = [key] if key.lower() in columns else key.split(".")
            if top.lower() in columns:
                paths[role] = [columns[top.lower()], *inner]
    unmapped = [field for field in settings.fields if ROLES[field] not in paths]
    for field in unmapped + [field for field, any_of in _NEEDS.items() if not any_of & set(paths)]:
        raise InputError(
            f"No column of {name} is known as the {field} of a request. Name it under [logs.fields], as in "
            f'{field} = "my_column". The columns are: {", ".join(schema.names)[:300]}.'
        )
    return paths


def _as_run(name: str, paths: dict[int, Path], batch: pa.RecordBatch) -> Run:
    texts = {role: _as_text(_cells_at(batch, path), role) for role, path in paths.items()}
    if v.AGENT in texts and v.REFERRER in texts:  # a loader that knew the agent stored - as null
        texts[v.REFERRER] = pc.coalesce(texts[v.REFERRER], pc.if_else(texts[v.AGENT].is_valid(), "-", None))
    members = [
        pc.binary_join_element_wise(f'"{EVENT_KEYS.by_role[role][0]}":"', cells, '",', "").fill_null("")
        for role, cells in texts.items()
    ]
    lines = pc.binary_join_element_wise("{", *members, '"":0}', "")
    return Run((name, batch[ROW_NUMBER][0].as_py()), 0, EVENTS, lines.cast(pa.large_binary()))


def _cells_at(batch: pa.RecordBatch, path: Path) -> pa.Array:
    cells = batch[path[0]]
    for key in path[1:]:
        fields = [each.name for each in cells.type] if pa.types.is_struct(cells.type) else []
        if pa.types.is_map(cells.type):
            cells = pc.map_lookup(cells, key, "first")
        elif found := [field for field in fields if field.lower() == key.lower()]:
            cells = pc.struct_field(cells, found[0])
        else:
            raise InputError(f"Column '{path[0]}' has no field '{key}'. Check [logs.fields].")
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
    for character, escape in _ESCAPES.items():
        cells = pc.replace_substring(cells, character, escape)
    return cells
