"""Mixed datasets that hold each other's held-out levels, or the same episodes."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import NO_LEVEL
from dsbuild.system.errors import counted

_Game: TypeAlias = Mapping[int, Source]
"""One split of the datasets of one game, by their numbers in the mixture."""


def holding_out(mixture: Mixture, later: Sequence[Mixture]) -> Mixture:
    """A split without its episodes on the levels that these later splits hold out.

    It is the earlier split that loses them, so each dataset's own test split stays a fair test.
    """
    leaks: dict[int, NDArray[np.bool_]] = {}
    for game in _games(mixture):
        held_out = [split.sources[number] for split in later for number in game]
        for number, source in game.items():
            if (is_leak := _on_levels_of(source, held_out)).any():
                leaks[number] = is_leak
    if not leaks:
        return mixture
    losses = ", ".join(
        f"{counted(int(is_leak.sum()), 'episode')} of {mixture.names[number]}"
        for number, is_leak in leaks.items()
    )
    warnings.warn(
        f"this mixture's {mixture.sources[0].split} split leaves out {losses}, whose levels "
        "another of its datasets holds out. To use every episode, build them all with the same "
        "levels for each split.",
        stacklevel=1,
    )
    kept = [~leaks[n] if n in leaks else mixture.chosen(n) for n in range(len(mixture.sources))]
    return replace(mixture, selection=np.flatnonzero(np.concatenate(kept)))


def warn_of_shared_episodes(splits: Sequence[Mixture]) -> None:
    """`splits` are a mixture's train, val and test."""
    for game in zip(*map(_games, splits), strict=True):
        count = sum(_num_repeated(own.values()) for own in game)
        if count:
            folders = [str(source.folder) for source in game[0].values()]
            named = " and ".join(folders) if len(folders) == 2 else f"{len(folders)} datasets"
            warnings.warn(
                f"{named} share at least {counted(count, 'episode')}, which this mixture has more "
                "than once. Build each with a `seed` of its own, or grow one of them with "
                "`dsbuild extend`.",
                stacklevel=1,
            )


def _games(mixture: Mixture) -> list[_Game]:
    """The games that have several datasets with a weight, since only those can overlap."""
    games = defaultdict[object, dict[int, Source]](dict)
    for number in (n for group in mixture.groups if group.fraction for n in group.datasets):
        if (source := mixture.sources[number]).info.has("levels"):
            env = source.spec.env.rpartition(":")[2]  # A written dataset has another prefix.
            games[env, source.spec.distribution_mode][number] = source
    return [game for game in games.values() if len(game) > 1]


def _on_levels_of(source: Source, others: Iterable[Source]) -> NDArray[np.bool_]:
    """Whether each episode is on a level that one of the others has played."""
    found, own = np.zeros(source.summary.num_episodes, np.bool_), source.spec.levels(source.split)
    for other in others:
        # The specs of two builds nearly always rule it out, and then no index is read.
        if (
            source.frozen.is_listed
            or other.frozen.is_listed
            or own & other.spec.levels(other.split)
        ):
            levels = source.labels["level_seed"]
            found |= np.isin(levels, other.labels["level_seed"]) & (levels != NO_LEVEL)
    return found


def _num_repeated(sources: Iterable[Source]) -> int:
    """How many episodes are also in an earlier source. Without an index, not all are compared."""
    count, earlier = 0, np.empty(0, np.uint64)
    for source in sources:
        hashes = source.receipts.labels_at_hand()["play_hash"]
        count += int(np.isin(hashes, earlier).sum())
        earlier = np.concatenate([earlier, hashes])
    return count
