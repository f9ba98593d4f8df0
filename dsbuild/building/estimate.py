"""The time and disk that a build will take, from building a little of it in a temporary folder."""

import math
import statistics
import tempfile
import time
from dataclasses import astuple, dataclass

from dsbuild.building.plan import Plan
from dsbuild.building.requests import require_follows_spec
from dsbuild.building.resuming import require_playable
from dsbuild.building.running import Build
from dsbuild.engines.backends import backend
from dsbuild.format.column_file import CHECKSUM
from dsbuild.format.columns import frame_columns_of
from dsbuild.format.folder import Folder
from dsbuild.play.player import PolicyMixture
from dsbuild.play.recorder import Recorder
from dsbuild.spec.episode import SPLITS
from dsbuild.writing.shares import ShareWriter

_SAMPLE_SECONDS = 8.0
_MIN_SECONDS_PER_DATASET = 2
_MAX_GROWTH = 8
_SHARD_OVERHEAD_BYTES = 96 << 10
"""ArrayRecord pads the records to 64 KiB, by half of that on average, and adds one more block."""


@dataclass(frozen=True)
class Estimate:
    sampled_episodes: int
    episodes: int
    frames: int
    variance: float
    """Of `frames`. It is NaN if there was time for only one episode."""
    shards: int
    files: int
    size_bytes: int
    cache_bytes: int
    cpu_seconds: float
    """Unlike the time by the clock, this doesn't depend on how busy the machine is."""

    @property
    def margin(self) -> float:
        """The frames' relative error, at 95%."""
        return 1.96 * math.sqrt(self.variance) / self.frames


def estimate(build: Build, seconds: float = _SAMPLE_SECONDS) -> Estimate:
    """What its datasets cost in all, whatever is built. The last samples take about `seconds`."""
    plans = build.workload.plans
    for plan, given in zip(plans, build.requests.values(), strict=True):
        if plan.member.is_started:  # Planning has not asked this of a dataset that is finished.
            require_follows_spec(plan.folder, plan.frozen, "estimating")
            require_playable(plan, given)
    each = max(seconds / len(plans), min(seconds, _MIN_SECONDS_PER_DATASET))
    parts = [astuple(_from_growing_samples(plan, each)) for plan in plans]
    return Estimate(*map(sum, zip(*parts, strict=True)))


def _from_growing_samples(plan: Plan, seconds: float) -> Estimate:
    """Each sample is played to its end: stopping by the clock would favour short episodes."""
    backend(plan.spec).warm_up(plan.spec)
    size = 1
    while True:
        started = time.monotonic()
        result = _from_sample(plan, size)
        taken = time.monotonic() - started
        if size == result.episodes or taken >= seconds / 2:
            return result
        size = min(int(size * min(seconds / taken, _MAX_GROWTH)), result.episodes)


def _from_sample(plan: Plan, size: int) -> Estimate:
    """Builds `size` episodes of the largest split as one worker would, and scales them up."""
    spec, workers = plan.spec, plan.frozen.worker_ids
    largest = max(SPLITS, key=spec.total_episodes)
    totals = {f"total_episodes_{split}": size if split == largest else 0 for split in SPLITS}
    small = spec.model_copy(update=totals | {"num_workers": 1})
    frozen = plan.frozen.updated(spec=small, earlier_sizes=())
    with tempfile.TemporaryDirectory(prefix="dsbuild-") as scratch, Recorder(spec) as recorder:
        folder, mixture = Folder.at(scratch), PolicyMixture(recorder, plan.policies)
        started = time.process_time()
        ShareWriter(folder, frozen, 0).write(mixture.episodes)
        cpu_seconds = time.process_time() - started
        receipts = [receipt for receipt, _ in folder.receipts(frozen, largest, 0)]
    files = [receipt.shard for receipt in receipts if receipt.shard]
    frames = [entry.length + 1 for receipt in receipts for entry in receipt.new_episodes]
    chunks = sum(file.num_chunks for file in files)
    payload = sum(file.size_bytes - _SHARD_OVERHEAD_BYTES for file in files)
    payload += sum(len(receipt.to_bytes()) for receipt in receipts)

    shares = [len(plan.frozen.share(split, worker)) for split in SPLITS for worker in workers]
    shards = sum(math.ceil(share * chunks / size / spec.chunks_per_file) for share in shares)
    episodes = sum(shares)
    scale, spread = episodes / size, statistics.variance(frames) if size > 1 else math.nan
    variance, asked = spread * scale * (episodes - size), plan.frozen.total_frames
    if all(split in asked or not spec.total_episodes(split) for split in SPLITS):
        scale, variance = sum(asked.values()) / sum(frames), 0  # The pilot's sample was larger.
    columns = frame_columns_of(frozen.environment).values()
    cached_row = sum(column.row_bytes + CHECKSUM.itemsize for column in columns)
    return Estimate(
        sampled_episodes=size,
        episodes=episodes,
        frames=round(scale * sum(frames)),
        variance=variance,
        shards=shards,
        files=2 * shards + len(workers) + 2,  # receipts, metadata, spec, manifest
        size_bytes=round(scale * payload) + shards * _SHARD_OVERHEAD_BYTES,
        cache_bytes=round(scale * sum(frames)) * cached_row,
        cpu_seconds=scale * cpu_seconds,
    )
