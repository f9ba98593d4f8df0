"""Environments with common habits give the right data, a warning or an error."""

import subprocess
import sys
import threading

import gymnasium
import pytest

import dsbuild
from tests.datasets import read_records
from tests.engines.habits import BATCHED, LANE, Batched, Lane

FOUR = {"total_episodes_train": 4, "total_episodes_val": 0, "total_episodes_test": 0}

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:max_episode_length cut")


@pytest.fixture
def build(tmp_path):
    """Builds four episodes of one record each, checks that they replay, and returns them."""

    def run(spec=(), **options):
        fields = {"env": LANE, "env_options": options, "num_workers": 1, **FOUR, **dict(spec)}
        dsbuild.build(fields, tmp_path / "data")
        allowed = ["tests.engines.habits"]
        assert dsbuild.validate(tmp_path / "data", depth="replay", jobs=1, allow_import=allowed).ok
        return list(read_records(tmp_path / "data", "train"))

    return run


@pytest.mark.parametrize("habit", ["global_generator", "only_copy"])
def test_copies_that_disturb_each_other_play_one_at_a_time(build, habit):
    build({"policy": ["random", BATCHED]}, habit=habit)
    assert Batched.largest_batch == 1


def test_independent_copies_play_at_once(build):
    build({"policy": BATCHED})
    assert Batched.largest_batch == 3


def test_shared_state_is_no_matter_without_batches(build):
    assert len(build(habit="global_generator")) == 4


def test_fractions_where_bytes_are_declared_are_refused(build, tmp_path):
    with pytest.raises(dsbuild.UsageError, match=r"(?s)0 to 255.*fractions up to 1.*Box\(0, 1\)"):
        build(habit="fractions")
    assert not (tmp_path / "data").exists()


def test_an_episode_may_start_in_the_dark(build):
    assert max(build(habit="fades_in")[0]["raw_video"]) == 255


def test_a_black_episode_gets_a_warning(build):
    with pytest.warns(UserWarning, match="brightest value was 1 of 255"):
        build(habit="zeros_and_ones")


@pytest.mark.parametrize("key", ["is_success", "success"])
@pytest.mark.parametrize(
    ("length", "ending"), [(1, ("cut", False)), (4, ("success", False)), (9, ("success", True))]
)
def test_the_last_step_says_whether_an_episode_succeeded(build, key, length, ending):
    records = build({"max_episode_length": length}, says=key)
    assert [(record["outcome"], record["terminated"]) for record in records] == [ending] * 4


@pytest.mark.parametrize("shape", [[1], [1, 1]])
def test_a_reward_may_come_in_an_array(build, shape):
    assert build(reward_shape=shape)[0]["rewards"][1:].tolist() == [1] * 6


def test_several_rewards_for_one_step_are_refused_with_their_shape(build):
    with pytest.raises(dsbuild.RunError, match=r"its reward has the shape \(2, 3\)"):
        build(reward_shape=[2, 3])


def test_sticky_actions_get_a_warning(build):
    with pytest.warns(UserWarning, match="on 10% of its frames it repeats the previous action"):
        build({"env": LANE.replace("Lane", "StickyLane")})


SCRIPT = """
import sys, gymnasium, dsbuild
from tests.engines.habits import Lane

class Mine(Lane):
    def step(self, action):
        frame, _, *rest = super().step(action)
        return frame, 7.0, *rest

gymnasium.register("Mine-v3", "__main__:Mine")
spec = {"env": "gymnasium:Mine", "num_workers": 2, "total_episodes_train": 4}
dsbuild.build(spec | {"total_episodes_val": 0, "total_episodes_test": 0}, sys.argv[1], jobs=2)
assert dsbuild.validate(sys.argv[1], depth="replay", jobs=2).ok
"""


@pytest.mark.extras
def test_an_environment_that_a_script_registers_reaches_other_processes(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], check=True)
    assert [record["rewards"][1] for record in read_records(tmp_path, "train")] == [7] * 4


def test_an_environment_that_cannot_be_pickled_gets_advice(tmp_path):
    lock = threading.Lock()
    gymnasium.register("LockedLane-v0", lambda: lock and Lane())
    spec = {"env": "gymnasium:LockedLane-v0", "num_workers": 2, **FOUR}
    try:
        with pytest.raises(dsbuild.UsageError, match=r"gymnasium:MODULE:ID, or use one job"):
            dsbuild.build(spec, tmp_path, jobs=2)
        assert dsbuild.build(spec, tmp_path, jobs=1)
    finally:
        del gymnasium.registry["LockedLane-v0"]
