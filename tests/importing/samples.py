"""Files in other programs' layouts, written without dsbuild."""

import io
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import dsbuild

DODGEBALL = Path(__file__).parents[1] / "fixtures/gen_dgrl"
"""Easy levels, played by OpenAI's package and saved as gen_dgrl's collector does."""


def episodes(folder, split="train"):
    return list(dsbuild.open(folder)[split].episodes())


def all_episodes(folder):
    return [episode for split in ("train", "val", "test") for episode in episodes(folder, split)]


def noise(count, seed=0, shape=(8, 10, 3)):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def write_gen_dgrl(folder, index, level, steps=3, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    arrays = {
        "observations": noise(steps + 1, index).transpose(0, 3, 1, 2).astype(np.float32),
        "actions": np.arange(steps)[:, None],
        "rewards": np.full((steps, 1), index, np.float32),
        "dones": np.arange(steps) == steps - 1,
    }
    path = folder / f"20230512T101500_{index}_{steps}_{level}_{index * steps:.2f}.npz"
    np.savez_compressed(path, **arrays | changes)
    return path


def write_hub(path, frames, actions, rewards, terminated, truncated):
    def png(frame):
        Image.fromarray(frame).save(data := io.BytesIO(), "PNG")
        return {"bytes": data.getvalue(), "path": None}

    path.parent.mkdir(parents=True, exist_ok=True)
    columns = {"observation": list(map(png, frames)), "action": actions.astype(np.uint8)}
    columns |= {"reward": rewards, "terminated": terminated, "truncated": truncated}
    pq.write_table(pa.table(columns), path, row_group_size=2)


def write_video(path, frames, codec="ffv1", pixels="bgr0", rotation=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 15, options=options)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], pixels
        if rotation and not hasattr(stream, "set_display_rotation"):
            pytest.skip("this PyAV can read a rotation, but not write one")
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            kind = "rgb24" if frame.ndim == 3 else "gray"
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, kind)))
        file.mux(stream.encode())
    return path
