"""Result folders, which are known by their manifest."""

import json
import re
from typing import Any

from krimp_spark import __version__
from krimp_spark.errors import InputError
from krimp_spark.storage.locations import File, Location, is_hidden
from krimp_spark.storage.stores.locations import StoreLocation

FORMAT_VERSION = 2
MANIFEST, REPORT = "manifest.json", "report.html"
_PRODUCER = "krimp-spark"
_OWN_FILE = re.compile(
    r"part-.*|_[a-z]+\.(json|parquet)|_(SUCCESS|committed_.*|started_.*)|manifest\.json|report\.html"
)


def write_manifest(folder: Location, content: dict[str, Any]) -> None:
    stamp = {"producer": _PRODUCER, "version": __version__, "format_version": FORMAT_VERSION}
    parts = {child.name: _parts(child) for child in folder.children() if child.is_folder()}
    content = {**stamp, "folders": {name: sum(file.size for file in own) for name, own in parts.items()}, **content}
    if isinstance(folder, StoreLocation):
        places = (file.location for own in parts.values() for file in own if _is_uploaded(file.location))
        content |= {"draft": folder.uri, "files": [each.uri.removeprefix(f"{folder.published}/") for each in places]}
    (folder / MANIFEST).write(json.dumps(content, indent=2).encode())


def read_manifest(folder: Location) -> dict[str, Any] | None:
    """Return the folder's manifest, or None if it is not one of our results."""
    if not folder.is_folder() or not (folder / MANIFEST).exists():
        return None
    content = (folder / MANIFEST).read()
    try:
        manifest = json.loads(content)
        if manifest["producer"] == _PRODUCER:
            check_version(manifest["format_version"], folder)
            return manifest if manifest["command"] and manifest["folders"].keys() else None
    except ValueError, KeyError, TypeError, AttributeError:
        if _PRODUCER.encode() in content or (folder / REPORT).exists():
            raise InputError(
                f"{folder / MANIFEST} is damaged. Restore it, or delete that result and run again."
            ) from None
    return None


def whole_result(folder: Location) -> dict[str, Any] | None:
    """Return a result's manifest, once its folders are seen to have the sizes that they were written with.

    In an object store there is no need to look: each table lists its parts, and reading fails if one is missing.
    """
    manifest = read_manifest(folder)
    if manifest is None and folder.is_folder() and (folder / REPORT).exists():
        raise InputError(f"{folder} has no {MANIFEST}, so it is no whole result. Run the command that made it again.")
    for name, size in manifest["folders"].items() if manifest and not isinstance(folder, StoreLocation) else ():
        if not (folder / name).exists() or sum(file.size for file in _parts(folder / name)) != size:
            raise InputError(
                f"{folder / name} is damaged: it has lost or gained data since it was written. Restore it."
            )
    return manifest


def source_draft(folder: StoreLocation) -> Location | None:
    """Return the draft that a result in an object store was published from. It may be gone."""
    uri = (read_manifest(folder) or {}).get("draft")
    return Location.of(uri) if uri else None


def is_own_file(name: str) -> bool:
    return bool(_OWN_FILE.fullmatch(name))


def check_version(version: int, folder: object) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade krimp-spark."
        )


def check_replaceable(output: Location) -> None:
    """Refuse an output folder that holds anything but an earlier result."""
    if not output.exists():
        return
    if not output.is_folder():
        raise InputError(f"The output {output} is a file. Choose a new or empty folder for --output.")
    if foreign := min(_foreign_names(output), default=None):
        raise InputError(
            f"{output} holds '{foreign}', which krimp-spark did not write, so it will not be replaced. "
            "Choose another --output folder, or move that away."
        )


def _foreign_names(output: Location) -> set[str]:
    """Return the names in a folder that are no part of a result."""
    if isinstance(output, StoreLocation):  # a task of a killed run may have left a part there
        paths = [each.uri.removeprefix(f"{output}/") for each in output.objects() if not _is_uploaded(each)]
        children, files = {path.partition("/")[0] for path in paths}, {path.rpartition("/")[2] for path in paths}
    else:
        children, files = {each.name for each in output.children()}, {file.location.name for file in output.files()}
    if not (manifest := read_manifest(output)):
        return children
    strangers = {name for name in children if name not in manifest["folders"] and not is_own_file(name)}
    return strangers or {name for name in files if not is_own_file(name) and not is_hidden(name)}


def _is_uploaded(file: Location) -> bool:
    """Whether it is named after a draft in an object store, as no other tool names its files."""
    return bool(re.fullmatch(r"part-[0-9a-f]{12}-[0-9a-f]{32}\.parquet", file.name))


def _parts(folder: Location) -> list[File]:
    return [file for file in folder.files() if file.location.name.startswith("part-")]
