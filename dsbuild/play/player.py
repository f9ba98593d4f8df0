"""Policies taking turns to play the episodes, and the filters that reject some attempts."""

import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from dsbuild.format.episodes import EpisodeEntry, PlayedEpisode
from dsbuild.play.playback import Playback, as_list
from dsbuild.play.policies.interface import EpisodeContext, Policy
from dsbuild.play.policies.loading import load_policy, needs_frames
from dsbuild.play.policies.scripted import Scripted
from dsbuild.play.recorder import Recorder, Recording
from dsbuild.spec.environment import Action, EnvInfo
from dsbuild.spec.episode import Rejections, Split
from dsbuild.spec.levels import episode_rng, level_of
from dsbuild.spec.policies import PolicySpec, by_label, policy_schedule
from dsbuild.system.errors import RunError
from dsbuild.system.user_code import describe_exception

Reason: TypeAlias = Literal["length", "outcome", "layout"]

MAX_REJECTIONS_IN_A_ROW = 1000


class AttemptFilters:
    """The filters on one policy's attempts in one split. Too many rejections raise an error."""

    def __init__(self, recorder: Recorder, split: Split, policy: str) -> None:
        self._recorder, self._split, self._policy = recorder, split, policy
        self._rejected_in_a_row: list[tuple[Reason, int, str]] = []
        self._levels_refused = 0

    def allow_level(self, level_seed: int) -> bool:
        spec = self._recorder.spec
        if spec.split_by == "seed" or self._recorder.split_of_level(level_seed) == self._split:
            self._levels_refused = 0
            return True
        self._levels_refused += 1
        if self._levels_refused >= MAX_REJECTIONS_IN_A_ROW:
            raise RunError(
                f"{self._levels_refused} {self._split} levels in a row had the layout of another "
                f"split. Give levels_{self._split} more than {spec.levels(self._split).brief()}, "
                "in a new folder."
            )
        return False

    def reason_to_reject(self, episode: PlayedEpisode) -> Reason | None:
        spec, outcome = self._recorder.spec, episode.ending.outcome
        reason: Reason
        if episode.length < spec.min_episode_length:
            reason = "length"
        elif not spec.keeps(outcome):
            reason = "outcome"
        else:
            self._rejected_in_a_row.clear()
            return None
        self._rejected_in_a_row.append((reason, episode.length, outcome))
        if len(self._rejected_in_a_row) >= MAX_REJECTIONS_IN_A_ROW:
            raise RunError(self._explain_rejections())
        return reason

    def _explain_rejections(self) -> str:
        spec = self._recorder.spec
        reasons, lengths, outcomes = zip(*self._rejected_in_a_row, strict=True)
        settings = {
            "length": f"min_episode_length = {spec.min_episode_length}",
            "outcome": f"keep_outcome = {', '.join(spec.keep_outcome)}",
        }
        causes = " and ".join(settings[reason] for reason, _ in Counter(reasons).most_common())
        ordered = sorted(lengths)
        return (
            f"{len(ordered)} {self._split} episodes of policy {self._policy} in a row were "
            f"rejected by {causes}\n"
            f"  lengths: {ordered[0]} to {ordered[-1]}, median {ordered[len(ordered) // 2]}\n"
            f"  outcomes: {', '.join(f'{n} {o}' for o, n in Counter(outcomes).most_common())}\n"
            f"Loosen the filter or change the policy, in a new folder."
        )


LOOKAHEAD_BATCHES = 16  # An episode that times out lasts about as long as 16 typical ones.
"""How many batches of episodes may be started while the oldest one is still running."""


@dataclass(frozen=True, slots=True)
class _Attempt:
    index: int
    rejected: Counter[Reason]
    recording: Recording
    state: Any
    epsilon_rng: np.random.Generator | None


class Player:
    """One policy, playing episodes of one split under one of the spec's labels."""

    def __init__(
        self,
        recorder: Recorder,
        split: Split,
        label: str,
        policy: Policy[Any],
        *,
        watches: bool = True,
        epsilon: float | None = None,
    ) -> None:
        """`watches` says whether the policy looks at frames. `epsilon` replaces the label's."""
        self._recorder, self._split, self._label, self._policy = recorder, split, label, policy
        self._watches = watches
        own_epsilon = recorder.spec.policies[label].epsilon or 0.0
        self._epsilon = own_epsilon if epsilon is None else epsilon
        self._filters = AttemptFilters(recorder, split, label)

    def play(self, indices: Iterable[int]) -> Iterator[PlayedEpisode]:
        """Yield the episodes at these indices in that order, whichever of them ends first."""
        upcoming, batch_size = iter(indices), self._policy.batch_size
        if batch_size > 1 and not self._recorder.can_batch:
            batch_size = 1
        started: deque[int] = deque()
        running: list[_Attempt] = []
        finished: dict[int, PlayedEpisode] = {}
        while True:
            while len(running) < batch_size and len(started) < batch_size * LOOKAHEAD_BATCHES:
                if (index := next(upcoming, None)) is None:
                    break
                started.append(index)
                running.append(self._start(index, Counter()))
            if not running:
                return
            if isinstance(self._policy, Scripted) and not self._epsilon:
                # Scripted policies skip the frames and action checks, a tenth of a build's time.
                running[0].recording.follow(running[0].state)
            else:
                self._run_until_one_ends(running)
            ended = [attempt for attempt in running if attempt.recording.ending]
            running = [attempt for attempt in running if not attempt.recording.ending]
            for attempt in ended:
                rejected = Rejections.model_validate(attempt.rejected)
                episode = attempt.recording.finish(attempt.index, self._label, rejected)
                if reason := self._filters.reason_to_reject(episode):
                    running.append(self._start(attempt.index, attempt.rejected + Counter([reason])))
                else:
                    finished[attempt.index] = episode
            while started and started[0] in finished:
                yield finished.pop(started.popleft())

    def _start(self, index: int, rejected: Counter[Reason]) -> _Attempt:
        spec = self._recorder.spec
        while True:
            level = level_of(spec, self._split, index, rejected.total())
            if self._filters.allow_level(level):
                break
            rejected["layout"] += 1
        key = (spec.seed, self._split, index, rejected.total())
        recording = Recording(self._recorder, level, self._watches)
        context = EpisodeContext(
            episode_rng(*key, "policy"),
            level,
            recording.actions,
            recording.rewards,
            recording.observed,
        )
        try:
            state = self._policy.start(context)
        except (Exception, SystemExit) as error:
            raise self._policy_error([index], f"raised {describe_exception(error)}") from error
        epsilon_rng = episode_rng(*key, "epsilon") if self._epsilon else None
        return _Attempt(index, rejected, recording, state, epsilon_rng)

    def _run_until_one_ends(self, running: list[_Attempt]) -> None:
        info, act = self._recorder.info, self._policy.act
        recordings = [attempt.recording for attempt in running]
        states = tuple(attempt.state for attempt in running)
        shape = (len(running), *info.frame_shape)
        ended = False
        while not ended:
            pixels = bytearray().join([recording.frame for recording in recordings])
            frames = np.ndarray(shape, np.uint8, pixels)
            frames.setflags(write=False)
            try:
                chosen = np.asarray(act(frames, states))
            except (Exception, SystemExit) as error:
                indices = [attempt.index for attempt in running]
                raise self._policy_error(indices, f"raised {describe_exception(error)}") from error
            for attempt, action in zip(running, self._check_actions(chosen, running), strict=True):
                if attempt.epsilon_rng and attempt.epsilon_rng.random() < self._epsilon:
                    [action] = as_list(info.random_actions(attempt.epsilon_rng, 1))
                if attempt.recording.step(action):
                    ended = True

    def _check_actions(self, chosen: np.ndarray, running: list[_Attempt]) -> list[Action]:
        info = self._recorder.info
        count = info.num_actions
        shape, kinds = (len(running), *info.action_shape), "iu" if count else "iuf"
        if chosen.shape != shape or chosen.dtype.kind not in kinds:
            wanted = f"{'integers' if count else 'numbers'} of shape {shape}"
            problem = f"returned {chosen.dtype} of shape {chosen.shape}, not {wanted}"
            raise self._policy_error([attempt.index for attempt in running], problem)
        actions = as_list(chosen)
        for attempt, action in zip(running, actions, strict=True):
            if not (0 <= action < count if count else _within_bounds(action, info)):
                bounds = (0, count - 1) if count else (info.action_low, info.action_high)
                problem = f"chose action {action}, outside {bounds[0]} to {bounds[1]}"
                raise self._policy_error([attempt.index], problem)
        return actions

    def _policy_error(self, indices: list[int], problem: str) -> RunError:
        noun = "episodes" if len(indices) > 1 else "episode"
        episodes = f"{noun} {', '.join(map(str, sorted(indices)))}"
        return RunError(f"in {self._split} {episodes}, policy {self._label} {problem}")


def _within_bounds(action: Action, info: EnvInfo) -> bool:
    low, high = np.array([info.action_low, info.action_high], np.float32)
    return bool(np.all((low <= action) & (action <= high)))


class PolicyMixture:
    """The spec's policies, loaded. `policies` gives them with their files' paths here."""

    def __init__(self, recorder: Recorder, policies: Sequence[PolicySpec]) -> None:
        self._recorder = recorder
        specs = by_label(policies, recorder.spec.epsilon)
        self.policies = {k: load_policy(p, recorder.spec, recorder.info) for k, p in specs.items()}
        self._policy_of = policy_schedule(recorder.spec.policies)

    def episodes(
        self, split: Split, indices: Iterable[int], resumed: EpisodeEntry | None = None
    ) -> Iterator[PlayedEpisode]:
        """The episodes at `indices`, in order.

        `resumed` is the first of them, if a shard already holds a part of it. That one is replayed,
        because a network on another machine might not choose the same actions again.
        """
        indices = iter(indices)
        if resumed:
            self._recorder.close_idle_engines()  # Some emulators allow only one copy.
            with closing(Playback(self._recorder.spec)) as playback:
                episode = playback.replay(resumed)
                playback.seek(episode, episode.length)  # Write none of it if it goes differently.
                yield episode
            next(indices)
        indices, *copies = itertools.tee(indices, 1 + len(self.policies))
        streams = {
            label: self._stream(label, split, copy)
            for label, copy in zip(self.policies, copies, strict=True)
        }
        for index in indices:
            yield next(streams[self._policy_of(index)])

    def _stream(self, label: str, split: Split, indices: Iterator[int]) -> Iterator[PlayedEpisode]:
        """The episodes of those indices that are this policy's."""
        watches = needs_frames(self._recorder.spec.policies[label])
        player = Player(self._recorder, split, label, self.policies[label], watches=watches)
        return player.play(index for index in indices if self._policy_of(index) == label)
