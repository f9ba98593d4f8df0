import signal
import subprocess
import threading

import pytest

import dsbuild
from dsbuild.transfer import pushing
from tests.cluster.namespace import DSBUILD
from tests.datasets import files_in
from tests.gate import PATIENCE

SHARD = "train/w01_data_000001.array_record"


@pytest.fixture(params=["s3", "gs", "hf"])
def target(request, new_place):
    return new_place(request.param)


def repository_of(hub):
    return hub.server.repositories[hub.url.removeprefix("hf://datasets/")]


def test_a_push_arrives_whole_and_a_second_one_moves_no_shard(target, pristine):
    dsbuild.push(pristine, target.url)
    assert files_in(pristine).items() <= target.files().items()
    assert dsbuild.validate(target.url, depth="files").findings == ()
    target.server.reset()
    assert dsbuild.push(pristine, target.url).copied == []
    assert not [r for r in target.server.requests if "_data_" in r.path and "range" in r.headers]


def test_a_push_replaces_a_shard_that_was_damaged_there(target, pristine):
    dsbuild.push(pristine, target.url)
    target.put(SHARD, (good := target.files()[SHARD])[:-1] + b"x")
    assert dsbuild.push(pristine, target.url).copied == [SHARD]
    assert target.files()[SHARD] == good


def test_a_pull_gives_back_the_folder(place, pristine, tmp_path, cli):
    result = cli("pull", place.fill(pristine), tmp_path)
    assert f"copied {len(files_in(pristine))} files" in result.stdout and "shards" in result.stderr
    assert files_in(tmp_path) == files_in(pristine)


def test_a_light_push_is_rebuilt_by_a_pull(hub, pristine, tmp_path):
    dsbuild.push(pristine, hub.url, light=True)
    assert SHARD not in hub.files() and b"replay=True" in hub.files()["README.md"]
    assert SHARD in dsbuild.pull(hub.url, tmp_path).rebuilt
    assert files_in(tmp_path) == files_in(pristine)


@pytest.mark.parametrize("light", [False, True])
def test_info_does_not_ask_the_hub_about_each_shard(hub, pristine, cli, light):
    dsbuild.push(pristine, hub.url, light=light)
    hub.server.reset()
    assert cli("info", hub.url).exit_code == 0
    listings = [r.target for r in hub.server.requests if r.path.endswith("/tree/main/train")]
    assert len(listings) == len(set(listings)) and bool(listings) is not light


@pytest.mark.parametrize("command", ["push", "pull"])
def test_a_killed_transfer_has_no_manifest_and_resumes(s3, pristine, tmp_path, command):
    places = (pristine, s3.url) if command == "push" else (s3.fill(pristine), tmp_path)
    arrived = s3.files if command == "push" else lambda: files_in(tmp_path)
    reached, killed = threading.Event(), threading.Event()

    def hold(request):
        if request.path.endswith(SHARD):
            reached.set()
            killed.wait(PATIENCE)
            return "drop"
        return None

    s3.server.fault = hold
    process = subprocess.Popen([*DSBUILD, command, *places, "--jobs=1"])
    assert reached.wait(PATIENCE)
    process.send_signal(signal.SIGKILL)
    process.wait()
    killed.set()
    s3.server.reset()
    before = {name for name in arrived() if not name.startswith(".tmp")}
    assert len(before) > 2 and "manifest.json" not in before
    assert set(getattr(dsbuild, command)(*places).skipped) == before
    assert arrived() == files_in(pristine)


def test_transfers_are_parallel(s3, pristine):
    met = s3.server.require_together(4, lambda request: request.path.endswith(".array_record"))
    dsbuild.push(pristine, s3.url)
    assert met.is_set()


@pytest.mark.parametrize("public", [False, True])
def test_a_repository_is_private_unless_asked(hub, pristine, cli, public):
    assert cli("push", pristine, hub.url, *["--public"] * public).exit_code == 0
    assert repository_of(hub).private is not public


def test_an_existing_public_repository_needs_the_flag(hub, pristine, cli):
    hub.put(".gitattributes", b"")
    assert "add --public" in cli("push", pristine, hub.url).stderr
    assert not repository_of(hub).commits


def test_commits_are_small_announced_and_end_with_the_manifest(hub, pristine, cli, monkeypatch):
    monkeypatch.setattr(pushing, "FILES_PER_COMMIT", 10)
    result = cli("push", pristine, hub.url)
    commits = repository_of(hub).commits
    assert f"in {len(commits)} commits of at most 10 files" in result.stderr
    assert max(map(len, commits)) == 10 and commits[-1][-1] == "manifest.json"


def test_a_crowded_folder_is_refused_before_any_request(hub, pristine, cli, monkeypatch):
    monkeypatch.setattr(pushing, "FILES_PER_FOLDER", 5)
    result = cli("push", pristine, hub.url)
    assert "the Hub takes at most 5 in a folder" in result.stderr and not hub.server.requests


def test_a_commit_by_someone_else_stops_the_push(hub, pristine):
    def commit_first(request):
        if "/commit/" in request.path:
            repository_of(hub).commits.append([])

    hub.server.fault = commit_first
    with pytest.raises(dsbuild.RunError, match="someone else"):
        dsbuild.push(pristine, hub.url)


def test_a_card_is_renewed_until_someone_edits_it(hub, pristine):
    dsbuild.push(pristine, hub.url, light=True)
    assert "README.md" in dsbuild.push(pristine, hub.url).copied
    assert dsbuild.push(pristine, hub.url, light=True).copied == []
    hub.put("README.md", edited := hub.files()["README.md"].replace(b"# Ep", b"# Our ep"))
    assert dsbuild.push(pristine, hub.url).kept == ["README.md"]
    assert hub.files()["README.md"] == edited


def test_each_edit_of_a_readme_is_kept(target, dataset, tmp_path):
    for text in (b"first", b"second"):
        (dataset / "README.md").write_bytes(text)
        assert dsbuild.push(dataset, target.url).kept == []
    for number in (1, 2):
        target.put("README.md", b"edit %d" % number)
        (dataset / "README.md").write_bytes(b"ours %d" % number)
        assert dsbuild.push(dataset, target.url).kept == [f"README.kept-{number}.md"]
    assert {name: data for name, data in target.files().items() if "README" in name} == {
        "README.md": b"ours 2",
        "README.kept-1.md": b"edit 1",
        "README.kept-2.md": b"edit 2",
    }
    assert dsbuild.push(dataset, target.url).copied == [] and dsbuild.validate(target.url).ok
    dsbuild.pull(target.url, tmp_path / "out")
    assert (tmp_path / "out/README.md").read_bytes() == b"ours 2"


def test_a_generated_card_in_the_folder_is_written_anew(hub, new_place, pristine, dataset):
    other = new_place("hf")
    dsbuild.push(pristine, other.url)
    (dataset / "README.md").write_bytes(other.files()["README.md"])
    dsbuild.push(dataset, hub.url)
    assert hub.url.encode() in hub.files()["README.md"]


def test_python_is_warned_of_many_commits_too(hub, pristine, monkeypatch):
    monkeypatch.setattr(pushing, "FILES_PER_COMMIT", 10)
    with pytest.warns(UserWarning, match="commits of at most 10 files"):
        dsbuild.push(pristine, hub.url)
