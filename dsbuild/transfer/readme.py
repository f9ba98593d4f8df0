"""Bringing a copy's README.md and its picture up to date, without losing anyone's edit.

A record on the copy has the hashes of what was last sent there, which shows who has changed a file
since. Without that record, a file that differs is taken for edited, unless dsbuild wrote it.
"""

import itertools
import warnings
from collections.abc import Mapping, Sequence

from dsbuild.format.document import sha256_hex
from dsbuild.format.folder import Folder
from dsbuild.format.layout import CARD, CARD_PICTURE, LOGS, kept_name
from dsbuild.outputs import card
from dsbuild.transfer.contents import File, Kind
from dsbuild.transfer.copying import Copier

_SENT = f"{LOGS}/readme.sha256"


def read_card(folder: Folder) -> dict[str, bytes]:
    """The README.md that a folder has of its own, with its picture."""
    if folder.storage.links_outside(CARD) or not folder.storage.exists(CARD):
        return {}
    return _read(folder, [n for n in (CARD, CARD_PICTURE) if not folder.storage.links_outside(n)])


def card_files(ours: Mapping[str, bytes], copier: Copier, *, is_copy: bool) -> list[File]:
    """The files to write, in order, to give the target this card.

    `is_copy` says whether the target got its card from here, should it have no record. The places
    of the target's edited files are added to `copier.done.kept`.
    """
    if not ours:
        return []
    target, kept = copier.target, copier.done.kept
    theirs = _read(target, [*ours, _SENT])
    sent = theirs.pop(_SENT, b"")
    theirs = {
        n: data for n, data in theirs.items() if data != ours[n] and not card.is_unedited(data)
    }
    if CARD in theirs and card.is_unedited(ours[CARD]):
        kept.append(CARD)  # A generated card never takes the place of a person's.
        return []

    is_foreign = not (sent or is_copy)
    files, backups = dict(ours), []
    for name, data in theirs.items():
        if _line(name, data) in sent:
            continue
        if _line(name, ours[name]) in sent or is_foreign:  # Ours is not known to be newer.
            del files[name]
            kept.append(name)
        else:
            backups.append(File.holding(data, _name_to_keep(target, name, data), Kind.KEPT))
            kept.append(backups[-1].name)
    if CARD not in files and is_foreign:
        warnings.warn(f"{target} has a {CARD} of its own, which stays", stacklevel=1)
    record = b"".join(itertools.starmap(_line, ours.items()))
    return [
        *backups,
        *copier.needed([File.holding(data, name, Kind.CARD) for name, data in files.items()]),
        *([File.holding(record, _SENT, Kind.CARD_RECORD)] if record != sent else []),
    ]


def _read(folder: Folder, names: Sequence[str]) -> dict[str, bytes]:
    return {
        name: folder.read(name, card.MAX_BYTES) for name in filter(folder.storage.exists, names)
    }


def _line(name: str, data: bytes) -> bytes:
    """A file's line in the record, as `sha256sum` writes it."""
    return f"{sha256_hex(data)}  {name}\n".encode()


def _name_to_keep(target: Folder, name: str, data: bytes) -> str:
    """The first name like README.kept-1.md that is free, or already holds these bytes."""
    names = (kept_name(name, number) for number in itertools.count(1))
    return next(each for each in names if _read(target, [each]).get(each, data) == data)
