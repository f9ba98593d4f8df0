"""Windows a second from `batches`, against a loader that decodes a record for each window."""

import contextlib
import itertools
import pickle
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import grain
import numpy as np

import dsbuild
from benchmarks.measure import CORES

WINDOW, BATCH, STRETCH = 16, 32, 32
WARM_UP = 16
Loader = Callable[[], Any]


def one_record_per_window(folder: Path, threads: int, processes: int) -> Any:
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
        .to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=BATCH if threads else 0))
    )
    return iter(windows.batch(BATCH).mp_prefetch(grain.MultiprocessingOptions(processes)))


def _cut_window(record: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    frames = np.frombuffer(record["raw_video"], np.uint8).reshape(-1, *record["frame_shape"])
    rows = slice(start := rng.integers(len(frames) - WINDOW + 1), start + WINDOW)
    return {
        "frames": frames[rows],
        "actions": record["actions"][rows],
        "episode_index": record["episode_index"],
    }


def run(loader: Loader, seconds: float) -> tuple[float, list[list[int]]]:
    """Windows a second, and the episodes of each batch.

    It times whole stretches after a warm-up, so that what was read ahead counts for little.
    """
    with contextlib.closing(loader()) as batches:
        for _ in range(WARM_UP):
            next(batches)
        episodes: list[list[int]] = []
        started = time.perf_counter()
        while time.perf_counter() - started < seconds:
            episodes += [b["episode_index"].tolist() for b in itertools.islice(batches, STRETCH)]
        return BATCH * len(episodes) / (time.perf_counter() - started), episodes


def reading_rows(folder: Path, seconds: float = 5) -> Iterator[Sequence[str]]:
    """Speed is relative to the fastest way to run the other loader."""
    windows = dsbuild.open(folder)["train"].windows(WINDOW)
    theirs: dict[str, Loader] = {
        "one record per window, 1 thread": partial(one_record_per_window, folder, 0, 0),
        f"the same, {CORES} threads": partial(one_record_per_window, folder, CORES, 0),
        f"the same, {CORES} processes": partial(one_record_per_window, folder, 0, CORES),
    }
    ours: dict[str, Loader] = {
        f"`windows_per_record={count}`{' (default)' * (count == 8)}": partial(
            windows.batches, BATCH, windows_per_record=count, threads=CORES
        )
        for count in (1, 4, 8, 16)
    }
    runs = {name: run(loader, seconds) for name, loader in (theirs | ours).items()}
    baseline = max(runs[name][0] for name in theirs)
    yield "loader", "windows/s", "speed", f"episodes in a batch of {BATCH}", f"in {STRETCH} batches"
    for name, (rate, episodes) in runs.items():
        variety = (f"{_distinct(episodes, count):.1f}" for count in (1, STRETCH))
        yield name, f"{rate:,.0f}", f"{rate / baseline:.1f}x", *variety


def _distinct(episodes: list[list[int]], batches: int) -> float:
    starts = range(0, len(episodes), batches)
    return statistics.mean(len(set().union(*episodes[at : at + batches])) for at in starts)
