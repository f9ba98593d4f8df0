"""Run the benchmarks, or some SECTIONS of them, and print the figures of docs/performance.md."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import click

from benchmarks.measure import CORES, ENVIRONMENT, ROOT


class Section(NamedTuple):
    title: str
    alone: bool = False
    """It measures by the clock. Those that measure processor time need only a core each."""
    wrapper: tuple[str, ...] = ()


# By their modules' names. Long ones come first, so that the cores finish together.
SECTIONS = {
    "pilot": Section("Totals in frames"),
    "experts": Section("Experts"),
    "peers": Section("Against the limit and a plain script"),
    "ground_truth": Section("Large frames, ground truth and replay"),
    "scoring": Section("Scoring"),
    "engines": Section("Engines"),
    "evaluation": Section("Evaluating a policy"),
    "exporting": Section("The memory of exports"),
    "writing": Section("Writer and compression"),
    "building": Section("Building", alone=True),
    "reading": Section("Reading", alone=True),
    "loaders": Section("Loaders on two cores", alone=True),
    "remote": Section("Reading from a bucket", alone=True, wrapper=("tests/remote/isolated",)),
    "scale": Section("Large datasets: merge, info and the first batch", alone=True),
    "validation": Section("Large datasets: validate", alone=True),
}
_EXPECTED_WARNINGS = ("max_episode_length cut", "the dataset of")
"""How they begin. The benchmarks build short episodes of random play on purpose."""


def run(name: str, quick: bool) -> bool:
    """Print a section once it has ended, and return whether it succeeded."""
    section, started = SECTIONS[name], time.monotonic()
    python = [sys.executable, *(f"-Wignore:{warning}" for warning in _EXPECTED_WARNINGS)]
    command = [*section.wrapper, *python, "-m", f"benchmarks.{name}", *["--quick"] * quick]
    done = subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
    click.echo(f"## {section.title}\n\n{done.stdout}", nl=False)
    verb = "failed after" if done.returncode else "took"
    click.echo(f"{name} {verb} {time.monotonic() - started:.0f} s\n", err=True)
    return not done.returncode


@click.command(help=__doc__, epilog=f"Sections: {', '.join(SECTIONS)}.")
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)), metavar="[SECTIONS]...")
@click.option("--quick", is_flag=True, help="Small samples: a few minutes in place of 20.")
def main(sections: tuple[str, ...], quick: bool) -> None:
    chosen = [name for name in SECTIONS if name in sections or not sections]
    sharing = [name for name in chosen if not SECTIONS[name].alone]
    cores = sorted(os.sched_getaffinity(0))[:CORES]
    os.sched_setaffinity(0, cores)

    def take_a_core() -> None:
        os.sched_setaffinity(0, [cores.pop()])  # for this thread, and the processes that it starts

    with ThreadPoolExecutor(len(cores), initializer=take_a_core) as pool:
        passed = dict(zip(sharing, pool.map(partial(run, quick=quick), sharing), strict=True))
    passed |= {name: run(name, quick) for name in chosen if name not in passed}
    if failed := [name for name in chosen if not passed[name]]:
        raise click.ClickException(f"these sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
