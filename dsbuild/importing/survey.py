"""The first pass over a source, which finds its episodes and gives each a split."""

import hashlib
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsbuild.building.requests import read_games
from dsbuild.format.layout import HUB_FILES
from dsbuild.importing.files import episodes_in, files_in, game_of, reading, split_of
from dsbuild.importing.interface import Clip, Format
from dsbuild.spec import Spec, games
from dsbuild.spec.episode import NO_LEVEL, SPLITS, Split
from dsbuild.system.bar import Bar, open_bar
from dsbuild.system.errors import DataError, UsageError, printable
from dsbuild.system.files import sha256_of

ADVICE = "Check --format. Mend a damaged file or move it away, and run the command again."
_TOTALS = {split: Spec().total_episodes(split) for split in SPLITS}
_SHARES = [(split, _TOTALS[split] / sum(_TOTALS.values())) for split in SPLITS[1:]]
"""The parts of a default build that are held out."""


class Entry(NamedTuple):
    """An episode of the source."""

    files: str
    """The name of its first file and the hashes of all, by which a later run knows it."""
    group: str
    """Its level, or else its file's hash. Dividing keeps each group in one split."""
    split: Split


class Survey:
    """What is known of these files before any of their frames is stored."""

    def __init__(self, files: Sequence[Path], source: Path, read: Format, bar: Bar) -> None:
        self._files, self._read, self._bar = files, read, bar
        self._has_splits = False
        self.hashes: dict[Path, str] = {}
        """Those of the files that hold episodes."""
        self.problems: list[str] = []
        self.entries: list[Entry] = []
        self.frame_sizes: dict[tuple[int, ...], Path] = {}
        self.notes: Mapping[str, Any] | None = None
        self.num_actions = 0
        """One more than the largest discrete action."""
        for episode in episodes_in(files, self._clips):
            first, level = episode.files[0], episode.labels.get("level_seed")
            hashes = "".join(self.hashes[path] for path in episode.files)
            group = self.hashes[first] if level in (None, NO_LEVEL) else f"level {level}"
            split = split_of(first, source)
            self.entries.append(
                Entry(f"{os.path.relpath(first, source)} {hashes}", group, split or "train")
            )
            self._has_splits |= bool(split)
            self.frame_sizes.setdefault(episode.frame_size, first)
            self.notes = self.notes or episode.notes
            actions = episode.steps.get("actions")
            if actions is not None and actions.ndim == 1 and actions.dtype.kind in "iu":
                self.num_actions = max(self.num_actions, int(actions.max(initial=0)) + 1)

    def episodes(self) -> Iterator[Clip]:
        return episodes_in(self._files, self._read)

    def with_splits(self, earlier: Sequence[Entry]) -> list[Entry]:
        """The entries, each in a split. The groups of an `earlier` run stay where they were."""
        if self._has_splits:
            return self.entries
        groups = {entry.group for entry in self.entries}
        shuffled = sorted(groups, key=lambda group: hashlib.sha256(group.encode()).digest())
        held_out = [split for split, share in _SHARES for _ in range(round(share * len(groups)))]
        splits = dict(zip(shuffled, held_out, strict=False))
        splits |= {entry.group: entry.split for entry in earlier}
        return [entry._replace(split=splits.get(entry.group, "train")) for entry in self.entries]

    def _clips(self, path: Path) -> Iterator[Clip]:
        """A file's clips. It goes on after a damaged file, so that one run names them all."""
        try:
            with reading(path):
                for clip in self._read(path):
                    for used in set(clip.files).difference(self.hashes):
                        self.hashes[used] = sha256_of(used)[:16]
                    yield clip
        except DataError as error:
            self.problems.append(str(error))
        self._bar.advance()


def survey_games(source: Path, target: Path, read: Format, env: str) -> dict[str, Survey]:
    """A survey of each game that `env` asks for. Unless folders name them, all is the game ""."""
    if not source.exists():
        raise UsageError(f"{source} does not exist")
    wanted = read_games(env) if games.is_list(env) or env.lower() in games.MODES else []
    files = list(files_in(source, {target.resolve()}))
    files = [path for path in files if not wanted or game_of(path, source) in (*wanted, "")]
    by_game = defaultdict(list)
    for path in files:
        by_game[game_of(path, source)].append(path)
    with open_bar("listing", len(files), "files") as bar:
        surveys = {game: Survey(own, source, read, bar) for game, own in by_game.items()}
    if problems := [problem for survey in surveys.values() for problem in survey.problems]:
        raise DataError("\n".join([*problems, ADVICE]))
    used = {path for survey in surveys.values() for path in survey.hashes}
    if others := [str(path) for path in files if path not in used and path.name not in HUB_FILES]:
        problem = f"left out, since they are not in this format: {', '.join(others)}"
        warnings.warn(printable(problem), stacklevel=1)
    surveys = {game: survey for game, survey in surveys.items() if survey.entries}
    if "" in surveys and games.is_list(env):
        raise UsageError(f"the folders of {source} don't name every file's game; give it as --env")
    if "" in surveys:
        return surveys if len(surveys) == 1 else {"": Survey(files, source, read, bar)}
    if (missing := [game for game in wanted if game not in surveys]) or not surveys:
        raise DataError(f"{source} holds no {', '.join(missing) or 'episode'} in this format")
    return surveys
