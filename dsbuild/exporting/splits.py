"""The episodes that go into each split of an export, which may come from several datasets."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from dsbuild.exporting.episode_file import listed_in
from dsbuild.format.columns import Arrays, Column
from dsbuild.reading.episodes import Episode
from dsbuild.reading.selections import Part, pieces
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.mixture import Filters, Mixture
from dsbuild.reading.sources.sequence import find_part
from dsbuild.reading.sources.source import Numbers
from dsbuild.spec.episode import Split
from dsbuild.system.errors import UsageError, counted


@dataclass(frozen=True)
class ExportedSplit:
    """At least one episode, all of one game, and with frames of one shape."""

    name: Split
    parts: Sequence[tuple[BuiltSource, Numbers]]
    """Each source, and the indices of its chosen episodes."""
    order: Numbers
    """The episodes as they are written, by their positions in all parts put together."""
    columns: Sequence[str] = ()
    """The frame columns to write."""

    @classmethod
    def of(cls, name: Split, parts: Sequence[Part]) -> Self:
        order = np.concatenate([part.places for part in parts]).argsort()
        return cls(name, [(cast(BuiltSource, part.source), part.indices) for part in parts], order)

    def __len__(self) -> int:
        return len(self.order)

    def __iter__(self) -> Iterator[tuple[int, Episode]]:
        """Each episode with its number: its index, unless several datasets have to share those."""
        episodes = (Episode(*self.find(position)) for position in range(len(self)))
        return enumerate(episodes) if len(self.parts) > 1 else ((e.index, e) for e in episodes)

    def __str__(self) -> str:
        return " and ".join(map(str, self.sources))

    @property
    def sources(self) -> list[BuiltSource]:
        return [source for source, _ in self.parts]

    @property
    def source(self) -> BuiltSource:
        """The first source, for what they all have in common."""
        return self.parts[0][0]

    @property
    def lengths(self) -> Numbers:
        lengths = [source.index.episodes["length"][indices] for source, indices in self.parts]
        return np.concatenate(lengths, dtype=np.int64)[self.order]

    @property
    def levels(self) -> Numbers:
        levels = [source.labels["level_seed"][indices] for source, indices in self.parts]
        return np.concatenate(levels, dtype=np.int64)

    def find(self, position: int) -> tuple[BuiltSource, int]:
        """An episode's source, and its index there."""
        firsts = [0, *itertools.accumulate(len(indices) for _, indices in self.parts)]
        part, position = find_part(firsts, int(self.order[position]))
        source, indices = self.parts[part]
        return source, int(indices[position])

    def pieces(self, episode: Episode, start: int = 0, stop: int | None = None) -> Iterator[Arrays]:
        """The frame columns of frames `start` to `stop - 1`, a few megabytes at a time."""
        for piece in pieces(episode, start, stop):
            yield {name: piece[name] for name in self.columns}


def choose_episodes(
    splits: Mapping[Split, Sequence[Part]], asked: Sequence[Split], filters: Mapping[str, Any]
) -> dict[str, dict[Split, ExportedSplit]]:
    """The episodes that pass the filters, by game and split. A lone dataset's game is called ""."""
    if "episodes" in filters:
        splits = listed_in(filters["episodes"], splits)
    sources = [cast(BuiltSource, part.source) for parts in splits.values() for part in parts]
    labels = list(dict.fromkeys(label for source in sources for label in source.policies))
    wanted = Filters.of(filters.get("outcome"), filters.get("policy"), labels)
    is_collection, shortest = _is_collection(sources), filters.get("min_length")
    kept: dict[str, dict[Split, list[Part]]] = {}
    for name in asked:
        for part in (part for part in splits.get(name, ()) if len(part.indices)):
            source = cast(BuiltSource, part.source)
            own = kept.setdefault(source.spec.env if is_collection else "", {})
            passes = source.matching(*wanted)
            if shortest:
                passes &= source.episode_extents().lengths > shortest
            if (is_kept := passes[part.indices]).any():
                own.setdefault(name, []).append(part.where(is_kept))
    games = {
        game: {name: ExportedSplit.of(name, parts) for name, parts in own.items()}
        for game, own in kept.items()
    }

    conditions = [f" of at least {shortest} actions"] if shortest else []
    conditions += [f" that matches {' or '.join(names)}" for names in wanted if names]
    problem = f"there is no episode{','.join(conditions)} in {' or '.join(asked)} to export"
    if not any(games.values()):
        raise UsageError(problem)
    if emptied := [game for game, own in games.items() if not own]:
        warnings.warn(f"left out: {', '.join(emptied)}, where {problem}", stacklevel=1)
    for chosen in games.values():
        _require_alike([source for split in chosen.values() for source in split.sources])
        _require_held_out(chosen)
    return {game: own for game, own in games.items() if own}


def shared_columns(splits: Iterable[ExportedSplit]) -> list[str]:
    """The frame columns that all sources have, in one type and shape."""
    found: defaultdict[str, list[Column]] = defaultdict(list)
    parts = [part for split in splits for part in split.parts]
    for source, indices in parts:
        for name, values in next(Episode(source, int(indices[0])).stream_columns(0, 1)).items():
            found[name].append(Column(values.dtype, values.shape[1:]))
    shared = [name for name, columns in found.items() if columns == columns[:1] * len(parts)]
    if others := [name for name in found if name not in shared]:
        problem = f"left out: {', '.join(others)}, which the datasets don't all have in one form"
        warnings.warn(problem, stacklevel=1)
    return shared


def _is_collection(sources: Sequence[BuiltSource]) -> bool:
    if any(source.manifest.adopted for source in sources):
        return False
    envs = sorted({source.spec.env for source in sources})
    if len(envs) > 1 and not all(source.spec.is_procgen for source in sources):
        raise UsageError(
            f"only Procgen's games make a collection, so export {' and '.join(envs)} one by one"
        )
    return len(envs) > 1 or any(source.member.name for source in sources)


def _require_alike(sources: Sequence[BuiltSource]) -> None:
    """Raises unless the sources could be mixed. Splits of separate datasets were not asked yet."""
    Mixture(sources, [], [])


def _require_held_out(splits: Mapping[Split, ExportedSplit]) -> None:
    """Raises if a level would be in two splits. One dataset's own splits need no check."""
    sources = [(name, source) for name, split in splits.items() for source in split.sources]
    is_rearranged = any(name != source.split for name, source in sources)
    is_known = not any(source.manifest.adopted for _, source in sources)
    is_merged = len({source.manifest.root_sha256 for _, source in sources}) > 1
    if not (is_known and (is_rearranged or is_merged)):
        return
    for one, other in itertools.combinations(splits.values(), 2):
        if len(shared := np.intersect1d(one.levels, other.levels)):
            raise UsageError(
                f"{one.name} and {other.name} would share {counted(len(shared), 'level')}, such "
                f"as {shared[0]}, and held-out levels must stay held out.\nExport a selection "
                f"that leaves them out of one split: `level_seed` is in the table of episodes."
            )
