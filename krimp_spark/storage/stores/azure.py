"""Azure Blob Storage and Data Lake Storage.

The account comes from the URL, as in `abfs://container@account.dfs.core.windows.net`, or from `AZURE_STORAGE_ACCOUNT`.
`AZURE_STORAGE_CONNECTION_STRING`, `AZURE_STORAGE_KEY` or `AZURE_STORAGE_SAS_TOKEN` is used if it is set, as Azure's own
command line does, and otherwise the default credential.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from azure.core import MatchConditions, exceptions
from azure.identity import DefaultAzureCredential
from azure.storage.blob import BlobBlock, BlobPrefix, ContainerClient

from krimp_spark.errors import InputError
from krimp_spark.storage.stores.store import Entry, Fault, Store, blocks_of

_CODES = {"ContainerNotFound": Fault.NO_BUCKET, "BlobAlreadyExists": Fault.CHANGED}


class AzureStorage(Store):
    def __init__(self, bucket: str, n_connections: int) -> None:
        container, _, host = bucket.partition("@")
        options: dict[str, Any] = {
            "retry_total": 0,
            "connection_timeout": self.TIMEOUTS[0],
            "read_timeout": self.TIMEOUTS[1],
        }
        text, account = os.getenv("AZURE_STORAGE_CONNECTION_STRING"), os.getenv("AZURE_STORAGE_ACCOUNT")
        if text:
            self._container = ContainerClient.from_connection_string(text, container, **options)
            if not host or host.partition(".")[0] == self._container.account_name:
                return
        if not host and not account:
            raise InputError(f"abfs://{bucket} names no account. Set AZURE_STORAGE_ACCOUNT, or write container@host.")
        url = f"https://{host.replace('.dfs.', '.blob.') if host else f'{account}.blob.core.windows.net'}"
        secret = os.getenv("AZURE_STORAGE_KEY") or os.getenv("AZURE_STORAGE_SAS_TOKEN")
        self._container = ContainerClient(url, container, secret or DefaultAzureCredential(), **options)

    def page(self, prefix: str, token: str | None) -> tuple[list[Entry], str | None]:
        pages: Any = self._container.walk_blobs(prefix or None, delimiter="/").by_page(token)
        entries = [
            Entry(own.name)
            if isinstance(own, BlobPrefix)
            else Entry(own.name, own.size, own.last_modified.timestamp(), own.etag)
            for own in next(pages)
        ]
        return entries, pages.continuation_token

    def get(self, key: str, start: int, end: int | None, version: str) -> bytes:
        options: dict[str, Any] = {"etag": version, "match_condition": MatchConditions.IfNotModified} if version else {}
        options |= {"offset": start, "length": end - start} if end else {}
        return self._container.download_blob(key, decompress=False, **options).readall()

    def put(self, key: str, content: IO[bytes], only_if_absent: bool) -> None:
        size = content.seek(0, 2)
        content.seek(0)
        self._container.upload_blob(key, content, length=size, overwrite=not only_if_absent)

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with suppress(exceptions.ResourceNotFoundError):
                self._container.delete_blob(key)

    def start_upload(self, key: str, content: IO[bytes]) -> str:
        """Blocks are invisible until their list is committed. Azure frees any that are not within a week."""
        blob, n_blocks = self._container.get_blob_client(key), 0
        for block in blocks_of(content):
            blob.stage_block(f"{n_blocks:06}", block)
            n_blocks += 1
        return str(n_blocks)

    def finish_upload(self, key: str, upload: str) -> None:
        self._container.get_blob_client(key).commit_block_list([BlobBlock(f"{at:06}") for at in range(int(upload))])

    @staticmethod
    def fault(error: Exception) -> tuple[Fault, str] | None:
        if isinstance(error, exceptions.HttpResponseError) and (error.status_code or 0) >= 400:
            code = getattr(error, "error_code", None) or ""
            code = getattr(code, "value", code)
            return _CODES.get(code) or Fault.of_status(error.status_code or 500), code
        kinds = {
            exceptions.ClientAuthenticationError: Fault.NO_CREDENTIALS,
            exceptions.ServiceRequestError: Fault.UNREACHABLE,
            exceptions.AzureError: Fault.BUSY,
        }
        return next(((fault, type(error).__name__) for own, fault in kinds.items() if isinstance(error, own)), None)
