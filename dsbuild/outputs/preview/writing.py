"""`dsbuild.preview`: from a caller's options to a picture or an animation in a file."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dsbuild.format.folder import Folder
from dsbuild.outputs.output_file import output_file
from dsbuild.outputs.preview.animation import Animation, write_gif, write_mp4
from dsbuild.outputs.preview.drawing import Tiles, draw_sheet
from dsbuild.outputs.preview.overlays import NO_OVERLAY, Overlay, overlaid
from dsbuild.outputs.preview.scenes import Scene, branch_scene, choose_scenes, scenes_by_game
from dsbuild.reading.dataset import Location, open_to_show
from dsbuild.reading.episodes import Branch, Episode
from dsbuild.reading.selections import Part, Splits, location_of, parts_of
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import SPLITS
from dsbuild.system.arguments import known, whole_number
from dsbuild.system.errors import UsageError
from dsbuild.system.files import publish, staged
from dsbuild.system.options import Number
from dsbuild.system.task_pool import open_bar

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
    """A written preview, and the titles of its scenes."""

    path: Path
    titles: list[str]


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
) -> Path:
    """Draw episodes as a contact sheet (.png) or an animation (.gif, .mp4), and return its path.

    `path` is an episode, a branch, or whatever `export` takes, such as a dataset or a selection.
    `episode` names them by index. Otherwise they are the first `count` of that `outcome` and
    `policy`. `frames` limits how many frames of each are shown, and `scale` enlarges them.
    `overlay` lays Procgen's `mask`, `boxes` or `ids` over them.
    """
    return draw_preview(
        path,
        output,
        split=split,
        episode=episode,
        outcome=outcome,
        policy=policy,
        count=count,
        frames=frames,
        scale=scale,
        fps=fps,
        overlay=overlay,
    ).path


def draw_preview(
    path: Splits | Episode | Branch,
    output: Location,
    *,
    split: str | None,
    episode: int | Iterable[int],
    outcome: str | Iterable[str],
    policy: str | Iterable[str],
    count: int | None,
    frames: int | None,
    scale: int | None,
    fps: float | None,
    overlay: str | Iterable[str],
) -> Preview:
    """Do what `preview` does, and also say which scenes were chosen."""
    for name, value in {"count": count, "frames": frames, "scale": scale, "fps": fps}.items():
        if value is not None:
            NUMBERS[name].checked(name, value)
    known("split", split, SPLITS)
    indices = [whole_number("episode", index, 0) for index in _several(episode)]
    outcomes, policies = _several(outcome), _several(policy)
    if isinstance(path, Episode | Branch):
        if split or indices or outcomes or policies or count:
            raise UsageError(f"{path} is shown alone, so no option can choose among episodes")
        sources, layers = overlaid([path._source], overlay)
        scenes = [_scene_of(path, sources[0])]
    else:
        if isinstance(path, str | os.PathLike):
            path = open_to_show(path, [split or "train"])
        parts = _parts_to_show(path, split)
        sources, layers = overlaid([part.source for part in parts.values()], overlay)
        is_collection = all(source.member.name for source in sources)
        each = count or (1 if is_collection and len(parts) > 1 else max(1, _SCENES // len(parts)))
        among = {name: part.indices for name, part in parts.items()}
        named = dict(zip(parts, sources, strict=True))
        scenes = scenes_by_game(named, each, indices, outcomes, policies, among)
    target = output_file(output, *map(location_of, sources))
    if count and indices:
        warnings.warn("--count is not used: --episode names the episodes", stacklevel=1)
    if fps not in (None, _FPS) and _suffix(target) == ".png":
        warnings.warn("--fps is not used: a .png doesn't move", stacklevel=1)
    write_preview(
        scenes, target, frames=frames, scale=scale, fps=float(fps or _FPS), overlay=layers
    )
    return Preview(target, [scene.title for scene in scenes])


def _parts_to_show(path: Splits, split: str | None) -> dict[str, Part]:
    """Of each dataset, that split or its first with frames, by the name that its scenes get."""
    splits = parts_of(path)
    if split and split not in splits:
        raise UsageError(f"there is no {split} here, only {' and '.join(splits)}")
    shown: dict[Folder, Part] = {}
    for part in (part for name in splits if split in (None, name) for part in splits[name]):
        before = shown.get(part.source.folder)
        if before is None or (_has_frames(part) and not _has_frames(before)):
            shown[part.source.folder] = part
    if not shown:
        raise UsageError("there is no split to show")
    # A selection may leave out whole datasets.
    parts = [p for p in shown.values() if len(p.indices) or not len(p.source)] or [*shown.values()]
    if len(shown) == 1:
        return {parts[0].source.member.name: parts[0]}
    names = [location.name for location in (p.source.folder.storage.local_path() for p in parts)]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names)]
    return dict(zip(names, parts, strict=True))


def _has_frames(part: Part) -> bool:
    return bool(len(part.source) and len(part.indices))


def _scene_of(shown: Episode | Branch, source: Source) -> Scene:
    """`source` has the ground truth for the overlay."""
    if isinstance(shown, Episode):
        return choose_scenes(source, 1, [shown.index])[0]
    if source is not shown._source:
        raise UsageError(
            "this branch lacks the ground truth for that overlay; branch from a dataset that is "
            "opened with `replay=True` and that `ground_truth`"
        )
    return branch_scene(shown)


def write_preview(
    scenes: Sequence[Scene],
    target: Path,
    *,
    frames: int | None = None,
    scale: int | None = None,
    fps: float = _FPS,
    overlay: Overlay = NO_OVERLAY,
) -> None:
    """Write the kind of file that the suffix names, with at most `frames` of each scene."""
    tiles = Tiles(scenes[0].frame_shape, scale, overlay)
    is_sheet = (suffix := _suffix(target)) == ".png"
    total = len(scenes) if is_sheet else max(len(scene.pick(frames)) for scene in scenes)
    with open_bar("drawing", total, "pictures") as bar, staged(target.parent) as path:
        if is_sheet:
            draw_sheet(scenes, tiles, frames or _SHEET_FRAMES, bar.advance).save(path, "PNG")
        else:
            _ANIMATIONS[suffix](Animation(scenes, tiles, frames, bar.advance), fps, path)
        publish(path, target, overwrite=True)


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _suffix(target: Path) -> str:
    if (suffix := target.suffix.lower()) not in (".png", *_ANIMATIONS):
        raise UsageError(f"{target} should end in .png (a contact sheet), .gif or .mp4")
    return suffix
