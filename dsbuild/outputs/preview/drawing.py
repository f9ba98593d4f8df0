"""A frame with its caption, a scene's heading, and a contact sheet of those."""

import functools
from collections.abc import Callable, Sequence

from PIL import Image, ImageDraw, ImageFont

from dsbuild.format.columns import Arrays
from dsbuild.outputs.preview.overlays import Overlay
from dsbuild.outputs.preview.scenes import Caption, Scene
from dsbuild.spec.episode import Outcome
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
_MAX_PIXELS = 64_000_000


class Tiles:
    """Captioned frames of one shape. By default, small ones are enlarged and huge ones reduced."""

    def __init__(
        self, frame_shape: tuple[int, int, int], scale: int | None, overlay: Overlay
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


def draw_title(canvas: Image.Image, x: int, y: int, right: int, scene: Scene) -> int:
    """Draw the scene's title and outcome, and return where more text can follow."""
    x = _write(canvas, x, y, right, scene.title, _TEXT)
    if scene.outcome:
        x = _write(canvas, x, y, right, scene.outcome, OUTCOME_COLOURS[scene.outcome])
    return x


def draw_details(canvas: Image.Image, x: int, y: int, right: int, scene: Scene) -> None:
    _write(canvas, x, y, right, scene.details, _FAINT)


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


def draw_sheet(
    scenes: Sequence[Scene], tiles: Tiles, frames: int, advance: Callable[[int], None]
) -> Image.Image:
    """A contact sheet: a row of frames for each scene."""
    columns = min(frames, max(scene.num_frames for scene in scenes))
    across, down = tiles.width + GAP, LINE + tiles.height + GAP
    sheet = tiles.canvas(GAP + columns * across, GAP + len(scenes) * down)
    for row, scene in enumerate(scenes):
        y, right = GAP + row * down, sheet.width - GAP
        draw_details(sheet, draw_title(sheet, GAP, y, right, scene), y, right, scene)
        for column, shot in enumerate(scene.play(frames)):
            tiles.draw(sheet, GAP + column * across, y + LINE, *shot)
        advance(1)
    return sheet
