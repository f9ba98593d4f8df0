"""Where a preview or a report may be written."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from dsbuild.format.layout import RECEIPTS
from dsbuild.reading.sources.source import Source
from dsbuild.spec import games
from dsbuild.spec.episode import SPLITS
from dsbuild.system.errors import UsageError
from dsbuild.system.files import local_path

_GAMES = [f"{game}/" for game in games.MODES]


def locations_of(sources: Iterable[Source]) -> set[Path]:
    """The folders that were opened for them, which what is written must leave alone."""
    return {source.member.location.storage.local_path() for source in sources}


def output_file(given: str | os.PathLike[str], *datasets: Path) -> Path:
    """The path, if a file can be written there without harm to these datasets."""
    path = local_path(given)
    if path.is_dir():
        raise UsageError(f"{path} is a folder; give -o the name of a file")
    names = (f"{game}{own}" for game in ("", *_GAMES) for own in (*SPLITS, RECEIPTS))
    for dataset, name in itertools.product(datasets, names):
        if path.resolve().is_relative_to((dataset / name).resolve()):
            raise UsageError(f"{dataset / name} is only for the dataset's own files; change -o")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"can't write to {nearest}; choose another place with -o")
    return path
