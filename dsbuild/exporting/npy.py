"""Jafar's layout: the frames of each episode in a `.npy` file, and a list of those."""

import numpy as np

from dsbuild.exporting.interface import Destination, Format, each_split
from dsbuild.exporting.splits import ExportedSplit


def write(split: ExportedSplit, to: Destination) -> None:
    (to.folder / split.name).mkdir()
    listing = []
    for index, episode in split:
        name = f"{split.name}/episode_{index}.npy"
        shape = (episode.length + 1, *split.source.frame_shape)
        with (to.folder / name).open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(piece["frames"].data for piece in split.pieces(episode))
        # Jafar opens the path as it stands, from whatever its working folder is.
        listing.append({"path": str(to.final / name), "length": shape[0]})
        to.advance(1)
    np.save(to.folder / split.name / "metadata.npy", np.array(listing))


FORMAT = Format(description="Jafar's layout", plan=each_split(write), only_frames=True)
