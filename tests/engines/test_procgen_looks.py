"""Which options change only the drawing. `DSBUILD_LEVELS=200` makes the search longer."""

import os
from contextlib import closing

import numpy as np
import pytest

from dsbuild.engines.procgen.engine import ProcgenEngine
from dsbuild.engines.procgen.state import read_world
from dsbuild.spec import Spec, games
from dsbuild.system.errors import UsageError
from tests.engines.playing import GAMES, wander
from tests.engines.test_procgen_renderer import film

pytestmark = [pytest.mark.official_engine, pytest.mark.filterwarnings("ignore:chaser has one")]

LEVELS = int(os.environ.get("DSBUILD_LEVELS", "3"))
LOOKS = {name: not usual for name, usual in games.VISUAL_OPTIONS.items()} | {"background_seed": 1}


def course(engine, level_seed):
    """An episode's rewards and ending, and now and then its grid and all of its entities."""
    engine.start(level_seed)
    actions = wander(level_seed, 300)
    for start in range(0, len(actions), 60):
        engine.step(games.NOOP if start else games.FIRE)  # It draws, which sets some fields.
        if engine.game.fields.done:
            return
        world = read_world(engine.save()[0])
        yield np.asarray(world.grid).tobytes(), world.entities.tobytes()
        yield (played := engine.skip(actions[start : start + 60]))
        if played[1]:
            return


def changes_play(game, mode, looks):
    def courses(look):
        with closing(ProcgenEngine(game, mode, look)) as engine:
            engine._load_background = lambda: None  # Decoding them would take most of the time.
            return [list(course(engine, level_seed)) for level_seed in range(LEVELS)]

    usual = courses({})
    return {name for name, value in looks.items() if courses({name: value}) != usual}


@pytest.mark.parametrize("game", GAMES)
def test_replay_refuses_exactly_the_options_that_change_the_play(game):
    refused = set()
    for name, value in LOOKS.items():
        try:
            Spec(env=game).redrawn({"env_options": {name: value}})
        except UsageError as error:
            assert "hit box" in str(error)
            refused.add(name)
    modes = games.MODES[game] if LEVELS > 3 else ["hard"]
    assert refused == set().union(*(changes_play(game, mode, LOOKS) for mode in modes))


@pytest.mark.parametrize("game", GAMES)
def test_another_background_changes_the_frames_and_no_ground_truth(game):
    usual, other = (
        film(5, wander(1, 20), 10, env=game, env_options=look, ground_truth="mask,instances")
        for look in ({}, {"background_seed": 0})
    )
    differs = (usual.pop("frames") != other.pop("frames")).any(axis=(1, 2, 3))
    assert differs.tolist() == [game != "chaser"] * len(differs)  # It has only one background.
    np.testing.assert_equal(other, usual)


def test_the_seed_and_the_level_choose_among_all_other_backgrounds():
    def backgrounds(look):
        with closing(ProcgenEngine("bigfish", visual=look)) as engine:
            engine._load_background = lambda: None
            return np.array(
                [engine.start(level) or engine.game.fields.background_index for level in range(60)]
            )

    own, first, second = map(backgrounds, [{}, {"background_seed": 0}, {"background_seed": 1}])
    assert set((first - own) % 7) == set((second - own) % 7) == {1, 2, 3, 4, 5, 6}
    assert np.mean(first == second) < 0.4
    assert first[:6].tolist() == [4, 6, 6, 5, 5, 3]  # Datasets depend on this choice.


def test_options_are_added_to_those_that_are_stored():
    stored = Spec(env_options={"use_backgrounds": False, "background_seed": 2})
    look = {"use-backgrounds": True, "paint_vel_info": True}
    changed = {"background_seed": 2, "paint_vel_info": True}
    assert stored.redrawn({"env_options": look}).env_options == changed
    without = stored.redrawn({"env_options": {"background_seed": None}})
    assert "background_seed" not in without.env_options


@pytest.mark.parametrize("seed", [-1, True, 1.5, "1"])
def test_a_background_seed_is_a_whole_number(seed):
    with pytest.raises(UsageError, match="background_seed should be a whole number"):
        Spec.parse({"env_options": {"background_seed": seed}})
