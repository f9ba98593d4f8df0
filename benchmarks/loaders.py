"""Windows a second by the clock, with each way to read ahead, and how well each shuffles.

`python -m benchmarks.loaders` needs the extras `grain` and `torch`.
"""

import contextlib
import itertools
import os
import pickle
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import grain
import numpy as np

import dsbuild
from benchmarks.builds import scratch_folder
from benchmarks.measure import CORES, processor_seconds
from benchmarks.reading import Data
from benchmarks.tables import Rows, print_table

WINDOW, BATCH, STRETCH = 16, 32, 32
EPISODES = 700
"""They decode to 5 GB, which is far more than a pool holds."""
CLIP = 160
"""Variety is counted in clips of this many frames, whatever the records hold."""

Loader = Callable[[], Iterator[Any]]


def one_record_per_window(folder: Path) -> Any:
    """Jasmine's method, but unpickling each record once where it does so twice."""
    paths = sorted(map(str, folder.glob("train/*.array_record")))
    windows = (
        grain.MapDataset.source(grain.sources.ArrayRecordDataSource(paths))
        .seed(0)
        .shuffle()
        .repeat()
        .map(pickle.loads)
        .filter(lambda record: record["sequence_length"] >= WINDOW)
        .random_map(_cut_window)
        .to_iter_dataset(grain.ReadOptions(CORES, prefetch_buffer_size=BATCH))
    )
    return iter(windows.batch(BATCH))


def _cut_window(record: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    frames = np.frombuffer(record["raw_video"], np.uint8).reshape(-1, *record["frame_shape"])
    rows = slice(start := rng.integers(len(frames) - WINDOW + 1), start + WINDOW)
    return {
        "frames": frames[rows],
        "actions": record["actions"][rows],
        "episode_index": record["episode_index"],
        "start_step": record["start_step"] + start,
    }


def _torch(windows: Any, **options: Any) -> Iterator[Any]:
    loader = windows.torch_loader(BATCH, **options)
    while True:
        yield from loader


def _from_memory(windows: Any) -> Any:
    """A first pass reads the cache back in, since a machine may drop pages that have lain idle."""
    for _ in windows.batches(BATCH, shuffle=False):
        pass
    return windows.batches(BATCH)


def loaders(data: Data) -> dict[str, Loader]:
    """The first is what the others are compared with."""
    default, small, cached = (
        dsbuild.open(folder, cache=cache)["train"].windows(WINDOW)
        for folder, cache in [(data.default, None), (data.small, None), (data.default, data.cache)]
    )
    transitions = dsbuild.open(data.default)["train"].windows(2)
    perfect: Any = {"windows_per_record": 1}
    return {
        "a record for each window": partial(one_record_per_window, data.default),
        "default chunks, perfect shuffle": partial(default.batches, BATCH, **perfect),
        "default chunks": partial(default.batches, BATCH),
        "the same, `torch_loader`": partial(_torch, default),
        f"the same, `num_workers={CORES}`": partial(_torch, default, num_workers=CORES),
        f"the same, `batches` with `processes={CORES}`": partial(
            default.batches, BATCH, processes=CORES
        ),
        "default chunks, transitions, 256 a batch": partial(transitions.batches, 256),
        "small-chunks.toml, perfect shuffle": partial(small.batches, BATCH, **perfect),
        f"the same, `processes={CORES}`": partial(small.batches, BATCH, processes=CORES, **perfect),
        "cached": partial(_from_memory, cached),
    }


class Run(NamedTuple):
    rate: float
    processor_rate: float
    clips: float
    """Distinct ones in a stretch of batches."""


def run(loader: Loader, seconds: float) -> Run:
    """It times whole stretches after a warm-up, so that what was read ahead counts for little."""
    batches: Any = loader()
    with contextlib.closing(batches):
        # It lasts until a pool is full, since memory is slow when it is first used.
        warm_at = time.perf_counter() + 3 * seconds
        while time.perf_counter() < warm_at:
            next(batches)
        clips, count = list[int](), 0
        started, used = time.perf_counter(), processor_seconds()
        while time.perf_counter() - started < seconds:
            places = set[tuple[int, int]]()
            for batch in itertools.islice(batches, STRETCH):
                np.asarray(batch["frames"]).ravel()[::4096].sum()  # A trainer touches every page.
                episodes, steps = batch["episode_index"], batch["start_step"] // CLIP
                places.update(zip(episodes.tolist(), steps.tolist(), strict=True))
                count += len(episodes)
            clips.append(len(places))
        spent = time.perf_counter() - started, processor_seconds() - used
    return Run(count / spent[0], count / spent[1], statistics.mean(clips))


def by_the_clock(data: Data, seconds: float) -> Rows:
    runs = {name: run(loader, seconds) for name, loader in loaders(data).items()}
    baseline = next(iter(runs.values())).rate
    variety = f"stretches in {STRETCH} batches"
    yield "loader", "windows/s", "speed", "windows a processor second", variety
    for name, (rate, processor_rate, clips) in runs.items():
        speed = f"{rate / baseline:.1f}x"
        yield name, f"{rate:,.0f}", speed, f"{processor_rate:,.0f}", f"{clips:.0f}"


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="Few episodes, and short timings.")
@click.option("--keep", type=Path, help="Keep the datasets in this folder, for the next run.")
def main(quick: bool, keep: Path | None) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with scratch_folder() as scratch:
        data = Data.at((keep or scratch).resolve(), 20 if quick else EPISODES)
        print_table(by_the_clock(data, 0.3 if quick else 4))


if __name__ == "__main__":
    main()
