"""Opening datasets: choosing the source of each split, and mixing them."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from dsbuild.format.folder import Folder
from dsbuild.format.manifest import Manifest, describe
from dsbuild.locations.members import Member, members_of
from dsbuild.reading import notebook
from dsbuild.reading.chunks import Chunks
from dsbuild.reading.sources.action_ranges import require_actions_in_range
from dsbuild.reading.sources.derived import ColumnVersions
from dsbuild.reading.sources.mixture import Mixture, WeightedGroup
from dsbuild.reading.sources.overlaps import holding_out, warn_of_shared_episodes
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.model import REDRAWN_FIELDS
from dsbuild.system.arguments import known
from dsbuild.system.errors import UsageError, counted, suggest
from dsbuild.system.failures import public

Location: TypeAlias = str | os.PathLike[str]


class Dataset(Mapping[str, Chunks]):
    """The splits `train`, `val` and `test`, any of which may be empty."""

    @public
    def __init__(
        self,
        path: Location | Iterable[Location],
        weights: Iterable[float] | None = None,
        cache: Location | None = None,
        columns: Location | Iterable[Location | None] | None = None,
        drawing: Mapping[str, Any] | None = None,
        allowed: Iterable[str] = (),
    ) -> None:
        """See `open`. With a `drawing`, even an empty one, frames come from replay."""
        locations = list(map(members_of, _locations(path, is_weighted=weights is not None)))
        self._drawing, self._allowed = drawing, tuple(allowed)
        self._cache, folders = _cache_folder(cache), _column_folders(columns, len(locations))
        found = [location.published() for location in locations]
        members = [member for own in found for member in own]
        self._names = [member.label for member in members]
        self._groups = _groups(list(map(len, found)), weights)
        # Absolute folders stay right when the working folder changes.
        self._members = [member.absolute() for member in members]
        self._folders = [location.folder.absolute() for location in locations]
        elsewhere = [folder for folder, own in zip(folders, found, strict=True) for _ in own]
        self._versions = list(map(ColumnVersions, self._members, elsewhere))
        warn_of_shared_episodes(self._open_splits())

    def _open_splits(self) -> list[Mixture]:
        """Returns each split as it is before any levels are held out."""
        opened = [
            [self._open_source(member, split, versions) for split in SPLITS]
            for member, versions in zip(self._members, self._versions, strict=True)
        ]
        self.manifests: list[Manifest] = [own[0].manifest for own in opened]
        """The manifests, in the order of a split's `dataset_names`."""
        mixtures = [Mixture(own, self._names, self._groups) for own in zip(*opened, strict=True)]
        for mixture in mixtures:
            require_actions_in_range(mixture.sources)
        self._splits: dict[str, Chunks] = {
            split: Chunks(_without_empty(holding_out(mixtures[number], mixtures[number + 1 :])))
            for number, split in enumerate(SPLITS)
        }
        return mixtures

    def _open_source(self, member: Member, split: Split, versions: ColumnVersions) -> Source:
        source = Source(member, split)
        source.allowed_imports = self._allowed
        if self._drawing is not None:
            source = source.redrawn(self._drawing)
        source.add_columns_and_cache(versions, self._cache)
        return source

    @property
    def path(self) -> Path:
        if len(self._folders) > 1:
            raise UsageError("a mixture has no single path; see a split's `dataset_names`")
        return self._folders[0].storage.local_path()

    @property
    def manifest(self) -> Manifest:
        if len(self.manifests) > 1:
            raise UsageError("a mixture has no single manifest; `manifests` has each dataset's")
        return self.manifests[0]

    def __getitem__(self, split: str) -> Chunks:
        if split not in self._splits:
            raise KeyError(f"there is no split {split!r}; {suggest(str(split), SPLITS)}")
        return self._splits[split]

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)

    def __repr__(self) -> str:
        first, *others = self._folders
        where = f"{first} and {len(others):,} more" if others else first
        how = "" if self._drawing is None else ", by replay"
        return f"<Dataset {where}: {describe(self.manifests)}{how}>"

    def _repr_html_(self) -> str:
        split = next((split for split in self.values() if len(split)), self["train"])
        return notebook.as_html(repr(self), notebook.middle_frames(split))


def open(
    path: Location | Iterable[Location],
    *,
    weights: Iterable[float] | None = None,
    replay: bool = False,
    render_size: int | None = None,
    antialias: bool | str | None = None,
    ground_truth: str | Iterable[str] | None = None,
    resize: str | tuple[int, int] | None = None,
    env_options: Mapping[str, Any] | None = None,
    cache: Location | None = None,
    columns: Location | Iterable[Location | None] | None = None,
    allow_import: Iterable[str] = (),
) -> Dataset:
    """The dataset or collection in a folder, or the mixture of several.

    `weights` are fractions of the windows that are drawn: one for each path, or for each dataset of
    a single collection. Without them, every window counts once. Raises `DataError` unless each
    dataset is finished. A mixture's train split leaves out the levels that any of its datasets has
    in val or test, and its val split those that any has in test.

    With `replay`, no shard is read: the engine draws the frames from the receipts' actions. The
    next five arguments imply it. They replace the spec's fields of those names, or add to its
    `env_options`. `allow_import` names the module of `gymnasium:MODULE:ID`, if you trust it.

    `cache` is a local folder into which a split is decoded when it is first used. `columns` is the
    folder, or one for each path, that has derived columns besides those in the dataset.
    """
    values = render_size, antialias, ground_truth, resize, env_options
    given = zip(REDRAWN_FIELDS, values, strict=True)
    changes = {name: value for name, value in given if value is not None}
    drawing = changes if replay or changes else None
    return Dataset(path, weights, cache, columns, drawing, allow_import)


def reopen_column(dataset: Dataset, name: str) -> None:
    """Let it read the column just derived from it. Splits that it gave out keep their version."""
    dataset._versions = [versions.renewed(name) for versions in dataset._versions]
    dataset._open_splits()


def _locations(path: Location | Iterable[Location], is_weighted: bool) -> list[Location]:
    if isinstance(path, str | os.PathLike):
        return [path]
    if isinstance(path, Mapping) or (isinstance(path, set | frozenset) and is_weighted):
        kind = type(path).__name__
        raise UsageError(f"give the datasets as a list of paths, in order, and not as a {kind}")
    # A set's own order differs between processes, whose batches would then overlap.
    locations = sorted(path, key=str) if isinstance(path, set | frozenset) else list(path)
    if not locations:
        raise UsageError("the list of datasets is empty")
    return locations


def _cache_folder(cache: Location | None) -> Path | None:
    if cache is None:
        return None
    if not os.fspath(cache) or (folder := Folder.at(cache)).storage.is_remote:
        raise UsageError(f"cache should be a folder on this machine, not {cache!r}")
    return folder.absolute().storage.local_path()


def _column_folders(
    columns: Location | Iterable[Location | None] | None, count: int
) -> list[Folder | None]:
    """A folder, or None, for each of `count` paths."""
    if columns is None:
        return [None] * count
    given = [columns] if isinstance(columns, str | os.PathLike) else list(columns)
    if len(given) != count or isinstance(columns, Mapping | set | frozenset):
        raise UsageError(
            f"columns should list a folder, or None, for each of {counted(count, 'path')}"
        )
    return [None if folder is None else Folder.at(folder).absolute() for folder in given]


def _groups(sizes: Sequence[int], weights: Iterable[float] | None) -> list[WeightedGroup]:
    """`sizes` says how many datasets each path holds."""
    if weights is None:
        return [WeightedGroup(range(sum(sizes)), 1)]
    each = weights if isinstance(weights, Iterable) else []
    # NumPy's small types would overflow in the sum.
    given = [w.item() if isinstance(w, np.integer) else w for w in each]
    if not all(isinstance(w, numbers.Real) and 0 <= w <= 1e300 for w in given) or not any(given):
        raise UsageError(f"weights should be numbers from 0 to 1e300, not all 0; got {weights!r}")
    if len(sizes) == 1 and len(given) > 1:
        sizes = [1] * sizes[0]
    if len(given) != len(sizes):
        raise UsageError(
            f"got {counted(len(given), 'weight')} for {counted(len(sizes), 'dataset')}"
        )
    return [
        WeightedGroup(
            range(sum(sizes[:number]), sum(sizes[: number + 1])), float(weight / sum(given))
        )
        for number, weight in enumerate(given)
    ]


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


def _without_empty(split: Mixture) -> Mixture:
    """Recorded and imported data often has no val or no test. The others then share its weight."""
    sizes = [source.summary.num_episodes for source in split.sources]
    kept = [group.fraction * any(sizes[n] for n in group.datasets) for group in split.groups]
    if split.sources[0].split == "train" or not any(kept) or all(sizes):
        return split
    groups = zip(split.groups, kept, strict=True)
    return replace(split, groups=[g._replace(fraction=own / sum(kept)) for g, own in groups])
