import json
from pathlib import Path

import pytest

import dsbuild
from tests.checking.other_tools import episodes_of, write_jasmine, write_workers
from tests.datasets import SMALL, flags, read_json, records_by_episode
from tests.gate import Gate


@pytest.fixture
def info(cli):
    def run(folder):
        text, as_json = cli("info", folder), cli("info", folder, "--json")
        assert text.exit_code == as_json.exit_code == 0
        return text.stdout, json.loads(as_json.stdout)

    return run


def remove(folder, *patterns):
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        path.unlink()


def test_a_finished_dataset(info, pristine):
    text, fields = info(pristine)
    assert fields["state"] == "finished" and not fields["unfinished_workers"]
    assert fields["content_sha256"] == read_json(pristine / "manifest.json")["content_sha256"]
    assert fields["content_sha256"] in text
    sizes = [path.stat().st_size for path in pristine.glob("train/*")]
    train = fields["splits"]["train"]
    assert (train["num_episodes"], train["num_shards"]) == (9, len(sizes))
    assert train["size_bytes"] == sum(sizes)


def test_a_dataset_that_lost_a_shard_does_not_look_finished(info, dataset):
    remove(dataset, "val/w01_data_000000.*")
    text, fields = info(dataset)
    assert fields["state"] == "damaged"
    assert fields["damaged_shards"] == ["val/w01_data_000000.array_record"]
    assert "dsbuild validate" in text


@pytest.mark.parametrize(
    ("lost", "also"),
    [
        ("spec.json", []),
        ("receipts/val/w01_data_000000.json", []),
        ("receipts/val/w01_data_000000.json", ["manifest.json"]),
    ],
)
def test_a_lost_spec_or_receipt_is_noticed(info, dataset, lost, also):
    remove(dataset, lost, *also)
    text, fields = info(dataset)
    assert (fields["state"], fields["missing_files"]) == ("damaged", [lost])
    assert lost in text and "dsbuild merge" not in text


def test_a_lost_spec_is_named_when_there_is_no_manifest_either(cli, dataset):
    remove(dataset, "spec.json", "manifest.json")
    assert "lost its spec.json" in cli("info", dataset).stderr


def test_finished_workers_without_a_manifest(info, dataset):
    remove(dataset, "manifest.json")
    text, fields = info(dataset)
    assert fields["state"] == "unmerged" and "dsbuild merge" in text


@pytest.mark.parametrize("kept", range(4))
def test_progress_is_the_episodes_that_lie_whole_in_shards(info, dataset, kept):
    lost = f"train/w00_data_00000[{kept}-9].*"
    remove(dataset, "manifest.json", "metadata_worker_00.json", lost, f"receipts/{lost}")
    whole = sum(
        index < 5 and last["start_step"] + last["valid_length"] > last["episode_length"]
        for index, (*_, last) in records_by_episode(dataset, "train").items()
    )
    text, fields = info(dataset)
    [worker] = fields["unfinished_workers"]
    assert worker["stored_episodes"] == {"train": whole, "val": 2, "test": 2}
    assert fields["splits"]["train"] == {"num_episodes": whole + 4}
    assert f"worker 0: {whole + 4} of 9 episodes" in text


def test_a_workers_last_error_is_shown_until_it_finishes(cli, info, tmp_path):
    gate, out = Gate(tmp_path), tmp_path / "out"
    gate.sabotage()
    assert cli("build", "-o", out, *flags(gate.spec), "--jobs=1").exit_code == 1
    text, fields = info(out)
    assert "last error: in train episode 3" in text and "ValueError: out of luck" in text
    assert fields["unfinished_workers"][1]["last_error"] is None
    gate.open()
    dsbuild.build(gate.spec, out, jobs=1)
    assert not list(out.glob("logs/*"))


def test_damaged_or_foreign_notes_do_no_harm(info, tmp_path):
    out = tmp_path / "out"
    dsbuild.build(SMALL | {"num_workers": 4}, out, worker_ids=[3])
    (tmp_path / "private.log").write_text("error: private")
    (out / "logs").mkdir(exist_ok=True)
    (out / "logs/worker_00.json").write_text('{"log": "../private.log"}')
    (out / "logs/worker_01.json").write_text('{"log": null, "error": "\\u001b[2Jred"}')
    (out / "logs/worker_02.json").write_text('{"log": ')
    text, _ = info(out)
    assert "error: private" not in text and "\\x1b[2Jred" in text
    assert "workers 0-2 have not finished" in text


@pytest.mark.parametrize("write", [write_workers, write_jasmine])
def test_an_adopted_dataset_shows_only_what_it_has(cli, info, tmp_path, pristine, write):
    episodes = episodes_of(pristine, "train")
    assert cli("merge", write(tmp_path, {"train": episodes})).exit_code == 0
    text, fields = info(tmp_path)
    assert "adopted from another tool" in text
    assert not any(word in text for word in ("success", "timeout", "levels", "rejected", "nan"))
    assert fields["adopted"] and fields["state"] == "finished"
    assert fields.keys() == info(pristine)[1].keys()
    assert fields["splits"]["train"]["num_frames"] == sum(len(frames) for frames, *_ in episodes)
    mean = sum(rewards.sum() for *_, rewards in episodes) / len(episodes)
    expected = [pytest.approx(mean)] if write is write_workers else []  # Jasmine stores no rewards.
    assert [row["mean_return"] for row in fields["returns"]] == expected
    rows = cli("info", tmp_path, "--episodes").stdout.splitlines()[1:]
    assert len(rows) == fields["splits"]["train"]["num_episodes"]


def test_a_folder_that_an_earlier_release_adopted(info):
    text, fields = info(Path(__file__).parents[1] / "fixtures/release_1/adopted")
    assert "adopted from another tool" in text and "success" not in text
    assert fields["adopted"] and fields["content_sha256"] == fields["root_sha256"]


def test_a_folder_that_is_no_dataset_is_an_error(cli, tmp_path):
    result = cli("info", tmp_path)
    assert result.exit_code == 1 and "has no manifest.json" in result.stderr
