"""Playing episodes only to learn how they end."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import xxhash

from dsbuild.engines.backends import backend, warm_up_for
from dsbuild.play.player import Player
from dsbuild.play.policies.interface import Policy
from dsbuild.play.policies.loading import load_policy, needs_frames, policy_file
from dsbuild.play.recorder import Recorder
from dsbuild.spec import Spec
from dsbuild.spec.episode import Outcome, Split
from dsbuild.system.processes import run_tasks
from dsbuild.system.progress import OnProgress, Progress


class EpisodeResult(NamedTuple):
    level_seed: int
    total_reward: float
    length: int
    outcome: Outcome
    play_hash: str
    """Of its level and its actions."""


def play_splits(
    splits: Sequence[tuple[Spec, Split]],
    policy: Policy[Any] | None,
    jobs: int,
    on_progress: OnProgress,
) -> list[list[EpisodeResult]]:
    """For each spec and split, the results of the episodes that a build would store there.

    Each spec has one policy. If `policy` is given, it plays under that one's label and epsilon.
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
        partial(_play_share, divided, policy),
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
    splits: Sequence[tuple[Spec, Split]],
    policy: Policy[Any] | None,
    task: tuple[int, int],
    emit: OnProgress,
) -> list[EpisodeResult]:
    number, worker_id = task
    spec, split = splits[number]
    [label], [named] = spec.policies, spec.policy
    results, progress = [], Progress(worker_id, env=f"{spec.env} {number}")
    emit(progress)
    watches = policy is not None or needs_frames(named)
    with Recorder(spec, with_frames=False) as recorder:
        policy = load_policy(named, spec, recorder.info) if policy is None else policy
        player = Player(recorder, split, label, policy, watches=watches)
        for episode in player.play(spec.share(split, worker_id)):
            outcome, total = episode.ending.outcome, math.fsum(episode.rewards)
            play = xxhash.xxh3_64_hexdigest(episode.actions.tobytes(), episode.level_seed)
            results.append(EpisodeResult(episode.level_seed, total, episode.length, outcome, play))
            emit(progress := progress.after(outcome, episode.length))
    return results
