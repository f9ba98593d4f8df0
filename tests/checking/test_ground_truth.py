import shutil

import numpy as np
import pytest

import dsbuild
from dsbuild.engines.procgen import renderer
from dsbuild.format import records
from dsbuild.format.chunks import Chunk
from dsbuild.format.shards import shard_writer
from dsbuild.reading.chunks import sources_of
from tests.datasets import SMALL, read_records, reproducible_bytes

pytestmark = pytest.mark.official_engine

SPEC = SMALL | {"total_episodes_train": 2, "total_episodes_val": 0, "total_episodes_test": 0}
SPEC |= {"num_workers": 1, "render_size": 72, "ground_truth": "mask,state"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    dsbuild.build(SPEC, folder := tmp_path_factory.mktemp("truth"), jobs=1)
    return folder


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


def codes(folder, depth):
    findings = dsbuild.validate(folder, depth=depth, jobs=1).findings
    return {finding.code for finding in findings if finding.severity == "error"}


def test_the_episodes_are_those_of_the_same_spec_without_drawing(tmp_path):
    spec = SPEC | {"policy": "ppo", "max_episode_length": 20}
    dsbuild.build(spec, tmp_path / "drawn", jobs=1)
    dsbuild.build(spec | {"render_size": 64, "ground_truth": []}, tmp_path / "plain", jobs=1)
    drawn, plain = (
        [record["actions"].tolist() for record in read_records(tmp_path / name, "train")]
        for name in ("drawn", "plain")
    )
    assert drawn == plain


@pytest.mark.parametrize("key", ["mask", "agent", "entities", "num_entities", None])
def test_a_changed_or_missing_column_is_found_and_repaired(original, copy, key):
    chunks = list(map(sources_of(dsbuild.open(original)["train"])[0].chunk, range(4)))
    columns = {name: values.copy() for name, values in chunks[1].columns.items()}
    if key:
        columns[key].flat[0] += 1
    else:
        del columns["mask"]
    chunks[1] = Chunk(chunks[1].header, columns)
    with shard_writer(copy / "train/w00_data_000000.array_record", "zstd:1") as write:
        for chunk in chunks:
            write(records.encode(chunk))
    assert ("digest-mismatch" if key else "record-mismatch") in codes(copy, "records")
    dsbuild.repair(copy, jobs=1)
    assert reproducible_bytes(copy) == reproducible_bytes(original)


def test_validation_by_replay_draws_the_masks_again(original, monkeypatch):
    assert not codes(original, "replay")
    monkeypatch.setattr(renderer, "scaled_mask", lambda mask, _: np.zeros_like(mask))
    assert codes(original, "replay") == {"replay-mismatch"}


def test_a_build_resumes_in_the_middle_of_an_episode(original, copy):
    for pattern in ("m*.json", "receipts/*/*1.json", "train/*1.array_record"):
        for path in copy.glob(pattern):
            path.unlink()
    dsbuild.build(None, copy, jobs=1)
    assert reproducible_bytes(copy) == reproducible_bytes(original)


@pytest.mark.parametrize("other", [{"engine": "envpool"}, {"env": "gymnasium:CartPole-v1"}])
@pytest.mark.parametrize("field", [{"render_size": 96}, {"antialias": 1}, {"ground_truth": "mask"}])
def test_other_engines_say_that_they_cannot_draw_again(tmp_path, other, field):
    with pytest.raises(dsbuild.UsageError, match="needs OpenAI's Procgen engine"):
        dsbuild.build(other | field, tmp_path)
