"""`dsbuild import`: survey the source, then hand each episode to a `Writer`."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dsbuild.building.requests import read_games
from dsbuild.format.folder import Folder
from dsbuild.format.foreign import UNKNOWN_NAME
from dsbuild.importing import gen_dgrl, lapo, parquet, video
from dsbuild.importing.clips import Clip, Format, clips_in, joined
from dsbuild.importing.splitting import plan
from dsbuild.importing.survey import ADVICE, Entry, survey
from dsbuild.locations.members import members_of
from dsbuild.locations.publishing import publish_entries
from dsbuild.locations.recognition import is_dataset
from dsbuild.spec import games
from dsbuild.spec.environment import Frames
from dsbuild.spec.episode import Split
from dsbuild.spec.model import EXTERNAL_PREFIX
from dsbuild.system.arguments import known
from dsbuild.system.bar import Bar, open_bar, show_progress
from dsbuild.system.errors import DataError, UsageError, printable
from dsbuild.writing.writer import Writer

FORMATS: dict[str, Format] = {
    "gen_dgrl": gen_dgrl.read,
    "lapo": lapo.read,
    "parquet": parquet.read,
    "video": video.read,
}
_PROCGEN_ACTIONS = games.PROCGEN_INFO.model_dump(
    include={"num_actions", "action_names", "noop_action"}
)


def import_files(source: Path, target: Path, format_name: str, flags: Mapping[str, Any]) -> None:
    """Import, or go on with an import. `flags` are `Writer`'s fields, but `env` may list games."""
    env = flags.get("env", "all" if "distribution_mode" in flags else "").strip().lower()
    if not (is_list := games.is_list(env)):
        known("Procgen game", env or None, list(games.MODES))
    found = survey(source, target, read := FORMATS[format_name], read_games(env) if env else [])
    if is_list and "" in found:
        raise UsageError(f"the folders of {source} don't name every file's game; give it as --env")
    folders = {game: target / game if len(found) > 1 else target for game in found}
    if len(found) > 1 and is_dataset(Folder.at(target)):
        raise UsageError(f"{target} is a dataset, which has one game; choose a new folder")
    fields = {}
    for game, entries in found.items():
        fields[game] = _fields(entries, game, {**flags, "env": game if is_list else env})
        if not env and is_dataset(Folder.at(folders[game])):
            del fields[game]["env"]  # It is taken from there, like any flag that is left out.
    total = sum(map(len, found.values()))
    with open_bar("importing", total, "episodes") as bar, show_progress(False):
        for game, entries in found.items():
            _write(entries, read, folders[game], fields[game], bar)
    members = members_of(target)
    publish_entries(members, {member.name: member.manifest for member in members})


def _fields(entries: Sequence[Entry], game: str, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Writer`: the flags, and otherwise what the files say."""
    sizes, notes = {entry.frame_size: entry.files[0] for entry in entries}, entries[0].notes
    if len(sizes) > 1 and "resize" not in flags:
        one, other, *_ = (f"{path} is {h}x{w}" for (h, w), path in sizes.items())
        raise UsageError(printable(f"{one}, and {other}; choose one size with --resize HxW"))
    if flags["env"]:
        return {**notes.get("game", {}), **flags}
    num_actions = max(entry.num_actions for entry in entries)
    actions = notes.get("actions") or {"num_actions": num_actions or None}
    is_like_procgen = game or games.PROCGEN_INFO.frame_shape[:2] in sizes
    if not notes and is_like_procgen and 0 < num_actions <= _PROCGEN_ACTIONS["num_actions"]:
        actions = _PROCGEN_ACTIONS
    name, *others = {game or entry.notes.get("env", UNKNOWN_NAME) for entry in entries}
    return {**actions, **flags, "env": EXTERNAL_PREFIX + (UNKNOWN_NAME if others else name)}


def _write(
    entries: Sequence[Entry], read: Format, target: Path, fields: Mapping[str, Any], bar: Bar
) -> None:
    files = dict.fromkeys(path for entry in entries for path in entry.files)
    episodes = joined(clip for path in files for clip in clips_in(path, read))
    writer = Writer(target, **fields)
    try:
        splits = plan(entries, target, writer.num_episodes)
        bar.skip(len(entries) - len(splits))
        for entry, episode in zip(entries, episodes, strict=True) if splits else ():
            if split := splits.get(entry.key):
                _add(writer, episode, split, is_replayed=fields.get("env") in games.MODES)
                bar.advance()
    except BaseException as error:
        writer.suspend()
        if isinstance(error, DataError):
            raise DataError(f"{error}\n{ADVICE}") from error
        error.add_note("Run the same command again to go on.")
        raise
    writer.close()


def _add(writer: Writer, episode: Clip, split: Split, *, is_replayed: bool) -> None:
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    steps, may_repeat = episode.steps, episode.notes.get("terminal_frame") == "repeated"

    def frames() -> Iterator[Frames | None]:
        before = np.empty(0)
        for number, row in enumerate(episode.rows):
            frame, is_last = row.pop("frames"), 0 < number == len(steps.get("actions", ()))
            yield None if is_last and may_repeat and np.array_equal(frame, before) else frame
            before = frame
            for name, values in row.items():
                if is_replayed or values.dtype.kind == "c":
                    cause = "a replay can't give it" if is_replayed else "its numbers are complex"
                    warnings.warn(f"left out: the column {name!r}, since {cause}", stacklevel=1)
                else:
                    columns[name].append(values)
        if not episode.has_last_frame:
            yield None
            for rows in columns.values():
                rows.append(rows[-1])

    ending = {"terminated": bool(steps["terminated"].any())} if "terminated" in steps else {}
    labels = {**ending, **episode.labels, "split": split, "columns": columns}
    try:
        writer.add(frames(), steps.get("actions"), steps.get("rewards"), **labels)
    except UsageError as error:
        raise DataError(f"can't import {printable(str(episode.files[0]))}: {error}") from None
