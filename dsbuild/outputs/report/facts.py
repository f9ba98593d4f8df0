"""The report's tables."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from dsbuild.format.manifest import AdoptedManifest, Manifest
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.source import Source
from dsbuild.reading.windows.starts import count_reached, window_starts
from dsbuild.spec.episode import Outcome

WINDOW_LENGTHS = (4, 8, 16, 32, 64, 128)
_MAX_LIBRARIES = 32


class Reach(NamedTuple):
    """What lies in some window of a length, and how much there is, dropped tails included."""

    length: int
    windows: int
    reached: Counter[str]
    totals: Counter[str]


def reach(sources: Sequence[Source]) -> list[Reach]:
    return [_reach(sources, length) for length in WINDOW_LENGTHS]


def _reach(sources: Sequence[Source], length: int) -> Reach:
    windows, reached, totals = 0, Counter[str](), Counter[str]()
    for source in sources:
        extents = source.extents(source.indexing)
        starts = window_starts(*extents, length)
        windows += int(starts.counts.sum())
        reached["frames"] += count_reached(starts, length)
        if not isinstance(source, BuiltSource):
            totals["frames"] += int(extents.lengths.sum())
            continue
        index = source.index
        totals["frames"] += int(index.episodes["length"].sum()) + len(index.episodes)
        rewarded = source.rewarded_frames(source.indexing)
        for kind, frames in {"rewards": rewarded, "endings": source.last_frames()}.items():
            reached[kind] += count_reached(starts, length, frames)
            totals[kind] += len(frames)
    return Reach(length, windows, reached, totals)


def policies(manifest: Manifest) -> dict[str, Counter[Outcome]]:
    """Each policy's outcomes, over all splits."""
    totals = {label: Counter[Outcome]() for label in manifest.spec.policies}
    for split in manifest.splits.values():
        for label in totals.keys() & split.policies.keys():
            totals[label].update(split.policies[label].outcomes)
    return totals


def provenance(manifest: Manifest | AdoptedManifest) -> list[tuple[str, str]]:
    if isinstance(manifest, AdoptedManifest):
        return [("written by", "another tool"), ("root_sha256", manifest.root_sha256)]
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
    return [
        *rows,
        ("terminal_frame", manifest.terminal_frame),
        ("content_sha256", manifest.content_sha256),
        ("root_sha256", manifest.root_sha256),
    ]


def settings(manifest: Manifest) -> list[tuple[str, str]]:
    """The fields of the spec that have a value."""
    fields = manifest.spec.model_dump(mode="json")
    fields["policy"] = " + ".join(map(str, manifest.spec.policy))
    return [
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for key, value in fields.items()
        if value not in (None, [], {})
    ]
