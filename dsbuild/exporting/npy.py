"""Jafar's layout: the frames of each episode in a `.npy` file, and a list of those."""

import numpy as np

from dsbuild.exporting.interface import Destination, Format, Request, each_split
from dsbuild.spec.episode import Split


def write(request: Request, split: Split, to: Destination) -> None:
    (to.folder / split).mkdir()
    entries = []
    for index, episode in request.episodes(split):
        name = f"{split}/episode_{index}.npy"
        shape = (episode.length + 1, *request.sources[0].frame_shape)
        with (to.folder / name).open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(piece["frames"].data for piece in request.pieces(episode))
        # Jafar opens the path as it stands, from whatever its working folder is.
        entries.append({"path": str(request.target / name), "length": shape[0]})
        to.advance(1)
    np.save(to.folder / split / "metadata.npy", np.array(entries))


FORMAT = Format(description="Jafar's layout", plan=each_split(write), only_frames=True)
