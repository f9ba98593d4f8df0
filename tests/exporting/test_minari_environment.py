"""The environment that a Minari export names plays the export's episodes."""

import gymnasium
import h5py
import pytest
from gymnasium.envs.registration import EnvSpec
from numpy.testing import assert_array_equal

import dsbuild
from tests.datasets import read_json
from tests.engines.toys import TOY, Toy

ONE = {"total_episodes_train": 1, "total_episodes_val": 0, "total_episodes_test": 0}
ONE |= {"max_episode_length": 8, "num_workers": 1}
SPECS = {
    "procgen": {"env": "maze", "distribution_mode": "easy", "env_options": {"center_agent": False}},
    "redrawn": {"render_size": 96, "antialias": True, "resize": "40x48"},
    "rendered": {"env": TOY, "env_options": {"observation": "vector", "renders": "rgb"}},
    "numbered": {"env": TOY, "env_options": {"actions": "multi", "observation": "dict"}},
    "continuous": {"env": TOY, "env_options": {"actions": "matrix"}, "resize": "12x12"},
}
NAMES = [
    pytest.param(name, marks=[pytest.mark.official_engine] if "render_size" in spec else [])
    for name, spec in SPECS.items()
]


@pytest.fixture
def exported(cli, tmp_path):
    def run(name):
        dsbuild.build(ONE | SPECS[name], tmp_path / "data")
        assert cli("export", tmp_path / "data", "--format=minari", "-o", tmp_path / "out").stdout
        return tmp_path / "out"

    return run


# Gymnasium's checker warns with this class. The collector's warnings may be about another test.
@pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:.*(observes more than is stored|max_episode_length cut|no reward)"
)
@pytest.mark.parametrize("name", NAMES)
def test_the_exported_environment_gives_the_exported_episode(exported, name):
    folder = exported(name) / "train-v0/data"
    stored = EnvSpec.from_json(read_json(folder / "metadata.json")["env_spec"])
    with gymnasium.make(stored) as env, h5py.File(folder / "main_data.hdf5") as file:
        episode = file["episode_0"]
        first, _ = env.reset(seed=int(episode.attrs["seed"]))
        frames, *columns, _ = zip(*map(env.step, episode["actions"]), strict=True)
        assert_array_equal([first, *frames], episode["observations"])
        for key, values in zip(("rewards", "terminations"), columns, strict=False):
            assert list(values) == pytest.approx(list(episode[key]), abs=1e-6)
        assert columns[1][-1] or columns[2][-1]
        assert first in env.observation_space and episode["actions"][0] in env.action_space


@pytest.mark.extras
def test_minari_recovers_the_environment(exported, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(exported("numbered")))
    dataset = minari.load_dataset("train-v0")
    env = dataset.recover_environment(render_mode="rgb_array")
    assert isinstance(env.unwrapped, Toy) and env.spec.id == "Toy-v0"
    assert env.observation_space == dataset.observation_space
    assert env.action_space == dataset.action_space
    assert_array_equal(env.reset(seed=1)[0], env.render())
