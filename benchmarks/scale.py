"""`merge` and `info` on the generated receipts of up to 1,024 workers and a million episodes."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.measure import CORES, DSBUILD, measure
from benchmarks.synthetic import generate
from benchmarks.tables import megabytes, print_table

SIZES = [(256, 250_000), (512, 500_000), (1024, 1_000_000)]


def rows() -> Iterator[Sequence[str]]:
    yield "workers", "episodes", "shards", "`merge`", "`info`"
    for workers, episodes in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            generate(root := Path(scratch), episodes=episodes, workers=workers, jobs=CORES)
            shards = sum(1 for _ in root.glob("*/*.array_record"))
            runs = [measure([*DSBUILD, command, root]) for command in ("merge", "info")]
        costs = (f"{run.seconds:.1f} s, {megabytes(run.peak_rss)}" for run in runs)
        yield f"{workers:,}", f"{episodes:,}", f"{shards:,}", *costs


if __name__ == "__main__":
    print_table(rows())
