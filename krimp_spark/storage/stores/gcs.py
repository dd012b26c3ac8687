"""Google Cloud Storage. Its library finds the application's default credentials, and `STORAGE_EMULATOR_HOST`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import requests
import urllib3
from google.api_core import exceptions
from google.auth import exceptions as auth
from google.cloud import storage

from krimp_spark.storage.stores.store import Entry, Fault, Store


class GoogleStorage(Store):
    def __init__(self, bucket: str, n_connections: int) -> None:
        self._bucket, self._once = (
            storage.Client(project=None).bucket(bucket),
            {"retry": None, "timeout": self.TIMEOUTS},
        )

    def page(self, prefix: str, token: str | None) -> tuple[list[Entry], str | None]:
        listing = self._bucket.list_blobs(prefix=prefix, delimiter="/", page_token=token, **self._once)
        try:
            page = next(listing.pages)
        except exceptions.NotFound as error:
            raise exceptions.NotFound("NoSuchBucket") from error
        entries = [Entry(blob.name, blob.size, blob.updated.timestamp(), str(blob.generation)) for blob in page]
        return entries + list(map(Entry, page.prefixes)), listing.next_page_token

    def get(self, key: str, start: int, end: int | None, version: str) -> bytes:
        """The raw bytes are asked for, or an object that was stored as gzip-encoded would come unpacked."""
        options = {"start": start, "end": end - 1} if end else {}
        options |= {"if_generation_match": int(version)} if version else {}
        return self._bucket.blob(key).download_as_bytes(raw_download=True, checksum=None, **options, **self._once)

    def put(self, key: str, content: IO[bytes], only_if_absent: bool) -> None:
        size, generation = content.seek(0, 2), 0 if only_if_absent else None
        self._bucket.blob(key).upload_from_file(
            content, rewind=True, size=size, if_generation_match=generation, **self._once
        )

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with suppress(exceptions.NotFound):
                self._bucket.delete_blob(key, **self._once)

    @staticmethod
    def fault(error: Exception) -> tuple[Fault, str] | None:
        if isinstance(error, exceptions.GoogleAPICallError):
            fault = Fault.NO_BUCKET if error.message == "NoSuchBucket" else Fault.of_status(error.code or 500)
            return fault, type(error).__name__
        kinds = {
            (auth.DefaultCredentialsError,): Fault.NO_CREDENTIALS,
            (auth.RefreshError,): Fault.REFUSED,
            (requests.ConnectionError, auth.TransportError): Fault.UNREACHABLE,
            (requests.RequestException, urllib3.exceptions.HTTPError): Fault.BUSY,
        }
        return next(((fault, type(error).__name__) for own, fault in kinds.items() if isinstance(error, own)), None)
