"""Remote storage that is read through one of fsspec's file systems."""

import functools
import os
from abc import abstractmethod
from pathlib import Path
from typing import Any

from dsbuild.system.remote.base import FileStatus, RemoteStorage


class FsspecStorage(RemoteStorage):
    """Storage with an fsspec client.

    A name is only ever given to calls that take one plain path: no glob, and no chained URL.
    """

    @property
    def client(self) -> Any:
        return _client(type(self), os.getpid())

    @staticmethod
    @abstractmethod
    def connect() -> Any:
        """A new file system, with the client library's usual settings."""

    def is_copy_of(self, path: Path, name: str) -> bool:
        with self._request("read", name) as key:
            info = self.client.info(key)
        return self._has_checksum_of(path, info) or super().is_copy_of(path, name)

    @abstractmethod
    def _has_checksum_of(self, path: Path, info: dict[str, Any]) -> bool:
        """Whether `info` has the file's checksum. False proves nothing: it may have none."""

    def _stat(self, key: str) -> FileStatus:
        info = self.client.info(key)
        if info["type"] == "directory":
            return FileStatus(is_folder=True)
        when = info.get("LastModified") or info.get("mtime")
        return FileStatus(False, info["size"], when.timestamp() if when else 0)

    def _names_in(self, key: str) -> list[str]:
        paths = (path.rstrip("/") for path in self.client.ls(key, detail=False))
        return [*{path.removeprefix(f"{key}/") for path in paths if path != key}]

    def _read(self, key: str, start: int, stop: int | None) -> bytes:
        data: bytes = self.client.cat_file(key, start=start, end=stop)
        return data


@functools.cache
def _client(kind: type[FsspecStorage], pid: int) -> Any:
    """A process's own client. A forked child leaves its parent's open, or both would break."""
    return kind.connect()
