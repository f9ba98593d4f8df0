"""A location's states in a bucket and on the Hub."""

import shutil
from types import SimpleNamespace

import pytest

import dsbuild
from tests.locations.machine import SPEC, explore, observe
from tests.locations.test_machine import GAMES

pytestmark = pytest.mark.official_engine


@pytest.mark.parametrize("kind", GAMES)
def test_no_command_or_crash_makes_a_bucket_unreadable_or_stuck(kind, new_place, s3_client):
    def place_with_checksums():
        root = (url := new_place("s3").url).removeprefix("s3://") + "/"

        def files():
            found = s3_client.find(root, detail=True)
            return {
                path.removeprefix(root): info["ETag"]
                for path, info in found.items()
                if info["type"] == "file"
            }

        return SimpleNamespace(url=url, files=files)

    tally = explore(place_with_checksums, GAMES[kind], steps=15)
    assert {outcome for _, outcome in tally} >= {"ran", "crashed"}


def test_an_extension_reads_each_receipt_once_and_many_at_a_time(s3, cli, tmp_path):
    spec = SPEC | {"total_episodes_train": 100, "chunk_size": 4, "chunks_per_file": 1}
    dsbuild.build(spec, tmp_path, jobs=1)
    s3.fill(tmp_path)
    met = s3.server.require_together(8, lambda request: "receipts/train/w00" in request.path)
    result = cli("extend", s3.url, "--total-episodes-train=101", "--num-workers=1", "--jobs=1")
    assert result.exit_code == 0 and met.is_set()
    old = [request.path for request in s3.server.requests if "/w00_" in request.path]
    assert len(s3.server.requests) < len(old) + 150, len(s3.server.requests)
    assert len(old) == len(set(old)) == 101 and all("/receipts/" in path for path in old)


def test_a_collection_on_the_hub_stays_readable_and_whole_while_it_grows(
    hub, tmp_path, monkeypatch
):
    old, new = tmp_path / "old", tmp_path / "new"
    dsbuild.build(SPEC | {"env": "maze,miner"}, old, jobs=1)
    dsbuild.extend(shutil.copytree(old, new), total_episodes_train=2, num_workers=1, jobs=1)
    dsbuild.push(old, hub.url)
    snapshots = []
    hub.server.fault = lambda r: snapshots.append(hub.files()) if "/commit/" in r.path else None
    monkeypatch.setattr("dsbuild.transfer.pushing.FILES_PER_COMMIT", 1)
    with pytest.warns(UserWarning, match="also gets the 2 new ones"):
        dsbuild.push(new, hub.url, light=True)
    for number, files in enumerate(snapshots):
        for name, data in files.items():
            (path := tmp_path / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        assert observe(tmp_path / str(number)) in (observe(old), observe(new))
    assert observe(hub.url) == observe(new) and len(snapshots) > 10
    assert not [name for name in hub.files() if "extensions/" in name]


def test_an_edited_card_reaches_the_hub(hub, dataset):
    for text in (b"first", b"second"):
        (dataset / "README.md").write_bytes(text)
        dsbuild.push(dataset, hub.url)
        assert hub.files()["README.md"] == text
