"""`Writer` against ArrayRecord's own writer, and what `--compression` trades.

All write the same records of `random` CoinRun, and their processor times are compared.
"""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import click

import dsbuild
from benchmarks.builds import build_command, scratch_folder, stored
from benchmarks.measure import measure, memory
from benchmarks.tables import Rows, print_table
from dsbuild.format.shards import ShardReader, shard_writer
from dsbuild.system.local_storage import LocalStorage

SETTINGS = [dsbuild.Spec().compression, "zstd:6,window_log:21", "zstd:12,window_log:21"]
_TURNS = 5


def compare(scratch: Path, episodes: int) -> Rows:
    measure(build_command(folder := scratch / "data", "random", episodes, jobs=1))
    frames, shards = stored(folder)
    records: list[bytes] = []
    for shard in shards:
        with ShardReader(LocalStorage(folder), shard.path, 1 << 30) as reader:
            records += reader
    played = [(e.frames, e.actions, e.rewards) for e in dsbuild.open(folder)["train"].episodes()]

    def bare(compression: str = SETTINGS[0]) -> None:
        with shard_writer(scratch / "bare", compression) as write:
            for record in records:
                write(record)

    def ours() -> None:
        shutil.rmtree(scratch / "ours", ignore_errors=True)
        with dsbuild.Writer(scratch / "ours", num_actions=15) as writer:
            for episode in played:
                writer.add(*episode, terminated=True)

    yield "writer", "µs a frame", "speed", "bytes a frame"
    limit, seconds = _in_turns([bare, ours])
    size = sum(shard.size_bytes for shard in stored(scratch / "ours")[1])
    rows = [("`Writer`", seconds, size)]
    for setting in SETTINGS:
        started = time.process_time()
        bare(setting)
        seconds = limit if setting == SETTINGS[0] else time.process_time() - started
        rows.append((f"ArrayRecord alone, `{setting}`", seconds, (scratch / "bare").stat().st_size))
    for name, seconds, size in rows:
        yield (
            name,
            f"{seconds / frames * 1e6:.0f}",
            f"{limit / seconds:.2f}x",
            f"{size / frames:.0f}",
        )

    with dsbuild.Writer(scratch / "long", num_actions=15) as writer:
        sizes = []
        for _ in range(_TURNS):
            for episode in played:
                writer.add(*episode, terminated=True)
            sizes.append(memory(os.getpid())[1] / 1e6)
    more = (_TURNS - 1) * frames
    click.echo(f"{more:,} more frames added {sizes[-1] - sizes[0]:.0f} MB to the memory.\n")


def _in_turns(programs: Sequence[Callable[[], None]]) -> list[float]:
    """Each program's median processor time."""
    times: list[list[float]] = [[] for _ in programs]
    for _ in range(_TURNS):
        for program, own in zip(programs, times, strict=True):
            started = time.process_time()
            program()
            own.append(time.process_time() - started)
    return [sorted(own)[_TURNS // 2] for own in times]


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="A third of the episodes.")
def main(quick: bool) -> None:
    with scratch_folder() as scratch:
        print_table(compare(scratch, 40 if quick else 120))


if __name__ == "__main__":
    main()
