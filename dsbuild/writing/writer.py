"""`Writer`: a dataset of episodes that the user hands over."""

import os
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike

from dsbuild.format.episodes import MAX_TEXT_LENGTH
from dsbuild.format.folder import Folder
from dsbuild.format.foreign import UNKNOWN_NAME
from dsbuild.format.frozen import Facts
from dsbuild.format.manifest import Manifest
from dsbuild.locations.advice import WITHOUT_REPLAY, warn_of_divergence
from dsbuild.play.playback import DivergenceError
from dsbuild.spec.episode import NO_LEVEL, SPLITS, Outcome, Split
from dsbuild.spec.model import describe_env
from dsbuild.system.arguments import known, whole_number
from dsbuild.system.errors import UsageError
from dsbuild.system.failures import public
from dsbuild.writing.appending import describing, incoming, replaying
from dsbuild.writing.appending.session import Session

_MAX_LEVEL = 2**31 - 2


@public
class Writer:
    """Adds episodes to a new dataset, or to one that a `Writer` made. Closing publishes them.

    Discrete actions need `num_actions`, and continuous ones may have bounds. `fields` are
    `chunk_size`, `chunks_per_file`, `indexing`, `tail`, `compression`, `resize` and `env`, as in a
    spec. If `env` is a Procgen game, episodes are checked by replay, in its `distribution_mode` and
    with its `env_options`. Any other `env` is only a name. An existing dataset supplies whatever is
    left out.
    """

    @public
    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        num_actions: int | None = None,
        action_low: ArrayLike | None = None,
        action_high: ArrayLike | None = None,
        action_names: Sequence[str] | None = None,
        noop_action: int | None = None,
        **fields: Any,
    ) -> None:
        space = {"num_actions": num_actions, "action_low": action_low, "action_high": action_high}
        space |= {"action_names": action_names, "noop_action": noop_action}
        self._session = session = Session(Folder.at(path).absolute())
        try:
            stored = session.frozen
            self._spec = spec = describing.spec_of(fields, stored.spec if stored else None)
            info = stored.environment if stored else spec.capabilities.info
            self._space = describing.action_space_of(space, info)
            self._knows_mode = bool(stored or fields.get("distribution_mode"))
            self._engine = replaying.engine_of(spec) if spec.game else None
        except BaseException:
            session.release()
            raise
        weakref.finalize(self, _close, session)  # This also runs when the program ends.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def num_episodes(self) -> dict[Split, int]:
        """The episodes in each split, with those of earlier writers, closed or killed."""
        return dict(self._session.num_episodes)

    def add(
        self,
        frames: ArrayLike | Iterable[ArrayLike | None],
        actions: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        *,
        terminated: bool | None = None,
        split: Split = "train",
        level_seed: int | None = None,
        policy: str = UNKNOWN_NAME,
        outcome: Outcome | None = None,
        columns: Mapping[str, ArrayLike] | None = None,
        text: str = "",
    ) -> None:
        """Add an episode of T + 1 uint8 frames `(H, W, 3)`, T actions and T rewards.

        Action i is taken from frame i. The last frame may be None, if it is not known. `terminated`
        says whether the game ended the episode, and `columns` have a row for each frame. After a
        `UsageError` nothing has changed, and the writer can go on.
        """
        known("split", split, SPLITS)
        ending = incoming.ending_of(terminated, outcome)
        level = NO_LEVEL
        if level_seed is not None and level_seed != NO_LEVEL:
            level = whole_number("level_seed", level_seed, 0, _MAX_LEVEL)
        policy = incoming.checked_text("policy", policy, 1, 200)
        text = incoming.checked_text("text", text, 0, MAX_TEXT_LENGTH)
        with incoming.spool_in(self._session.folder) as spool:
            rows = incoming.take_frames(frames, self._spec.resize, spool)
            if not rows.length and ending.outcome != "unknown":
                raise UsageError("an episode with an ending needs at least two frames")
            rows = replace(rows, columns=incoming.columns_of(columns, rows.length))
            steps = {
                name: incoming.steps_of(values, name, rows.length)
                for name, values in (("actions", actions), ("rewards", rewards))
                if values is not None
            }
            with self._session.turn:
                self._add(incoming.IncomingEpisode(rows, steps, ending, level, policy, text), split)

    def close(self) -> Manifest | None:
        """Publish the episodes to readers. Returns the manifest, unless there is no episode."""
        _close(self._session)
        return self._session.manifest

    def suspend(self) -> None:
        """Keep the episodes for the next writer of this folder, without publishing them."""
        self._session.close(publish=False)

    def _add(self, episode: incoming.IncomingEpisode, split: Split) -> None:
        session, level = self._session, episode.level_seed
        if not session.is_open:
            raise UsageError(f"the writer of {session.folder} is closed, or is another process's")
        if (other := session.split_of_level.get(level, split)) != split:
            raise UsageError(f"level {level} is in {other} already, so it can't be in {split} too")
        spec = self._spec
        if self._engine and not (self._knows_mode or session.frozen):
            spec = replaying.with_mode_of(episode, spec)
            self._engine = replaying.engine_of(spec)
        replayed, divergence = episode, None
        try:
            replayed = replaying.replayed(episode, self._engine) if self._engine else episode
        except DivergenceError as error:
            divergence = error
        if session.frozen:
            before = session.frozen.facts
        else:
            before = describing.first_facts(spec, self._space, replayed)
        if not (before.environment.has("rewards") or "rewards" in episode.steps):
            replayed.steps.pop("rewards", None)  # Those are the replay's.
        fitted = describing.fitted(replayed, before.environment, divergence)
        played = fitted.played(session.num_episodes[split], diverges=bool(divergence))
        facts = describing.with_episode(before, played, fitted.frames.has_last)
        _warn_of_loss(before, facts, divergence, f"episode {played.index} of {split}")
        session.add(played, split, facts)


def _warn_of_loss(before: Facts, after: Facts, divergence: Exception | None, episode: str) -> None:
    """Says so if one episode takes something from the whole dataset."""
    if after.spec.engine != before.spec.engine:
        cause = f"does not replay in {describe_env(after.spec)}: {divergence}"
        if not divergence:
            cause = "has columns, which no engine can draw. `dsbuild.derive` adds them later"
        warnings.warn(f"{episode} {cause}. It is kept, but {WITHOUT_REPLAY}.", stacklevel=1)
    if before.environment.has("endings") and not after.environment.has("endings"):
        warnings.warn(
            f"{episode} doesn't say whether it was `terminated`, so the dataset no longer has "
            "`is_terminal`, `return_to_go` and the other keys that need endings.",
            stacklevel=1,
        )


def _close(session: Session) -> None:
    was_open = session.is_open
    session.close()
    if was_open and session.manifest:
        warn_of_divergence(session.manifest)
