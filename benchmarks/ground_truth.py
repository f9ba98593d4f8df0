"""Large frames, masks, states and instances, and reading by replay.

Speeds are for one core, by processor time, once the engine has loaded its assets. Each is the
better of two runs.
"""

import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import dsbuild
from benchmarks.builds import train_split
from benchmarks.measure import DSBUILD, measure
from benchmarks.tables import Rows, megabytes, print_table
from dsbuild.system.startup import tune_collector

WINDOW = 16
RUNS = 2
DRAWINGS: dict[str, dict[str, Any]] = {
    "64 pixels": {},
    "with `mask,state`": {"ground_truth": "mask,state"},
    "with `mask,instances`": {"ground_truth": "mask,instances"},
    "128 pixels": {"render_size": 128},
    "256 pixels": {"render_size": 256},
    "256 pixels, antialiased": {"render_size": 256, "antialias": True},
    "512 pixels": {"render_size": 512},
}
TRAIN_ONLY = {"total_episodes_val": 0, "total_episodes_test": 0, "num_workers": 1}


class Build(NamedTuple):
    seconds: float
    frames: int
    size: int


def build(folder: Path, episodes: int, **fields: Any) -> Build:
    shutil.rmtree(folder, ignore_errors=True)
    started = time.process_time()
    manifest = dsbuild.build(
        TRAIN_ONLY | fields | {"total_episodes_train": episodes}, folder, jobs=1
    )
    seconds = time.process_time() - started
    assert isinstance(manifest, dsbuild.Manifest)
    train = manifest.splits["train"]
    return Build(seconds, train.num_frames, sum(file.size_bytes for file in train.files))


def large_frames(folder: Path, episodes: int) -> Rows:
    yield "frames", "frames a processor second", "bytes a frame"
    for name, fields in DRAWINGS.items():
        count = max(1, episodes * 64 // fields.get("render_size", 64))
        seconds, frames, stored = min(build(folder, count, **fields) for _ in range(RUNS))
        yield name, f"{frames / seconds:,.0f}", f"{stored / frames:,.0f}"


def memory_at_1024(folder: Path, lengths: Sequence[int]) -> Rows:
    """The whole command's memory. In Maze, an episode that does nothing lasts until it is cut."""
    yield "frames in the episode", "`--chunk-size`", "size of its frames", "peak memory"
    for length in lengths:
        for chunk_size in (16, 160):
            shutil.rmtree(folder, ignore_errors=True)
            fields = TRAIN_ONLY | {"total_episodes_train": 1, "render_size": 1024}
            fields |= {"chunk_size": chunk_size, "max_episode_length": length - 1}
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
            run = measure([*DSBUILD, "build", "-o", folder, "--env=maze", "--jobs=1", *flags])
            frames = train_split(folder).num_frames
            yield (
                str(frames),
                str(chunk_size),
                megabytes(frames * 3 * 1024**2),
                megabytes(run.peak_rss),
            )


def windows_by_replay(folder: Path, episodes: int, count: int) -> Rows:
    drawings: dict[str, dict[str, Any]] = {
        "64 pixels": {},
        "with `mask,state`": {"ground_truth": "mask,state"},
        "256 pixels": {"render_size": 256},
    }
    yield "policy", "folder, for a million frames", *(f"windows/s, {name}" for name in drawings)
    for policy in ("random", "expert"):
        frames = build(folder, episodes, policy=policy).frames
        shutil.rmtree(folder / "train")
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        rates = [_windows_per_second(folder, count, drawing) for drawing in drawings.values()]
        yield f"`{policy}`", f"{size / frames:.1f} MB", *(f"{rate:,.0f}" for rate in rates)


def _windows_per_second(folder: Path, count: int, drawing: dict[str, Any]) -> float:
    windows = dsbuild.open(folder, replay=True, **drawing)["train"].windows(WINDOW)
    positions = np.random.default_rng(0).integers(len(windows), size=count).tolist()

    def seconds() -> float:
        started = time.process_time()
        for position in positions:
            windows[position]
        return time.process_time() - started

    return count / min(seconds() for _ in range(RUNS))


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="Smaller samples.")
def main(quick: bool) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "data"
        build(folder, 1, render_size=128)  # The engine loads its assets.
        print_table(windows_by_replay(folder, *((20, 100) if quick else (100, 400))))
        tune_collector()  # as `dsbuild build` does, and a trainer's process does not
        print_table(large_frames(folder, 4 if quick else 16))
        print_table(memory_at_1024(folder, [170] if quick else [170, 500]))


if __name__ == "__main__":
    main()
