"""Result folders, which are known by their manifest."""

import json
import re
from typing import Any

from krimp_spark import __version__
from krimp_spark.errors import InputError
from krimp_spark.storage.locations import Location

FORMAT_VERSION = 2
MANIFEST, REPORT = "manifest.json", "report.html"
_PRODUCER = "krimp-spark"
_OWN_FILE = re.compile(
    r"part-.*|_[a-z]+\.(json|parquet)|_(SUCCESS|committed_.*|started_.*)|manifest\.json|report\.html"
)


def write_manifest(folder: Location, content: dict[str, Any]) -> None:
    stamp = {"producer": _PRODUCER, "version": __version__, "format_version": FORMAT_VERSION}
    sizes = {child.name: _size(child) for child in folder.children() if child.is_folder()}
    (folder / MANIFEST).write(json.dumps({**stamp, "folders": sizes, **content}, indent=2).encode())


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
    """Return a result's manifest, once its folders are seen to have the sizes that they were written with."""
    manifest = read_manifest(folder)
    if manifest is None and folder.is_folder() and (folder / REPORT).exists():
        raise InputError(f"{folder} has no {MANIFEST}, so it is no whole result. Run the command that made it again.")
    for name, size in manifest["folders"].items() if manifest else ():
        if not (folder / name).exists() or _size(folder / name) != size:
            raise InputError(
                f"{folder / name} is damaged: it has lost or gained data since it was written. Restore it."
            )
    return manifest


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
    manifest = read_manifest(output)
    foreign = [
        child
        for child in output.children()
        if not manifest or not (child.name in manifest["folders"] or _OWN_FILE.fullmatch(child.name))
    ]
    foreign = foreign or [file.location for file in output.files() if not _OWN_FILE.fullmatch(file.location.name)]
    if foreign:
        raise InputError(
            f"{output} holds '{foreign[0].name}', which krimp-spark did not write, so it will not be replaced. "
            "Choose another --output folder, or move that away."
        )


def _size(folder: Location) -> int:
    return sum(file.size for file in folder.files() if file.location.name.startswith("part-"))
