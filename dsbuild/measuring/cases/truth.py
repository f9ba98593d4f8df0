"""The chosen cases with their names, and all the truth that the dataset and its engine can give."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.engines.scrolling import view_of
from dsbuild.measuring.cases.case import ONLY_RECORDED, Case, Description, action_rows
from dsbuild.measuring.cases.choosing import Chooser, Place, steps_of
from dsbuild.reading.episodes import Episode
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Actions, Fact, Frames
from dsbuild.spec.model import describe_env
from dsbuild.system.errors import DsbuildError
from dsbuild.system.forks import cached_property

_PLAIN = {"render_size": None, "antialias": False, "ground_truth": (), "resize": None}
_NEEDS: dict[str, tuple[Fact, ...]] = {
    "delta_psnr": ("actions", "action space"),
    "reward_recall": ("rewards", "endings"),
    "ending_recall": ("endings",),
}


class ChosenCases:
    """The cases are placed at once, and each is drawn when it is asked for.

    `description` is complete once `recorded` has run to its end.
    """

    def __init__(self, chooser: Chooser) -> None:
        self._chooser, self._source, self._settings = chooser, chooser.source, chooser.settings
        self.description = description = _describe(chooser)
        self._view = view_of(self._source.spec)
        self._with_truth = self._add_ground_truth()
        if "object_recall" not in description.absent:
            from dsbuild.measuring.cases.objects import ObjectFinder  # It loads an engine.

            self._objects = ObjectFinder(self._source)
        self._recorded = list(itertools.islice(chooser.contexts(), self._settings.count))
        self._events = chooser.events()
        description.events = [
            self._name(number, place, self._steps(place).get("actions"))
            for number, place in enumerate(self._events, len(self._recorded))
        ]
        if "reward_recall" not in description.absent:
            used = {place.episode for place in (*self._recorded, *self._events)}
            rewards = (np.abs(Episode(self._source, episode).rewards) for episode in used)
            smallest = (float(sizes[sizes > 0].min()) for sizes in rewards if sizes.any())
            description.smallest_reward = min(smallest, default=0)

    def recorded(self) -> Iterator[Case]:
        self.description.recorded = []
        return itertools.starmap(self._recorded_case, enumerate(self._recorded))

    def clips(self) -> Iterator[Frames]:
        """The `clip` of each recorded case, without the cost of its other truth."""
        return (self._chooser.frames(place, self._settings.horizon) for place in self._recorded)

    def events(self) -> Iterator[Case]:
        for name, place in zip(self.description.events, self._events, strict=True):
            truth = self._steps(place)
            if "actions" in truth:
                truth["actions"] = truth["actions"][None]
            yield Case(name, *place, self._chooser.frames(place, 0), **truth)

    def _recorded_case(self, number: int, place: Place) -> Case:
        context, truth = self._settings.context, self._steps(place)
        start, stop = place.step + 1 - context, place.step + 1 + self._settings.horizon
        columns = self._with_truth.frame_columns(place.episode, start, stop)
        frames, truth["frames"] = np.split(columns["frames"], [context])
        if "class_mse" not in self.description.absent:
            truth["mask"] = columns["mask"][context:]
        if "object_recall" not in self.description.absent:
            truth["objects"] = self._objects.find(place, self._settings.horizon)
        if self._view and "unseen_mse" not in self.description.absent:
            truth["unseen"] = self._view.unseen(columns["agent"], context, frames.shape[1:3])
        futures, branches = self._branches(place)
        if self._source.info.has("action space"):
            futures = [self._chooser.random_actions(place), *futures]
        if (recorded := truth.get("actions")) is not None:
            rows = action_rows(recorded, futures)
            truth["actions"] = rows if self._settings.futures else rows[:1]
        name = self._name(number, place, truth.get("actions"))
        self.description.recorded.append(name)
        return Case(name, *place, frames, branches=branches, **truth)

    def _steps(self, place: Place) -> dict[str, Any]:
        """The actions of a whole case, and the rewards and endings of its future."""
        steps, stop = steps_of(self._source, place.episode), place.step + self._settings.horizon
        found = {key: values[place.step : stop] for key, values in steps.items()}
        if "actions" in steps:
            # Past the episode's end they start over, since any filler would give the ending away.
            positions = np.arange(place.step + 1 - self._settings.context, stop)
            found["actions"] = steps["actions"].take(positions, 0, mode="wrap")
        return found

    def _branches(self, place: Place) -> tuple[list[Actions], Iterable[Frames]]:
        """The actions of futures that differ, if there are enough, and each one's frames."""
        if "branch_accuracy" in self.description.absent:
            return [], ()
        try:
            futures = list(self._chooser.futures(place, self._plain))
        except DsbuildError as error:  # The engine is missing, not allowed, or not deterministic.
            self.description.absent["branch_accuracy"] = str(error)
            return [], ()
        if len(futures) < self._settings.futures:
            return [], ()
        actions = [future.actions for future in futures]
        if self._plain is self._source:
            return actions, [future.frames[1:] for future in futures]
        episode, allowed = Episode(self._source, place.episode), self._settings.allow_import
        return actions, (
            episode.branch(place.step, each, allow_import=allowed).frames[1:] for each in actions
        )

    @cached_property
    def _plain(self) -> Source:
        """The drawing that branches are chosen on, so that every drawing has the same cases."""
        source = self._source
        changes = _PLAIN if source.spec.capabilities.can("draw") else {}
        if source.frozen.spec.redrawn(changes) == source.spec:
            return source
        allowed = source.imports_with(self._settings.allow_import)
        return Source(source.member, source.split).redrawn(changes, allowed)

    def _add_ground_truth(self) -> Source:
        """The source with masks and states, if they can be had. The description says if not."""
        source, absent = self._source, self.description.absent
        if source.spec.game and not self._view:
            absent["unseen_mse"] = "the camera does not move"
        if not (reason := source.spec.capabilities.refusal("draw", "ground truth")):
            try:
                drawing = {"ground_truth": "mask,state" if self._view else "mask"}
                source = source.redrawn(drawing, self._settings.allow_import)
            except DsbuildError as error:  # What the shards hold may still do.
                reason = str(error)
        if reason:  # Stored masks don't say what lies behind an object.
            absent["object_recall"] = reason
        truth = source.info.ground_truth
        for kind, figure in (("mask", "class_mse"), ("state", "unseen_mse")):
            if reason and not (truth and kind in truth.kinds):
                absent.setdefault(figure, reason)
        if "class_mse" not in absent:
            self.description.classes = source.class_names
        return source

    def _name(self, number: int, place: Place, actions: Actions | None) -> str:
        """A case's number, and a hash of what decides its futures."""
        source, settings = self._source, self._settings
        digest = hashlib.sha256(f"{settings.context} {settings.horizon} ".encode())
        if source.frozen.can_replay:
            spec, episode = source.frozen.spec, Episode(source, place.episode)
            level = [spec.env, spec.distribution_mode, spec.env_options, episode.level_seed]
            digest.update(json.dumps(level, sort_keys=True).encode())
            digest.update(_as_bytes(episode.actions[: place.step]))
        else:
            stored = source.index.episode_extents().lengths[place.episode]
            stop = min(place.step + 1 + settings.horizon, stored)
            digest.update(source.frame_columns(place.episode, 0, stop)["frames"].tobytes())
        if actions is not None:
            digest.update(_as_bytes(actions))
        return f"{number:06}-{digest.hexdigest()[:12]}"


def _describe(chooser: Chooser) -> Description:
    """What is known before any case is drawn."""
    source, settings, spec = chooser.source, chooser.settings, chooser.source.spec
    look = {"render_size": spec.render_size, "antialias": spec.antialias or None} | spec.env_options
    options = (f"{name}={value}" for name, value in look.items() if value is not None)
    absent: dict[str, str] = {}
    for figure, facts in _NEEDS.items():
        if lack := next(filter(None, map(source.lacking, facts)), None):
            absent[figure] = f"the dataset {lack}"
    if refusal := spec.capabilities.refusal("play", "branching"):
        absent["branch_accuracy"] = refusal
    return Description(
        env=describe_env(spec),
        split=source.split,
        context=settings.context,
        horizon=settings.horizon,
        futures=settings.futures,
        seed=settings.seed,
        drawing=", ".join(["{}x{}".format(*source.info.frame_shape), *options]),
        action_names=source.info.action_names,
        absent=absent if settings.futures else absent | ONLY_RECORDED,
        warnings=list(chooser.warnings()),
    )


def _as_bytes(array: NDArray[Any]) -> bytes:
    """The same bytes on any machine."""
    return array.astype(array.dtype.newbyteorder("<")).tobytes()
