import ctypes
import hashlib

import numpy as np
import pytest

from dsbuild.engines.procgen.engine import ProcgenEngine
from dsbuild.engines.procgen.state import read_world
from dsbuild.spec import games
from dsbuild.spec.episode import FAILURE, SUCCESS, TIMEOUT
from tests.engines.playing import (
    CROWDED_DODGEBALL,
    GAMES,
    GAMES_AND_MODES,
    REFERENCE,
    play,
    reference_id,
    wander,
)
from tests.engines.untouched import untouched

pytestmark = pytest.mark.official_engine


def test_the_reference_has_46_episodes_of_all_games():
    assert len(REFERENCE) == 46
    assert {episode["game"] for episode in REFERENCE} == set(GAMES)


@pytest.mark.parametrize("episode", REFERENCE, ids=reference_id)
def test_episodes_of_openais_package_reproduce_exactly(episode):
    actions = [int(digit, 16) for digit in episode["actions"]]
    engine = ProcgenEngine(episode["game"], episode["distribution_mode"])
    frames, rewards, ending = play(engine, episode["level_seed"], actions)

    assert len(rewards) == len(actions)
    assert (ending is not None) == episode["episode_ended"]
    assert (ending == SUCCESS) == episode["level_complete"]
    assert sum(rewards) == pytest.approx(episode["total_reward"])
    hashed = frames[:-1] if ending else frames
    assert hashlib.sha256(hashed.tobytes()).hexdigest() == episode["frames_sha256"]


def assert_plays_like_the_library(engine, library, level_seed):
    assert np.array_equal(engine.reset(level_seed), library.frame)
    for action in wander(level_seed, 25):
        frame, reward, ending = engine.step(action)
        library.act(action)
        assert (reward, ending is not None) == (library.reward.value, library.done.value)
        if ending:
            assert (ending == SUCCESS) == library.level_complete.value
            return
        assert np.array_equal(frame, library.frame)


@pytest.mark.parametrize(("game", "mode"), GAMES_AND_MODES)
def test_a_used_engine_plays_like_a_new_untouched_game(game, mode):
    engine = ProcgenEngine(game, mode)
    for level_seed in (7, 2**30, 2**31 - 2):
        assert_plays_like_the_library(engine, untouched(game, mode, level_seed), level_seed)


@pytest.mark.parametrize(("game", "mode"), GAMES_AND_MODES)
def test_a_level_starts_without_a_trace_of_earlier_ones(game, mode):
    def from_the_entities_on(state):
        start = np.frombuffer(state, np.uint8).ctypes.data
        return state[read_world(state).entities.ctypes.data - start :]

    engine = ProcgenEngine(game, mode)
    play(engine, 1, wander(1, 20))
    engine.reset(5)
    new = untouched(game, mode, 5).get_state()
    assert from_the_entities_on(engine.save()[0]) == from_the_entities_on(new)


def test_miner_can_be_won_before_it_has_counted_its_diamonds():
    level_seed = 727179804  # The exit lies under the agent.
    library = untouched("miner", "easy", level_seed)
    library.act(games.NOOP)
    assert library.level_complete.value
    assert play(ProcgenEngine("miner", "easy"), level_seed, [games.NOOP])[1:] == ([10], SUCCESS)


@pytest.mark.parametrize("option", games.VISUAL_OPTIONS)
def test_a_visual_option_changes_the_pixels_and_not_the_game(option):
    visual, actions = {option: not games.VISUAL_OPTIONS[option]}, [games.RIGHT_UP] * 200
    engine = ProcgenEngine("coinrun", "hard", visual)
    frames, *game = play(engine, 1, actions)
    usual_frames, *usual_game = play(ProcgenEngine(), 1, actions)

    assert game == usual_game
    assert not np.array_equal(frames, usual_frames)
    assert_plays_like_the_library(engine, untouched("coinrun", "hard", 3, visual), 3)


@pytest.mark.parametrize("level_seed", [0, 1, 2**30 - 1, 2**30, 2**31 - 2])
def test_the_library_reports_the_level_that_was_asked_for(level_seed):
    engine = ProcgenEngine()
    engine.reset(level_seed)
    assert engine.level_seed == level_seed
    *_, ending = play(engine, level_seed, [games.RIGHT_UP] * 1000)
    assert ending
    assert engine.level_seed == level_seed


@pytest.mark.parametrize(("game", "mode"), GAMES_AND_MODES)
def test_our_table_of_clocks_is_the_librarys(game, mode):
    assert read_world(untouched(game, mode, 0).get_state()).clock[0] == games.time_limit(game, mode)


@pytest.mark.parametrize(
    ("game", "mode", "length"),
    [("coinrun", "hard", 1000), ("maze", "easy", 500), ("jumper", "memory", 2000)],
)
def test_standing_still_times_out_on_the_games_own_clock(game, mode, length):
    engine = ProcgenEngine(game, mode)
    engine.reset(1)
    endings = [engine.act(games.NOOP)[1] for _ in range(length)]
    assert endings == [None] * (length - 1) + [TIMEOUT]


def test_running_out_of_plunders_time_bar_is_a_failure():
    _, rewards, ending = play(ProcgenEngine("plunder"), 0, [games.NOOP] * 4000)
    assert (ending, len(rewards) < 4000) == (FAILURE, True)


def test_a_restored_game_goes_on_as_it_did():
    engine, actions = ProcgenEngine(), wander(0, 30)
    frames, _, ending = play(engine, 4, actions)
    play(engine, 4, actions[:10])
    snapshot = engine.save()
    play(engine, 9, actions)
    engine.restore(snapshot)
    assert ending is None
    assert np.array_equal([engine.step(action)[0].copy() for action in actions[10:]], frames[11:])


def test_motion_follows_the_saved_state():
    engine = ProcgenEngine()
    engine.reset(1)
    view = engine.game.motion()
    for action in [games.RIGHT_UP] * 3:
        engine.act(action)
        entities = read_world(engine.save()[0]).entities
        assert tuple(view) == entities[["x", "y", "vx", "vy"]][0].item()
    with pytest.raises(IndexError):
        engine.game.motion(len(entities))


@pytest.mark.parametrize(
    "arguments", [("pong",), ("coinrun", "memory"), ("coinrun", "hard", {"num_threads": 4})]
)
def test_what_would_end_the_process_is_refused_first(arguments):
    with pytest.raises(ValueError, match="Procgen has no game"):
        ProcgenEngine(*arguments)


def test_the_level_generator_prints_nothing(capfd):
    ProcgenEngine("dodgeball", "extreme").reset(CROWDED_DODGEBALL)
    ctypes.CDLL(None).fflush(None)  # as the end of the process would
    assert capfd.readouterr() == ("", "")
