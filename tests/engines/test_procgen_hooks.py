"""Last frames, against oracles that run the library without the hooks."""

import numpy as np
import pytest

from dsbuild.engines.procgen.engine import ProcgenEngine, library_options
from dsbuild.engines.procgen.libenv import Libenv
from dsbuild.engines.procgen.state import read_world
from dsbuild.spec import games
from dsbuild.spec.episode import FAILURE, SUCCESS, TIMEOUT
from tests.engines.playing import GAMES_AND_MODES, play
from tests.engines.untouched import untouched

pytestmark = pytest.mark.official_engine

EMPTY = 100
CELLS = {"coin": [1], "lava": [17, 18]}  # as numbered in coinrun.cpp
ENTITIES = {"saw": 2, "enemy": 5}


def step_disarmed(level_seed, actions, cause):
    """CoinRun's frame after `actions`, with `cause` unable to end the episode on the last one.

    None if the episode ends all the same.
    """
    library = untouched("coinrun", "hard", level_seed)
    for action in actions[:-1]:
        library.act(action)
    state = bytearray(library.get_state())
    world = read_world(state)
    cells = world.grid.copy()
    if cause in CELLS:
        world.grid[np.isin(cells, CELLS[cause])] = EMPTY
    elif cause in ENTITIES:
        world.entities["collision_margin"][world.entities["type"] == ENTITIES[cause]] = -1e6
    else:
        world.clock[0] += 1
    library.set_state(bytes(state))
    library.act(actions[-1])
    if library.done.value:
        return None
    state = bytearray(library.get_state())
    read_world(state).grid[:] = cells
    library.set_state(bytes(state))
    return library.frame


@pytest.mark.parametrize(
    ("cause", "expected"),
    [("coin", SUCCESS), ("saw", FAILURE), ("enemy", FAILURE), ("lava", FAILURE)],
)
def test_coinrun_ends_on_the_frame_that_a_disarmed_game_draws(cause, expected):
    engine, checked = ProcgenEngine(), 0
    for level_seed in range(200):
        rng = np.random.default_rng(level_seed)
        actions = rng.choice([games.RIGHT, games.RIGHT, games.RIGHT_UP], 80).tolist()
        frames, rewards, ending = play(engine, level_seed, actions)
        if ending != expected:
            continue
        if (oracle := step_disarmed(level_seed, actions[: len(rewards)], cause)) is not None:
            assert np.array_equal(frames[-1], oracle)
            assert not np.array_equal(frames[-1], frames[-2])
            if (checked := checked + 1) == 3:
                return
    pytest.fail(f"only {checked} episodes ended on a {cause}")


def test_coinrun_times_out_on_the_frame_that_a_game_with_more_time_draws():
    actions = [games.NOOP] * 997 + [games.UP] * 3
    frames, _, ending = play(ProcgenEngine(), 1, actions)
    assert ending == TIMEOUT
    assert np.array_equal(frames[-1], step_disarmed(1, actions, "clock"))
    assert not np.array_equal(frames[-1], frames[-2])


@pytest.mark.parametrize(("game", "mode"), GAMES_AND_MODES)
def test_a_game_stopped_early_ends_on_the_frame_of_the_undisturbed_one(game, mode):
    engine, checked = ProcgenEngine(game, mode), 0
    for level_seed in range(2):
        library = untouched(game, mode, level_seed)
        actions = np.random.default_rng(level_seed).integers(15, size=10).tolist()
        for length, action in enumerate(actions, 1):
            before = library.frame.copy()
            library.act(action)
            if library.done.value:
                break
            if np.array_equal(library.frame, before):
                continue  # A copy of the frame before would pass.
            engine.reset(level_seed)
            state = bytearray(engine.save()[0])
            read_world(state).clock[0] = length
            engine.restore((bytes(state), 0))
            assert not any(engine.act(earlier)[1] for earlier in actions[: length - 1])
            frame, _, ending = engine.step(action)
            assert ending
            assert np.array_equal(frame, library.frame)
            checked += 1
    assert checked


def test_other_games_in_the_process_still_go_on_to_their_next_level():
    hooked, library = ProcgenEngine(), Libenv(library_options("coinrun", "hard", {}, 0))
    first = hooked.reset(0).copy()
    while library.act(games.RIGHT_UP) or not library.done.value:
        pass
    assert np.array_equal(library.frame, first)
