import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dsbuild
from dsbuild.engines import backends as engines
from dsbuild.engines.envpool import EnvPoolEngine
from dsbuild.engines.procgen import engine as procgen
from dsbuild.spec import games
from dsbuild.spec.episode import SUCCESS, TIMEOUT
from tests.datasets import SMALL, read_json
from tests.engines.playing import (
    CROWDED_DODGEBALL,
    GAMES_AND_MODES,
    REFERENCE,
    play,
    reference_id,
    wander,
)


def needs_envpool(test):
    return pytest.mark.extras(pytest.mark.usefixtures("envpool")(test))


@pytest.fixture
def envpool():
    return pytest.importorskip("envpool")


@pytest.fixture
def no_official_engine(monkeypatch, tmp_path):
    """As on Arm and macOS, where the wheel has none."""
    for module in (engines, procgen):
        monkeypatch.setattr(module, "LIBRARY", tmp_path / "libenv.so")


def pool(game, mode="hard", **visual):
    return EnvPoolEngine(dsbuild.Spec(env=game, distribution_mode=mode, env_options=visual))


@needs_envpool
@pytest.mark.parametrize("episode", REFERENCE, ids=reference_id)
def test_episodes_of_openais_package_have_the_same_lengths_and_returns(episode):
    actions = [int(digit, 16) for digit in episode["actions"]]
    engine = pool(episode["game"], episode["distribution_mode"])
    _, rewards, ending = play(engine, episode["level_seed"], actions)

    assert len(rewards) == len(actions)
    assert (ending is not None) == episode["episode_ended"]
    assert (ending == SUCCESS) == episode["level_complete"]
    assert sum(rewards) == pytest.approx(episode["total_reward"])


@needs_envpool
@pytest.mark.official_engine
@pytest.mark.parametrize(("game", "mode"), GAMES_AND_MODES)
def test_whole_episodes_have_the_official_engines_rewards_lengths_and_outcomes(game, mode):
    official, other = procgen.ProcgenEngine(game, mode), pool(game, mode)
    for level_seed in (11, 2**31 - 2):
        actions = wander(level_seed, games.time_limit(game, mode))
        _, rewards, ending = play(other, level_seed, actions)
        assert ending
        assert (rewards, ending) == play(official, level_seed, actions)[1:]


@needs_envpool
def test_jumpers_memory_mode_times_out_on_the_games_clock_and_not_the_pools():
    _, rewards, ending = play(pool("jumper", "memory"), 1, [games.NOOP] * 3000)
    assert (len(rewards), ending) == (2000, TIMEOUT)


@needs_envpool
def test_the_last_frame_shows_the_ending():
    frames, _, ending = play(pool("coinrun"), 0, [games.RIGHT_UP] * 1000)
    assert ending.terminated
    assert not np.array_equal(frames[-1], frames[-2])
    assert not np.array_equal(frames[-1], frames[0])


@needs_envpool
@pytest.mark.parametrize("option", games.VISUAL_OPTIONS)
def test_visual_options_reach_the_game(option):
    changed = pool("coinrun", **{option: not games.VISUAL_OPTIONS[option]})
    assert not np.array_equal(changed.reset(1), pool("coinrun").reset(1))


@needs_envpool
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_levels_leave_no_threads_behind():
    engine = pool("maze")
    engine.reset(0)
    threads = len(list(Path("/proc/self/task").iterdir()))
    for level_seed in range(50):
        engine.reset(level_seed)
    assert len(list(Path("/proc/self/task").iterdir())) < threads + 10


@needs_envpool
def test_what_the_level_generator_prints_goes_to_stderr(capfd):
    pool("dodgeball", "extreme").reset(CROWDED_DODGEBALL)
    ctypes.CDLL(None).fflush(None)
    out, err = capfd.readouterr()
    assert (out, "WARNING" in err) == ("", True)


@needs_envpool
def test_it_is_the_default_where_the_official_engine_is_missing(no_official_engine, tmp_path):
    dsbuild.build(SMALL, tmp_path / "data", jobs=1)
    assert read_json(tmp_path / "data/manifest.json")["provenance"]["engine"] == "envpool"


@needs_envpool
@pytest.mark.parametrize("feature", [{"policy": "expert"}, {"split_by": "layout"}])
def test_features_of_the_official_engine_say_that_they_need_it(feature, tmp_path):
    with pytest.raises(dsbuild.UsageError, match="needs OpenAI's Procgen engine, not envpool"):
        dsbuild.build({"engine": "envpool", **feature}, tmp_path / "data")


@needs_envpool
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere EnvPool brings its own Qt")
def test_an_unusable_qt_is_reported_with_its_package(envpool, tmp_path):
    if envpool.__version__ != "1.2.5":
        pytest.skip("this EnvPool brings its own Qt")
    (tmp_path / "libQt5Gui.so.5").touch()
    result = subprocess.run(
        [sys.executable, "-m", "dsbuild", "build", "--engine=envpool", "-o", tmp_path / "data"],
        env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")
    assert "apt-get install libqt5gui5" in result.stderr
    assert not (tmp_path / "data").exists()


@needs_envpool
def test_a_dataset_does_not_go_on_with_another_release(tmp_path):
    dsbuild.build(SMALL | {"engine": "envpool"}, tmp_path, worker_ids=[0], jobs=1)
    frozen = read_json(tmp_path / "spec.json")
    frozen["provenance"]["engine_version"] = "1.0.0"
    (tmp_path / "spec.json").write_text(json.dumps(frozen))
    with pytest.raises(dsbuild.UsageError, match=r"envpool: '1\.0\.0' there"):
        dsbuild.build(None, tmp_path, jobs=1)


def test_a_missing_envpool_is_reported_with_its_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(dsbuild.UsageError, match=r"pip install '\.\[envpool\]'"):
        dsbuild.build({"engine": "envpool"}, tmp_path / "data")


@pytest.mark.official_engine
def test_an_official_dataset_moved_to_another_platform_does_not_go_on_there(request, tmp_path):
    dsbuild.build(SMALL, tmp_path / "data", worker_ids=[0], jobs=1)
    request.getfixturevalue("no_official_engine")
    with pytest.raises(dsbuild.UsageError, match="runs only on x86-64 Linux"):
        dsbuild.build(None, tmp_path / "data", jobs=1)
