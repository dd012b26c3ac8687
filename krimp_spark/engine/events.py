"""Events that are already rows, as lines of JSON for the one parser."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from krimp_spark.engine.columns import quoted
from krimp_spark.errors import InputError
from krimp_spark.logs import window
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.known import EVENT_KEYS, ROLES, mapped
from krimp_spark.settings.schema import LogSettings

_NEEDS = {"time": {v.TIME}, "address": {v.ADDRESS, v.FORWARDED, v.VISITOR}, "path": {v.PATH, v.REQUEST}}


def event_lines(events: DataFrame, name: str, settings: LogSettings) -> tuple[DataFrame, window.Span]:
    """Also gives the span of all events, where those outside the window could be left unread."""
    columns = _by_role(events, name, settings)
    logged, (time_type,) = window.NEVER, (kind for _, kind in events.select(columns[v.TIME]).dtypes)
    if time_type == "timestamp":
        time, reach = columns[v.TIME], window.needed(settings)
        if reach != window.ALWAYS:
            first, last = events.agg(F.unix_seconds(F.min(time)), F.unix_seconds(F.max(time))).collect()[0]
            logged = logged if first is None else window.Span(first, last)
            since, until = (F.timestamp_seconds(F.lit(min(max(end, 0), 2**33))) for end in reach)
            within = events.where(time.between(since, until))
            events = events.limit(1) if within.isEmpty() else within  # an empty day is no empty table
        columns[v.TIME] = F.unix_millis(time)
    elif time_type == "timestamp_ntz":
        columns[v.TIME] = columns[v.TIME].cast("string")
    if v.AGENT in columns and v.REFERRER in columns:  # a loader that knew the agent stored - as null
        referrer = columns[v.REFERRER]
        columns[v.REFERRER] = F.when(columns[v.AGENT].isNotNull() & referrer.isNull(), "-").otherwise(referrer)
    fields = F.struct(*(column.alias(EVENT_KEYS.by_role[role][0]) for role, column in columns.items()))
    return events.select(F.to_json(fields, {"ignoreNullFields": "true"}).alias("line")), logged


def _by_role(events: DataFrame, name: str, settings: LogSettings) -> dict[int, Column]:
    keys, columns = mapped(settings.fields).with_visitor(settings.visitor), {}
    named = {column.lower(): column for column in events.columns}
    for role, candidates in keys.items():
        for key in reversed(candidates):
            top, _, inner = key.partition(".")
            if key.lower() in named:
                columns[role] = quoted(named[key.lower()])
            elif inner and top.lower() in named:
                columns[role] = F.col(key)
    unmapped = [field for field in settings.fields if ROLES[field] not in columns]
    for field in unmapped + [field for field, any_of in _NEEDS.items() if not any_of & set(columns)]:
        raise InputError(
            f"No column of {name} is known as the {field} of a request. Name it under [logs.fields], as in "
            f'{field} = "my_column". The columns are: {", ".join(events.columns)[:300]}.'
        )
    return columns
