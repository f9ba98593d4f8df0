"""Playing episodes only to learn how many frames each would store."""

import contextlib
import itertools
from collections.abc import Callable
from functools import partial

from dsbuild.engines.backends import capabilities_here, warm_up_for
from dsbuild.format.chunks import stored_frames
from dsbuild.play.player import PolicyMixture
from dsbuild.play.policies.loading import BUILTINS, needs_frames
from dsbuild.play.recorder import Recorder
from dsbuild.spec import PolicySpec, Spec
from dsbuild.spec.episode import Split
from dsbuild.system.processes import Emit, run_tasks

_TURN = 7
"""Processes take this many episodes in turn. With one, each might get a single policy."""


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
    due = first

    def receive(event: tuple[int, tuple[str, int]]) -> None:
        nonlocal due
        early.update([event])
        while due in early:
            if is_enough(*early.pop(due)):
                raise _Enough
            due += 1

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
