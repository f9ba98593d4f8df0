"""The note that a command has begun, for the time in which a folder doesn't show all of it yet.

A pilot may play for minutes before spec.json is written, and a collection's games are begun one by
one. Without the note, resuming after a kill would build the default spec, or fewer games.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dsbuild.format.folder import Folder
from dsbuild.format.layout import LOGS, STARTING
from dsbuild.locations.members import Member, Members
from dsbuild.system.errors import DsbuildError, UsageError
from dsbuild.system.storage import SCRATCH


@dataclass
class StartNote:
    folder: Folder
    members: Iterable[Member]
    """Those that the command begins."""
    _made: list[str] = field(default_factory=list)
    """The note and the folders around it, as far as they were not there before."""

    def write(self) -> None:
        storage = self.folder.storage
        self._made += [n for n in (STARTING, LOGS, SCRATCH, "") if not storage.exists(n)]
        with writing_to(self.folder):
            storage.replace_bytes(
                ",".join(member.name for member in self.members).encode(), STARTING
            )

    def remove(self) -> None:
        if self.folder.storage.exists(STARTING):
            self.folder.storage.remove(STARTING)

    @contextlib.contextmanager
    def undone_if_refused(self) -> Iterator[None]:
        try:
            yield
        except DsbuildError:
            for name in self._made:
                with contextlib.suppress(OSError, DsbuildError):
                    if name == STARTING or not self.folder.storage.is_remote:
                        self.folder.storage.remove(name)
            raise


@contextlib.contextmanager
def writing_to(folder: Folder) -> Iterator[None]:
    """A command's first write, whose failure is the user's choice of a folder."""
    try:
        yield
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise UsageError(f"can't write to {folder}: {error.strerror}") from None


def require_whole_start(members: Members) -> None:
    """Raises unless the folder has all the specs that a command without flags should go on with."""
    if members.folder.storage.exists(STARTING):
        raise UsageError(stopped_early(members))


def stopped_early(members: Members) -> str:
    folder = members.folder
    return (
        f"a command was stopped before it had written its specs in {folder}, and without them "
        f"there is nothing to resume.\nRun that command again, or delete {folder.where(STARTING)}."
    )
