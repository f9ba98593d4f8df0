"""`dsbuild import`: survey the source, then hand each episode to a `Writer`."""

import itertools
import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dsbuild.format.folder import Folder
from dsbuild.format.foreign import UNKNOWN_NAME
from dsbuild.format.layout import LOGS, MANIFEST
from dsbuild.importing import gen_dgrl, lapo, parquet, video
from dsbuild.importing.interface import Clip, Format
from dsbuild.importing.survey import ADVICE, Entry, Survey, survey_games
from dsbuild.locations.members import members_of
from dsbuild.locations.publishing import publish_entries
from dsbuild.locations.recognition import is_dataset
from dsbuild.spec import games
from dsbuild.spec.environment import Frames
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.model import EXTERNAL_PREFIX
from dsbuild.system.bar import Bar, open_bar, show_progress
from dsbuild.system.errors import DataError, UsageError, printable
from dsbuild.system.files import publish_bytes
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
    env = flags.get("env", "all" if "distribution_mode" in flags else "")
    surveys = survey_games(source, target, FORMATS[format_name], env)
    folders = {game: target / game if len(surveys) > 1 else target for game in surveys}
    fields = {}
    for game, survey in surveys.items():
        fields[game] = _fields(survey, game, {**flags, "env": game if games.is_list(env) else env})
        if not env and is_dataset(Folder.at(folders[game])):
            del fields[game]["env"]  # It is taken from there, like any flag that is left out.
    if len(surveys) > 1 and is_dataset(Folder.at(target)):
        raise UsageError(f"{target} is a dataset, which has one game; choose a new folder")
    total = sum(len(survey.entries) for survey in surveys.values())
    with open_bar("importing", total, "episodes") as bar, show_progress(False):
        for game, survey in surveys.items():
            _write(survey, folders[game], fields[game], bar)
    members = members_of(target)
    publish_entries(members, {member.name: member.manifest for member in members})


def _fields(survey: Survey, game: str, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Writer`: the flags, and otherwise what the files say."""
    if len(survey.frame_sizes) > 1 and "resize" not in flags:
        one, other, *_ = (f"{path} is {h}x{w}" for (h, w), path in survey.frame_sizes.items())
        raise UsageError(printable(f"{one}, and {other}; choose one size with --resize HxW"))
    notes = survey.notes or {}
    if flags["env"].lower() in games.MODES:
        return {**notes.get("game", {}), **flags}
    actions = notes.get("actions") or {"num_actions": survey.num_actions or None}
    if survey.notes is None and 0 < survey.num_actions <= _PROCGEN_ACTIONS["num_actions"]:
        actions = _PROCGEN_ACTIONS
    name = notes.get("env") or game or UNKNOWN_NAME
    return {**actions, **flags, "env": flags["env"] or EXTERNAL_PREFIX + name}


def _write(survey: Survey, target: Path, fields: Mapping[str, Any], bar: Bar) -> None:
    is_replayed = fields.get("env", "").lower() in games.MODES
    writer = Writer(target, **fields)
    try:
        stored = Counter(writer.num_episodes)
        entries = _entries(survey, target, stored)
        bar.skip(stored.total())
        for entry, episode in zip(entries, survey.episodes(), strict=True):
            stored[entry.split] -= 1
            if stored[entry.split] < 0:
                _add(writer, episode, entry.split, is_replayed=is_replayed)
                bar.advance()
    except BaseException as error:
        writer.suspend()
        if isinstance(error, DataError):
            raise DataError(f"{error}\n{ADVICE}") from error
        error.add_note("Run the same command again to go on.")
        raise
    writer.close()


def _entries(survey: Survey, target: Path, stored: Mapping[Split, int]) -> list[Entry]:
    """The episodes to import, of which the `stored` ones must be the first in each split.

    So a file that has not been reached may still be mended or removed.
    """
    journal = target / LOGS / "import.json"
    earlier = [Entry(*row) for row in json.loads(journal.read_bytes())] if journal.exists() else []
    entries = survey.with_splits(earlier)
    for split in SPLITS:
        old, new = ([e.files for e in some if e.split == split] for some in (earlier, entries))
        if stored[split] > len(old):
            raise UsageError(f"{target} holds episodes from elsewhere; choose a new folder")
        fixed = None if (target / MANIFEST).exists() else stored[split]
        for one, other in itertools.zip_longest(old[:fixed], new[:fixed]):
            if one != other:
                name = printable((other if one is None or one in new else one).rpartition(" ")[0])
                raise UsageError(
                    f"{target} was imported from other files: {name} has been added, removed or "
                    f"changed.\nUndo that, or choose a new folder."
                )
    publish_bytes(json.dumps(entries).encode(), journal, overwrite=True)
    return entries


def _add(writer: Writer, episode: Clip, split: Split, *, is_replayed: bool) -> None:
    columns: defaultdict[str, list[Any]] = defaultdict(list)

    def frames() -> Iterator[Frames | None]:
        for row in episode.rows:
            yield row.pop("frames")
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

    steps = episode.steps
    ending = {"terminated": bool(steps["terminated"].any())} if "terminated" in steps else {}
    labels = {**ending, **episode.labels, "split": split, "columns": columns}
    try:
        writer.add(frames(), steps.get("actions"), steps.get("rewards"), **labels)
    except UsageError as error:
        raise DataError(f"can't import {printable(str(episode.files[0]))}: {error}") from None
