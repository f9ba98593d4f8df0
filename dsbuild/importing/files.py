"""A source's files: what their names say, and the episodes in them."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsbuild.format.columns import Arrays
from dsbuild.importing.interface import Clip, Format
from dsbuild.spec.episode import Split
from dsbuild.spec.games import MODES
from dsbuild.system.errors import DataError, DsbuildError, printable

_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def files_in(path: Path, seen: set[Path]) -> Iterator[Path]:
    """All but hidden files and the folders in `seen`, in an order that has 2 before 10."""
    if not path.is_dir():
        yield path
    elif path.resolve() not in seen:
        seen.add(path.resolve())
        for child in sorted(sorted(path.iterdir()), key=_words):
            if not child.name.startswith("."):
                yield from files_in(child, seen)


def game_of(path: Path, source: Path) -> str:
    """The Procgen game that one of its folders is named after, or else ""."""
    return next((name for name in _names(path, source) if name in MODES), "")


def split_of(path: Path, source: Path) -> Split | None:
    return next(filter(None, map(_SPLIT_NAMES.get, _names(path, source))), None)


def episodes_in(files: Iterable[Path], read: Format) -> Iterator[Clip]:
    """A clip for each episode. One that a file leaves unfinished goes on in the next by number."""
    parts: list[Clip] = []
    for path in files:
        if parts and not _is_next(parts[-1].files[0], path):
            yield _joined(parts)
            parts = []
        with reading(path):
            for clip in read(path):
                parts.append(replace(clip, rows=_read_from(path, clip.rows)))
                if not clip.goes_on:
                    yield _joined(parts)
                    parts = []
    if parts:
        yield _joined(parts)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """A block in which an error is this file's fault. Each library raises its own kinds."""
    try:
        yield
    except (DsbuildError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(printable(f"can't read {path}: {cause}")) from error


def _read_from(path: Path, rows: Iterable[Arrays]) -> Iterator[Arrays]:
    with reading(path):
        yield from rows


def _joined(parts: Sequence[Clip]) -> Clip:
    first = parts[0]  # A later part may have no step, and so not know the shape of an action.
    steps = [first.steps, *(part.steps for part in parts[1:] if any(map(len, part.steps.values())))]
    return replace(
        first,
        files=tuple(dict.fromkeys(path for part in parts for path in part.files)),
        rows=itertools.chain(*(part.rows for part in parts)),
        steps={name: np.concatenate([one[name] for one in steps]) for name in first.steps},
        has_last_frame=parts[-1].has_last_frame,
    )


def _words(path: Path) -> list[str | int]:
    """The file's name as text and numbers by turns."""
    words = re.split("([0-9]+)", path.name)
    return [int(word) if place % 2 else word for place, word in enumerate(words)]


def _is_next(before: Path, after: Path) -> bool:
    """Whether these are like `train-00000-of-00003` and `train-00001-of-00003`."""
    expected = [word + 1 if isinstance(word, int) else word for word in _words(before)[:2]]
    return before.parent == after.parent and _words(after)[:2] == expected


def _names(path: Path, source: Path) -> list[str]:
    """The names that may tell of a file, the most telling first."""
    inner, outer = path.parent.parts[len(source.parts) :], source.absolute()
    if not source.is_dir():
        outer = outer.parent
    own = re.split(r"[-_][0-9]", path.stem)[0]
    names = [*reversed(inner), own if own.lower() in _SPLIT_NAMES else "", outer.name]
    if outer.name in (*MODES, *_SPLIT_NAMES):  # as in SPLIT/GAME, and GAME/SPLIT
        names.append(outer.parent.name)
    return [name.lower() for name in names]
