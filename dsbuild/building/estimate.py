"""The time and disk that a build will take, from building a little of it in a temporary folder."""

import math
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

from dsbuild.building.plan import Plan
from dsbuild.engines.backends import backend
from dsbuild.format.folder import Folder
from dsbuild.play.player import PolicyMixture
from dsbuild.play.recorder import Recorder
from dsbuild.spec.episode import SPLITS
from dsbuild.writing.shares import ShareWriter

SAMPLE_SECONDS = 8.0
_MAX_GROWTH = 8
_SHARD_OVERHEAD_BYTES = 96 << 10
"""ArrayRecord pads the records to 64 KiB, by half of that on average, and adds one more block."""


@dataclass(frozen=True)
class Estimate:
    sampled_episodes: int
    margin: float | None
    """The frames' relative error, at 95%. None if there was time for only one episode."""
    episodes: int
    frames: int
    shards: int
    files: int
    size_bytes: int
    seconds: float
    """The time for one worker after the other, on this machine as busy as it is now."""
    cpu_seconds: float

    @classmethod
    def total(cls, parts: Sequence[Self]) -> Self:
        """The sum for several datasets, whose errors are independent."""
        names = [field.name for field in fields(cls) if field.name != "margin"]
        sums = {name: sum(getattr(part, name) for part in parts) for name in names}
        errors = [part.margin * part.frames for part in parts if part.margin is not None]
        margin = math.hypot(*errors) / sums["frames"] if len(errors) == len(parts) else None
        return cls(margin=margin, **sums)


@dataclass(frozen=True)
class _Sample:
    lengths: list[int]
    chunks: int
    payload_bytes: int
    seconds: float
    cpu_seconds: float


def estimate(plan: Plan, seconds: float = SAMPLE_SECONDS) -> Estimate:
    """The whole dataset's cost, whatever is built. The last sample takes about `seconds`."""
    spec = plan.spec
    episodes = sum(map(spec.total_episodes, SPLITS))
    backend(spec).warm_up(spec)
    # Each sample is played to its end: stopping by the clock would favour short episodes.
    sample = _sample(plan, 1)
    while (size := len(sample.lengths)) < episodes and sample.seconds < seconds / 2:
        growth = min(seconds / sample.seconds, _MAX_GROWTH)
        sample = _sample(plan, min(int(size * growth), episodes))

    shares = [len(plan.frozen.share(split, w)) for split in SPLITS for w in plan.frozen.worker_ids]
    full_shards = [share * sample.chunks / size / spec.chunks_per_file for share in shares]
    shards = sum(map(math.ceil, full_shards))
    scale, frames = episodes / size, [length + 1 for length in sample.lengths]
    spread = statistics.stdev(frames) / statistics.fmean(frames) if size > 1 else None
    return Estimate(
        sampled_episodes=size,
        margin=spread and 1.96 * spread * math.sqrt(1 / size - 1 / episodes),
        episodes=episodes,
        frames=round(scale * sum(frames)),
        shards=shards,
        files=2 * shards + len(plan.frozen.worker_ids) + 2,  # receipts, metadata, spec, manifest
        size_bytes=round(scale * sample.payload_bytes) + shards * _SHARD_OVERHEAD_BYTES,
        seconds=scale * sample.seconds,
        cpu_seconds=scale * sample.cpu_seconds,
    )


def _sample(plan: Plan, episodes: int) -> _Sample:
    """The first episodes of train, as one worker would build them."""
    changes = {f"total_episodes_{split}": 0 for split in SPLITS}
    changes |= {"total_episodes_train": episodes, "num_workers": 1}
    frozen = plan.frozen.updated(spec=plan.spec.model_copy(update=changes), earlier_sizes=())
    with (
        tempfile.TemporaryDirectory(prefix="dsbuild-") as scratch,
        Recorder(plan.frozen.spec) as recorder,
    ):
        folder, mixture = Folder.at(scratch), PolicyMixture(recorder, plan.policies)
        started, cpu_started = time.monotonic(), time.process_time()
        ShareWriter(folder, frozen, 0).write(mixture.episodes)
        seconds, cpu_seconds = time.monotonic() - started, time.process_time() - cpu_started
        receipts = [receipt for receipt, _ in folder.receipts(frozen, "train", 0)]
    shards = [receipt.shard for receipt in receipts if receipt.shard]
    return _Sample(
        lengths=[entry.length for receipt in receipts for entry in receipt.new_episodes],
        chunks=sum(shard.num_chunks for shard in shards),
        payload_bytes=sum(shard.size_bytes - _SHARD_OVERHEAD_BYTES for shard in shards)
        + sum(len(receipt.to_bytes()) for receipt in receipts),
        seconds=seconds,
        cpu_seconds=cpu_seconds,
    )
