"""What previews and reports share: selections by dataset, their frames, and where to write."""

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.folder import Folder
from dsbuild.format.layout import RECEIPTS
from dsbuild.reading.dataset import sources_in
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import GroundTruthKind
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import UsageError
from dsbuild.system.files import local_path

Selections: TypeAlias = Mapping[Split, Mixture]


def by_dataset(splits: Selections) -> dict[str, Selections]:
    """Each dataset's own selections, by its name. A dataset that stands alone is called "".

    A dataset none of whose episodes is selected is left out, unless that goes for all of them.
    """
    found = defaultdict[tuple[Folder, int], dict[Split, Mixture]](dict)
    for split, selection in splits.items():
        folders = [source.folder for source in selection.sources]
        for number, folder in enumerate(folders):  # A mixture may have a folder twice.
            found[folder, folders[:number].count(folder)][split] = selection.only([number])
    names = [folder.storage.local_path().name for folder, _ in found]
    if len(found) == 1:
        names = [sources_in(splits)[0].member.name]
    elif len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names)]
    datasets: dict[str, Selections] = dict(zip(names, found.values(), strict=True))
    used = {name: own for name, own in datasets.items() if any(s.used for s in own.values())}
    return used or datasets


def has_frames(selection: Mixture) -> NDArray[np.bool_]:
    """Whether each selected episode has a record, which `tail = drop` doesn't leave to all."""
    return selection.pick([source.index.num_chunks > 0 for source in selection.sources])


def first_with_frames(splits: Selections) -> Mixture:
    """The first selection that has any frames, or else the first."""
    selections = list(splits.values())
    return next((one for one in selections if has_frames(one).any()), selections[0])


def showable(
    selection: Mixture, allow_import: Iterable[str], truth: Collection[GroundTruthKind] = ()
) -> Mixture:
    """The same episodes, by replay where they lack their shards or this ground truth."""

    def with_frames(source: Source) -> Source:
        if not set(truth) <= set(source.spec.ground_truth):
            return source.redrawn({"ground_truth": truth}, allow_import)
        if source.frozen.can_replay and not source.is_drawn and source.member.lacks(source.split):
            return source.redrawn({}, allow_import)
        return source

    return selection.with_sources(with_frames)


def folders_of(sources: Iterable[Source]) -> set[Path]:
    """Their collections' folders and their own, which may be links to somewhere else."""
    folders = (folder for one in sources for folder in (one.member.location, one.folder))
    return {folder.storage.local_path() for folder in folders}


def output_file(given: str | os.PathLike[str], sources: Iterable[Source] = ()) -> Path:
    """The path, if a file can be written there without harm to these sources' datasets."""
    path = local_path(given)
    if path.is_dir():
        raise UsageError(f"{path} is a folder; give -o the name of a file")
    for dataset, name in itertools.product(folders_of(sources), (*SPLITS, RECEIPTS)):
        if path.resolve().is_relative_to((dataset / name).resolve()):
            raise UsageError(f"{dataset / name} is only for the dataset's own files; change -o")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"can't write to {nearest}; choose another place with -o")
    return path
