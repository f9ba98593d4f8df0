"""Perfectly shuffled windows a processor second: against a bare array and a peer.

`python -m benchmarks.reading` needs the extras `grain`, `hdf5` and `torch`. It installs the peer,
stable-worldmodel, into a folder of its own.
"""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import h5py  # type: ignore[import-untyped]
import numpy as np

import dsbuild
from benchmarks.builds import scratch_folder, stored
from benchmarks.measure import CORES, DSBUILD, ENVIRONMENT, ROOT
from benchmarks.tables import Rows, megabytes, print_table
from dsbuild.spec.recipe import read_recipe

PEER = "stable-worldmodel==0.1.1", "hdf5plugin", "loguru"
MEMORY_LIMIT = 300 << 20

Reader = Callable[..., list[float]]
"""Runs a function of reader.py, and gives its items, processor seconds and seconds."""


class Data(NamedTuple):
    """The same episodes of `random` CoinRun, in each form that is read."""

    default: Path
    small: Path
    """Stored as small-chunks.toml stores them."""
    cache: Path
    arrays: Path

    @classmethod
    def at(cls, folder: Path, episodes: int) -> "Data":
        """It builds the datasets, unless they are there."""
        data = cls(*(folder / name for name in cls._fields))
        totals = {"total_episodes_train": episodes, "total_episodes_val": 0}
        dsbuild.build(totals | {"total_episodes_test": 0, "policy": "random"}, data.default)
        if not data.small.exists():
            fields = read_recipe(ROOT / "manifests/small-chunks.toml").fields
            storing = ("chunk_size", "indexing", "chunks_per_file", "compression")
            flags = [f"--{key.replace('_', '-')}={fields[key]}" for key in storing]
            export = ["export", str(data.default), "--format=array_record", "-o", str(data.small)]
            subprocess.run([*DSBUILD, *export, *flags], check=True, capture_output=True)
        return data


def _latents(episode: dsbuild.Episode) -> Any:
    """A kilobyte for each frame."""
    return np.random.default_rng(episode.index).random((episode.length + 1, 256), np.float32)


def write_columns(data: Data) -> None:
    """The latents, and all columns as bare arrays and as the peer reads them fastest: raw HDF5."""
    dsbuild.derive(data.default, "latents", _latents)
    if data.arrays.exists():
        return
    data.arrays.mkdir()
    episodes = list(dsbuild.open(data.default, cache=data.cache)["train"].episodes())
    with h5py.File(data.arrays / "train.h5", "w") as file:
        lengths = np.array([episode.length + 1 for episode in episodes])
        file["ep_len"], file["ep_offset"] = lengths, lengths.cumsum() - lengths
        file["action"] = np.concatenate([[*episode.actions, 0] for episode in episodes])
        file["reward"] = np.concatenate([[0, *episode.rewards] for episode in episodes])
        for key, rows in {"pixels": lambda episode: episode.frames, "latents": _latents}.items():
            file[key] = column = np.concatenate(list(map(rows, episodes)))
            np.save(data.arrays / key, column)


def install_peer(folder: Path) -> Path | None:
    """Without its dependencies, which would bring a PyTorch for CUDA: ours serves."""
    install = [sys.executable, "-m", "pip", "install", "--no-deps", f"--target={folder}", *PEER]
    if folder.exists() or not subprocess.run(install, capture_output=True).returncode:
        return folder
    click.echo("stable-worldmodel is left out, because pip could not install it.", err=True)
    return None


@contextlib.contextmanager
def reader(on_start: Callable[[], object] | None = None) -> Iterator[Reader]:
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-P", str(ROOT / "benchmarks/reader.py")]
    environment = ENVIRONMENT | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, preexec_fn=on_start, **pipes) as process:

        def ask(name: str, **arguments: Any) -> Any:
            print(json.dumps([name, arguments], default=str), file=process.stdin, flush=True)
            if not (process.stdout and (answer := process.stdout.readline())):
                raise click.ClickException(f"the reader failed at {name}")
            return json.loads(answer)

        yield ask


def _rates(contenders: dict[str, Callable[[], list[float]]], turns: int) -> dict[str, float]:
    """They take turns, so that the machine's drift hits them alike. The first turn warms up."""
    times = [{name: read() for name, read in contenders.items()} for _ in range(turns + 1)][1:]
    return {name: statistics.median(t[name][0] / t[name][1] for t in times) for name in contenders}


def in_batches(data: Data, read: Reader, peer: Path | None, turns: int) -> Rows:
    plain, cached = {"path": data.default}, {"path": data.default, "cache": data.cache}
    latents = {"length": 16, "keys": ["latents", "actions"]}
    cases: dict[str, tuple[Any, Any, int, str]] = {
        "cached transitions, 256 a batch": (cached, {"length": 2}, 256, "pixels"),
        "cached windows of 16, 32 a batch": (cached, {"length": 16}, 32, "pixels"),
        "16 actions and 1 kB latents, 256 a batch": (plain, latents, 256, "latents"),
    }
    others = "`np.memmap`", "stable-worldmodel", "the same, all in memory"
    yield "windows", "`batches`", "`torch_loader`", *others
    for name, (source, windows, size, column) in cases.items():
        job, length = {"size": size, "seconds": 0.4}, windows["length"]
        array = data.arrays / f"{column}.npy"
        contenders: dict[str, Any] = {
            "`batches`": partial(read, "batches", source=source, windows=windows, **job),
            "`torch_loader`": partial(read, "torch_loader", source=source, windows=windows, **job),
            others[0]: partial(read, "memory_map", path=array, length=length, **job),
        }
        if peer:
            keys = ["action", "reward", column] if column == "pixels" else ["action", column]
            files = {"library": peer, "path": data.arrays / "train.h5", "keys": keys}
            for other, held in zip(others[1:], (keys[:-1], keys), strict=True):
                contenders[other] = partial(read, "peer", **files, held=held, length=length, **job)
        shown = {key: f"{rate:,.0f}" for key, rate in _rates(contenders, turns).items()}
        yield name, *(shown.get(key, "") for key in ("`batches`", "`torch_loader`", *others))


def filling(data: Data, read: Reader, turns: int) -> Rows:
    def fill() -> list[float]:
        shutil.rmtree(data.cache, ignore_errors=True)
        return read("fill", path=data.default, cache=data.cache)

    frames, _ = stored(data.default)
    ways: list[Callable[[], list[float]]] = [
        fill,
        partial(read, "bare_write", path=data.cache, frames=frames),
    ]
    rates = frames / np.median([[way()[1] for way in ways] for _ in range(turns)], 0)
    yield "frames a processor second", "filling the cache", "a bare write"
    yield "default chunks", *(f"{rate:,.0f}" for rate in rates)


@contextlib.contextmanager
def memory_group() -> Iterator[Path | None]:
    """A control group (version 1) below our own, whose limit also counts the page cache."""
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    group = Path(f"/sys/fs/cgroup/memory{own.get('memory', '')}/dsbuild-bench-{os.getpid()}")
    try:
        group.mkdir()
    except OSError as error:
        click.echo(f"The limit on memory is left out, for lack of a cgroup: {error}", err=True)
        yield None
        return
    try:
        (group / "memory.limit_in_bytes").write_text(str(MEMORY_LIMIT))
        yield group
    finally:
        group.rmdir()


def beyond_memory(data: Data, group: Path, seconds: float) -> Rows:
    """The limited process fills the cache itself, so that none of it is in others' memory."""
    shutil.rmtree(data.cache, ignore_errors=True)
    with reader(lambda: (group / "cgroup.procs").write_text("0")) as limited:
        limited("fill", path=data.default, cache=data.cache)
        size = megabytes(sum(file.stat().st_size for file in data.cache.rglob("*")))
        yield f"a cache of {size} in {megabytes(MEMORY_LIMIT)}", "windows/s", "a processor second"
        for length, batch in [(2, 256), (16, 32)]:
            source, windows = {"path": data.default, "cache": data.cache}, {"length": length}
            job = {"source": source, "windows": windows, "size": batch, "seconds": seconds}
            count, used, spent = limited("batches", **job)
            rates = (f"{count / time:,.0f}" for time in (spent, used))
            yield f"windows of {length}, {batch} a batch", *rates


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="Few episodes, one turn each, and no peer.")
@click.option("--keep", type=Path, help="Keep the datasets in this folder, for the next run.")
def main(quick: bool, keep: Path | None) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with scratch_folder() as scratch:
        data, turns = Data.at((keep or scratch).resolve(), 20 if quick else 150), 1 if quick else 3
        write_columns(data)
        peer = None if quick else install_peer((keep or scratch).resolve() / "peer")
        with reader() as read:
            print_table(in_batches(data, read, peer, turns))
            print_table(filling(data, read, turns))
        with memory_group() as group:
            if group:
                print_table(beyond_memory(data, group, turns / 2))


if __name__ == "__main__":
    main()
