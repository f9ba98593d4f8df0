"""Playing episodes without storing them: to learn how they end, or how long they are."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import xxhash

from dsbuild.engines.backends import backend, capabilities_here, warm_up_for
from dsbuild.format.chunks import stored_frames
from dsbuild.play.player import PolicyMixture
from dsbuild.play.policies.loading import BUILTINS, needs_frames, policy_file
from dsbuild.play.recorder import Recorder
from dsbuild.spec import PolicySpec, Spec
from dsbuild.spec.episode import Outcome, Split
from dsbuild.system.processes import Emit, run_tasks
from dsbuild.system.progress import OnProgress, Progress

_TURN = 7
"""Processes take this many episodes in turn. With one, each might get a single policy."""


class EpisodeResult(NamedTuple):
    level_seed: int
    total_reward: float
    length: int
    outcome: Outcome
    play_hash: str
    """Of its level and its actions."""


def play_splits(
    splits: Sequence[tuple[Spec, Split]], jobs: int, on_progress: OnProgress
) -> list[list[EpisodeResult]]:
    """For each spec and split, the results of the episodes that a build would store there.

    Each spec has one policy. A live one needs `jobs` to be 1.
    """
    for spec, _ in splits:
        policy_file(spec.policy[0], spec)
        backend(spec)  # It refuses what the engine can't do.
    divided = [(spec.model_copy(update={"num_workers": jobs}), split) for spec, split in splits]
    tasks = [
        (number, worker_id)
        for number, (spec, split) in enumerate(divided)
        for worker_id in range(jobs)
        if spec.share(split, worker_id)
    ]
    shares = run_tasks(
        partial(_play_share, divided),
        tasks,
        jobs=jobs,
        on_event=on_progress,
        warm_up=warm_up_for(splits[0][0]),
        name=lambda task: f"worker {task[1]}",
    )
    results: list[list[EpisodeResult]] = [[] for _ in splits]
    for (number, _), share in sorted(shares):
        results[number] += share
    return results


def _play_share(
    splits: Sequence[tuple[Spec, Split]], task: tuple[int, int], emit: OnProgress
) -> list[EpisodeResult]:
    number, worker_id = task
    spec, split = splits[number]
    results, progress = [], Progress(worker_id, env=f"{spec.env} {number}")
    emit(progress)
    with Recorder(spec, with_frames=False) as recorder:
        mixture = PolicyMixture(recorder, spec.policy)
        for episode in mixture.episodes(split, spec.share(split, worker_id)):
            outcome, total = episode.ending.outcome, math.fsum(episode.rewards)
            play = xxhash.xxh3_64_hexdigest(episode.actions.tobytes(), episode.level_seed)
            results.append(EpisodeResult(episode.level_seed, total, episode.length, outcome, play))
            emit(progress := progress.after(outcome, episode.length))
    return results


def is_cheap(policy: PolicySpec, spec: Spec) -> bool:
    """Whether a policy costs next to nothing without its frames: no network, and no search."""
    if needs_frames(policy) or BUILTINS[policy.name].plans:
        return False
    return capabilities_here(spec).can("draw")  # Other engines draw every step.


def play_until(
    spec: Spec, split: Split, is_enough: Callable[[str, int], bool], jobs: int, first: int = 0
) -> None:
    """Pass each of a split's episodes, as its policy and its frames, until that returns True.

    They come in the order of their indices, from `first`, so `jobs` changes nothing but the time.
    """
    early: dict[int, tuple[str, int]] = {}
    next_index = first

    def receive(event: tuple[int, tuple[str, int]]) -> None:
        nonlocal next_index
        index, episode = event
        early[index] = episode
        while next_index in early:
            if is_enough(*early.pop(next_index)):
                raise _Enough
            next_index += 1

    play, warm_up = partial(_play_in_turn, spec, split, first, jobs), warm_up_for(spec)
    with contextlib.suppress(_Enough):
        name = "process {} of the pilot".format
        next(run_tasks(play, range(jobs), jobs=jobs, on_event=receive, warm_up=warm_up, name=name))


class _Enough(Exception):  # noqa: N818 (it is no error)
    pass


def _play_in_turn(spec: Spec, split: Split, first: int, jobs: int, job: int, emit: Emit) -> None:
    indices = (index for index in itertools.count(first) if index // _TURN % jobs == job)
    with Recorder(spec, with_frames=False) as recorder:
        for episode in PolicyMixture(recorder, spec.policy).episodes(split, indices):
            emit((episode.index, (episode.policy, stored_frames(episode.length, spec))))
