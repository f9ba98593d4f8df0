"""The export formats by name, and which of them take which option."""

from dsbuild.exporting import (
    array_record,
    cases,
    gen_dgrl,
    hdf5,
    lapo,
    minari,
    mp4,
    npy,
    parquet,
    tfrecord,
)
from dsbuild.exporting.interface import Format

FORMATS: dict[str, Format] = {
    "npy": npy.FORMAT,
    "tfrecord": tfrecord.FORMAT,
    "minari": minari.FORMAT,
    "parquet": parquet.FORMAT,
    "hdf5": hdf5.FORMAT,
    "gen_dgrl": gen_dgrl.FORMAT,
    "lapo": lapo.FORMAT,
    "mp4": mp4.FORMAT,
    "array_record": array_record.FORMAT,
    "branches": cases.BRANCHES,
    "cases": cases.CASES,
}


def takers() -> dict[str, list[str]]:
    """The names of the formats that take it, for each option that some format declares."""
    found: dict[str, list[str]] = {}
    for name, declared in FORMATS.items():
        for option in declared.options:
            found.setdefault(option, []).append(name)
    return found
