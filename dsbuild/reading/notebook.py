"""What a notebook shows of a dataset, a split or an episode: one line, and a few frames."""

import base64
import html
import io
from collections.abc import Iterable, Iterator, Sequence

from dsbuild.reading.sources.rows import Rows
from dsbuild.reading.sources.sequence import spread
from dsbuild.spec.environment import Frames
from dsbuild.system.errors import DsbuildError

_FRAMES = 8
_SHOWN_WIDTH, _LARGEST_SIDE = 96, 192
_ROW = "display:flex;flex-wrap:wrap;gap:4px"


def as_html(text: str, frames: Iterable[Frames]) -> str:
    """The text above the frames. If those can't be read, the reason stands in their place."""
    try:
        pictures = "".join(map(_picture, frames))
    except (DsbuildError, OSError) as error:
        text, pictures = f"{text}\n{error}", ""
    return f'<pre>{html.escape(text)}</pre><div style="{_ROW}">{pictures}</div>'


def steps_to_show(length: int) -> list[int]:
    """The steps whose frames stand for an episode of `length` actions."""
    return spread(length + 1, _FRAMES)


def middle_frames(chunks: Sequence[Rows]) -> Iterator[Frames]:
    """The middle frames of a few of these chunks. Only those are read."""
    for number in spread(len(chunks), _FRAMES):
        rows = chunks[number]
        yield rows["frames"][rows["valid"].sum() // 2]


def _picture(frame: Frames) -> str:
    from PIL import Image

    picture, png = Image.fromarray(frame), io.BytesIO()
    picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    picture.save(png, "PNG")
    rendering = "pixelated" if picture.width <= _SHOWN_WIDTH else "auto"
    style = f"width:{_SHOWN_WIDTH}px;margin:0;image-rendering:{rendering}"
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="a frame" style="{style}" src="data:image/png;base64,{data}">'
