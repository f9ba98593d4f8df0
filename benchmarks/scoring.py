"""What scoring costs apart from the model, and that its memory does not grow with the cases."""

import sys
import tempfile
from pathlib import Path

import click

import dsbuild
from benchmarks.measure import measure
from benchmarks.tables import Rows, megabytes, print_table

# So few that every count meets them all: the engine keeps each level's background in memory.
_SPEC = {"policy": "ppo", "total_episodes_train": 0, "total_episodes_val": 0}
_EPISODES = 30
_SCORE = """
import time, numpy as np
from dsbuild import score
def predict(frames, actions):
    global seconds
    seconds += time.process_time()
    future = frames[:, -1:].repeat(16, axis=1) / np.float32(255)
    seconds -= time.process_time()
    return dict(frames=future, rewards=np.zeros((len(frames), 16)))
seconds = -time.process_time()
score(predict, {folder!r}, count={count}, futures={futures})
print(seconds + time.process_time())
"""


def scoring(data: Path, cases: Path, count: int) -> Rows:
    """The call without the model, which returns floats and is asked for the rewards too."""
    yield "from", "cases", "futures", "processor time", "memory (RSS)"
    runs = (cases, count, 0), (cases, count, 4), (data, count, 4), (data, 4 * count, 4)
    for folder, number, futures in runs:
        program = _SCORE.format(folder=str(folder), count=number, futures=futures)
        run = measure([sys.executable, "-c", program])
        seconds = f"{float(run.outputs[0]):.1f} s"
        yield folder.name, f"{number:,}", str(futures), seconds, megabytes(run.peak_rss)


@click.command(help=__doc__)
@click.option("--quick", is_flag=True)
def main(quick: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        data, cases, count = Path(scratch, "dataset"), Path(scratch, "export"), 4 if quick else 200
        dsbuild.build(_SPEC | {"total_episodes_test": _EPISODES}, data, jobs=1)
        dsbuild.export(data, cases, format="cases", count=count)
        print_table(scoring(data, cases, count))


if __name__ == "__main__":
    main()
