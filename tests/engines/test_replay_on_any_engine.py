"""Reading by replay on engines other than OpenAI's, against the shards that a build stored."""

import multiprocessing
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

import dsbuild
from tests.engines.habits import LANE
from tests.engines.toys import TOY, Toy, picture

SIZES = {"total_episodes_train": 4, "total_episodes_val": 0, "total_episodes_test": 0}
ALLOWED = ["tests.engines.toys", "tests.engines.habits"]
CASES = {
    "columns": {"env": TOY, "env_options": {"observation": "dict"}, "observations": "pixels,state"},
    "continuous": {"env": TOY, "env_options": {"actions": "continuous"}, "tail": "overlap"},
    "global_generator": {"env": LANE, "env_options": {"habit": "global_generator"}},
    "only_copy": {"env": LANE, "env_options": {"habit": "only_copy"}},
    "envpool": {"engine": "envpool", "env": "maze", "max_episode_length": 9},
}
every_case = pytest.mark.parametrize(
    "case", [pytest.param(n, marks=[pytest.mark.extras] * (n == "envpool")) for n in CASES]
)


def build(folder, fields):
    """The columns of each episode as they were stored. The shards are then removed."""
    if fields.get("engine"):
        pytest.importorskip("envpool")
    dsbuild.build(SIZES | {"chunk_size": 4, "num_workers": 1} | fields, folder, jobs=1)
    stored = read_all(dsbuild.open(folder)["train"])
    shutil.rmtree(folder / "train")
    return stored


def replayed(folder, **drawing):
    return dsbuild.open(folder, replay=True, allow_import=ALLOWED, **drawing)["train"]


def read(episode):
    return {"frames": episode.frames, **episode.columns}


def read_all(split):
    return [read(episode) for episode in split.episodes()]


def require_equal(split, stored):
    np.testing.assert_equal(read_all(split), stored)


def passes_in_a_process(method, *arguments):
    process = multiprocessing.get_context(method).Process(target=require_equal, args=arguments)
    process.start()
    process.join(200)
    process.kill()
    return process.exitcode == 0


@pytest.mark.extras
@every_case
def test_threads_and_forks_get_the_stored_columns(tmp_path, case):
    stored, split = build(tmp_path, CASES[case]), replayed(tmp_path)
    with ThreadPoolExecutor(3) as threads:
        np.testing.assert_equal(list(threads.map(read, [*split.episodes()] * 3)), stored * 3)
    assert passes_in_a_process("fork", split, stored)


@pytest.mark.extras
@every_case
def test_resize_gives_the_frames_of_a_build_at_that_size(tmp_path, case):
    build(tmp_path / "large", CASES[case] | {"resize": "5x5"})
    stored = build(tmp_path / "small", CASES[case] | {"resize": "3x4"})
    require_equal(replayed(tmp_path / "large", resize="3x4"), stored)


def test_threads_take_turns_in_an_environment_whose_copies_share_a_canvas(tmp_path, monkeypatch):
    stored, split = build(tmp_path, {"env": TOY}), replayed(tmp_path)
    canvas = []

    def on_the_canvas(seed, step):
        canvas[:] = [picture(seed, step)]
        time.sleep(0.0001)  # It lets other threads run, as pygame does.
        return canvas[0]

    monkeypatch.setattr("tests.engines.toys.picture", on_the_canvas)
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_equal(list(threads.map(read, [*split.episodes()] * 3)), stored * 3)


def test_the_caller_may_draw_from_the_generator_that_the_environment_uses(tmp_path):
    [stored, *_] = build(tmp_path, CASES["global_generator"])
    pieces = []
    for piece in replayed(tmp_path).episodes()[0].stream():
        pieces.append(piece)
        np.random.random()
    assert len(pieces) > 1 and np.array_equal(np.concatenate(pieces), stored["frames"])


def test_a_spawned_process_gets_an_environment_that_only_the_script_registered(
    tmp_path, monkeypatch
):
    own = gymnasium.envs.registration.EnvSpec("Own-v0", Toy)
    monkeypatch.setitem(gymnasium.registry, own.id, own)
    stored = build(tmp_path, {"env": "gymnasium:Own-v0"})
    assert passes_in_a_process("spawn", replayed(tmp_path), stored)


def test_an_environment_that_is_registered_again_replaces_the_one_that_was_replayed(
    tmp_path, monkeypatch
):
    for look in ("rgb", "grey"):
        own = gymnasium.envs.registration.EnvSpec("Edited-v0", Toy, kwargs={"observation": look})
        monkeypatch.setitem(gymnasium.registry, own.id, own)
        stored = build(tmp_path / look, {"env": "gymnasium:Edited-v0"})
        require_equal(replayed(tmp_path / look), stored)


def test_other_frames_are_noticed_though_the_rewards_agree(tmp_path, monkeypatch):
    build(tmp_path, {"env": TOY})
    monkeypatch.setattr("tests.engines.toys.picture", lambda *_: np.zeros((6, 8, 3), np.uint8))
    for drawing in ({}, {"resize": "3x4"}):
        with pytest.raises(dsbuild.DataError, match="not deterministic, or has changed"):
            read_all(replayed(tmp_path, **drawing))


def test_resize_gives_the_very_drawing_that_was_checked(tmp_path, monkeypatch):
    stored = build(tmp_path / "small", {"env": TOY, "resize": "3x4"})
    build(tmp_path / "large", {"env": TOY})
    [episode, *_] = replayed(tmp_path / "large", resize="3x4").episodes()
    drawn = Counter()

    def right_only_once(seed, step):
        drawn[seed, step] += step == 1 and seed == episode.level_seed
        return picture(seed, step) * (drawn[seed, step] <= 1)

    monkeypatch.setattr("tests.engines.toys.picture", right_only_once)
    assert np.array_equal(next(episode.stream()), stored[0]["frames"][:4])


def test_repair_plays_each_step_once_though_chunks_overlap_and_span_shards(tmp_path, monkeypatch):
    stored = build(tmp_path, CASES["continuous"] | {"chunks_per_file": 2})
    steps, step = [], Toy.step
    monkeypatch.setattr(Toy, "step", lambda *arguments: steps.append(1) or step(*arguments))
    dsbuild.repair(tmp_path, jobs=1, allow_import=ALLOWED)
    require_equal(dsbuild.open(tmp_path)["train"], stored)
    assert len(steps) == sum(len(columns["frames"]) - 1 for columns in stored)
