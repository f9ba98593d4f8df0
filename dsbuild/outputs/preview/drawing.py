"""A frame with its caption, and contact sheets and animations of those."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from PIL import Image, ImageDraw, ImageFont

from dsbuild.format.columns import Arrays
from dsbuild.outputs.preview.overlays import NO_OVERLAY, Overlay
from dsbuild.outputs.preview.scenes import Caption, Scene
from dsbuild.spec.episode import Outcome
from dsbuild.system.bar import open_bar
from dsbuild.system.errors import UsageError

GAP = 8
LINE = 22
OUTCOME_COLOURS: dict[Outcome, str] = {
    "success": "#2fb380",
    "failure": "#ec6a5e",
    "timeout": "#e9a93a",
    "cut": "#8b96ad",
    "ended": "#6f9bf0",
    "unknown": "#a78bda",
}

_BACKGROUND, _TEXT, _FAINT, _REWARD = "#14171f", "#eef1f6", "#98a2b5", "#ffd84d"
_USUAL_SIDE, _LARGEST_SIDE, _NARROWEST = 192, 384, 128
_SWATCH = 10
_SHEET_FRAMES, _FEWEST_COLUMNS = 8, 4
_MAX_PIXELS = 64_000_000


class Tiles:
    """Captioned frames of one shape. By default, small ones are enlarged and huge ones reduced."""

    def __init__(
        self,
        frame_shape: tuple[int, int, int],
        scale: int | None = None,
        overlay: Overlay = NO_OVERLAY,
    ) -> None:
        height, width, _ = frame_shape
        side = max(height, width)
        zoom = scale or min(max(1, round(_USUAL_SIDE / side)), _LARGEST_SIDE / side)
        self._size = max(1, round(width * zoom)), max(1, round(height * zoom))
        self._overlay = overlay
        self.width, self.height = max(self._size[0], _NARROWEST), self._size[1] + LINE

    def draw(self, canvas: Image.Image, x: int, y: int, row: Arrays, caption: Caption) -> None:
        canvas.paste(_BACKGROUND, (x, y, x + self.width, y + self.height))
        picture = self._overlay.draw(row, self._size)
        canvas.paste(picture, (x + (self.width - picture.width) // 2, y))
        y, right = y + picture.height, x + self.width
        x = _write(canvas, x, y, right, f"step {caption.step}", _FAINT)
        if caption.reward:
            right -= _length(caption.reward)
            _write(canvas, right, y, canvas.width, caption.reward, _REWARD)
        _write(canvas, x, y, right, caption.action, _TEXT)

    def canvas(self, width: int, height: int) -> Image.Image:
        """A blank picture of at least this size. The overlay's legends lie below that."""
        if width * height > _MAX_PIXELS:
            raise UsageError(
                f"the picture would be {width:,} by {height:,} pixels; "
                f"lower --count, --frames or --scale"
            )
        y, games, entries = height, [], []
        indent = 3 * GAP + max(map(_length, self._overlay.legends), default=0)
        for game, legend in self._overlay.legends.items():
            games.append((y, game))
            x = indent
            for name, colour in legend:
                length = _SWATCH + _length(name) + 3 * GAP
                x, y = (x, y) if x + length <= width else (GAP, y + LINE)
                entries.append((x, y, name, colour))
                x += length
            y += LINE
        canvas = Image.new("RGB", (width, y), _BACKGROUND)
        for y, game in games:
            _write(canvas, GAP, y, width, game, _FAINT)
        for x, y, name, colour in entries:
            top = y + (LINE - _SWATCH) // 2
            canvas.paste(colour, (x, top, x + _SWATCH, top + _SWATCH))
            _write(canvas, x + _SWATCH + GAP // 2, y, width, name, _TEXT)
        return canvas


def _draw_title(canvas: Image.Image, x: int, y: int, right: int, scene: Scene) -> int:
    """Draw the scene's title and outcome, and return where more text can follow."""
    x = _write(canvas, x, y, right, scene.title, _TEXT)
    if scene.outcome:
        x = _write(canvas, x, y, right, scene.outcome, OUTCOME_COLOURS[scene.outcome])
    return x


def _write(canvas: Image.Image, x: int, y: int, right: int, text: str, colour: str) -> int:
    """Write one line, shortened to end before `right`, and return where more can follow."""
    text = " ".join(text[:300].split())
    while text and x + _font().getlength(text) > right:
        text = f"{text[:-4]}..." if len(text) > 4 else ""
    ImageDraw.Draw(canvas).text((x, y + LINE // 2), text, colour, _font(), anchor="lm")
    return x + _length(text) + GAP


def _length(text: str) -> int:
    return round(_font().getlength(text))


@functools.cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(13)


def draw_sheet(scenes: Sequence[Scene], tiles: Tiles, frames: int | None = None) -> Image.Image:
    """A contact sheet: a row of at most so many frames for each scene."""
    columns = min(frames or _SHEET_FRAMES, max(scene.num_frames for scene in scenes))
    across, down = tiles.width + GAP, LINE + tiles.height + GAP
    sheet = tiles.canvas(GAP + columns * across, GAP + len(scenes) * down)
    for row, scene in enumerate(scenes):
        y, right = GAP + row * down, sheet.width - GAP
        _write(sheet, _draw_title(sheet, GAP, y, right, scene), y, right, scene.details, _FAINT)
        for column, shot in enumerate(scene.play(columns)):
            tiles.draw(sheet, GAP + column * across, y + LINE, *shot)
    return sheet


def animate(scenes: Sequence[Scene], tiles: Tiles, frames: int | None) -> Iterator[Image.Image]:
    """Pictures of the scenes playing side by side. One that has ended stays on its last frame."""
    rows = math.ceil(len(scenes) / max(_FEWEST_COLUMNS, math.ceil(math.sqrt(len(scenes)))))
    columns = math.ceil(len(scenes) / rows)
    across, down = tiles.width + GAP, 2 * LINE + tiles.height + GAP
    cells = itertools.product(range(rows), range(columns))
    corners = [(GAP + column * across, GAP + row * down) for row, column in cells]
    width, height = GAP + columns * across, GAP + rows * down
    canvas = tiles.canvas(width + width % 2, height + height % 2)  # H.264 needs even sides.
    for scene, (x, y) in zip(scenes, corners, strict=False):
        _draw_title(canvas, x, y, x + tiles.width, scene)
        _write(canvas, x, y + LINE - 3, x + tiles.width, scene.details, _FAINT)
    with open_bar("drawing", max(len(scene.pick(frames)) for scene in scenes), "pictures") as bar:
        for shots in itertools.zip_longest(*(scene.play(frames) for scene in scenes)):
            for shot, (x, y) in zip(shots, corners, strict=False):
                if shot:
                    tiles.draw(canvas, x, y + 2 * LINE, *shot)
            bar.advance()
            yield canvas.copy()
