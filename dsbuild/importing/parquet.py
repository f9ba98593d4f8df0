"""Parquet with a row for each frame, as we export it, or for each step, as on the Hub."""

import io
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dsbuild.format.columns import Arrays
from dsbuild.importing.clips import Clip, Cursor, runs
from dsbuild.system.errors import import_extra, printable

_STEPS = {"action": "actions", "reward": "rewards", "terminated": "terminated"}
_LABELS = ("level_seed", "policy", "text")
_ENDS = ("terminated", "truncated")
_PLACES = ("is_last", "episode_index", "step")
_SHARD = re.compile(r"(part|shard|chunk|train|val|validation|test|)[-_]?\d")
"""The names of one table's parts. Other numbered files, like `seed_1`, are separate recordings."""


def read(path: Path) -> Iterator[Clip]:
    if path.suffix.lower() != ".parquet":
        return
    pq = import_extra("pyarrow.parquet", extra="parquet", purpose="importing parquet")
    metadata = pq.read_metadata(path)
    names, is_shard = metadata.schema.to_arrow_schema().names, bool(_SHARD.match(path.name))
    is_ours = "is_last" in names or {"episode_index", "step", "level_seed", "policy"} <= {*names}
    ends = ["is_last"] if "is_last" in names else [name for name in _ENDS if name in names]
    if "observation" not in names or not ends:
        raise ValueError(f"it needs observation and terminated, and has {', '.join(names)}")

    def batches(wanted: Sequence[str], size: int) -> Iterator[Any]:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            present = [name for name in names if name in wanted]
            yield from file.iter_batches(size, columns=present, use_threads=False)

    notes = json.loads((metadata.metadata or {}).get(b"dsbuild", "{}"))
    columns = ["observation", *notes.get("columns", ())]
    if unused := set(names).difference(columns, _STEPS, _LABELS, _ENDS, _PLACES):
        warnings.warn(printable(f"left out the columns {', '.join(sorted(unused))}"), stacklevel=1)
    rows = Cursor(
        dict(zip(columns, row, strict=True))
        for batch in batches(columns, 16)
        for row in zip(*(_array(batch, name) for name in columns), strict=True)
    )
    offset = 0
    for batch in batches([*_STEPS, *_LABELS, *ends, "step"], 16_384):
        is_end = np.any([_array(batch, name) for name in ends], axis=0)
        if is_ours and "is_last" not in names:  # Up to release 2.1, a null marked the last row.
            is_end = np.asarray(batch["action"].is_null())
        for start, stop in runs(is_end):
            if is_ours and (np.diff(_array(batch[start:stop], "step")) != 1).any():
                raise ValueError(f"rows are missing or out of order after row {offset + start:,}")
            has_last_frame = bool(is_ours and is_end[stop - 1])
            steps = batch[start : stop - has_last_frame]
            labels = {name: batch[name][start] for name in _LABELS if name in names}
            yield Clip(
                files=(path,),
                rows=map(_decoded, rows.between(offset + start, offset + stop)),
                steps={new: _array(steps, old) for old, new in _STEPS.items() if old in names},
                has_last_frame=has_last_frame,
                goes_on=not is_end[stop - 1] and (is_shard or offset + stop < metadata.num_rows),
                labels={name: value.as_py() for name, value in labels.items() if value.is_valid},
                notes=notes,
            )
        offset += len(batch)


def _array(batch: Any, name: str) -> NDArray[Any]:
    """A column, with a further axis for each list."""
    items, shape = getattr(batch[name], "storage", batch[name]), [len(batch)]
    while not items.null_count and hasattr(items, "value_lengths"):
        shape.append(len(items[0]) if len(items) else 0)
        items = items.flatten()
    if items.null_count:
        raise ValueError(f"the column {name} has a gap")
    return np.asarray(items.to_numpy(zero_copy_only=False)).reshape(shape)


def _decoded(row: dict[str, Any]) -> Arrays:
    row["frames"] = row.pop("observation")
    for name, value in row.items():
        if isinstance(value, dict | bytes):
            data = value["bytes"] if isinstance(value, dict) else value
            image = Image.open(io.BytesIO(data), formats=["PNG", "JPEG"])
            row[name] = np.asarray(image.convert("RGB") if name == "frames" else image)
    return row
