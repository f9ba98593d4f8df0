"""Looking at a copy that lacks shards, and the advice that it gets."""

import json

import pytest
from numpy.testing import assert_array_equal

import dsbuild

pytestmark = pytest.mark.official_engine

TINY = {
    "total_episodes_train": 2,
    "total_episodes_val": 1,
    "total_episodes_test": 1,
    "max_episode_length": 6,
    "num_workers": 1,
}


def whole_and_light(folder, env):
    dsbuild.build(TINY | {"env": env}, folder / "whole/data", jobs=1)
    dsbuild.push(folder / "whole/data", folder / "light/data", light=True)
    return folder / "whole/data", folder / "light/data"


@pytest.fixture(scope="module", params=["maze", "coinrun,maze"])
def copies(request, tmp_path_factory):
    return whole_and_light(tmp_path_factory.mktemp("copies"), request.param)


@pytest.mark.parametrize("command, suffix", [("preview", "png"), ("report", "html")])
def test_a_light_copy_looks_like_the_whole_one(cli, copies, tmp_path, command, suffix):
    outputs = [tmp_path / f"{name}.{suffix}" for name in ("whole", "light")]
    for folder, output in zip(copies, outputs, strict=True):
        assert cli(command, folder, "-o", output).exit_code == 0
    assert outputs[0].read_bytes() == outputs[1].read_bytes()


def test_a_light_copy_has_the_statistics_of_the_whole_one(cli, copies):
    whole, light = (json.loads(cli("info", at, "--stats", "--json").stdout) for at in copies)
    assert light["stats"] == whole["stats"]


def test_a_split_that_is_here_is_shown_from_its_shards(cli, copies, tmp_path, monkeypatch):
    dsbuild.pull(copies[0], tmp_path / "part", split="val")
    monkeypatch.delattr("dsbuild.reading.sources.replay.Replay")
    assert cli("preview", tmp_path / "part", "--split=val", "-o", tmp_path / "a.png").exit_code == 0


def test_a_collection_with_another_game_is_not_overwritten(tmp_path):
    whole, _ = whole_and_light(tmp_path, "coinrun,maze")
    dsbuild.build(TINY | {"env": "maze,miner"}, other := tmp_path / "other", jobs=1)
    with pytest.raises(dsbuild.UsageError, match="a different collection, with miner"):
        dsbuild.push(whole, other)


def test_a_lost_shard_is_not_hidden_by_a_replay(cli, dataset, tmp_path):
    (dataset / "train/w00_data_000000.array_record").unlink()
    result = cli("preview", dataset, "-o", tmp_path / "a.png")
    assert result.exit_code == 1 and "is missing" in result.stderr


@pytest.mark.parametrize("env", ["coinrun", "gymnasium:dsbuild/coinrun-v0"])
def test_replay_is_advised_and_gives_the_frames_on_any_engine(cli, tmp_path, env):
    whole, light = whole_and_light(tmp_path, env)
    with pytest.raises(dsbuild.DataError, match=r"(?s)is missing.*replay=True"):
        dsbuild.open(light)["train"][0]
    advice = cli("info", light).stdout
    assert "replay=True" in advice and "dsbuild repair" in advice
    stored, drawn = dsbuild.open(whole)["train"][1], dsbuild.open(light, replay=True)["train"][1]
    assert_array_equal(drawn["frames"], stored["frames"])


def test_results_show_counts_in_place_of_every_name():
    names = ["a", "b"]
    assert repr(dsbuild.Transfer(names, names * 600, [], 5000)) == (
        "<Transfer: 2 files copied (5,000 bytes), 1,200 skipped, 0 rebuilt>"
    )
    assert repr(dsbuild.Repairs(names, ["c"])) == (
        "<Repairs: 2 shards rebuilt, 1 file republished, 0 kept>"
    )


@pytest.mark.official_engine
def test_python_draws_a_light_copy_as_the_commands_do(pristine, tmp_path):
    dsbuild.push(pristine, light := tmp_path / "light", light=True)
    whole = dsbuild.preview(pristine, tmp_path / "whole.png").read_bytes()
    assert dsbuild.preview(light, tmp_path / "light.png").read_bytes() == whole
    assert "data:image" in dsbuild.report(light, tmp_path / "light.html").read_text()
