"""LAPO's layout: the steps of all episodes in a row, in numbered `.npz` files."""

import collections
import contextlib
import itertools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsbuild.checking.other_tools.pixels import is_level_change, palette
from dsbuild.importing.clips import Clip, Cursor, runs
from dsbuild.importing.npz import Npz
from dsbuild.spec.environment import Frames
from dsbuild.system.errors import printable

_CLEARLY_MORE, _SLIGHTLY_MORE = 1.5, 1.2


def read(path: Path) -> Iterator[Clip]:
    if path.suffix.lower() != ".npz":
        return
    (npz := Npz(path)).require("obs", "ta", "rewards", "done")
    notes, done = npz.notes, npz["done"].astype(np.bool_)
    steps = {"actions": npz["ta"], "rewards": npz["rewards"]}
    if any(len(values) != len(done) for values in steps.values()):
        raise ValueError("ta, rewards and done differ in length")
    names = {"frames": "obs", **{name: name for name in notes.get("columns", ())}}
    rows = Cursor(npz.rows(names, len(done)))
    last_rows = Cursor(npz.rows({k: f"last/{v}" for k, v in names.items()}, notes.get("ends", 0)))
    if notes and notes["rows"] < len(done):
        collections.deque(npz.rows(names, len(done)), 0)  # The checksums come after the filling.
    done, goes_on = (done[: notes["rows"]], True) if notes else _last_steps(npz, done)
    if not notes or "terminated" in npz.names:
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
            notes=notes,
        )


def _last_steps(npz: Npz, done: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], bool]:
    """Which steps end an episode, and whether the next file goes on where this one stops.

    LAPO's collector is not public, and its PPO marks the row after that step, as CleanRL does. So
    the frames have to tell, which change most where a new level starts.
    """
    frames, marks = _frames(npz), done
    with contextlib.suppress(Exception):  # If the next file is damaged, it is named in its turn.
        stem = re.sub(r"\d+$", lambda n: str(int(n[0]) + 1).zfill(len(n[0])), npz.path.stem)
        if (later := Npz(npz.path.with_stem(stem))).path != npz.path:
            first, next_done = next(_frames(later)), bool(later["done"][0])
            frames, marks = itertools.chain(frames, [first]), np.append(done, next_done)
    changes = np.zeros(len(marks) - 1)
    for row, (before, after) in enumerate(itertools.pairwise(frames)):
        changes[row] = np.abs(after.astype(np.int16) - before).sum()
    # A reading of `done` that puts no change of level here is as good as the largest other change.
    is_unmarked = ~marks[:-1] & ~marks[1:]
    after_marks, before_marks = (
        changes[rows].mean() if rows.any() else changes[is_unmarked].max(initial=0)
        for rows in (marks[:-1], marks[1:])
    )
    if before_marks > _CLEARLY_MORE * after_marks:
        done = np.append(marks, False)[1 : len(done) + 1]
    elif done.any() and after_marks <= _CLEARLY_MORE * before_marks:
        problem = (
            f"the frames of {npz.path} don't show whether `done` marks an episode's last step or "
            f"the next one's first. It is taken for the last; if that is wrong, use dsbuild.Writer."
        )
        warnings.warn(printable(problem), stacklevel=1)
    if len(marks) == len(done):
        return done, False
    # The next file shows another level if it differs more than any step, or in its colours.
    between, steps = changes[-1], changes[:-1][~done[:-1]]
    is_jump = between > _SLIGHTLY_MORE * steps.max(initial=0)
    is_sudden = between > _CLEARLY_MORE * steps[-1:].sum()
    return done, not (is_jump or (is_sudden and is_level_change(palette(before), palette(after))))


def _frames(npz: Npz) -> Iterator[Frames]:
    return (row["obs"] for row in npz.rows({"obs": "obs"}, len(npz["done"])))
