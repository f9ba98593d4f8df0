"""How near a total and weights in frames come, and what their pilot costs.

Each case is a real build of a million frames, on one core. Times are processor times.
"""

import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from benchmarks.tables import print_table
from dsbuild.building.builder import plan_build
from dsbuild.building.executors.local import LocalExecutor
from dsbuild.engines.backends import warm_up_for
from dsbuild.format.folder import Folder
from dsbuild.format.manifest import Manifest
from dsbuild.format.totals import read_totals
from dsbuild.spec import Spec

CASES: dict[str, dict[str, Any]] = {
    "CoinRun, `random`": {},
    "CoinRun, `runner=3` and `random`": {"policy": ["runner=3", "random"], "weight_by": "frames"},
    "CoinRun, `ppo`": {"policy": "ppo"},
    "Maze, `random`": {"env": "maze"},
    "Starpilot, `random`": {"env": "starpilot"},
}


def pilots(cases: Sequence[str], total: int) -> Iterator[Sequence[str]]:
    yield (
        "case",
        "frames over the total",
        "pilot",
        "pilot, as a share of the build",
        "frames from each policy",
    )
    for case in cases:
        yield case, *_measure(CASES[case], total)


def _measure(case: dict[str, Any], total: int) -> Sequence[str]:
    fields = case | {"total_frames_train": total, "total_frames_val": 0, "total_frames_test": 0}
    with tempfile.TemporaryDirectory() as scratch:
        folder, started = Folder.at(scratch), time.process_time()
        build = plan_build(fields, folder, LocalExecutor(jobs=1))
        pilot = time.process_time() - started
        manifest = build.start().run()
        rest = time.process_time() - started - pilot
        assert isinstance(manifest, Manifest)
        totals = read_totals(folder, folder.frozen_spec(), manifest, max_receipts=1)
        by_policy = totals.total_by("policy", "frames")
    frames = sum(by_policy.values())
    shares = " and ".join(f"{count / frames:.1%}" for count in by_policy.values())
    return f"{frames / total - 1:+.1%}", f"{pilot:.1f} s", f"{pilot / rest:.1%}", shares


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="Only the first case, and a tenth of the size.")
@click.option("--all-cases", is_flag=True, help="Five cases in place of two.")
def main(quick: bool, all_cases: bool) -> None:
    warm_up_for(Spec())()
    cases = list(CASES) if all_cases else list(CASES)[:2]
    print_table(pilots(cases[:1], 100_000) if quick else pilots(cases, 1_000_000))


if __name__ == "__main__":
    main()
