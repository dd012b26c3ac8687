"""Making a request of the store that a URL names: one client for each process, retries, and plain messages."""

import logging
import os
import random
import threading
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module

from krimp_spark.errors import InputError, ObjectChanged, StoreError
from krimp_spark.storage.stores.store import Fault, Store

_STORES = {"s3": ("s3", "S3"), "gs": ("gcs", "GoogleStorage"), "abfs": ("azure", "AzureStorage")}  # the extra and class
CONCURRENCY = 16  # requests at once, for each thread or task
FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 8.0  # seconds
_TRIES = {Fault.BUSY: 12, Fault.UNREACHABLE: 6}  # about half a minute, and a few seconds
_CREATING = threading.Lock()


def request[Result](uri: str, action: Callable[[Store, str], Result]) -> Result:
    """Call `action` with the URL's store and key. An absent object is a FileNotFoundError, as on a disk."""
    scheme, _, rest = uri.partition("://")
    (bucket, _, key), kind, n_tries = rest.partition("/"), _store_class(scheme), 0
    while True:
        try:
            with _CREATING:
                store = _client(kind, bucket, os.getpid())
            return action(store, key)
        except Exception as error:
            if not (explained := kind.fault(error)):
                raise
        (fault, code), n_tries = explained, n_tries + 1
        if fault is Fault.NO_OBJECT:
            raise FileNotFoundError(None, "it does not exist, or has disappeared", uri)
        if n_tries >= _TRIES.get(fault, 1):
            message = f"{uri} cannot be used: {fault.value}." + f" ({code})" * bool(code)
            raise ObjectChanged(message) if fault is Fault.CHANGED else StoreError(message)
        time.sleep(random.uniform(0.5, 1) * min(FIRST_PAUSE * 2**n_tries / 2, _LONGEST_PAUSE))


@cache
def _store_class(scheme: str) -> type[Store]:
    extra, name = _STORES[scheme]
    try:
        return getattr(import_module(f"krimp_spark.storage.stores.{extra}"), name)
    except ImportError:
        raise InputError(
            f"The library for {scheme}:// is not installed. "
            f"Install krimp-spark with its extra [{extra}], on the driver and on any executors."
        ) from None


@cache
def _client(kind: Callable[[str, int], Store], bucket: str, _process: int) -> Store:
    """A forked worker must not share its parent's connections."""
    for name in ("urllib3.connectionpool", "azure"):  # their warnings name endpoints
        logging.getLogger(name).setLevel(logging.ERROR)
    return kind(bucket, CONCURRENCY * (os.process_cpu_count() or 1))
