"""What all models on disk share: a JSON file with the format version, and checksummed Parquet files beside it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from krimp_spark.errors import InputError
from krimp_spark.storage.locations import Location
from krimp_spark.storage.results import FORMAT_VERSION, MANIFEST, check_version, source_draft
from krimp_spark.storage.stores.locations import StoreLocation

VISIBLE = "part-0.parquet"  # readers of the folder see this file alone; they skip the names that start with _


def write_about(file: Location, about: dict[str, Any]) -> None:
    file.write(json.dumps({"format_version": FORMAT_VERSION, **about}, indent=2).encode())


@contextmanager
def opened_model(place: Location, about_name: str, command: str) -> Iterator[tuple[Location, dict[str, Any]]]:
    """`place` is a model's folder, or the output of a command that made one. Errors within mean that it is damaged."""
    folders = (place, place / "model", place / f"{command}/model")
    folder = next((folder for folder in folders if (folder / about_name).exists()), None)
    if folder is None:
        raise InputError(f"There is no model for {command} at {place}. Give --model the output folder of {command}.")
    if isinstance(folder, StoreLocation) and (draft := source_draft(folder.parent)) and (draft / MANIFEST).exists():
        folder = draft / folder.name  # publishing replaces a model file by file, and has not finished
    try:
        about = json.loads((folder / about_name).read())
        check_version(about["format_version"], folder)
        yield folder, about
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise InputError(f"The model at {folder} is damaged ({error}). Restore it, or fit it again.") from None


def read_part(file: Location) -> pa.Table:
    if not file.exists():
        raise ValueError(f"{file.name} is missing")
    return pq.ParquetFile(pa.BufferReader(file.read()), page_checksum_verification=True).read()
