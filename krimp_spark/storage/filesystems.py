"""Which file system serves a path: the local one, an object store's own library, or Hadoop."""

import os
import sys
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from krimp_spark.errors import InputError
lazy from krimp_spark.storage.hadoop import HadoopFileSystem

LOCAL = "file:"
_STORES = "s3://", "gs://", "abfs://"


def is_in_store(path: str) -> bool:
    """Whether the path is in an object store that Python reaches by itself."""
    return path.startswith(_STORES)


def needs_hadoop(path: str) -> bool:
    """Whether only Spark's JVM can reach the path, as for hdfs:// and s3a://."""
    return "://" in path and not path.startswith((LOCAL, *_STORES))


def resolve(path: str, spark: Any) -> tuple[str, AbstractFileSystem]:
    """Return a path's absolute URI and its fsspec file system. The path is in no object store.

    Under a SparkSession with a JVM, a path without a scheme lies on the cluster's default file system.
    """
    if not path:
        raise InputError("A path is empty. Give a file or a folder.")
    if hasattr(spark, "_jsc") and not path.startswith(LOCAL):
        hadoop = HadoopFileSystem(spark)
        if not (uri := hadoop.qualified(path)).startswith(LOCAL):
            return uri, hadoop
    elif needs_hadoop(path):
        raise InputError(f"Only a SparkSession with its own JVM can reach {path}. Use s3://, gs://, abfs:// or a disk.")
    return LOCAL + os.path.realpath(local_name(path.removeprefix(LOCAL))), LocalFileSystem()


def local_name(path: str) -> str:
    """Return a path as Python's file functions take it. In an ASCII locale, names on disk are UTF-8 all the same."""
    return os.fsdecode(path.encode(errors="surrogateescape")) if sys.getfilesystemencoding() == "ascii" else path


def as_utf8(text: str) -> str:
    """Decode the bytes of a file's name or an argument that Python, in an ASCII locale, has left undecoded."""
    return text.encode(errors="surrogateescape").decode(errors="surrogateescape")


def can_list_files(spark: Any) -> bool:
    """A client of Spark Connect cannot see the server's files, and must hand its paths to Spark as they are."""
    return spark is None or hasattr(spark, "_jsc")
