"""What a user is told when episodes, or whole datasets, give no window."""

import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.windows.sampling import Sampling
from dsbuild.reading.windows.starts import unknown_rows

_SHORT_FRACTION = 0.1
"""If more of a dataset's episodes than this are shorter than a window, the user is told."""


def warn_of_short_episodes(
    mixture: Mixture, chosen: Mapping[int, NDArray[np.bool_]], sampling: Sampling
) -> None:
    """`chosen` says of each dataset's episodes whether their windows are wanted."""
    losses = []
    for dataset, is_chosen in chosen.items():
        if (source := mixture.sources[dataset]).info.has("endings") and not sampling.pad:
            lengths = source.episode_extents().lengths[is_chosen]
            if (short := int((lengths < sampling.span).sum())) > _SHORT_FRACTION * len(lengths):
                count = f"{short:,} of {len(lengths):,} ({short / len(lengths):.0%})"
                losses.append(f"{count} in {mixture.names[dataset]}")
    if losses:
        warnings.warn(
            f"episodes with fewer than {sampling.span} frames give no window: {', '.join(losses)}. "
            'To use them, pass pad="start" or pad="end".',
            stacklevel=1,
        )


def explain_no_windows(
    mixture: Mixture, dataset: int, sampling: Sampling, chosen: NDArray[np.bool_]
) -> str:
    if not len(source := mixture.sources[dataset]):
        return f"{source} is empty, so it has no windows"
    if not mixture.chosen(dataset).any():
        return f"no episode in {source} is selected"
    if not chosen.any():
        return f"no episode in {source} has that outcome and policy"
    lengths = source.episode_extents().lengths[chosen] - sum(unknown_rows(source, sampling))
    is_chunked = not sampling.across_records and lengths.max() > source.spec.chunk_size
    kind, longest = ("record", source.spec.chunk_size) if is_chunked else ("episode", lengths.max())
    window = f"a window of {sampling.length} rows"
    if sampling.frame_skip > 1:
        window += f", which spans {sampling.span}"
    if longest >= sampling.span:
        return f"with stride {sampling.stride}, no {kind} in {source} can supply {window}"
    other = "leave out across_records=False" if is_chunked else 'pass pad="start" or pad="end"'
    advice = f"Ask for shorter windows, or {other}"
    return f"no {kind} in {source} can supply {window}: the longest has {longest}.\n{advice}."
