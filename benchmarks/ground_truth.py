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
from dsbuild.spec.games import MODES
from dsbuild.system.startup import tune_collector

WINDOW = 16
RUNS = 2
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
    yield "`--render-size`", "`--antialias`", "stored frames/s", "bytes a frame"
    for size, antialias in [(64, False), (128, False), (256, False), (256, True), (512, False)]:
        count = max(1, episodes * 64 // size)
        runs = (build(folder, count, render_size=size, antialias=antialias) for _ in range(RUNS))
        seconds, frames, stored = min(runs)
        yield (
            str(size),
            str(antialias).lower(),
            f"{frames / seconds:,.0f}",
            f"{stored / frames:,.0f}",
        )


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


def cost_of_ground_truth(folder: Path, games: Sequence[str], frames: int) -> Rows:
    yield "game", "plain frames/s", "with `mask,state`", "time", "size", "most entities"
    for game in games:
        sample = build(folder, 2, env=game, ground_truth="mask,state")  # It loads the sprites.
        episodes = max(2, round(2 * frames / sample.frames))
        runs = [
            [build(folder, episodes, env=game, ground_truth=kinds) for kinds in ("", "mask,state")]
            for _ in range(RUNS)
        ]
        plain, both = map(min, zip(*runs, strict=True))
        most = max(chunk["num_entities"].max() for chunk in dsbuild.open(folder)["train"])
        yield (
            game,
            *(f"{run.frames / run.seconds:,.0f}" for run in (plain, both)),
            f"{both.seconds / plain.seconds:.2f}x",
            f"{both.size / plain.size:.2f}x",
            str(most),
        )


def cost_of_instances(folder: Path, games: Sequence[str], frames: int) -> Rows:
    """The time of a build, as a multiple of its time with `mask,state`."""
    kinds = "mask,state", "instances", "mask,instances"
    yield "game", "frames/s with `mask,state`", *(f"`{name}`" for name in kinds[1:])
    for game in games:
        fields = {"env": game, "max_episode_length": 500}
        sample = build(folder, 2, ground_truth="instances", **fields)
        episodes = max(2, round(2 * frames / sample.frames))
        runs = [
            [build(folder, episodes, ground_truth=name, **fields) for name in kinds]
            for _ in range(RUNS)
        ]
        usual, *others = map(min, zip(*runs, strict=True))
        ratios = (f"{run.seconds / usual.seconds:.2f}x" for run in others)
        yield game, f"{usual.frames / usual.seconds:,.0f}", *ratios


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
@click.option("--quick", is_flag=True, help="Smaller samples, and only CoinRun.")
def main(quick: bool) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "data"
        build(folder, 1, render_size=128)  # The engine loads its assets.
        print_table(windows_by_replay(folder, *((20, 100) if quick else (100, 400))))
        tune_collector()  # as `dsbuild build` does, and a trainer's process does not
        print_table(large_frames(folder, 4 if quick else 16))
        print_table(memory_at_1024(folder, [170] if quick else [170, 500]))
        games = ["coinrun"] if quick else list(MODES)
        print_table(cost_of_ground_truth(folder, games, 5000))
        print_table(cost_of_instances(folder, games, 500 if quick else 4000))


if __name__ == "__main__":
    main()
