"""Which episodes and columns go into an export, and into which game's folder."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsbuild.exporting.episode_file import named_in
from dsbuild.format.columns import Column
from dsbuild.reading.episodes import Episode
from dsbuild.reading.selections import sources_in
from dsbuild.reading.sources.mixture import Filters, Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import Split
from dsbuild.system.errors import UsageError, counted


def choose_episodes(
    splits: Mapping[Split, Mixture], asked: Sequence[Split], filters: Mapping[str, Any]
) -> dict[str, dict[Split, Mixture]]:
    """The episodes that pass the filters, by the game's folder and by split.

    No selection is empty, and each of its datasets has an episode in it. Unless the games make a
    collection, they all go into the folder "".
    """
    if "episodes" in filters:
        splits = named_in(filters["episodes"], splits)
    sources = sources_in(splits)
    labels = list(dict.fromkeys(label for source in sources for label in source.policies))
    wanted = Filters.of(filters.get("outcome"), filters.get("policy"), labels)
    is_collection, shortest = _is_collection(sources), filters.get("min_length", 0)
    games: dict[str, dict[Split, Mixture]] = {}
    for name in (name for name in asked if name in splits):
        selection = splits[name]
        kept = selection.where(selection.lengths >= shortest).matching(wanted)
        folders = [source.spec.env if is_collection else "" for source in selection.sources]
        for game in dict.fromkeys(folders[dataset] for dataset in selection.used):
            chosen = games.setdefault(game, {})
            if datasets := [dataset for dataset in kept.used if folders[dataset] == game]:
                chosen[name] = kept.only(datasets)

    conditions = [f" of at least {shortest} actions"] if shortest else []
    conditions += [f" that matches {' or '.join(names)}" for names in wanted if names]
    problem = f"there is no episode{','.join(conditions)} in {' or '.join(asked)} to export"
    if not any(games.values()):
        raise UsageError(problem)
    if emptied := [game for game, chosen in games.items() if not chosen]:
        warnings.warn(f"left out: {', '.join(emptied)}, where {problem}", stacklevel=1)
    for chosen in games.values():
        Mixture.of(sources_in(chosen))  # Splits that were opened apart have not been compared yet.
        _require_held_out(chosen)
    return {game: chosen for game, chosen in games.items() if chosen}


def common_columns(splits: Mapping[Split, Mixture]) -> list[str]:
    """The frame columns that all sources have, in one type and shape."""
    found: defaultdict[str, list[Column]] = defaultdict(list)
    for selection in splits.values():
        for dataset, source in enumerate(selection.sources):
            episode = Episode(source, selection.indices(dataset).item(0))
            for name, values in next(episode.stream_columns(0, 1)).items():
                found[name].append(Column(values.dtype, values.shape[1:]))
    count = len(sources_in(splits))
    common = [name for name, columns in found.items() if columns == columns[:1] * count]
    if others := [name for name in found if name not in common]:
        problem = f"left out: {', '.join(others)}, which the datasets don't all have in one form"
        warnings.warn(problem, stacklevel=1)
    return common


def _is_collection(sources: Sequence[Source]) -> bool:
    if any(source.manifest.adopted for source in sources):
        return False
    envs = sorted({source.spec.env for source in sources})
    if len(envs) > 1 and not all(source.spec.is_procgen for source in sources):
        raise UsageError(
            f"only Procgen's games make a collection, so export {' and '.join(envs)} one by one"
        )
    return len(envs) > 1 or any(source.member.name for source in sources)


def _require_held_out(splits: Mapping[Split, Mixture]) -> None:
    """Raises if a level would be in two splits. One dataset's own splits need no check."""
    sources = [(name, source) for name, split in splits.items() for source in split.sources]
    is_rearranged = any(name != source.split for name, source in sources)
    is_known = not any(source.manifest.adopted for _, source in sources)
    is_merged = len({source.manifest.root_sha256 for _, source in sources}) > 1
    if not (is_known and (is_rearranged or is_merged)):
        return
    levels = {
        name: selection.pick([source.labels["level_seed"] for source in selection.sources])
        for name, selection in splits.items()
    }
    for one, other in itertools.combinations(levels, 2):
        if len(shared := np.intersect1d(levels[one], levels[other])):
            raise UsageError(
                f"{one} and {other} would share {counted(len(shared), 'level')}, such "
                f"as {shared[0]}, and held-out levels must stay held out.\nExport a selection "
                f"that leaves them out of one split: `level_seed` is in the table of episodes."
            )
