"""A source's files, and what their names say: their order, game and split."""

import re
from collections.abc import Iterator
from pathlib import Path

from dsbuild.spec.episode import Split
from dsbuild.spec.games import MODES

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


def is_next(before: Path, after: Path) -> bool:
    """Whether these are like `train-00000-of-00003` and `train-00001-of-00003`."""
    pairs = zip(_words(before), _words(after), strict=False)
    one, other = next(((one, other) for one, other in pairs if one != other), ("", ""))
    return before.parent == after.parent and isinstance(one, int) and other == one + 1


def _words(path: Path) -> list[str | int]:
    """The file's name as text and numbers by turns."""
    words = re.split("([0-9]+)", path.name)
    return [int(word) if place % 2 else word for place, word in enumerate(words)]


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
