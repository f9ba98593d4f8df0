"""The report's tables."""

import json
from collections import Counter
from itertools import islice
from typing import NamedTuple

import numpy as np

from dsbuild.format.manifest import Hashes, Manifest
from dsbuild.outputs.figures import rewarded_frames
from dsbuild.outputs.showing import Selections
from dsbuild.reading.windows.starts import count_reached, window_starts

WINDOW_LENGTHS = (4, 8, 16, 32, 64, 128)
_MAX_LIBRARIES = 32


class Reach(NamedTuple):
    """What lies in some window of a length, and how much there is, dropped tails included."""

    length: int
    windows: int
    reached: Counter[str]
    totals: Counter[str]


def reach(splits: Selections) -> list[Reach]:
    """A row for each of `WINDOW_LENGTHS`, for one dataset's selections."""
    return [_reach(splits, length) for length in WINDOW_LENGTHS]


def _reach(splits: Selections, length: int) -> Reach:
    windows, reached, totals = 0, Counter[str](), Counter[str]()
    for selection in splits.values():
        [source], chosen = selection.sources, selection.chosen(0)
        origins, rows = source.index.chunk_extents(np.arange(len(source)))
        starts = window_starts(origins, rows * np.repeat(chosen, source.index.num_chunks), length)
        windows += int(starts.counts.sum())
        reached["frames"] += count_reached(starts, length)
        totals["frames"] += int((selection.lengths + 1).sum())
        events = {"endings": source.index.origins[1:] - 1} if source.info.has("endings") else {}
        if source.info.has("rewards"):
            events = {"rewards": rewarded_frames(source), **events}
        for kind, frames in events.items():
            reached[kind] += count_reached(starts, length, frames)
            totals[kind] += int(chosen[source.index.episodes_of(frames)].sum())
    return Reach(length, windows, reached, totals)


def provenance(manifest: Manifest) -> list[tuple[str, str]]:
    origin = manifest.provenance
    rows = [("dsbuild", origin.dsbuild), ("engine", f"{origin.engine} {origin.engine_version}")]
    sources = islice(origin.sources, _MAX_LIBRARIES)
    rows += [("episodes listed from", source.content_sha256) for source in sources]
    rows += [("not reproducible", why) for why in origin.not_reproducible[:_MAX_LIBRARIES]]
    rows += islice(origin.libraries.items(), _MAX_LIBRARIES)
    for label, policy in islice(origin.policies.items(), len(manifest.spec.policy)):
        if policy.sha256:
            rows.append((f"SHA-256 of {label}", policy.sha256))
        if policy.wandb_run_path:
            rows.append((f"W&B run of {label}", policy.wandb_run_path))
    if manifest.spec.capabilities.can("play"):
        rows.append(("terminal_frame", manifest.terminal_frame))
    return [*rows, *Hashes.of(manifest)]


def settings(manifest: Manifest) -> list[tuple[str, str]]:
    """The fields of the spec that have a value. A default means nothing where no engine played."""
    spec = manifest.spec
    fields = spec.model_dump(mode="json", exclude_defaults=not spec.capabilities.can("play"))
    fields["policy"] = " + ".join(map(str, spec.policy))
    return [
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for key, value in fields.items()
        if value not in (None, [], {})
    ]
