"""Result folders: written aside, then swapped in whole, and known by their manifest."""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from krimp_spark import __version__
from krimp_spark.engine.files import Location
from krimp_spark.errors import InputError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_PRODUCER = "krimp-spark"


def write_manifest(folder: Location, content: dict[str, Any]) -> None:
    stamp = {"producer": _PRODUCER, "version": __version__, "format_version": FORMAT_VERSION}
    folders = [child.name for child in folder.children()]
    (folder / MANIFEST).write(json.dumps({**stamp, "folders": folders, **content}, indent=2).encode())


def read_manifest(folder: Location) -> dict[str, Any] | None:
    """None if the folder is not one of our results."""
    if not folder.is_folder() or not (folder / MANIFEST).exists():
        return None
    try:
        manifest = json.loads((folder / MANIFEST).read())
    except ValueError:
        return None
    if not isinstance(manifest, dict) or manifest.get("producer") != _PRODUCER:
        return None
    check_version(manifest["format_version"], folder)
    return manifest


def check_version(version: int, folder: object) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade krimp-spark."
        )


@contextmanager
def publishing(output: Location, inputs: Sequence[Location]) -> Iterator[Location]:
    """Give a staging folder, which replaces `output` only if the work in it ends without an error."""
    for source in inputs:
        if output.contains(source) or source.contains(output):
            raise InputError(f"The output {output} overlaps the input {source}. Choose a separate --output folder.")
    _check_replaceable(output)
    token = uuid.uuid4().hex[:8]
    staging, retired = (output.parent / f".{output.name}.{role}-{token}" for role in ("staging", "old"))
    staging.make_folder()
    try:
        yield staging
        _check_replaceable(output)
        if output.exists():
            output.rename(retired)
        try:
            staging.rename(output)
        except BaseException:
            if retired.exists():
                retired.rename(output)
            raise
        retired.delete()
    finally:
        staging.delete()


def _check_replaceable(output: Location) -> None:
    if not output.exists():
        return
    if not output.is_folder():
        raise InputError(f"The output {output} is a file. Choose a new or empty folder for --output.")
    manifest = read_manifest(output)
    ours = [*manifest["folders"], MANIFEST] if manifest else []
    foreign = [child for child in output.children() if child.name not in ours]
    foreign = foreign or [file for file in output.files() if not file.name.startswith(("part-", "_", MANIFEST))]
    if foreign:
        raise InputError(
            f"{output} holds '{foreign[0].name}', which krimp-spark did not write, so it will not be replaced. "
            "Choose another --output folder, or move that away."
        )
