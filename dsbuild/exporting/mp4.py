"""An H.264 video of each episode, and beside it an `.npz` with all else."""

import numpy as np

from dsbuild.exporting.interface import Format, Request, add_notes, each_split
from dsbuild.format.npz import NpzWriter
from dsbuild.outputs.preview.writing import frame_rate
from dsbuild.spec.episode import Split
from dsbuild.system.arguments import Number
from dsbuild.system.errors import import_extra

_KEYFRAME_INTERVAL = 30  # Trainers seek to a random frame, and decode from the keyframe before it.


def _write(request: Request, split: Split) -> None:
    """Write the videos. A `crf` of 0 is lossless, and takes RGB: YUV would round the colours."""
    crf, fps = request.options.get("crf", 0), request.options.get("fps", 15)
    av = import_extra("av", extra="video", purpose="exporting to mp4")
    height, width, _ = request.sources[0].info.frame_shape
    yuv = "yuv444p" if height % 2 or width % 2 else "yuv420p"
    codec, pixels = ("libx264", yuv) if crf else ("libx264rgb", "rgb24")
    options = {"crf": str(crf), "preset": "veryfast", "g": str(_KEYFRAME_INTERVAL)}
    (folder := request.folder / split).mkdir()
    with NpzWriter(folder) as npz:
        for index, episode in request.episodes(split):
            with av.open(str(folder / f"{index:05d}.mp4"), "w") as file:
                stream = file.add_stream(codec, frame_rate(fps), options=options)
                stream.width, stream.height, stream.pix_fmt = width, height, pixels
                for piece in request.pieces(episode):
                    for frame in piece.pop("frames"):
                        file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
                    npz.append(piece)
                file.mux(stream.encode())
            npz.append(request.steps(episode) | {"level_seed": np.array([episode.level_seed])})
            if request.has_text:
                npz.append({"text": np.array(episode.text)})
            npz.save(name := f"{index:05d}.npz")
            add_notes(folder / name, request.notes(episode) | {"rows": episode.length + 1})
            request.advance(split)


FORMAT = Format(
    name="mp4",
    description="a video of each episode",
    write=each_split(_write),
    own_columns=["terminated", "truncated", "level_seed"],
    numbers={
        "crf": Number(
            "Lose detail, as x264 does at this setting. Default: 0, which is lossless.", 0, 51
        ),
        "fps": Number("Frames a second, like 12.5. Default: 15.", 0.1, 240, is_whole=False),
    },
)
