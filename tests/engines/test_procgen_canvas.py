"""Whole episodes drawn in blocks, against an untouched library."""

import numpy as np
import pytest

from dsbuild.engines.procgen.engine import SLOTS, ProcgenEngine
from dsbuild.spec.episode import TIMEOUT
from tests.engines.playing import GAMES, play, wander
from tests.engines.untouched import untouched

pytestmark = pytest.mark.official_engine


def record(engine, level_seed, actions):
    engine.reset(level_seed)
    columns, rewards, ending = engine.record(actions)
    return columns["frames"], rewards.tolist(), ending


@pytest.mark.parametrize("game", GAMES)
def test_recorded_frames_are_those_of_an_untouched_game(game):
    engine = ProcgenEngine(game)
    for level_seed in range(2):
        library, actions = untouched(game, "hard", level_seed), wander(level_seed, 70)
        frames, rewards, ending = record(engine, level_seed, actions)
        for frame, action, reward in zip(frames[:-1], actions, rewards, strict=False):
            assert np.array_equal(frame, library.frame)
            library.act(action)
            assert reward == library.reward.value
        assert library.done.value if ending else np.array_equal(frames[-1], library.frame)


@pytest.mark.parametrize("steps", [0, 1, SLOTS - 1, SLOTS, SLOTS + 1, 2 * SLOTS, 500, 600])
def test_recording_equals_stepping_wherever_in_a_block_it_stops(steps):
    engine, actions = ProcgenEngine("leaper"), ([1] * 3 + [7] * 3) * 100
    frames, rewards, ending = record(engine, 2, actions[:steps])
    np.testing.assert_equal((frames, rewards, ending), play(engine, 2, actions[:steps]))
    assert (len(frames), ending) == ((501, TIMEOUT) if steps >= 500 else (steps + 1, None))
