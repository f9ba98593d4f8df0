"""Turning totals and weights in frames into episodes, by playing a seeded sample.

A pilot's effort is counted in frames and never in time, so its result follows from the spec. A
change here changes how many episodes a recipe gives.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from dsbuild.engines.backends import warm_up_for
from dsbuild.format.chunks import stored_frames
from dsbuild.format.index import IndexFiles
from dsbuild.locations.members import Member
from dsbuild.play.evaluation import is_cheap, play_until
from dsbuild.spec import PolicySpec, Spec
from dsbuild.spec.episode import Split
from dsbuild.spec.policies import with_weights
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.errors import UsageError
from dsbuild.system.task_pool import TaskPool

# Errors are standard errors. That of a total is relative to it.
_LARGEST_ERROR = 0.021
"""The error of a total of `_MILLION` frames or more. Smaller totals have more."""
_SMALLEST_ERROR = 0.01
_MILLION = 1_000_000
_BUDGET = 0.07
"""The part of the build's work that a pilot spends on getting from the one error to the other."""
_CHEAP_FRAME, _CHEAP_EPISODE = 0.1, 10
"""The costs, in built frames, of a step without drawing or thinking, and of starting a level."""
_FRACTION_ERROR = 0.0075
"""What each policy's sample may add to the error of its fraction of the frames."""
_MAX_EMPTY_EPISODES = 1000
_FRAMES_WORTH_PROCESSES = 500_000
_MAX_JOBS = 16


def in_episodes(specs: Mapping[Member, Spec], jobs: int | None) -> dict[Member, Spec]:
    """Each member's spec, with its totals and weights in episodes. Policy files need their paths.

    Episodes that a member already holds are not played again. The pilots run on this machine,
    wherever the workers will.
    """
    pilots = [(member, spec) for member, spec in specs.items() if needs_pilot(spec)]
    sized = dict(specs)
    if pilots:
        is_live = any(spec.has_live_policy for _, spec in pilots)
        jobs = 1 if is_live else min(jobs or _MAX_JOBS, usable_cpus())
        settle = partial(itertools.starmap, partial(_settle, jobs=max(1, jobs // len(pilots))))
        pool, warm_up = TaskPool(min(jobs, len(pilots))), warm_up_for(pilots[0][1])
        results = pool.in_processes("playing", "pilots", settle, pilots, seconds=0, warm_up=warm_up)
        sized.update(zip(dict(pilots), results, strict=True))
    return {m: spec.model_copy(update={"weight_by": "episodes"}) for m, spec in sized.items()}


def needs_pilot(spec: Spec) -> bool:
    return bool(spec.total_frames) or _has_frame_weights(spec)


def _has_frame_weights(spec: Spec) -> bool:
    return spec.weight_by == "frames" and len(spec.policy) > 1


def _settle(member: Member, spec: Spec, jobs: int) -> Spec:
    if _has_frame_weights(spec):
        spec = spec.model_copy(update={"policy": _episode_weights(spec, jobs)})
    fields = dict(spec)
    for split, frames in spec.total_frames.items():
        episodes = _episodes_for(member, spec, split, jobs) if frames else 0
        fields |= {f"total_frames_{split}": None, f"total_episodes_{split}": episodes}
    return Spec.parse(fields)


@dataclass
class _Lengths:
    """The stored frames of one policy's episodes."""

    count: int = 0
    total: int = 0
    squares: int = 0

    def add(self, frames: int) -> None:
        self.count += 1
        self.total += frames
        self.squares += frames**2
        if not self.total and self.count == _MAX_EMPTY_EPISODES:
            raise UsageError(
                f"tail drop left no frame of {self.count:,} episodes of one policy, so frames "
                f"can't be counted in episodes; lower chunk_size, or choose another tail"
            )

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def variance(self) -> float:
        return (self.squares - self.total**2 / self.count) / max(self.count - 1, 1)


def _episodes_for(member: Member, spec: Spec, split: Split, jobs: int) -> int:
    """The episodes that give a split its frames. Only those beyond the sample are an estimate."""
    policies, frames = spec.policies, spec.total_frames[split]
    cheap = {label for label, policy in policies.items() if is_cheap(policy, spec)}
    largest_error = _LARGEST_ERROR * math.sqrt(max(1, _MILLION / frames))
    sample: defaultdict[str, _Lengths] = defaultdict(_Lengths)
    episodes, spent = 0, 0.0

    def is_enough(policy: str, length: int) -> bool:
        nonlocal episodes, spent
        sample[policy].add(length)
        spent += _CHEAP_EPISODE + _CHEAP_FRAME * length if policy in cheap else length
        played = sum(part.count for part in sample.values())
        left = frames - sum(part.total for part in sample.values())
        if left <= 0:
            episodes = max(1, played - (-left > length / 2))
            return True
        weight = sum(policies[label].weight for label in sample)
        parts = [(policies[label].weight / weight, part) for label, part in sample.items()]
        if not (mean := sum(fraction * part.mean for fraction, part in parts)):
            return False
        variance, more = sum(fraction * part.variance for fraction, part in parts), left / mean
        episodes = played + round(more)
        error = math.sqrt(variance * (more + more**2 / played)) / frames
        # A small sample may have missed a rare kind of episode, whatever its error says.
        if played >= 1000 and error <= _SMALLEST_ERROR:
            return True
        return played >= 10 and error <= largest_error and spent >= _BUDGET * frames

    if not any(itertools.starmap(is_enough, _built_lengths(member, split))):
        built = sum(part.count for part in sample.values())
        play_until(spec, split, is_enough, jobs if frames >= _FRAMES_WORTH_PROCESSES else 1, built)
    return episodes


def _built_lengths(member: Member, split: Split) -> Iterator[tuple[str, int]]:
    """The policy and the stored frames of each episode, up to the first that is not built yet."""
    if not member.is_started:
        return
    folder, frozen, due, first_worker = member.folder, member.frozen, 0, 0
    if manifest := member.own_manifest:
        index = IndexFiles(split, manifest.splits[split]).load(folder.storage, "episodes")
        if index is not None:
            labels, due = list(frozen.spec.policies), len(index)
            first_worker = manifest.spec.num_workers or 0
            for row in index:
                yield labels[row["policy"]], stored_frames(int(row["length"]), frozen.spec)
    for worker_id in frozen.worker_ids[first_worker:]:
        for receipt, _ in folder.receipts(frozen, split, worker_id):
            for entry in receipt.new_episodes:
                if entry.index != due:
                    return
                yield entry.policy, stored_frames(entry.length, frozen.spec)
                due += 1


def _episode_weights(spec: Spec, jobs: int) -> tuple[PolicySpec, ...]:
    """The weights in episodes. No total enters, so a larger dataset starts the same way."""
    weights = [policy.weight / _mean_length(spec, policy, jobs) for policy in spec.policy]
    return with_weights(spec.policy, [float(f"{w / sum(weights):.4g}") for w in weights])


def _mean_length(spec: Spec, policy: PolicySpec, jobs: int) -> float:
    fraction = policy.weight / sum(other.weight for other in spec.policy)
    sample = _Lengths()

    def is_enough(_: str, length: int) -> bool:
        sample.add(length)
        error = fraction * (1 - fraction) * math.sqrt(sample.variance / sample.count)
        return sample.count >= 50 and sample.total > 0 and error <= _FRACTION_ERROR * sample.mean

    play_until(spec.model_copy(update={"policy": (policy,)}), "train", is_enough, jobs)
    return sample.mean
