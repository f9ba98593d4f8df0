"""Writing local files so that a crash, or a concurrent writer, never leaves a partial one in place.

A file is written under a unique name, synced, and then given its real name in one step. There are
no locks, because they are unreliable on cluster file systems.
"""

import contextlib
import errno
import hashlib
import os
import re
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from dsbuild.system.arguments import ArgumentError
from dsbuild.system.errors import UsageError

URL_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")  # `Path` folds the two slashes into one.
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_NO_SYNC = {errno.EINVAL, errno.ENOTSUP, errno.ENOSYS}
_STAGED_NAME = re.compile(r"(?P<host>.*)\.(?P<pid>\d{1,9})\.[0-9a-f]{16}\.tmp")
_ABANDONED_AFTER_SECONDS = 24 * 3600


def local_path(path: str | os.PathLike[str]) -> Path:
    """A user's path. URLs are refused here, before ArrayRecord takes one for a network address."""
    text = os.fspath(path)
    if "\0" in text:
        raise ArgumentError(f"the path {text!r} holds a null character")
    if not text:
        raise UsageError("a path is empty; is a shell variable unset?")
    if URL_SCHEME.match(text):
        raise UsageError(f"{text} is a URL, and only a local path will do here")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's version raises on `~nobody`)


def own_name(scratch: Path) -> Path:
    """A unique name in `scratch`, from which `sweep` can tell whether this process still runs."""
    return scratch / f"{_host()}.{os.getpid()}.{secrets.token_hex(8)}.tmp"


@contextlib.contextmanager
def staged(scratch: Path) -> Iterator[Path]:
    """A unique name in `scratch`. A file that is still there afterwards is removed."""
    scratch.mkdir(parents=True, exist_ok=True)
    path = own_name(scratch)
    try:
        yield path
    except OSError as error:
        if error.errno in _NO_ROOM and not error.filename:  # `write` doesn't know the path.
            error.filename = str(scratch)
        raise
    finally:
        path.unlink(missing_ok=True)


def publish(source: Path, target: Path, *, overwrite: bool = False) -> bool:
    """Durably move a closed file into place. False if `target` was there first, and stays."""
    sync(source)
    _make_folder(target.parent)
    if overwrite:
        source.replace(target)
    elif not _link(source, target):
        return False
    sync(target.parent)
    return True


def publish_bytes(data: bytes, target: Path, *, overwrite: bool = False) -> bool:
    """Publish a file outside a dataset, staging it beside its target."""
    with staged(target.parent) as path:
        path.write_bytes(data)
        return publish(path, target, overwrite=overwrite)


def sweep(scratch: Path, max_seconds: float = _ABANDONED_AFTER_SECONDS) -> None:
    """Remove the files of processes that were killed, and any that are older than this."""
    for path in scratch.glob("*.tmp"):
        if name := _STAGED_NAME.fullmatch(path.name):
            with contextlib.suppress(OSError):
                dead = name["host"] == _host() and not _is_running(int(name["pid"]))
                if dead or time.time() - path.stat().st_mtime > max_seconds:
                    path.unlink()


def exists(path: Path) -> bool:
    """Whether anything has this name now, though another machine may only just have made it.

    NFS remembers for up to a minute that a name was missing, unless its folder is opened.
    """
    if os.path.lexists(path):
        return True
    if path.parent == path or not exists(path.parent):
        return False
    with contextlib.suppress(OSError):
        os.close(os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY))
    return os.path.lexists(path)


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NO_SYNC:  # Some mounts can't sync a folder.
            raise
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _link(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except FileExistsError:
        return False
    except OSError:  # The file system may lack links. Any other problem fails `rename` too.
        if exists(target):
            return False
        source.rename(target)
    return True


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def _host() -> str:
    """A name for this machine or container. Containers may share a host name, but not pids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f"{socket.gethostname()}-{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return socket.gethostname()


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
