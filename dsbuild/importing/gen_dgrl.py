"""gen_dgrl's layout: an `.npz` for each episode, named `TIME_INDEX_LENGTH_LEVEL_RETURN`."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dsbuild.format.columns import Arrays
from dsbuild.importing.clips import Clip
from dsbuild.importing.npz import Npz
from dsbuild.spec.episode import NO_LEVEL

_KEYS = ("observations", "actions", "rewards", "dones")
_LEVEL = re.compile(r"_\d+_\d+_(\d+)_-?\d+\.\d")
_OUR_TIME = "19700101T000000"


def read(path: Path) -> Iterator[Clip]:
    if path.suffix.lower() != ".npz":
        return
    (npz := Npz(path)).require(*_KEYS)
    actions, dones = npz["actions"], npz["dones"].ravel()
    if dones[:-1].any() or not len(dones):
        raise ValueError("it holds no step, or more than one episode")
    is_ours = bool(npz.notes) or path.name.startswith(_OUR_TIME)
    # Procgen answers an episode's last action with the next level, and the collector stores that.
    has_last_frame = is_ours or not dones.any()
    columns = {name: name for name in npz.notes.get("columns", ())}
    rows = npz.rows({"frames": "observations", **columns}, len(actions) + 1)
    is_discrete = actions.dtype.kind in "iu" and actions.shape[1:] == (1,)
    level = _LEVEL.search(path.name)
    yield Clip(
        files=(path,),
        rows=itertools.compress(map(_as_pixels, rows), [True] * len(actions) + [has_last_frame]),
        steps={
            "actions": actions[:, 0] if is_discrete else actions,
            "rewards": npz["rewards"].ravel(),
            **({} if is_ours else {"terminated": dones}),  # Ours are also done after a cut.
        },
        has_last_frame=has_last_frame,
        labels={"level_seed": int(level[1]) if level else NO_LEVEL, **npz.labels()},
        notes=npz.notes,
    )


def _as_pixels(row: Arrays) -> Arrays:
    """The collector stores float32, with the channels first."""
    with np.errstate(invalid="ignore"):
        pixels = row["frames"].astype(np.uint8)
    if pixels.ndim != 3 or len(pixels) != 3 or not np.array_equal(pixels, row["frames"]):
        raise ValueError("each observation should be (3, H, W), of whole numbers from 0 to 255")
    return row | {"frames": pixels.transpose(1, 2, 0)}
