"""LAPO's layout: the steps of all episodes in a row, in `.npz` files of one fixed length."""

import itertools
import warnings

import numpy as np

from dsbuild.exporting.interface import (
    Format,
    Request,
    add_notes,
    each_split,
    endings,
    total_reward,
)
from dsbuild.format.columns import Arrays
from dsbuild.format.npz import NpzWriter
from dsbuild.reading.episodes import Episode
from dsbuild.spec.episode import Split
from dsbuild.system.errors import UsageError, counted

FILE_ROWS = {"train": 32_768, "val": 4_096, "test": 4_096}
_DISCOUNT = 0.999  # as in its PPO


def _write(request: Request, split: Split) -> None:
    """Write whole files. LAPO's loader takes no others, so the first steps fill up the last."""
    source = request.sources[0]
    if source.info.frame_shape != (64, 64, 3) or source.info.continuous or source.info.action_shape:
        raise UsageError(f"LAPO takes only 64x64 frames and one discrete action, unlike {source}")
    (folder := request.folder / split).mkdir()
    selection = request.splits[split]
    size, total = FILE_ROWS[split], int(selection.lengths.sum())
    if repeated := -total % size:
        warnings.warn(
            f"{selection} has {counted(total, 'step')}, and LAPO takes only files of {size:,}, so "
            f"the last file is filled up with {counted(repeated, 'repeated step')}",
            stacklevel=1,
        )
    with NpzWriter(folder) as npz:
        numbers = itertools.count()

        def append(episode: Episode, length: int) -> None:
            """Add the episode's first `length` steps, and save each file that they fill."""
            steps, start = _steps(request, episode), 0
            while start < length:
                stop = min(length, start + size - npz.rows("obs"))
                for piece in request.pieces(episode, start, stop):
                    npz.append({"obs": piece.pop("frames"), **piece})
                npz.append({name: values[start:stop] for name, values in steps.items()})
                if stop == episode.length:  # LAPO has no row for the last frame.
                    [piece] = request.pieces(episode, stop)
                    piece["obs"] = piece.pop("frames")
                    npz.append({f"last/{name}": values for name, values in piece.items()})
                if npz.rows("obs") == size:
                    number = next(numbers)
                    unrepeated, ends = min(size, total - number * size), npz.rows("last/obs")
                    npz.save(name := f"{number}.npz")
                    add_notes(folder / name, request.notes() | {"rows": unrepeated, "ends": ends})
                start = stop

        for _, episode in request.episodes(split):
            append(episode, episode.length)
            request.advance(split)
        again = itertools.cycle(request.episodes(split))
        while rows := npz.rows("obs"):
            _, episode = next(again)
            append(episode, min(episode.length, size - rows))


def _steps(request: Request, episode: Episode) -> Arrays:
    rewards = episode.rewards[::-1].tolist()
    values = list(itertools.accumulate(rewards, lambda later, now: now + _DISCOUNT * later))
    return {
        "ta": episode.actions,
        "done": np.arange(episode.length) == episode.length - 1,
        "rewards": episode.rewards,
        "ep_returns": np.full(episode.length, total_reward(episode), np.float32),
        **({"terminated": endings(episode)["terminated"]} if request.has("endings") else {}),
        "level_seed": np.full(episode.length, episode.level_seed),
        "values": np.array(values[::-1], np.float32),
    }


FORMAT = Format(
    name="lapo",
    description="LAPO's layout",
    write=each_split(_write),
    needs=["actions", "rewards"],
    own_columns=["obs", "ta", "done", "ep_returns", "values", "terminated", "level_seed"],
)
