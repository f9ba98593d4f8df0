"""Which split each episode goes into, and the journal from which an import resumes."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from dsbuild.format.layout import LOGS
from dsbuild.importing.survey import Entry
from dsbuild.spec import Spec
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import DataError, UsageError, printable
from dsbuild.system.files import publish_bytes

_DEFAULT_TOTALS = {split: Spec().total_episodes(split) for split in SPLITS}


def plan(entries: Sequence[Entry], target: Path, stored: Mapping[Split, int]) -> dict[str, Split]:
    """The split of each entry that is still to be imported, by its key.

    The journal lists each split's keys in the order of writing, so the `stored` ones come first.
    """
    journal = target / LOGS / "import.json"
    try:
        keys = json.loads(journal.read_bytes())
        done = {keys[split][n]: split for split in SPLITS for n in range(stored[split])}
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        if any(stored.values()):
            problem = f"{target} holds episodes from elsewhere, or {journal} is damaged"
            raise UsageError(f"{problem}; choose a new folder") from None
        done = {}
    if gone := done.keys() - {entry.key for entry in entries}:
        raise UsageError(
            f"{target} holds episodes of {printable(min(gone).rpartition(' ')[0])}, which has been "
            f"changed or removed.\nUndo that, or choose a new folder."
        )
    splits = _named(entries) if any(entry.split for entry in entries) else _divided(entries, done)
    new = {key: split for key, split in splits.items() if key not in done}
    keys = {split: [key for key, own in (done | new).items() if own == split] for split in SPLITS}
    publish_bytes(json.dumps(keys).encode(), journal, overwrite=True)
    return new


def _named(entries: Sequence[Entry]) -> dict[str, Split]:
    """The splits that names give, and train for the rest. Raises if a level would be in two."""
    splits = {entry.key: entry.split or "train" for entry in entries}
    firsts: dict[int | str, Entry] = {}
    for entry in entries:
        first = firsts.setdefault(entry.group, entry)
        if isinstance(entry.group, int) and splits[first.key] != splits[entry.key]:
            one, other = (printable(f"{splits[e.key]} ({e.files[0]})") for e in (first, entry))
            raise DataError(f"level {entry.group} is in {one} and in {other}")
    return splits


def _divided(entries: Sequence[Entry], done: Mapping[str, Split]) -> dict[str, Split]:
    """The groups in the shares of a default build. Those that are partly `done` stay in place."""
    groups = {entry.group for entry in entries}
    splits = {entry.group: done[entry.key] for entry in entries if entry.key in done}
    free = iter(sorted(groups - {*splits}, key=lambda g: hashlib.sha256(f"{g}".encode()).digest()))
    fewest, counts = int(len(groups) >= len(SPLITS)), Counter(splits.values())
    for split in SPLITS[1:]:
        share = _DEFAULT_TOTALS[split] / sum(_DEFAULT_TOTALS.values())
        lacking = max(round(share * len(groups)), fewest) - counts[split]
        splits |= dict.fromkeys(itertools.islice(free, max(lacking, 0)), split)
    return {entry.key: splits.get(entry.group, "train") for entry in entries}
