"""`status`: what a daily schedule needs to know of its logs and of the results that it has published.

The results lie in `sessions/DAY`, `repaired/DAY` and `models/DAY`, as the DAGs write them. No log is opened.
"""

import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, NamedTuple

from krimp_spark.commands.engines import start_engine
from krimp_spark.errors import InputError
from krimp_spark.logs import window
from krimp_spark.logs.deliveries import MEMORY_DAYS, Inputs, awaited_sources, unparsed_files
from krimp_spark.logs.listing import list_logs
from krimp_spark.logs.pipeline import Sessionised
from krimp_spark.logs.profiles import Index
from krimp_spark.settings.logs import Gap
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.catalog import may_name_a_table
from krimp_spark.storage.locations import Location
from krimp_spark.storage.results import MANIFEST, read_manifest
from krimp_spark.storage.stores.requests import CONCURRENCY

_INPUTS = "_inputs.json"
_WATCHED_DAYS = 35  # for so many of the latest days, late logs are looked for


class _Published(NamedTuple):
    """One day's result of sessionise or repair."""

    folder: Location
    wanted: window.Span
    needed: window.Span  # the same, with its margins
    has_other_settings: bool  # whether the gaps that touch it, or the sources that it expected, have changed

    @classmethod
    def of(cls, folder: Location, settings: Settings) -> _Published | None:
        if not (manifest := read_manifest(folder)):
            return None
        then = manifest["settings"]
        times = {name: then["logs"][name] and datetime.fromisoformat(then["logs"][name]) for name in ("since", "until")}
        logs = settings.logs.model_copy(update=times)
        needed = window.needed(logs)

        def touching(gaps: Sequence[Gap]) -> set[Gap]:
            return {gap for gap in gaps if needed.meets(window.Span(*gap.seconds))}

        has_other_gaps = touching(list(map(Gap.model_validate, then["gaps"]))) != touching(settings.gaps)
        expects_others = bool(manifest["metrics"].get("missing_sources")) and (
            tuple(then["repair"]["sources"]) != settings.repair.sources
        )
        return cls(folder, window.wanted(logs), needed, has_other_gaps or expects_others)


def status(paths: Sequence[str], results: str | None, settings: Settings) -> dict[str, Any]:
    """With logs alone, tell which sources the window still waits for. With `results`, tell what those hold."""
    paths = [path for path in paths if not may_name_a_table(path)]  # a table has no files to wait for
    spark = start_engine("status", paths, results, settings).spark
    if results is None:
        if not (settings.logs.since and settings.logs.until):
            raise InputError("Give --from and --until for the window to wait for, or --results.")
        recent = window.needed(settings.logs, MEMORY_DAYS)
        listing = list_logs(paths, spark, [recent])
        awaited = awaited_sources(listing, settings.repair.sources, window.wanted(settings.logs), recent)
        return {"waiting_for": awaited if paths else []}
    root = Location.of(results, spark)
    if paths:
        return {"outdated_days": _outdated_days(paths, root, spark, settings)}
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        return {
            name: list(filter(None, pool.map(_name_if_whole, _days(root / name)))) for name in ("sessions", "models")
        }


def record_inputs(logs: Sessionised, folder: Location) -> None:
    """Note in a window's result what it was made from."""
    opened = logs.parsed.logs
    if opened.settings.since and opened.settings.until:
        inputs = Inputs.of(opened.listing, logs.parsed.profiles, window.needed(opened.settings))
        (folder / _INPUTS).write(json.dumps(inputs._asdict()).encode())


def _outdated_days(paths: Sequence[str], root: Location, spark: Any, settings: Settings) -> list[str]:
    """Return the days that a rerun would change, because their logs or their gaps have."""
    folders = [*_days(root / "sessions"), *_days(root / "repaired")]
    watched = sorted({folder.name for folder in folders})[-_WATCHED_DAYS:]
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        published = filter(None, pool.map(_Published.of, folders, [settings] * len(folders)))
        checked = [each for each in published if each.has_other_settings or each.folder.name in watched]
    listing = list_logs(paths, spark, [each.needed for each in checked])
    profiles = Index(listing.files.values(), listing.root, settings.logs, spark).profiles()

    def is_outdated(result: _Published) -> bool:
        now, unparsed = Inputs.of(listing, profiles, result.needed), unparsed_files(listing, profiles, result.wanted)
        if not (result.folder / _INPUTS).exists():  # release 0.1.0 wrote none
            return result.has_other_settings and bool(now.fingerprints or unparsed)
        then = Inputs(**json.loads((result.folder / _INPUTS).read()))
        if 2 * now.n_requests < then.n_requests and not unparsed:  # a rerun without its logs would empty the day
            return False
        has_more = set(now.fingerprints) - set(then.fingerprints) or any(
            f.modified > then.last_modified for f in unparsed
        )
        return result.has_other_settings or bool(has_more)

    return sorted({each.folder.name for each in checked if is_outdated(each)})


def _days(folder: Location) -> list[Location]:
    children = folder.children() if folder.is_folder() else ()
    return [each for each in children if re.fullmatch(r"\d{4}-\d\d-\d\d", each.name)]


def _name_if_whole(folder: Location) -> str | None:
    return folder.name if (folder / MANIFEST).exists() else None
