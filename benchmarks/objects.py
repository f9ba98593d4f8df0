"""The object recall of true frames that were changed in known ways, in all games."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import cv2
import numpy as np

import dsbuild
from benchmarks.tables import Rows, print_table
from dsbuild.engines.procgen.eraser import Eraser
from dsbuild.spec.environment import Frames
from dsbuild.spec.games import GAMES

_SPEC = {"total_episodes_train": 0, "total_episodes_val": 0, "total_episodes_test": 20}
_PLAY = {"policy": "random", "max_episode_length": 200, "num_workers": 1}
_CASES = 100


def without_objects(data: Path) -> dict[int, Frames]:
    """Each frame with all its objects erased, by the hash of the true one."""
    dataset, erased = dsbuild.open(data), {}
    eraser = Eraser(dataset.manifest.spec)
    for episode in dataset["test"].episodes():
        eraser.start(episode.level_seed)
        for action in episode.actions:
            frame, _, _ = eraser.step(action)
            erased[hash(frame.tobytes())] = eraser.without(eraser.objects()[0])
    return erased


def recalls(game: str, folder: Path) -> dict[str, float]:
    dsbuild.build({"env": game, **_SPEC, **_PLAY}, folder / "data", jobs=1)
    cases = dsbuild.export(
        folder / "data", folder / "cases", format="cases", count=_CASES, futures=0
    )
    erased, rng = without_objects(folder / "data"), np.random.default_rng(0)
    changes: dict[str, Callable[[Frames], object]] = {
        "the true frames": lambda frame: frame,
        "with noise of 16": lambda frame: rng.normal(frame, 16).clip(0, 255).astype(np.uint8),
        "moved by one pixel": lambda frame: np.roll(frame, 1, axis=1),
        "moved by two pixels": lambda frame: np.roll(frame, 2, axis=1),
        "blurred, sigma 1.5": lambda frame: cv2.GaussianBlur(frame, (0, 0), 1.5),
        "every object erased": lambda frame: erased.get(hash(frame.tobytes()), frame),
        "plain grey": lambda frame: np.full_like(frame, 128),
    }
    found = {}
    for name, change in changes.items():

        def reconstruct(clips: Frames, change: Callable[[Frames], object] = change) -> Frames:
            return np.array([[change(frame) for frame in clip] for clip in clips])

        figures = dsbuild.score(None, cases, reconstruct=reconstruct).as_dict()
        found[name] = figures["reconstruction/object_recall"]
    return found | {"copying": figures["copy_object_recall"]}


def table(games: dict[str, dict[str, float]]) -> Rows:
    yield "prediction", "lowest game", "CoinRun", "highest game"
    for name, in_coinrun in games["coinrun"].items():
        values = [found[name] for found in games.values()]
        yield name, *(f"{value:.2f}" for value in (min(values), in_coinrun, max(values)))


@click.command(help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        print_table(table({game: recalls(game, Path(scratch, game)) for game in GAMES}))


if __name__ == "__main__":
    main()
