"""What a user's policy does decides whether it may build, and what the manifest says of it."""

import json
import random

import gymnasium
import numpy as np
import pytest

import dsbuild
from dsbuild.building.builder import plan_build
from dsbuild.building.worker import run_worker
from dsbuild.format.folder import Folder
from tests.datasets import files_in, read_json
from tests.engines.habits import Lane
from tests.engines.toys import TOY

SIZES = {"total_episodes_train": 4, "total_episodes_val": 0, "total_episodes_test": 2}
SIZES |= {"num_workers": 2, "max_episode_length": 20}
CONTINUOUS = {"env": TOY, "env_options": {"actions": "continuous"}}
TEMPLATE = """
import pathlib, random
import numpy as np
{imports}
class Policy:
    batch_size = 1
    def __init__(self, context):
        self.weight = float(pathlib.Path(__file__).with_name("checkpoint").read_text())
        self.own = {own}
    def start(self, episode):
        return episode.rng
    def act(self, frames, rngs):
        frame, rng = frames[0], rngs[0]
        return [{action}]
"""
BY_PIXELS = "int(frame.sum() * self.weight) % 2"

pytestmark = pytest.mark.filterwarnings("ignore:.*(no reward at all|max_episode_length cut)")


class SameEveryTime(Lane):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


gymnasium.register("SameEveryTime-v0", SameEveryTime)
SEEDLESS = {"env": "gymnasium:SameEveryTime-v0"}


@pytest.fixture
def spec_with(tmp_path):
    """A spec whose policy takes the action that an expression gives."""

    def make(action, own="None", imports="", **fields):
        (tmp_path / "checkpoint").write_text("0.5")
        code = TEMPLATE.format(action=action, own=own, imports=imports)
        (tmp_path / "agent.py").write_text(code)
        return SIZES | {"policy": f"{tmp_path}/agent.py:Policy"} | fields

    return make


@pytest.mark.parametrize(
    ("action", "fields"),
    [
        (BY_PIXELS, {}),
        ("int(rng.random() < self.weight)", {}),
        ("int(np.random.random() < self.weight)", {}),
        ("int(self.own.random() < self.weight)", {"own": "random.Random(1)"}),
        ("frame[0, 0, :2] / 255 * self.weight", CONTINUOUS),
    ],
)
@pytest.mark.filterwarnings("ignore:.*not reproducible")
def test_an_overwritten_checkpoint_is_refused_until_it_is_back(spec_with, action, fields, tmp_path):
    spec, data = spec_with(action, **fields), tmp_path / "data"
    dsbuild.build(spec, data, worker_ids=[0], jobs=1)
    before = files_in(data)
    (tmp_path / "checkpoint").write_text("0.55")
    with pytest.raises(dsbuild.UsageError, match=r"a checkpoint .* has changed"):
        dsbuild.build(spec, data, worker_ids=[1], jobs=1)
    assert files_in(data) == before
    (tmp_path / "checkpoint").write_text("0.5")
    assert dsbuild.build(spec, data, jobs=1)


def test_a_worker_refuses_a_checkpoint_that_changed_after_the_plan_was_made(spec_with, tmp_path):
    spec = spec_with(BY_PIXELS)
    [plan] = plan_build(spec, Folder.at(tmp_path / "data")).start().workload.plans
    run_worker(plan, 0)
    (tmp_path / "checkpoint").write_text("0.55")
    with pytest.raises(
        dsbuild.UsageError, match=r"worker 1: policy agent\.py:Policy chooses other"
    ):
        run_worker(plan, 1)
    assert not [*tmp_path.glob("data/*/w01_*")]


def test_neither_an_extension_nor_a_merge_mixes_two_agents(spec_with, tmp_path):
    spec = spec_with(BY_PIXELS)
    dsbuild.build(spec, first := tmp_path / "first", jobs=1)
    (tmp_path / "checkpoint").write_text("0.55")
    with pytest.raises(dsbuild.UsageError, match="has changed"):
        dsbuild.extend(first, total_episodes_train=5, policy=spec["policy"], jobs=1)
    dsbuild.build(spec, second := tmp_path / "second", jobs=1)
    with pytest.warns(match="now called agent.py:Policy-2"):
        dsbuild.export([first, second], tmp_path / "both", format="array_record", jobs=1)
    identities = {read_json(f / "metadata_worker_00.json")["spec_sha256"] for f in (first, second)}
    assert len(identities) == 2


def test_another_processors_rounding_is_the_same_agent(spec_with, tmp_path):
    spec = spec_with("frame[0, 0, :2] / 255 * self.weight", **CONTINUOUS)
    dsbuild.build(spec, tmp_path / "data", worker_ids=[0], jobs=1)
    (tmp_path / "checkpoint").write_text("0.50005")
    assert dsbuild.build(spec, tmp_path / "data", jobs=1)


@pytest.mark.parametrize(
    ("action", "fields", "cause"),
    [
        ("np.random.randint(2)", {}, "global random generator of NumPy"),
        ("int(random.random() < 1e-9)", {}, "global random generator of Python"),
        ("self.own.integers(2)", {"own": "np.random.default_rng()"}, "chose other actions"),
        ("self.own.integers(2)", {"own": "np.random.default_rng(0)"}, "chose other actions"),
        pytest.param(
            "int(torch.multinomial(torch.ones(2), 1))",
            {"imports": "import torch"},
            "global random generator of PyTorch",
            marks=pytest.mark.extras,
        ),
    ],
)
def test_other_randomness_is_named_with_its_cure(cli, spec_with, action, fields, cause, tmp_path):
    with pytest.warns(match=f"not reproducible: .*{cause}.*episode.rng"):
        dsbuild.build(spec_with(action, **fields), tmp_path / "data", jobs=1)
    [reason] = read_json(tmp_path / "data/manifest.json")["provenance"]["not_reproducible"]
    assert cause in reason and f"no: {reason}" in cli("info", tmp_path / "data").stdout
    dsbuild.export(tmp_path / "data", tmp_path / "part", format="array_record", split="test")
    assert dsbuild.open(tmp_path / "part").manifest.provenance.not_reproducible == (reason,)


@pytest.mark.parametrize(
    "action",
    [
        "rng.integers(2)",
        "np.random.seed(rng.integers(2**32)) or np.random.randint(2)",
        "int(rng.random() < (self.own or setattr(self, 'own', 0.5 + 0 * random.random()) or 0.5))",
    ],
)
def test_randomness_from_the_episode_is_reproducible(spec_with, action, tmp_path):
    spec = spec_with(action)
    one, two = (dsbuild.build(spec | {"num_workers": n}, tmp_path / str(n), jobs=1) for n in (1, 2))
    assert one.content_sha256 == two.content_sha256 and one.provenance.not_reproducible == ()


def test_trying_out_a_policy_leaves_the_callers_generators_alone(spec_with, tmp_path):
    np.random.seed(5), random.seed(5)
    dsbuild.build(spec_with(BY_PIXELS), tmp_path / "data", jobs=1)
    assert np.random.random() == np.random.RandomState(5).random()
    assert random.random() == random.Random(5).random()


def test_an_environment_that_is_not_deterministic_is_blamed_and_not_its_policy(spec_with, tmp_path):
    spec = spec_with(BY_PIXELS, env=TOY, env_options={"flaw": "remembers"})
    with pytest.warns(match="not reproducible"):
        [reason] = dsbuild.build(spec, tmp_path / "data", jobs=1).provenance.not_reproducible
    assert "is not deterministic" in reason and "self.np_random" in reason


def test_a_test_split_that_would_copy_train_is_refused_with_the_cure(spec_with, tmp_path):
    spec, data = spec_with(BY_PIXELS, **SEEDLESS), tmp_path / "data"
    with pytest.raises(dsbuild.UsageError, match=r"(?s)test would be a copy of train.*--epsilon"):
        dsbuild.build(spec, data, jobs=1)
    assert not data.exists()
    assert dsbuild.build(spec | {"epsilon": 0.5}, data, jobs=1)
    assert dsbuild.build(spec_with("rng.integers(2)", **SEEDLESS), tmp_path / "sampled", jobs=1)


@pytest.mark.parametrize("chunks_per_file", [1, 100])
def test_info_counts_repeats_by_what_was_stored(cli, spec_with, chunks_per_file, tmp_path):
    def repeats(folder):
        return [
            part["num_repeats"]
            for part in json.loads(cli("info", folder, "--json").stdout)["returns"]
        ]

    sizes = {"total_episodes_test": 0, "chunk_size": 3, "chunks_per_file": chunks_per_file}
    spec = spec_with("1", **sizes)
    dsbuild.build(spec | SEEDLESS, copies := tmp_path / "copies", jobs=1)
    assert repeats(copies) == [3] and "75.0%" in cli("info", copies).stdout
    # These have the same actions and rewards too, but other frames.
    dsbuild.build(spec | {"env": "gymnasium:Lane-v0"}, varied := tmp_path / "varied", jobs=1)
    assert repeats(varied) == [0]
    with pytest.raises(dsbuild.UsageError, match="val would be a copy of train"):
        dsbuild.extend(copies, total_episodes_val=1, policy=spec["policy"], jobs=1)


def test_a_held_out_episode_that_is_also_in_train_counts_as_a_repeat(cli, tmp_path):
    # Two actions over two steps allow only four episodes.
    spec = SIZES | SEEDLESS | {"max_episode_length": 2, "total_episodes_train": 40}
    dsbuild.build(spec, tmp_path, jobs=1)
    returns = json.loads(cli("info", tmp_path, "--json").stdout)["returns"]
    assert [(part["split"], part["num_repeats"]) for part in returns] == [
        ("train", 36),
        ("test", 2),
    ]
