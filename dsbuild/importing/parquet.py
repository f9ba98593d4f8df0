"""Parquet with a row for each frame, as we export it, or for each step, as on the Hub."""

import io
import json
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dsbuild.format.columns import Arrays
from dsbuild.importing.interface import Clip, Cursor, runs
from dsbuild.system.errors import import_extra, printable

_STEPS = {"action": "actions", "reward": "rewards", "terminated": "terminated"}
_LABELS = ("level_seed", "policy", "text")
_ENDS = ("terminated", "truncated")
_PLACES = ("is_last", "episode_index", "step")


def read(path: Path) -> Iterator[Clip]:
    if path.suffix.lower() != ".parquet":
        return
    pq = import_extra("pyarrow.parquet", extra="parquet", purpose="importing parquet")
    schema = pq.read_schema(path)
    names, is_ours = schema.names, "is_last" in schema.names
    ends = ["is_last"] if is_ours else [name for name in _ENDS if name in names]
    if "observation" not in names or not ends:
        raise ValueError(f"it needs observation and terminated, and has {', '.join(names)}")

    def batches(wanted: Sequence[str], size: int) -> Iterator[Arrays]:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            present = [name for name in names if name in wanted]
            for batch in file.iter_batches(size, columns=present, use_threads=False):
                yield {name: _array(name, batch[name]) for name in present}

    notes = json.loads((schema.metadata or {}).get(b"dsbuild", "{}"))
    columns = ["observation", *notes.get("columns", ())]
    if unused := set(names).difference(columns, _STEPS, _LABELS, _ENDS, _PLACES):
        warnings.warn(printable(f"left out the columns {', '.join(sorted(unused))}"), stacklevel=1)
    rows = Cursor(
        dict(zip(batch, row, strict=True))
        for batch in batches(columns, 16)
        for row in zip(*batch.values(), strict=True)
    )
    offset = 0
    for batch in batches([*_STEPS, *_LABELS, *ends, "step"], 16_384):
        is_end = np.any([batch[name] for name in ends], axis=0)
        for start, stop in runs(is_end):
            if is_ours and (np.diff(batch["step"][start:stop]) != 1).any():
                raise ValueError(f"rows are missing or out of order after row {offset + start:,}")
            has_last_frame = bool(is_ours and is_end[stop - 1])
            steps = slice(start, stop - has_last_frame)
            yield Clip(
                files=(path,),
                rows=map(_decoded, rows.between(offset + start, offset + stop)),
                steps={new: batch[old][steps] for old, new in _STEPS.items() if old in batch},
                has_last_frame=has_last_frame,
                goes_on=not is_end[stop - 1],
                labels={name: batch[name].item(start) for name in _LABELS if name in batch},
                notes=notes if is_ours else None,
            )
        offset += len(is_end)


def _array(name: str, column: Any) -> NDArray[Any]:
    """An Arrow array, with a further axis for each list."""
    if column.null_count:
        raise ValueError(f"the column {name} has a gap")
    if not hasattr(column, "value_lengths"):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    items = _array(name, column.flatten())
    return items.reshape(len(column), len(column[0]), *items.shape[1:])


def _decoded(row: dict[str, Any]) -> Arrays:
    row["frames"] = row.pop("observation")
    for name, value in row.items():
        if isinstance(value, dict | bytes):
            data = value["bytes"] if isinstance(value, dict) else value
            image = Image.open(io.BytesIO(data), formats=["PNG", "JPEG"])
            row[name] = np.asarray(image.convert("RGB") if name == "frames" else image)
    return row
