"""A replay notices every difference from the receipt."""

from contextlib import closing

import pytest

from dsbuild import Spec
from dsbuild.format.episodes import EpisodeEntry
from dsbuild.play.playback import DivergenceError, Playback
from dsbuild.play.player import PolicyMixture
from dsbuild.play.recorder import Recorder

pytestmark = pytest.mark.official_engine

SPEC = Spec(env="maze", distribution_mode="easy", policy="expert", min_episode_length=3)


def replay(entry):
    with closing(Playback(SPEC)) as playback:
        episode = playback.replay(entry)
        episode.frames.read(0, episode.length + 1)
        return episode


@pytest.fixture(scope="module")
def won():
    """An episode whose only reward is the 10 of its last step."""
    with Recorder(SPEC) as recorder:
        [episode] = PolicyMixture(recorder, SPEC.policy).episodes("train", range(1))
    return EpisodeEntry.of(episode, recorder.info)


def longer(entry):
    return {"length": entry.length + 1, "actions": entry.actions + "4"}


def shorter(entry):
    return {
        "length": entry.length - 1,
        "actions": entry.actions[:-1],
        "rewards": (),
        "total_reward": 0.0,
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e: {"rewards": ((1, 2.0), *e.rewards), "total_reward": 12.0}, "reward 0, not 2"),
        (lambda e: {"rewards": ((0, -0.0), *e.rewards)}, "step 0 gave the reward 0, not -0"),
        (lambda e: {"total_reward": 9.0}, "differs from its receipt in total_reward"),
        (lambda e: shorter(e) | {"outcome": "timeout", "terminated": False}, "it was not over"),
        (lambda e: {"terminated": False}, "it ended in success"),
        (longer, "it ended in success"),
        (shorter, "it was not over"),
    ],
)
def test_other_steps_are_a_divergence(won, change, message):
    entry = won.model_copy(update=change(won))
    with pytest.raises(DivergenceError, match=message):
        replay(entry)
    with Recorder(SPEC) as recorder, pytest.raises(DivergenceError, match=message):
        next(PolicyMixture(recorder, SPEC.policy).episodes("train", range(1), resumed=entry))


def test_an_outcome_is_a_label_that_the_receipt_keeps(won):
    assert replay(won.model_copy(update={"outcome": "failure"})).ending == ("failure", True)
