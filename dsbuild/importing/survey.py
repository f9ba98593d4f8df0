"""The first pass over a source, which finds its episodes before any is stored."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsbuild.format.layout import HUB_FILES
from dsbuild.importing.clips import Clip, Format, clips_in, joined
from dsbuild.importing.names import files_in, game_of, split_of
from dsbuild.spec.episode import NO_LEVEL, Split
from dsbuild.spec.games import MODES
from dsbuild.system.bar import open_bar
from dsbuild.system.errors import DataError, UsageError, printable
from dsbuild.system.files import sha256_of

ADVICE = "Check --format. Mend a damaged file or move it away, and run the command again."


class Entry(NamedTuple):
    """An episode of the source."""

    files: tuple[Path, ...]
    key: str
    """Its first file's name, its files' hashes and its number, by which a later run knows it."""
    group: int | str
    """Its level, or else its file's hash. Dividing keeps each group in one split."""
    split: Split | None
    """The one that a name gives it."""
    frame_size: tuple[int, ...]
    num_actions: int
    """One more than its largest action, if they are discrete, and otherwise 0."""
    notes: Mapping[str, Any]


def survey(
    source: Path, target: Path, read: Format, wanted: Sequence[str]
) -> dict[str, list[Entry]]:
    """The episodes of the `wanted` games, or of all. Unless each has one, the game is ""."""
    if not source.exists():
        raise UsageError(f"{source} does not exist")
    files = list(files_in(source, {target.resolve()}))
    files = [path for path in files if not wanted or game_of(path, source) in (*wanted, "")]
    entries = list(_entries(files, source, read))
    used = {path for entry in entries for path in entry.files}
    if others := [str(path) for path in files if path not in used and path.name not in HUB_FILES]:
        problem = f"left out, since they are not in this format: {', '.join(others)}"
        warnings.warn(printable(problem), stacklevel=1)
    by_game = defaultdict(list)
    for entry in entries:
        noted = entry.notes.get("env")
        game = game_of(entry.files[0], source) or (noted if noted in MODES else "")
        by_game[game].append(entry)
    if "" in by_game:
        return {"": entries}
    if (missing := [game for game in wanted if game not in by_game]) or not entries:
        raise DataError(f"{source} holds no {', '.join(missing) or 'episode'} in this format")
    return {game: by_game[game] for game in wanted or by_game}


def _entries(files: Sequence[Path], source: Path, read: Format) -> Iterator[Entry]:
    """An entry for each episode. All damaged files are named in one error at the end."""
    hashes: dict[Path, str] = {}
    sizes: dict[Path, tuple[int, ...]] = {}
    problems, counts = [], Counter[Path]()

    def clips() -> Iterator[Clip]:
        with open_bar("listing", len(files), "files") as bar:
            for path in files:
                try:
                    for clip in clips_in(path, read):
                        if path not in sizes:
                            sizes[path] = next(iter(clip.rows))["frames"].shape[:2]
                            hashes.update({one: sha256_of(one)[:16] for one in clip.files})
                        yield clip
                except DataError as error:
                    problems.append(str(error))
                bar.advance()

    for episode in joined(clips()):
        first, level = episode.files[0], episode.labels.get("level_seed", NO_LEVEL)
        counts[first] += 1
        name = first.name if first == source else first.relative_to(source)
        actions = episode.steps.get("actions", np.empty(0))
        is_discrete = actions.ndim == 1 and actions.dtype.kind in "iu"
        yield Entry(
            files=episode.files,
            key=f"{name} {''.join(hashes[path] for path in episode.files)}:{counts[first]}",
            group=hashes[first] if level == NO_LEVEL else level,
            split=split_of(first, source),
            frame_size=sizes[first],
            num_actions=int(actions.max(initial=0)) + 1 if is_discrete else 0,
            notes=episode.notes,
        )
    if problems:
        raise DataError("\n".join([*problems, ADVICE]))
