"""How often the audit is wrong about episodes that end on another level's frame.

Our episodes end on their own last frame, so any that is flagged is a false alarm. With that frame
replaced by the next episode's first, as other generators store it, any that is not is a miss.
"""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import dsbuild
from benchmarks.tables import Rows, print_table
from dsbuild.checking.other_tools.pixels import is_level_change, palette
from dsbuild.spec.environment import Frames

CASES: dict[str, tuple[int, dict[str, Any]]] = {
    "CoinRun, `runner`": (2000, {"policy": "runner"}),
    "CoinRun, `random`": (400, {"policy": "random"}),
    "CoinRun, `runner`, no backgrounds": (
        500,
        {"policy": "runner", "env_options": {"use_backgrounds": False}},
    ),
    "Maze, `random`": (200, {"env": "maze"}),
    "Starpilot, `random`": (500, {"env": "starpilot"}),
}


def ends(root: Path) -> Iterator[tuple[Frames, Frames, Frames]]:
    """Each episode's first frame, and its last two."""
    for chunk in dsbuild.open(root)["train"]:
        if chunk["is_first"][0]:
            first = chunk["frames"][0].copy()
        if chunk["is_last"][-1]:
            yield first, chunk["frames"][-2].copy(), chunk["frames"][-1].copy()


def rate(wrong: list[bool]) -> str:
    return f"{sum(wrong)} of {len(wrong):,} ({sum(wrong) / len(wrong):.1%})"


def mistakes(share: float, seed: int) -> Rows:
    yield "episodes", "false alarms", "misses"
    for name, (count, fields) in CASES.items():
        totals = {"total_episodes_val": 0, "total_episodes_test": 0}
        totals["total_episodes_train"] = round(share * count)
        with tempfile.TemporaryDirectory() as scratch:
            dsbuild.build(fields | totals | {"seed": seed, "num_workers": 2}, scratch)
            episodes = [[palette(frame) for frame in frames] for frames in ends(Path(scratch))]
        alarms = [is_level_change(before, last) for _, before, last in episodes]
        misses = [
            not is_level_change(this[1], then[0]) for this, then in itertools.pairwise(episodes)
        ]
        yield name, rate(alarms), rate(misses)


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="A tenth of the episodes.")
@click.option("--seed", default=0, show_default=True)
def main(quick: bool, seed: int) -> None:
    print_table(mistakes(0.1 if quick else 1, seed))


if __name__ == "__main__":
    main()
