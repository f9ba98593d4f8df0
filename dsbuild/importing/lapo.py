"""LAPO's layout: the steps of all episodes in a row, in numbered `.npz` files."""

import collections
import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsbuild.checking.other_tools.pixels import is_level_change, palette
from dsbuild.importing.interface import Clip, Cursor, runs
from dsbuild.importing.npz import Npz
from dsbuild.spec.environment import Frames

_CLEARLY_MORE = 1.5


def read(path: Path) -> Iterator[Clip]:
    if path.suffix.lower() != ".npz":
        return
    (npz := Npz(path)).require("obs", "ta", "rewards", "done")
    notes, done = npz.notes, npz["done"].astype(np.bool_)
    names = {"frames": "obs", **{name: name for name in notes.get("columns", ())}}
    rows = Cursor(npz.rows(names, len(done)))
    last_rows = Cursor(npz.rows({k: f"last/{v}" for k, v in names.items()}, notes.get("ends", 0)))
    if notes and notes["rows"] < len(done):
        collections.deque(npz.rows(names, len(done)), 0)  # The checksums come after the filling.
    done, goes_on = (done[: notes["rows"]], True) if notes else _last_steps(npz, done)
    steps = {"actions": npz["ta"], "rewards": npz["rewards"]}
    steps["terminated"] = npz["terminated"] if notes else done
    levels = npz["level_seed"] if notes else None
    for number, (start, stop) in enumerate(runs(done)):
        has_last_frame = bool(notes and done[stop - 1])
        last = last_rows.between(number, number + 1) if has_last_frame else ()
        yield Clip(
            files=(path,),
            rows=itertools.chain(rows.between(start, stop), last),
            steps={name: values[start:stop] for name, values in steps.items()},
            has_last_frame=has_last_frame,
            goes_on=goes_on and not done[stop - 1],
            labels={} if levels is None else {"level_seed": int(levels[start])},
            notes=notes or None,
        )


def _last_steps(npz: Npz, done: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], bool]:
    """Which steps end an episode, and whether the next file goes on where this one stops.

    LAPO's collector is not public, and its PPO marks the row after that step, as CleanRL does. So
    the frames have to tell, which change most where a new level starts.
    """
    frames, next_done = _frames(npz), False
    with contextlib.suppress(Exception):  # If the next file is damaged, it is named in its turn.
        later = Npz(npz.path.with_stem(str(int(npz.path.stem) + 1).zfill(len(npz.path.stem))))
        frames, next_done = itertools.chain(frames, [next(_frames(later))]), later["done"][0]
    changes = []
    for before, after in itertools.pairwise(frames):
        changes.append(np.abs(after.astype(np.int16) - before).sum())
    marked = np.flatnonzero(done[1:-1]) + 1
    if np.take(changes, marked - 1).sum() > _CLEARLY_MORE * np.take(changes, marked).sum():
        done = np.append(done[1:], next_done)
    is_jump = len(changes) == len(done) > 1 and changes[-1] > _CLEARLY_MORE * changes[-2]
    return done, not (is_jump and is_level_change(palette(before), palette(after)))


def _frames(npz: Npz) -> Iterator[Frames]:
    return (row["obs"] for row in npz.rows({"obs": "obs"}, len(npz["done"])))
