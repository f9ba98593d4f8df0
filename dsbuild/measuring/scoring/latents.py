"""Whether latent actions mean the real ones, as read by a probe that is fitted on train.

The metrics take a case's T `actions` (`vectors`, if they are continuous), the probe's `guesses` at
them, and its `blind_guesses` from one constant code. `alike` and `blind_alike` are the numbers of
wrong guesses after which the game would have shown the true next frame all the same.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dsbuild.measuring.cases.case import RECORDED, Case
from dsbuild.measuring.cases.choosing import Chooser, NoCasesError, Place
from dsbuild.measuring.scoring import probe
from dsbuild.measuring.scoring.metrics import LATENTS, Inputs, Ratio, metric, values_of
from dsbuild.measuring.scoring.model import Model
from dsbuild.measuring.scoring.probe import Array, Probe
from dsbuild.measuring.scoring.results import Measured
from dsbuild.measuring.scoring.values import Codes, Row
from dsbuild.reading.episodes import Episode
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Actions
from dsbuild.system.errors import DataError, DsbuildError

_TRAIN_STEPS = 6400
_TRIED = 20  # the random stream
_EXPORTED = "exported cases hold neither the game nor its train split; pass the dataset"


@metric(LATENTS, "action accuracy")
def action_accuracy(actions: Actions, guesses: Actions) -> Ratio:
    return Ratio(np.sum(guesses == actions), len(actions))


@metric(LATENTS, "action accuracy by chance")
def action_chance(actions: Actions, blind_guesses: Actions) -> Ratio:
    return action_accuracy(actions, blind_guesses)


@metric(LATENTS, "effect accuracy")
def effect_accuracy(actions: Actions, guesses: Actions, alike: float) -> Ratio:
    return Ratio(np.sum(guesses == actions) + alike, len(actions))


@metric(LATENTS, "effect accuracy by chance")
def effect_chance(actions: Actions, blind_guesses: Actions, blind_alike: float) -> Ratio:
    return effect_accuracy(actions, blind_guesses, blind_alike)


@metric(LATENTS, "explained variance of the actions", if_absent="the actions never change")
def action_r2(vectors: Actions, guesses: Actions, blind_guesses: Actions) -> Ratio:
    error, variance = (np.square(each - vectors).sum() for each in (guesses, blind_guesses))
    return Ratio(variance - error, variance)


class Inferred(NamedTuple):
    """A recorded case, with the real and the latent actions of its future."""

    row: Row
    actions: Actions | None
    latents: Array

    @classmethod
    def of(cls, case: Case, latents: Array) -> Self:
        future = slice(len(case.context) - 1, None)
        actions = None if case.actions is None else case.actions[RECORDED, future]
        return cls(Row.of(case), actions, latents[future])


def measure_latent_actions(
    model: Model, cases: Sequence[Inferred], chooser: Chooser | None, measured: Measured
) -> Probe | None:
    """Add the figures that can be had, and the reasons for the rest.

    Returns a function from real actions to their typical latent ones, if one could be fitted.
    """
    names, rows = measured.description.action_names, [case.row for case in cases]
    latents = np.array([case.latents for case in cases])
    measured.has_one_latent_action = bool((latents == latents[0, 0]).all()) and len(cases) > 1
    actions = np.array([case.actions for case in cases if case.actions is not None])
    if is_discrete := not actions.size or probe.are_codes(actions[0]):
        measured.missing["vectors"] = ""  # Nobody misses action_r2.
    else:
        measured.missing["actions"] = "the actions are not discrete, so see action_r2"
    if not actions.size:
        measured.missing["actions"] = "the dataset has no actions"
        return None
    if is_discrete and latents.ndim == 2:
        measured.codes = _table(latents, actions, names)
    try:
        if not chooser:
            raise NoCasesError(_EXPORTED)
        train_latents, train_actions = _train_steps(model, chooser, rows)
    except (NoCasesError, DataError) as error:
        measured.missing |= dict.fromkeys(["guesses", "blind_guesses"], str(error))
        return None

    blind = probe.fit(np.zeros(len(train_actions)), train_actions)(np.zeros(actions.shape[:2]))
    # A probe of noise names any actions, and by luck their effects may be above chance.
    is_noise = is_discrete and not probe.is_informative(train_latents, train_actions)
    guesses = blind if is_noise else probe.fit(train_latents, train_actions)(latents)
    columns: Inputs = {"guesses": guesses, "blind_guesses": blind}
    columns["actions" if is_discrete else "vectors"] = actions
    if is_discrete:
        measured.codes = measured.codes or _table(guesses, actions, names, are_guesses=True)
        try:
            columns |= {
                key: [_alike(chooser, *each) for each in zip(rows, actions, own, strict=True)]
                for key, own in (("alike", guesses), ("blind_alike", blind))
            }
        except DsbuildError as error:  # The engine is missing, not allowed, or not deterministic.
            measured.missing |= dict.fromkeys(["alike", "blind_alike"], str(error))
    for number, row in enumerate(rows):
        measured.add(row, values_of({key: column[number] for key, column in columns.items()}))
    return probe.typical(train_latents, train_actions) if is_discrete else None


def _train_steps(model: Model, scored: Chooser, taken: Sequence[Row]) -> tuple[Array, Actions]:
    """The latent and the real actions of some clips of train, from episodes without a case."""
    source, settings = Source(scored.source.member, "train"), scored.settings
    if scored.source.is_drawn:
        source.spec = scored.source.spec  # The drawing starts from this.
        source = source.redrawn({}, scored.source.allowed_imports)
    episodes = np.arange(source.summary.num_episodes)
    if scored.source.split == "train":
        episodes = np.setdiff1d(episodes, [row.episode for row in taken])
    if not len(episodes):
        raise NoCasesError("the train split has no episode to fit on, apart from the cases' own")
    before, after = settings.context - 1, settings.horizon
    chooser = Chooser(source, episodes, settings)
    places = list(itertools.islice(chooser.contexts(), math.ceil(_TRAIN_STEPS / (before + after))))
    latents = model.infer_from(chooser.frames(place, after) for place in places)
    actions = [
        Episode(source, at).actions[step - before : step + after].copy() for at, step in places
    ]
    return latents, np.concatenate(actions)


def _alike(chooser: Chooser, row: Row, actions: Actions, guesses: Actions) -> float:
    """How many of a case's wrong guesses would have given the true next frame."""
    source, allowed = chooser.source, chooser.settings.allow_import
    place = Place(row.episode, row.step)
    if not (wrong := np.flatnonzero(guesses != actions).tolist()):
        return 0
    # A try plays the episode from its start. If that draws every frame, one try stands for all.
    is_fast = source.spec.capabilities.can("draw")
    tried = wrong if is_fast else [wrong[int(chooser.stream(_TRIED, *place).random() * len(wrong))]]
    true = source.frame_columns(place.episode, place.step + 1, place.step + 1 + len(actions))
    episode, same = Episode(source, place.episode), 0
    for at in tried:
        branch = episode.branch(place.step + at, [guesses[at]], allow_import=allowed)
        same += np.array_equal(branch.frames[1], true["frames"][at])
    return len(wrong) * same / len(tried)


def _table(
    codes: Array, actions: Actions, names: Sequence[str], are_guesses: bool = False
) -> Codes:
    def named(action: int) -> str:
        return names[action] if names else str(action)

    rows, columns, counts = probe.crosstab(codes.ravel(), actions.ravel())
    labels = [f"as {named(row)}" if are_guesses else str(row) for row in rows]
    return Codes(labels, list(map(named, columns)), counts.tolist())
