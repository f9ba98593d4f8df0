"""Storage in S3 and in Google Cloud Storage. A conditional write stands in for a hard link."""

import base64
import contextlib
import functools
import hashlib
import logging
import os
import secrets
import time
from http import HTTPStatus
from pathlib import Path
from typing import Any

from dsbuild.system.errors import MissingFileError, UsageError, import_extra
from dsbuild.system.remote.base import FileStatus, ForbiddenError, HttpError
from dsbuild.system.remote.fsspec_storage import FsspecStorage
from dsbuild.system.remote.signed_links import SignedLinks
from dsbuild.system.storage import REQUESTS_AT_ONCE, SCRATCH

_UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}  # Others write there too.
_CONFLICT_PAUSES = (0.1, 0.5, 2, 5)


class BucketStorage(FsspecStorage):
    can_write = True

    @property
    def can_list(self) -> bool:
        return _can_list(self)

    def sizes_in(self, folder: str) -> dict[str, int]:
        with contextlib.suppress(MissingFileError), self._request("list", folder) as key:
            files = (info for info in self.client.ls(key, detail=True) if info["type"] == "file")
            return {info["name"].removeprefix(f"{self.root}/"): info["size"] for info in files}
        return {}

    def require_listing(self) -> None:
        if not self.can_list:
            raise UsageError(
                f"writing to {self.location()} needs credentials that may also list it. "
                f"{self.credentials_advice}"
            )

    def require_safe_writes(self) -> None:
        self.require_listing()
        probe = f"{SCRATCH}/probe-{secrets.token_hex(8)}"
        self.publish_bytes(b"first", probe)
        try:
            self.publish_bytes(b"second", probe)
            is_safe = self.read(probe) == b"first"
        finally:
            self.remove(probe)
        if not is_safe:
            raise UsageError(
                f"the store behind {self.location()} ignores conditional writes, so workers could "
                f"overwrite each other's files.\nBuild in a folder, and `dsbuild push` it there."
            )

    def publish(self, staged: Path, name: str) -> bool:
        with self._request("write", name) as key:
            with (
                contextlib.suppress(FileExistsError),
                self._tolerating(HTTPStatus.PRECONDITION_FAILED),
            ):
                self._create(staged, key)
                return True
            return False

    def replace(self, staged: Path, name: str) -> None:
        with self._request("write", name) as key:
            self.client.put_file(str(staged), key)

    def remove(self, name: str) -> None:
        with self._request("write", name) as key, contextlib.suppress(FileNotFoundError):
            self.client.rm_file(key)

    def _create(self, staged: Path, key: str) -> None:
        for pause in _CONFLICT_PAUSES:
            # S3's answer while another write of this name is under way, which no client retries.
            with self._tolerating(HTTPStatus.CONFLICT):
                self.client.put_file(str(staged), key, mode="create")
                return
            time.sleep(pause)
        raise HttpError(HTTPStatus.CONFLICT)

    def _stat(self, key: str) -> FileStatus:
        if key != self.root:
            return super()._stat(key)
        with self._tolerating(HTTPStatus.FORBIDDEN):  # Access to `data/*` excludes `data`.
            return super()._stat(key)
        if self.can_list and not self._names_in(key):
            raise FileNotFoundError(key)
        return FileStatus(is_folder=True)

    def _require_container(self) -> None:
        bucket = self.root.partition("/")[0]
        try:
            with self._tolerating(HTTPStatus.FORBIDDEN):  # Credentials may be for one prefix alone.
                self.client.info(bucket)
        except FileNotFoundError:
            raise UsageError(f"there is no bucket {self.scheme}://{bucket}") from None


class S3Storage(BucketStorage):
    credentials_advice = "Check AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."

    @staticmethod
    def connect(region: str | None = None) -> Any:
        s3fs = import_extra("s3fs", extra="s3", purpose="an s3:// URL")
        import fsspec

        # Links would otherwise be signed in a way that new buckets refuse.
        ours = {"max_pool_connections": REQUESTS_AT_ONCE, "signature_version": "s3v4"}
        configured = fsspec.config.conf.get("s3", {})
        regional = {"region_name": region} if region else {}
        return s3fs.S3FileSystem(
            config_kwargs=ours | configured.get("config_kwargs", {}),
            client_kwargs=configured.get("client_kwargs", {}) | regional,
            **_UNCACHED,
        )

    def _read(self, key: str, start: int, stop: int | None) -> bytes:
        data = None
        if start and stop and stop - start < self.block_bytes:  # as when reading a record
            data = _links(self.client).read(key, start, stop)
        return super()._read(key, start, stop) if data is None else data

    def _has_checksum_of(self, path: Path, info: dict[str, Any]) -> bool:
        return bool(info.get("ETag") == f'"{_md5(path).hex()}"')

    def _http_status(self, error: BaseException) -> int | None:
        if isinstance(response := getattr(error, "response", None), dict):
            return int(response["ResponseMetadata"]["HTTPStatusCode"])
        return super()._http_status(error)


class GcsStorage(BucketStorage):
    credentials_advice = (
        "Check GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`."
    )

    @staticmethod
    def connect() -> Any:
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")  # It asks a metadata server where we run.
        # The class in `core` speaks only HTTP. The default one adds gRPC, which can't be forked.
        gcsfs = import_extra("gcsfs", extra="gcs", purpose="a gs:// URL").core
        logging.getLogger("gcsfs").addHandler(logging.NullHandler())  # or it prints tracebacks
        return gcsfs.GCSFileSystem(consistency="md5", **_UNCACHED)

    def _has_checksum_of(self, path: Path, info: dict[str, Any]) -> bool:
        return info.get("md5Hash") == base64.b64encode(_md5(path)).decode()

    def _http_status(self, error: BaseException) -> int | None:
        if isinstance(error, OSError) and str(error).startswith("Forbidden"):
            return HTTPStatus.FORBIDDEN
        return code if isinstance(code := getattr(error, "code", None), int) else None


@functools.cache
def _can_list(bucket: BucketStorage) -> bool:
    """Whether listing is allowed. Raises if nothing is, as with the wrong credentials."""
    try:
        with contextlib.suppress(MissingFileError), bucket._plain_request("list", "") as key:
            bucket._names_in(key)
    except ForbiddenError:
        if bucket._has_access():
            return False
        raise
    return True


@functools.cache
def _links(client: Any) -> SignedLinks:
    return SignedLinks(client, S3Storage.connect)


def _md5(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).digest()
