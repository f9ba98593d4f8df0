"""What all remote kinds of storage have in common."""

import contextlib
import functools
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import ClassVar, NamedTuple, NoReturn, Self

from dsbuild.system import files
from dsbuild.system.errors import (
    DsbuildError,
    FileError,
    MissingFileError,
    RemoteError,
    UsageError,
)
from dsbuild.system.storage import TOP_FILES, Storage

_LOCAL_FOLDER = "dsbuild-logs"
_NO_SUCH_FILE = "no-such-file"

_readable: dict[str, tuple["RemoteStorage", str]] = {}
"""By a dataset's URL, one of its `TOP_FILES` that this process was allowed to read."""


class FileStatus(NamedTuple):
    is_folder: bool
    size: int = 0
    modified: float = 0


class HttpError(Exception):
    """A server's refusal of a request."""

    def __init__(self, status: int) -> None:
        self.status = status


class ForbiddenError(RemoteError):
    """HTTP 403, which a bucket also gives for a missing file, to those who may not list it."""


@dataclass(frozen=True)
class RemoteStorage(Storage):
    """Storage at a URL. Each process finds the endpoint and the credentials for itself.

    Subclasses let their client's errors through, once it has given up retrying. Those may quote an
    endpoint or a key, so only their kind is reported.
    """

    scheme: str
    root: str

    is_remote = True
    can_write = False
    block_bytes = 16 << 20
    credentials_advice: ClassVar[str]
    writing_advice: ClassVar[str] = "work in a folder or a bucket"

    @classmethod
    def at(cls, scheme: str, root: str) -> Self:
        return cls(scheme, root)

    def location(self, name: str = "") -> str:
        return f"{self.scheme}://{self.root}/{name}".rstrip("/")

    def absolute(self) -> Self:
        return self

    def local_path(self, name: str = "") -> Path:
        return Path(_LOCAL_FOLDER, self.scheme, self.root, name)

    @contextlib.contextmanager
    def local_copy(self, name: str) -> Iterator[Path]:
        with self.staged() as path:
            with path.open("wb") as file:
                file.writelines(self.blocks(name))
            yield path

    def names_in(self, folder: str = "") -> list[str]:
        with contextlib.suppress(MissingFileError), self._request("list", folder) as key:
            return sorted(self._names_in(key))
        return []

    def exists(self, name: str) -> bool:
        return self._find(name) is not None

    def is_folder(self, name: str = "") -> bool:
        found = self._find(name)
        return found is not None and found.is_folder

    def size(self, name: str) -> int:
        return self._file(name).size

    def modified(self, name: str) -> float:
        return self._file(name).modified

    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        if stop is not None and stop <= start:
            return b""
        with self._request("read", name) as key:
            with self._tolerating(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
                return self._read(key, start, stop)
            return b""

    def staged(self) -> contextlib.AbstractContextManager[Path]:
        return files.staged(Path(tempfile.gettempdir()))

    def sweep(self) -> None:
        files.sweep(Path(tempfile.gettempdir()))

    def require_safe_writes(self) -> None:
        self._refuse_writing()

    def publish(self, staged: Path, name: str) -> bool:
        self._refuse_writing()

    def replace(self, staged: Path, name: str) -> None:
        self._refuse_writing()

    def back_up(self, name: str, copy: str) -> None:
        with contextlib.suppress(MissingFileError), self.local_copy(name) as path:
            self.replace(path, copy)

    def remove(self, name: str) -> None:
        self._refuse_writing()

    @abstractmethod
    def _stat(self, key: str) -> FileStatus: ...

    @abstractmethod
    def _names_in(self, key: str) -> list[str]: ...

    @abstractmethod
    def _read(self, key: str, start: int, stop: int | None) -> bytes: ...

    def _require_container(self) -> None:
        """Raise if the dataset's folder is missing because its bucket or repository is."""

    def _http_status(self, error: BaseException) -> int | None:
        """The HTTP status behind one of the client's errors."""
        return error.status if isinstance(error, HttpError) else None

    def _explain(self, status: int, causes: list[BaseException]) -> str:
        """The reason to give the user for an HTTP status."""
        if status == HTTPStatus.FORBIDDEN:
            return (
                f"access was refused (HTTP {status}). {self.credentials_advice} "
                f"Check the URL too: where listing is not allowed, a wrong one is refused."
            )
        if status == HTTPStatus.UNAUTHORIZED:
            return f"access was refused (HTTP {status}). {self.credentials_advice}"
        return f"the server answered with HTTP {status}"

    def _find(self, name: str) -> FileStatus | None:
        with contextlib.suppress(MissingFileError), self._request("read", name) as key:
            return self._stat(key)
        if not name:
            with self._request("read", name):
                self._require_container()
        return None

    def _file(self, name: str) -> FileStatus:
        with self._request("read", name) as key:
            found = self._stat(key)
        if found.is_folder:
            raise FileError(self.location(name), "is not a regular file")
        return found

    def _refuse_writing(self) -> NoReturn:
        raise UsageError(f"{self.location()} can't be written in place; {self.writing_advice}")

    @contextlib.contextmanager
    def _tolerating(self, status: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if status not in map(self._http_status, _causes(error)):
                raise

    def _probe(self, name: str) -> HTTPStatus:
        """The server's own answer about a file: it is there, it is not, or we may not know."""
        try:
            with self._plain_request("read", name) as key:
                self._stat(key)
        except MissingFileError:
            return HTTPStatus.NOT_FOUND
        except ForbiddenError:
            return HTTPStatus.FORBIDDEN
        return HTTPStatus.OK

    def _has_access(self) -> bool:
        """Whether a file of this dataset, or of one that this folder lies in, can be read just now.

        The server is asked each time, so that credentials that expire don't make files go missing.
        """
        here = f"{self.location()}/"
        known = [file for url, file in _readable.copy().items() if here.startswith(f"{url}/")]
        for storage, name in [*known, *((self, name) for name in TOP_FILES)]:
            if storage._probe(name) == HTTPStatus.OK:
                _readable[storage.location()] = storage, name
                return True
        return False

    @contextlib.contextmanager
    def _request(self, verb: str, name: str) -> Iterator[str]:
        """A request in which a refusal means a missing file, if other files can be read."""
        try:
            with self._plain_request(verb, name) as key:
                yield key
        except ForbiddenError:
            is_ambiguous = verb != "write" and not self.can_list and _forbids_missing_files(self)
            if is_ambiguous and self._has_access():
                raise MissingFileError(self.location(name), "is missing") from None
            raise

    @contextlib.contextmanager
    def _plain_request(self, verb: str, name: str) -> Iterator[str]:
        """Gives the client's name for a file, and turns the client's errors into ours."""
        where = self.location(name)
        if name and {"", ".."} & set(name.split("/")):
            raise MissingFileError(where, "is no path inside the dataset")
        try:
            yield f"{self.root}/{name}".rstrip("/")
        except DsbuildError:
            raise
        except Exception as error:
            causes = _causes(error)
            status = next(filter(None, map(self._http_status, causes)), None)
            is_missing = status == 404 or isinstance(error, FileNotFoundError)
            if verb != "write" and is_missing and status not in (401, 403):
                raise MissingFileError(where, "is missing") from None
            if status:
                reason = self._explain(status, causes)
            elif any("Credential" in type(cause).__name__ for cause in causes):
                reason = f"no usable credentials were found. {self.credentials_advice}"
            else:
                reason = f"the request failed with {type(error).__name__}"
                if causes[-1] is not error:
                    reason += f", from {type(causes[-1]).__name__}"
            kind = ForbiddenError if status == HTTPStatus.FORBIDDEN else RemoteError
            raise kind(f"can't {verb} {where}: {reason}") from None


@functools.cache
def _forbids_missing_files(storage: RemoteStorage) -> bool:
    return storage._probe(_NO_SUCH_FILE) == HTTPStatus.FORBIDDEN


def _causes(error: BaseException) -> list[BaseException]:
    return [error, *_causes(error.__cause__)] if error.__cause__ else [error]
