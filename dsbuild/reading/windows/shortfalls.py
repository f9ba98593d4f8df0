"""What a user is told when episodes, or whole datasets, give no window."""

import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.windows.sampling import Sampling

_SHORT_SHARE = 0.1
"""If more of a dataset's episodes than this are shorter than a window, the user is told."""


def warn_of_short_episodes(
    mixture: Mixture, chosen: Mapping[int, NDArray[np.bool_]], sampling: Sampling
) -> None:
    """`chosen` says of each dataset's episodes whether their windows are wanted."""
    losses = []
    for dataset, is_chosen in chosen.items():
        if isinstance(source := mixture.sources[dataset], BuiltSource) and not sampling.pad:
            lengths = source.episode_extents().lengths[is_chosen]
            if (short := int((lengths < sampling.span).sum())) > _SHORT_SHARE * len(lengths):
                share = f"{short:,} of {len(lengths):,} ({short / len(lengths):.0%})"
                losses.append(f"{share} in {mixture.names[dataset]}")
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
    kind, lengths = "episode", source.episode_extents().lengths[chosen]
    if not (sampling.across_records and source.knows_episodes):
        chunks = source.extents(sampling.indexing, sampling.margin)
        kind, lengths = "record", np.minimum(lengths, chunks.lengths.max())
    window = f"a window of {sampling.length} rows"
    if sampling.frame_skip > 1:
        window += f", which spans {sampling.span}"
    if (longest := int(lengths.max())) >= sampling.span:
        return f"with stride {sampling.stride}, no {kind} in {source} can supply {window}"
    advice = "Ask for shorter windows"
    if isinstance(source, BuiltSource) and kind == "record" and longest == source.spec.chunk_size:
        advice += ", or leave out across_records=False"
    elif isinstance(source, BuiltSource):
        advice += ', or pass pad="start" or pad="end"'
    return f"no {kind} in {source} can supply {window}: the longest has {longest}.\n{advice}."
