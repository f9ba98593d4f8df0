"""A function or an object as a build's policy: it plays here, and is recognised again."""

import gc
import os
import re
import shutil
import threading
import weakref

import numpy as np
import pytest

import dsbuild
import tests.engines.toys  # noqa: F401 (it registers Toy-v0)
from dsbuild.locations.members import members_of
from dsbuild.outputs.card import for_dataset
from tests.datasets import files_in

SIZES = {"total_episodes_train": 4, "total_episodes_val": 0, "total_episodes_test": 1}
SMALL = SIZES | {"env": "gymnasium:Toy-v0", "max_episode_length": 6}

pytestmark = pytest.mark.filterwarnings("ignore:.*(no reward at all|max_episode_length cut)")


class Network:
    """It can't be pickled, like a model that holds a device."""

    def __init__(self, weight=3):
        self.weight, self.lock, self.processes = weight, threading.Lock(), set()

    def play(self, frames):
        self.processes.add(os.getpid())
        return frames.sum((1, 2, 3), dtype=int) // self.weight % 2


class Alternating:
    batch_size = 2

    def start(self, episode):
        return episode

    def act(self, frames, episodes):
        return [len(episode.actions) % 2 for episode in episodes]


def episodes_of(folder):
    return list(dsbuild.open(folder)["train"].episodes())


def test_a_method_plays_here_and_its_dataset_then_needs_no_policy(cli, tmp_path):
    network, data = Network(), tmp_path / "data"
    spec = SIZES | {"policy": network.play, "max_episode_length": 4, "num_workers": 2}
    manifest = dsbuild.build(spec, data, jobs=2)
    assert network.processes == {os.getpid()}
    for episode in episodes_of(data):
        assert episode.policy == "Network.play"
        assert episode.actions.tolist() == network.play(episode.frames[:-1]).tolist()
    alive = weakref.ref(network)
    del network, spec
    gc.collect()
    assert alive() is None and manifest == dsbuild.open(data).manifest

    before = files_in(data)
    next(data.glob("train/*")).unlink()
    dsbuild.repair(data, jobs=1)
    assert files_in(data) == before and dsbuild.validate(data, depth="replay", jobs=1).ok
    assert "Network.play" in cli("info", data).stdout
    assert cli("build", "-o", data).exit_code == 0
    assert b"dsbuild build" not in for_dataset(members_of(data), "url", is_light=False)["README.md"]
    dsbuild.export(data, tmp_path / "part", format="array_record", split="train", jobs=1)
    assert [e.policy for e in episodes_of(tmp_path / "part")] == ["Network.play"] * 4


def test_a_mixture_takes_functions_objects_and_names(tmp_path):
    ones = {"name": lambda frames: [1] * len(frames), "weight": 2, "label": "ones"}
    dsbuild.build(dsbuild.Spec(**SMALL, policy=[ones, Alternating(), "random"]), tmp_path)
    played = [(e.policy, e.actions[:2].tolist()) for e in episodes_of(tmp_path)]
    assert played.count(("ones", [1, 1])) == 2 and ("Alternating", [0, 1]) in played


@pytest.mark.extras
def test_a_collection_in_frames_is_piloted_here(tmp_path):
    network = Network()
    totals = {"total_frames_train": 12, "total_frames_val": 0, "total_frames_test": 0}
    spec = totals | {"env": "coinrun,maze", "policy": network.play, "max_episode_length": 3}
    built = dsbuild.build(spec, tmp_path, jobs=2)
    assert [m.splits["train"].num_episodes for m in built.values()] == [3, 3]
    assert network.processes == {os.getpid()}


@pytest.fixture(scope="module")
def half_built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("half") / "data"
    dsbuild.build(SMALL | {"policy": Network().play, "num_workers": 2}, folder, worker_ids=[0])
    return folder


@pytest.mark.filterwarnings("ignore:taking from")
def test_only_the_same_model_resumes_and_extends(half_built, tmp_path):
    data = shutil.copytree(half_built, tmp_path / "data")
    for go_on in (
        lambda policy: dsbuild.build({"policy": policy}, data),
        lambda policy: dsbuild.build({"policy": policy}, data),  # It is finished by now.
        lambda policy: dsbuild.extend(data, policy=policy, total_episodes_train=6),
    ):
        before = files_in(data)
        with pytest.raises(dsbuild.UsageError, match=r"Network\.play chooses other actions"):
            go_on(Network(weight=7).play)
        assert files_in(data) == before
        grown = go_on(Network().play)
    whole = SMALL | {"policy": Network().play, "total_episodes_train": 6}
    assert grown.content_sha256 == dsbuild.build(whole, tmp_path / "whole").content_sha256


@pytest.mark.filterwarnings("ignore:taking from")
@pytest.mark.parametrize("command", ["info", "validate"])
def test_the_advice_is_a_call_that_finishes_it(cli, half_built, tmp_path, command):
    data = shutil.copytree(half_built, tmp_path / "data")
    [call] = re.findall(r"`(dsbuild.build.*?)`", cli(command, data).stdout)
    assert eval(call.replace("...", "Network().play")).splits["train"].num_episodes == 4


@pytest.mark.parametrize("flags", [[], ["--executor=ray"], ["--executor=slurm", "--dry-run"]])
def test_the_command_line_and_clusters_say_why_they_cannot_go_on(cli, half_built, flags):
    refused = cli("build", "-o", half_built, *flags)
    assert refused.exit_code == 2
    assert "<Network.play> was a function" in refused.stderr and "cluster" in refused.stderr


@pytest.mark.extras
def test_a_model_with_its_own_generator_is_never_continued_in_silence(tmp_path):
    def sample(frames, rng=np.random.default_rng(0)):  # noqa: B008
        return rng.integers(2, size=len(frames))

    spec = SMALL | {"policy": sample, "num_workers": 2}
    with pytest.warns(match="not reproducible"):
        dsbuild.build(spec, tmp_path, worker_ids=[0])
    with pytest.warns(match="nothing shows that policy sample is the one|not reproducible") as seen:
        assert dsbuild.build(spec, tmp_path)
    assert "nothing shows" in str(seen[0].message)
    with pytest.raises(dsbuild.UsageError, match="nothing shows"):
        dsbuild.build(spec, tmp_path)  # These would be another model's episodes.
    with pytest.raises(dsbuild.UsageError, match="nothing shows"):
        dsbuild.extend(tmp_path, policy=sample, total_episodes_train=5)


def test_a_broken_function_leaves_the_folder_free_for_the_mended_one(tmp_path):
    with pytest.raises(dsbuild.RunError, match="policy lambda returned float64"):
        dsbuild.build(SMALL | {"policy": lambda frames: [0.5] * len(frames)}, tmp_path)
    assert dsbuild.build(SMALL | {"policy": lambda frames: [0] * len(frames)}, tmp_path)


@pytest.mark.extras
def test_a_torch_module_that_samples_is_told_from_itself_after_training(tmp_path):
    import torch

    class Actor(torch.nn.Linear):
        def forward(self, frames):
            logits = super().forward(torch.as_tensor(frames).float().mean((1, 2)) / 255)
            return torch.distributions.Categorical(logits=logits).sample()

    torch.manual_seed(0)
    actor = Actor(3, 15)
    with pytest.warns(match="global random generator of PyTorch"):
        dsbuild.build(SIZES | {"policy": actor, "max_episode_length": 20}, tmp_path)
        assert dsbuild.extend(tmp_path, policy=actor, total_episodes_train=5)
    actor.bias.data[7] += 0.5
    with pytest.raises(dsbuild.UsageError, match="chooses other actions"):
        dsbuild.extend(tmp_path, policy=actor, total_episodes_train=6)
