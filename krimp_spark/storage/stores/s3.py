"""Amazon S3 and stores that speak its protocol. boto3 finds the credentials, the region and `AWS_ENDPOINT_URL`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

import boto3
from botocore import exceptions
from botocore.config import Config

from krimp_spark.storage.stores.store import Entry, Fault, Store, blocks_of

_CODES = {
    "NoSuchBucket": Fault.NO_BUCKET,
    "ExpiredToken": Fault.REFUSED,
    "InvalidToken": Fault.REFUSED,
    "RequestTimeout": Fault.BUSY,
    "ConditionalRequestConflict": Fault.BUSY,
}
_DROPPED = exceptions.HTTPClientError, exceptions.IncompleteReadError


class S3(Store):
    def __init__(self, bucket: str, n_connections: int) -> None:
        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=self.TIMEOUTS[0],
            read_timeout=self.TIMEOUTS[1],
            max_pool_connections=n_connections,
            request_checksum_calculation="when_required",  # many stores other than Amazon's refuse the newer sums
        )
        self._client, self._bucket = boto3.session.Session().client("s3", config=config), bucket

    def page(self, prefix: str, token: str | None) -> tuple[list[Entry], str | None]:
        following = {"ContinuationToken": token} if token else {}
        found = self._client.list_objects_v2(Bucket=self._bucket, Prefix=prefix, Delimiter="/", **following)
        objects = found.get("Contents", ())
        entries = [Entry(own["Key"], own["Size"], own["LastModified"].timestamp(), own["ETag"]) for own in objects]
        entries += [Entry(own["Prefix"]) for own in found.get("CommonPrefixes", ())]
        return entries, found.get("NextContinuationToken") if found["IsTruncated"] else None

    def get(self, key: str, start: int, end: int | None, version: str) -> bytes:
        options = {"IfMatch": version} if version else {}
        options |= {"Range": f"bytes={start}-{end - 1}"} if end else {}
        return self._client.get_object(Bucket=self._bucket, Key=key, **options)["Body"].read()

    def put(self, key: str, content: IO[bytes], only_if_absent: bool) -> None:
        condition = {"IfNoneMatch": "*"} if only_if_absent else {}
        self._client.put_object(Bucket=self._bucket, Key=key, Body=content, **condition)

    def delete(self, keys: Sequence[str]) -> None:
        objects = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        for error in self._client.delete_objects(Bucket=self._bucket, Delete=objects).get("Errors", ()):
            if error["Code"] != "NoSuchKey":
                status = {"HTTPStatusCode": 403 if error["Code"] == "AccessDenied" else 500}
                raise exceptions.ClientError({"Error": error, "ResponseMetadata": status}, "DeleteObjects")

    def start_upload(self, key: str, content: IO[bytes]) -> str:
        """A multipart upload is invisible until it is completed, which any client can do."""
        upload: dict[str, Any] = {"Bucket": self._bucket, "Key": key}
        upload["UploadId"], tags = self._client.create_multipart_upload(**upload)["UploadId"], list[str]()
        for part in blocks_of(content):
            tags.append(self._client.upload_part(**upload, PartNumber=len(tags) + 1, Body=part)["ETag"])
        return json.dumps([upload["UploadId"], *tags])

    def finish_upload(self, key: str, upload: str) -> None:
        name, *tags = json.loads(upload)
        parts = {"Parts": [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]}
        try:
            self._client.complete_multipart_upload(Bucket=self._bucket, Key=key, UploadId=name, MultipartUpload=parts)
        except self._client.exceptions.NoSuchUpload:
            self._client.head_object(Bucket=self._bucket, Key=key)  # an earlier try must have completed it

    def abandon_uploads(self, prefix: str, mark: str) -> None:
        for page in self._client.get_paginator("list_multipart_uploads").paginate(Bucket=self._bucket, Prefix=prefix):
            for upload in (each for each in page.get("Uploads", ()) if mark in each["Key"]):
                with suppress(self._client.exceptions.NoSuchUpload):
                    self._client.abort_multipart_upload(
                        Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )

    @staticmethod
    def fault(error: Exception) -> tuple[Fault, str] | None:
        if isinstance(error, exceptions.ClientError):
            code, status = error.response["Error"].get("Code", ""), error.response["ResponseMetadata"]["HTTPStatusCode"]
            return _CODES.get(code) or Fault.of_status(500 if status == 200 else status), code
        kinds = {
            (
                exceptions.NoCredentialsError,
                exceptions.PartialCredentialsError,
                exceptions.ProfileNotFound,
            ): Fault.NO_CREDENTIALS,
            _DROPPED: Fault.BUSY,
            (exceptions.ConnectionError,): Fault.UNREACHABLE,
            (exceptions.BotoCoreError,): Fault.OTHER,
        }
        return next(((fault, type(error).__name__) for own, fault in kinds.items() if isinstance(error, own)), None)
