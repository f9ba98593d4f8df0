"""How fast the expert and the explorer store frames in each game, in hard mode.

Each figure is a real build of whole episodes on one core, by processor time, once the engine has
loaded its pictures. `benchmarks.returns` measures how well they play.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence

import click

import dsbuild
from benchmarks.tables import print_table
from dsbuild.spec.games import MODES

POLICIES = ("expert", "explorer")


def frames_per_second(game: str, policy: str, episodes: int) -> float:
    totals = {"total_episodes_train": episodes, "total_episodes_val": 0, "total_episodes_test": 0}
    with tempfile.TemporaryDirectory() as scratch:
        started = time.process_time()
        dsbuild.build(totals | {"env": game, "policy": policy, "num_workers": 1}, scratch, jobs=1)
        seconds = time.process_time() - started
        return sum(e.length + 1 for e in dsbuild.open(scratch)["train"].episodes()) / seconds


def rows(games: Sequence[str], episodes: int) -> Iterator[Sequence[str]]:
    for game in games:
        frames_per_second(game, "random", 1)  # This loads the game's pictures.
    yield "frames a processor second", "slowest game", "median game", "fastest game"
    for policy in POLICIES:
        speeds = [frames_per_second(game, policy, episodes) for game in games]
        summary = min(speeds), statistics.median(speeds), max(speeds)
        yield f"`{policy}`", *(f"{round(speed, -2):,.0f}" for speed in summary)


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="Two episodes each of four games.")
def main(quick: bool) -> None:
    print_table(rows(list(MODES)[1::4], 2) if quick else rows(list(MODES), 5))


if __name__ == "__main__":
    main()
