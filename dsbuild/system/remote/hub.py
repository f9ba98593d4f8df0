"""Storage in a dataset repository of the Hugging Face Hub. It is written only by commits."""

import functools
import hashlib
import logging
import posixpath
import re
import threading
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

from dsbuild.system.errors import RemoteError, UsageError, import_extra, printable
from dsbuild.system.files import sha256_of
from dsbuild.system.remote.base import FileStatus
from dsbuild.system.remote.fsspec_storage import FsspecStorage

_ROOT = re.compile(r"datasets/(?P<repository>[^/@]+/[^/@]+)(@[^/]+)?(/.+)?")
_SECRET = re.compile(r"(?<=\?)\S*=\S*|(?<=://)[^/\s]*(?=@)|\bhf_\w{20,}")
"""A link's signature or password, or a token."""
_MOST_QUOTED = 500


class HubStorage(FsspecStorage):
    """A repository. Its client remembers each listing, because the Hub rations requests."""

    credentials_advice = "Run `hf auth login`, or set HF_TOKEN."
    writing_advice = "work in a folder or a bucket, and `dsbuild push` the result"

    @classmethod
    def at(cls, scheme: str, root: str) -> Self:
        if not _ROOT.fullmatch(root):
            raise UsageError(f"{scheme}://{root} should look like hf://datasets/OWNER/NAME")
        storage = cls(scheme, root)
        storage.client.invalidate_cache()  # Opening it again should show its latest commit.
        return storage

    @staticmethod
    def connect() -> Any:
        hub = import_extra("huggingface_hub", extra="hub", purpose="an hf:// URL")
        # It warns of each retry in two lines, of which the first quotes the endpoint.
        retries = logging.getLogger("huggingface_hub.utils._http")
        retries.addFilter(lambda record: "://" not in record.getMessage())
        return hub.HfFileSystem(skip_instance_cache=True)

    @property
    def repository(self) -> str:
        """The repository's name, as `OWNER/NAME`."""
        return "/".join(self.root.split("/")[1:3]).partition("@")[0]

    def create(self, *, private: bool) -> tuple[bool, str]:
        """Make the repository unless it exists. Returns whether it is private, and its head."""
        with self._request("write", "") as key:
            api = self._api()
            api.create_repo(self.repository, repo_type="dataset", private=private, exist_ok=True)
            self.client.invalidate_cache()
            info = api.dataset_info(
                self.repository, revision=self.client.resolve_path(key).revision
            )
            return info.private, info.sha

    def commit(
        self,
        files: Mapping[str, Path | bytes],
        message: str,
        parent: str,
        threads: int,
        deleted: Sequence[str] = (),
    ) -> str:
        """Write `files` and remove the files `deleted`, in one step. Returns the new head.

        The Hub refuses it if one of `deleted` is missing, or someone has committed since `parent`.
        """
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        with self._request("write", "") as key:
            place = self.client.resolve_path(key)
            inside = functools.partial(posixpath.join, place.path_in_repo)
            operations = [
                *(CommitOperationDelete(inside(name)) for name in deleted),
                *(CommitOperationAdd(inside(name), content) for name, content in files.items()),
            ]
            with self._tolerating(HTTPStatus.PRECONDITION_FAILED):
                commit = self._api().create_commit(
                    self.repository,
                    operations,
                    commit_message=message,
                    repo_type="dataset",
                    revision=place.revision,
                    parent_commit=parent,
                    num_threads=threads,
                )
                self.client.invalidate_cache()
                return str(commit.oid)
            raise RemoteError(f"someone else has just written to {self.location()}; try again")

    def _api(self) -> Any:
        from huggingface_hub import HfApi

        return HfApi(self.client.endpoint, self.client.token)

    def _stat(self, key: str) -> FileStatus:
        # The client would list a folder once in each thread, and a missing one for each file.
        with _listing_lock(self.client):
            if key != self.root:
                self._stat(posixpath.dirname(key))
            return super()._stat(key)

    def _names_in(self, key: str) -> list[str]:
        self._stat(key)  # Its parent's listing shows a missing folder, and is remembered.
        return super()._names_in(key)

    def _has_checksum_of(self, path: Path, info: dict[str, Any]) -> bool:
        if info.get("lfs"):
            return bool(info["lfs"]["sha256"] == sha256_of(path))
        blob = b"blob %d\0%b" % (path.stat().st_size, path.read_bytes())  # as Git hashes it
        return info.get("blob_id") == hashlib.sha1(blob, usedforsecurity=False).hexdigest()

    def _read(self, key: str, start: int, stop: int | None) -> bytes:
        # A file's own `read` would fetch megabytes ahead, or else give up after one retry.
        with self.client.open(key, cache_type="none") as file:
            stop = file.size if stop is None else min(stop, file.size)
            file.seek(start)
            data: bytes = file.read(max(0, stop - start))
        return data

    def _require_container(self) -> None:
        try:
            self.client.resolve_path(self.root)
        except FileNotFoundError:
            raise UsageError(
                f"the Hub has no {self.location()}, or else it is private. "
                f"{self.credentials_advice}"
            ) from None

    def _explain(self, status: int, causes: list[BaseException]) -> str:
        """The Hub's own words. Its 403 may mean full storage, a gated dataset or a weak token."""
        is_login = status == HTTPStatus.UNAUTHORIZED
        reason = f"access was refused (HTTP {status})"
        if not is_login and status != HTTPStatus.FORBIDDEN:
            reason = super()._explain(status, causes)
        if words := next(filter(None, (getattr(c, "server_message", "") for c in causes)), ""):
            reason += f'. The Hub says: "{self._quotable(words)}"'
        return f"{reason}. {self.credentials_advice}" if is_login else reason

    def _quotable(self, words: str) -> str:
        """A server's text as one printable line, without secrets."""
        from huggingface_hub import get_token

        if isinstance(token := self.client.token or get_token(), str):
            words = words.replace(token, "...")
        words = _SECRET.sub("...", words.replace(self.client.endpoint, ""))
        return printable(" ".join(words.split())[:_MOST_QUOTED])

    def _http_status(self, error: BaseException) -> int | None:
        if type(error).__name__ == "RepositoryNotFoundError":  # It comes as a 401.
            return 404
        return getattr(getattr(error, "response", None), "status_code", None)


@functools.cache
def _listing_lock(client: Any) -> "threading.RLock":
    return threading.RLock()
