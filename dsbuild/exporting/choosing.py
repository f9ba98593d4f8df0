"""Which episodes and columns go into an export, and into which game's folder."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsbuild.exporting.episode_file import named_in
from dsbuild.exporting.interface import Format
from dsbuild.format.columns import Column
from dsbuild.outputs.showing import Selections
from dsbuild.reading.dataset import sources_in
from dsbuild.reading.episodes import Episode, require_whole_episodes
from dsbuild.reading.sources.action_ranges import require_actions_in_range
from dsbuild.reading.sources.mixture import Filters, Mixture, common_keys
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Fact
from dsbuild.spec.episode import NO_LEVEL, Split
from dsbuild.spec.games import MODES
from dsbuild.system.errors import UsageError, counted

_STEP_FACTS: tuple[Fact, ...] = ("actions", "rewards", "endings")


def choose_episodes(
    splits: Selections, asked: Sequence[Split], filters: Mapping[str, Any], declared: Format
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
    fewest_steps, stepless = (1 if "actions" in declared.needs else 0), 0
    games: dict[str, dict[Split, Mixture]] = {}
    for name in (name for name in asked if name in splits):
        selection = splits[name]
        kept = selection.where(selection.lengths >= shortest).matching(wanted)
        for dataset in kept.used:
            _require_enough(selection.sources[dataset], declared)
        stepless += int((kept.lengths < fewest_steps).sum())
        kept = kept.where(kept.lengths >= fewest_steps)
        folders = [_game(source) if is_collection else "" for source in selection.sources]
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
    games = {game: chosen for game, chosen in games.items() if chosen}
    for chosen in games.values():
        _require_alike(sources_in(chosen))
        _require_held_out(chosen)
    if stepless:
        episodes = f"{counted(stepless, 'episode')} of one frame"
        warnings.warn(f"left out: {episodes}, since {declared.name} holds only steps", stacklevel=1)
    if any(len(selection.groups) > 1 for selection in splits.values()):
        warnings.warn("weights are not used: an export has each episode once", stacklevel=1)
    return games


def columns_for(splits: Selections, declared: Format) -> list[str]:
    """The frame columns to write: those that all sources have, in one type and shape.

    It warns of those that only some have, and likewise of actions, rewards and endings.
    """
    if declared.only_frames:
        return ["frames"]
    found: defaultdict[str, list[Column]] = defaultdict(list)
    for selection in splits.values():
        for dataset, source in enumerate(selection.sources):
            episode = Episode(source, selection.indices(dataset).item(0))
            for name, values in next(episode.stream_columns(0, 1)).items():
                found[name].append(Column(values.dtype, values.shape[1:]))
    sources = sources_in(splits)
    common = [name for name, columns in found.items() if columns == columns[:1] * len(sources)]
    has_text = any(source.summary.num_texts for source in sources)
    for name in set(common).intersection([*declared.own_columns, *["text"] * has_text]):
        raise UsageError(f"{declared.name} has a {name!r} of its own, so it can't hold that column")
    uneven = [fact for fact in _STEP_FACTS if len({s.info.has(fact) for s in sources}) > 1]
    if others := [*uneven, *(name for name in found if name not in common)]:
        problem = (
            f"left out: {', '.join(others)}, which some datasets lack, or have in another form"
        )
        warnings.warn(problem, stacklevel=1)
    return common


def _is_collection(sources: Sequence[Source]) -> bool:
    """Whether each game gets a folder. None does if the game of some episodes is not known."""
    if not all(source.frozen.can_replay or _game(source) in MODES for source in sources):
        return False
    envs = sorted(set(map(_game, sources)))
    if len(envs) > 1 and not all(env in MODES for env in envs):
        raise UsageError(
            f"only Procgen's games make a collection, so export {' and '.join(envs)} one by one"
        )
    return len(envs) > 1 or any(source.member.name for source in sources)


def _game(source: Source) -> str:
    return source.member.name or source.spec.env


def _require_enough(source: Source, declared: Format) -> None:
    if declared.needs_whole_episodes:
        require_whole_episodes(source, f"exporting to {declared.name}")
    for fact in declared.needs:
        source.require(fact, f"exporting to {declared.name}")


def _require_alike(sources: Sequence[Source]) -> None:
    """Raises unless they can be mixed. Splits that were opened apart have not been compared yet."""
    Mixture.of(sources)
    common_keys(sources)
    require_actions_in_range(sources)


def _require_held_out(splits: Selections) -> None:
    """Raises if a level would be in two splits. One dataset's own splits need no check."""
    sources = [(name, source) for name, split in splits.items() for source in split.sources]
    is_rearranged = any(name != source.split for name, source in sources)
    is_merged = len({source.manifest.root_sha256 for _, source in sources}) > 1
    if not (is_rearranged or is_merged):
        return
    levels = {
        name: selection.pick([source.labels["level_seed"] for source in selection.sources])
        for name, selection in splits.items()
    }
    for one, other in itertools.combinations(levels, 2):
        if len(shared := np.setdiff1d(np.intersect1d(levels[one], levels[other]), NO_LEVEL)):
            raise UsageError(
                f"{one} and {other} would share {counted(len(shared), 'level')}, such "
                f"as {shared[0]}, and held-out levels must stay held out.\nExport a selection "
                f"that leaves them out of one split: `level_seed` is in the table of episodes."
            )
