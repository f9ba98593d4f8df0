"""`dsbuild.preview`: from a caller's options to a picture or an animation in a file."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsbuild.outputs.output_file import locations_of, output_file
from dsbuild.outputs.preview.animation import Animation, write_gif, write_mp4
from dsbuild.outputs.preview.drawing import Tiles, draw_sheet
from dsbuild.outputs.preview.overlays import NO_OVERLAY, Overlay, overlaid
from dsbuild.outputs.preview.scenes import (
    Scene,
    branch_scene,
    choose_scenes,
    episode_scene,
    scenes_of_each,
)
from dsbuild.outputs.showing import by_dataset, first_with_frames
from dsbuild.reading.dataset import Location
from dsbuild.reading.episodes import Branch, Episode
from dsbuild.reading.selections import Splits, selections_of, sources_in
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import SPLITS
from dsbuild.system.arguments import Number, known, whole_number
from dsbuild.system.bar import open_bar
from dsbuild.system.errors import UsageError
from dsbuild.system.files import publish, staged

_FPS, _SCENES = 15, 6
NUMBERS = {
    "count": Number(f"Episodes. Default: {_SCENES}, or 1 of each game.", 1, 100),
    "frames": Number("Evenly spaced frames of each episode. Default: 8 in a .png, else all.", 2),
    "scale": Number("Enlarge frames N times. Default: to about 200 pixels.", 1, 32),
    "fps": Number(f"An animation's speed, like 12.5. Default: {_FPS}.", 0.1, 50, is_whole=False),
}
_ANIMATIONS = {".gif": write_gif, ".mp4": write_mp4}
_SHEET_FRAMES = 8


class Preview(NamedTuple):
    """The scenes to draw."""

    scenes: Sequence[Scene]
    overlay: Overlay = NO_OVERLAY
    sources: Sequence[Source] = ()
    """Where they come from. The file may not be put among their shards."""

    def write(
        self,
        output: Location,
        frames: int | None = None,
        scale: int | None = None,
        fps: float | None = None,
    ) -> Path:
        """Write the kind of file that the suffix names, with at most `frames` of each scene."""
        _check_numbers(frames=frames, scale=scale, fps=fps)
        target = output_file(output, *locations_of(self.sources))
        if (suffix := target.suffix.lower()) not in (".png", *_ANIMATIONS):
            raise UsageError(f"{target} should end in .png (a contact sheet), .gif or .mp4")
        if (is_sheet := suffix == ".png") and fps not in (None, _FPS):
            warnings.warn("--fps is not used: a .png doesn't move", stacklevel=1)
        scenes, tiles = self.scenes, Tiles(self.scenes[0].frame_shape, scale, self.overlay)
        total = len(scenes) if is_sheet else max(len(scene.pick(frames)) for scene in scenes)
        with open_bar("drawing", total, "pictures") as bar, staged(target.parent) as path:
            if is_sheet:
                draw_sheet(scenes, tiles, frames or _SHEET_FRAMES, bar.advance).save(path, "PNG")
            else:
                animation = Animation(scenes, tiles, frames, bar.advance)
                _ANIMATIONS[suffix](animation, float(fps or _FPS), path)
            publish(path, target, overwrite=True)
        return target


def preview(
    path: Splits | Episode | Branch,
    output: Location,
    *,
    split: str | None = None,
    episode: int | Iterable[int] = (),
    outcome: str | Iterable[str] = (),
    policy: str | Iterable[str] = (),
    count: int | None = None,
    frames: int | None = None,
    scale: int | None = None,
    fps: float = _FPS,
    overlay: str | Iterable[str] = (),
    allow_import: Iterable[str] = (),
) -> Path:
    """Draw episodes as a contact sheet (.png) or an animation (.gif, .mp4), and return its path.

    `path` is an episode, a branch, or whatever `export` takes, such as a dataset or a selection.
    `episode` names them by index. Otherwise they are the first `count` of that `outcome` and
    `policy`. `frames` limits how many frames of each are shown, and `scale` enlarges them.
    `overlay` lays Procgen's `mask`, `boxes` or `ids` over them. A light copy is drawn by replay,
    for which `allow_import` is as in `open`.
    """
    chosen = choose_preview(path, split, episode, outcome, policy, count, overlay, allow_import)
    return chosen.write(output, frames, scale, fps)


def choose_preview(
    path: Splits | Episode | Branch,
    split: str | None,
    episode: int | Iterable[int],
    outcome: str | Iterable[str],
    policy: str | Iterable[str],
    count: int | None,
    overlay: str | Iterable[str],
    allow_import: Iterable[str],
) -> Preview:
    """The scenes that these arguments of `preview` ask for."""
    _check_numbers(count=count)
    known("split", split, SPLITS)
    indices = [whole_number("episode", index, 0) for index in _several(episode)]
    outcomes, policies = _several(outcome), _several(policy)
    if isinstance(path, Episode | Branch):
        if split or indices or outcomes or policies or count:
            raise UsageError(f"{path} is shown alone, so no option can choose among episodes")
        return _alone(path, overlay, allow_import)
    if count and indices:
        warnings.warn("--count is not used: --episode names the episodes", stacklevel=1)
    splits = selections_of(path)
    if split and split not in splits:
        raise UsageError(f"there is no {split} here, only {' and '.join(splits)}")
    datasets = by_dataset({name: own for name, own in splits.items() if split in (None, name)})
    firsts = {name: first_with_frames(own) for name, own in datasets.items()}
    shown, layers = overlaid(firsts, overlay, allow_import)
    sources = sources_in(splits)
    are_games = len(shown) > 1 and all(source.member.name for source in sources)
    each = count or (1 if are_games else max(1, _SCENES // len(shown)))
    scenes = scenes_of_each(
        shown, lambda one: choose_scenes(one, each, indices, outcomes, policies)
    )
    return Preview(scenes, layers, sources)


def _alone(
    shown: Episode | Branch, overlay: str | Iterable[str], allow_import: Iterable[str]
) -> Preview:
    selections, layers = overlaid({"": Mixture.of([shown._source])}, overlay, allow_import)
    [source] = selections[""].sources
    if isinstance(shown, Episode):
        return Preview([episode_scene(source, shown.index)], layers, [source])
    if source.spec.ground_truth != shown._source.spec.ground_truth:
        raise UsageError(
            "this branch lacks the ground truth for that overlay; branch from a dataset that is "
            "opened with that `ground_truth`"
        )
    return Preview([branch_scene(shown)], layers, [source])


def _check_numbers(**numbers: float | None) -> None:
    for name, value in numbers.items():
        if value is not None:
            NUMBERS[name].checked(name, value)


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
