"""Playable clips: each is one picture of all its frames, small enough for the page's budget."""

import base64
import io
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image

from dsbuild.outputs.preview.overlays import NO_OVERLAY, Overlay
from dsbuild.outputs.preview.scenes import Scene, episode_scene, record_scene, visible_episodes
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import OUTCOMES, Outcome

CLIP_BYTES = 330_000
"""The most that a clip may take. Sixteen of these are 7 MB in base64."""
LARGEST_SIDE = 192

_PER_ROW = 4
_MAX_FRAMES = 400
_MAX_PIXELS = 8_000_000  # A browser holds them all, decoded.
_LONGEST_CAPTION = 24


class Clip(NamedTuple):
    title: str
    details: str
    size: tuple[int, int]
    """Width and height of a frame in the picture, which has them in rows."""
    picture: str
    captions: list[list[str]]
    note: str


def choose_clips(
    sources: Sequence[Source], overlay: Overlay = NO_OVERLAY
) -> dict[Outcome | None, list[Clip]]:
    """A few for each outcome that occurs. Another tool's records have none."""
    if not (built := [source for source in sources if isinstance(source, BuiltSource)]):
        source = max(sources, key=len)
        numbers = sorted({len(source) * n // (2 * _PER_ROW) for n in range(2 * _PER_ROW)})
        return {None: [make_clip(record_scene(source, n)) for n in numbers]} if len(source) else {}
    examples = {outcome: _examples(built, outcome) for outcome in OUTCOMES}
    return {
        outcome: [make_clip(episode_scene(*example), overlay) for example in chosen]
        for outcome, chosen in examples.items()
        if chosen
    }


def _examples(sources: Sequence[BuiltSource], outcome: Outcome) -> list[tuple[BuiltSource, int]]:
    """The first episodes that ended so, with the policies taking turns."""
    by_policy = [
        [(s, int(i)) for s in sources for i in visible_episodes(s, [outcome], [label])[:_PER_ROW]]
        for label in sources[0].spec.policies
    ]
    turns = itertools.chain.from_iterable(itertools.zip_longest(*by_policy))
    return [example for example in turns if example][:_PER_ROW]


def make_clip(scene: Scene, overlay: Overlay = NO_OVERLAY) -> Clip:
    """A clip with exact pixels if they fit; else with lossy ones, and then with fewer frames."""
    height, width, _ = scene.frame_shape
    zoom = LARGEST_SIDE / max(height, width)
    zoom = min(zoom, max(1, int(zoom)) if "boxes" in overlay.kinds else 1)  # They need the room.
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    count, lossless = min(scene.num_frames, _MAX_FRAMES, _MAX_PIXELS // math.prod(size)), True
    while True:
        shots = [(overlay.draw(row, size), caption) for row, caption in scene.play(count)]
        strip = strip_of([picture for picture, _ in shots])
        if lossless and len(data := webp(strip, lossless=True)) > CLIP_BYTES:
            lossless = False
        if not lossless:
            data = webp(strip, lossless=False)
        if len(data) <= CLIP_BYTES:
            break
        count = max(2, int(0.9 * count * CLIP_BYTES / len(data)))
    notes = {
        f"{count:,} of {scene.num_frames:,} frames": count < scene.num_frames,
        "reduced": zoom < 1,
        "lossy": not lossless,
    }
    return Clip(
        title=scene.title,
        details=scene.details,
        size=size,
        picture=base64.b64encode(data).decode(),
        captions=[[_clipped(text) for text in caption] for _, caption in shots],
        note=", ".join(note for note, applies in notes.items() if applies),
    )


def strip_of(pictures: Sequence[Image.Image]) -> Image.Image:
    (width, height), columns = pictures[0].size, math.ceil(math.sqrt(len(pictures)))
    strip = Image.new("RGB", (columns * width, math.ceil(len(pictures) / columns) * height))
    for number, picture in enumerate(pictures):
        strip.paste(picture, (number % columns * width, number // columns * height))
    return strip


def webp(picture: Image.Image, *, lossless: bool) -> bytes:
    file = io.BytesIO()
    picture.save(file, "WEBP", lossless=lossless, quality=30 if lossless else 85, method=1)
    return file.getvalue()


def _clipped(text: str) -> str:
    """The text, cut by bytes, which bounds its size in the page even if all must be escaped."""
    return text.encode(errors="replace")[:_LONGEST_CAPTION].decode(errors="ignore")
