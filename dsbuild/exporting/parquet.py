"""Parquet files for the Hugging Face Hub's viewer and `datasets`, with a row for each frame."""

import io
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dsbuild.exporting.interface import Format, Request, each_split
from dsbuild.outputs import card
from dsbuild.reading.episodes import Episode
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.spec.episode import Split
from dsbuild.system.errors import UsageError, import_extra

FILE_BYTES = 256 << 20
GROUP_BYTES = 4 << 20  # The viewer reads a whole row group to show one page.
_SINGULAR = {"actions": "action", "rewards": "reward"}


def _write(request: Request, split: Split) -> None:
    pq = import_extra("pyarrow.parquet", extra="parquet", purpose="exporting to parquet")
    (folder := request.folder / split).mkdir()

    def tables() -> Iterator[Any]:
        for index, episode in request.episodes(split):
            yield from _tables(request, index, episode)
            request.advance(split)

    groups = _joined(tables())
    for number, first in enumerate(groups):
        with (folder / f"part-{number:05d}.parquet").open("wb") as file:
            images = {
                field.name: {"_type": "Image"}
                for field in first.schema
                if field.type == _image_type()
            }
            metadata = {"huggingface": json.dumps({"info": {"features": images}})}
            metadata["dsbuild"] = json.dumps(request.notes())
            schema = first.schema.with_metadata(metadata)
            with pq.ParquetWriter(file, schema, compression="zstd") as writer:
                for group in itertools.chain([first], groups):
                    writer.write_table(group)
                    if file.tell() >= FILE_BYTES:
                        break


def _tables(request: Request, index: int, episode: Episode) -> Iterator[Any]:
    import pyarrow as pa

    rows = episode.length + 1
    # The last row has fillers, not nulls: `datasets` turns a batch with a null into float32.
    fillers = {"actions": max(source.info.dummy_action for source in request.sources)}
    padded = {
        _SINGULAR.get(name, name): _column(_with_last_row(values, fillers.get(name, 0)))
        for name, values in request.steps(episode).items()
    }
    steps = pa.table(
        {
            **padded,
            "is_last": np.arange(rows) == episode.length,
            "episode_index": np.full(rows, index),
            "step": np.arange(rows),
            "level_seed": np.full(rows, episode.level_seed),
            "policy": [episode.policy] * rows,
            **({"text": [episode.text] * rows} if request.has_text else {}),
        }
    )
    for piece in request.pieces(episode):
        frames = piece.pop("frames")
        table = steps[: len(frames)].add_column(0, "observation", _images(frames))
        for name, values in piece.items():
            is_picture = values.dtype == np.uint8 and values.shape in (
                frames.shape,
                frames.shape[:3],
            )
            table = table.append_column(name, (_images if is_picture else _column)(values))
        yield table
        steps = steps[len(frames) :]


def _with_last_row(values: NDArray[Any], filler: int) -> NDArray[Any]:
    return np.concatenate([values, np.full((1, *values.shape[1:]), filler, values.dtype)])


def _column(values: NDArray[Any]) -> Any:
    """An Arrow array with a list for each further axis."""
    import pyarrow as pa

    if values.dtype.kind == "c":
        raise UsageError("Parquet has no complex numbers, which a column here holds; use hdf5")
    if values.ndim == 1:
        return pa.array(values)
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return pa.ListArray.from_arrays(offsets, _column(values.reshape(-1, *values.shape[2:])))


def _images(pictures: NDArray[np.uint8]) -> Any:
    import pyarrow as pa

    def png(picture: NDArray[np.uint8]) -> dict[str, bytes]:
        Image.fromarray(picture).save(data := io.BytesIO(), "PNG", compress_level=3)
        return {"bytes": data.getvalue()}

    return pa.array(map(png, pictures), _image_type())


def _image_type() -> Any:
    import pyarrow as pa

    return pa.struct({"bytes": pa.binary(), "path": pa.string()})


def _joined(tables: Iterable[Any]) -> Iterator[Any]:
    """The same rows in row groups."""
    import pyarrow as pa

    waiting, size = [], 0
    for table in tables:
        waiting.append(table)
        if (size := size + table.nbytes) >= GROUP_BYTES:
            yield pa.concat_tables(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def _write_card(folder: Path, games: Mapping[str, Mapping[Split, Mixture]]) -> None:
    for name, data in card.for_parquet(games).items():
        (folder / name).write_bytes(data)


FORMAT = Format(
    name="parquet",
    description="for the Hugging Face Hub",
    write=each_split(_write),
    finish=_write_card,
    own_columns=[
        "observation",
        "action",
        "reward",
        "terminated",
        "truncated",
        "is_last",
        "episode_index",
        "step",
        "level_seed",
        "policy",
    ],
)
