"""Writing and publishing a result on an object store, where a rename would be a copy.

Workers upload a table's files, its parts, straight to their final keys, under names that hold the draft's token. On S3
and Azure those stay invisible until the driver finishes the uploads. The draft holds only small files: manifests,
reports, models, and each table's list of parts. Publishing writes those again in their final place, and then deletes
what the earlier result had.
"""

import json
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from krimp_spark.errors import StoreError
from krimp_spark.storage.locations import is_hidden
from krimp_spark.storage.results import MANIFEST, is_own_file, source_draft
from krimp_spark.storage.stores.locations import PARTS, StoreLocation, delete_objects
from krimp_spark.storage.stores.requests import CONCURRENCY, request
from krimp_spark.storage.stores.store import Store


class Part(NamedTuple):
    name: str
    size: int = 0
    upload: str = ""  # what the store needs to finish the upload; empty once the part is visible


@contextmanager
def uploading(table: StoreLocation, when_uploaded: Callable[[Part], None]) -> Iterator[IO[bytes]]:
    """Give a stream for one part of a draft's table. It is kept on disk, so that its upload can be retried."""
    name = f"{_name_start(table)}{uuid.uuid4().hex}.parquet"
    with tempfile.TemporaryFile() as stream:
        yield stream
        size = stream.tell()

        def upload(store: Store, key: str) -> str:
            stream.seek(0)
            return store.start_upload(key, stream)

        when_uploaded(Part(name, size, request((table.published / name).uri, upload)))


def record_parts(table: StoreLocation, parts: Iterable[Part]) -> None:
    """Only the parts that finished tasks have reported count, so a task that ran twice adds no rows."""
    (table / PARTS).write(json.dumps(sorted(parts)).encode())


def finish_uploads(folder: StoreLocation) -> None:
    """Make the parts of all tables in a folder of a draft visible."""
    for table, parts in _tables(folder.objects()):
        if unfinished := [part for part in parts if part.upload]:
            with ThreadPoolExecutor(CONCURRENCY) as pool:
                list(pool.map(_finish, [table.published] * len(unfinished), unfinished))
            record_parts(table, (part._replace(upload="") for part in parts))


def publish(draft: StoreLocation) -> None:
    """Put in place a draft whose uploads are finished. This can be interrupted anywhere, and started again.

    The manifests go first. They list the new parts, so for a reader that is the moment of the change. The
    product's own readers follow each table's list of parts, which changes next. The old parts outlast both.
    """
    output, small = draft.published, [each for each in draft.objects() if not is_hidden(each.name)]
    kept = {each.published for each in small}
    kept.update(table.published / part.name for table, parts in _tables(small) for part in parts)
    outdated = [each for each in output.objects() if each not in kept and is_own_file(each.name)]
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        for files in _manifests_first(small):
            list(pool.map(lambda each: each.published.write(each.read()), files))
    if small:  # otherwise another run has taken the lease over, and has discarded this draft
        delete_objects(outdated)


def discard(draft: StoreLocation) -> None:
    """Delete a draft and its unfinished uploads. Unless it was published, also delete its parts."""
    output, start, small = draft.published, _name_start(draft), list(draft.objects())
    if not small:  # some stores go on listing a folder that is empty
        return
    if not (source := source_draft(output)) or source.name != draft.name:
        delete_objects([each for each in output.objects() if each.name.startswith(start)])
    with suppress(StoreError):  # unfinished uploads cost only money, so a role that may not list them need not fail
        request(output.uri, lambda store, key: store.abandon_uploads(f"{key}/", start))
    for files in _manifests_first(small):  # models are read from a draft for as long as it has its manifest
        delete_objects(files)


def _name_start(place: StoreLocation) -> str:
    return f"part-{place.draft_token}-"


def _tables(objects: Iterable[StoreLocation]) -> list[tuple[StoreLocation, list[Part]]]:
    lists = (each for each in objects if each.name == PARTS)
    return [(each.parent, [Part(*part) for part in json.loads(each.read())]) for each in lists]


def _manifests_first(files: list[StoreLocation]) -> tuple[list[StoreLocation], ...]:
    return [each for each in files if each.name == MANIFEST], [each for each in files if each.name != MANIFEST]


def _finish(table: StoreLocation, part: Part) -> None:
    request((table / part.name).uri, lambda store, key: store.finish_upload(key, part.upload))
