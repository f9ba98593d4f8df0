"""What `export`, `preview`, `report` and `validate` take, as a selection for each split."""

import os
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from dsbuild.reading.chunks import Chunks
from dsbuild.reading.dataset import Dataset, Location
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.arguments import known
from dsbuild.system.errors import UsageError

Splits: TypeAlias = Location | Iterable[Location] | Mapping[str, Chunks] | Chunks
"""One or more paths, a dataset, splits and selections by the name to give them, or one of those."""


def selections_of(given: Splits) -> dict[Split, Mixture]:
    """The selections in the order of `SPLITS`, each under the name that it was given."""
    if isinstance(given, Chunks):
        return {given._mixture.sources[0].split: given._mixture}
    if not isinstance(given, Mapping):
        paths = [given] if isinstance(given, str | os.PathLike) else list(given)
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise UsageError("a list holds paths. Give splits by name, like {'train': selection}")
        given = Dataset(paths)
    known("split", list(given), SPLITS)
    for name, split in given.items():
        if not isinstance(split, Chunks):
            raise UsageError(f"{name} should be a split or a selection, not {type(split).__name__}")
    if not given:
        raise UsageError("there is no split here. Give them by name, like {'train': selection}")
    return {name: given[name]._mixture for name in SPLITS if name in given}


def sources_in(splits: Mapping[Split, Mixture]) -> list[Source]:
    return [source for selection in splits.values() for source in selection.sources]
