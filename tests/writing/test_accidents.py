"""`Writer` among kills, forks, other writers and folders that are not whole."""

import errno
import fcntl
import json
import shutil
import signal
import subprocess
import sys

import pytest

import dsbuild
from tests.writing.test_writer import SMALL, assert_holds, assert_sound, episode, write

NO_LOCKS = "def refuse(*_): raise OSError(errno.ENOSYS, '')\nfcntl.flock = refuse\n"


def run(folder, program):
    start = (
        "import dsbuild, errno, fcntl, os, sys; folder = sys.argv[1]\n"
        "from tests.writing.test_writer import SMALL, episode\n"
    )
    return subprocess.run([sys.executable, "-c", start + program, folder], timeout=120).returncode


def files_in(folder):
    return {p: p.read_bytes() for p in folder.rglob("*.*") if p.is_file()}


@pytest.fixture
def no_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_a_second_writer_is_refused_where_there_are_no_locks(tmp_path, no_locks):
    with dsbuild.Writer(tmp_path, **SMALL) as writer:
        writer.add(*episode(0))
        with pytest.raises(dsbuild.UsageError, match=r"another Writer has .* delete .*\.tmp"):
            dsbuild.Writer(tmp_path)
    write(tmp_path, [1])
    assert_holds(tmp_path, [0, 1])


@pytest.mark.extras
def test_a_real_kill_frees_the_folder_and_keeps_every_finished_shard(tmp_path, no_locks):
    program = "writer = dsbuild.Writer(folder, **SMALL)\n"
    program += "writer.add(*episode(0, 14)); writer.add(*episode(1)); os.kill(os.getpid(), 9)"
    assert run(tmp_path, NO_LOCKS + program) == -signal.SIGKILL
    finished = files_in(tmp_path / "train")
    with pytest.warns(UserWarning, match="keeping the 1 episode that"):
        assert dsbuild.Writer(tmp_path).close().splits["train"].num_frames == 15
    assert files_in(tmp_path / "train") == finished
    assert_sound(tmp_path)


@pytest.mark.extras
def test_a_forked_child_that_exits_leaves_the_open_shard_alone(tmp_path):
    program = (
        "with dsbuild.Writer(folder, num_actions=3) as writer:\n"
        "    writer.add(*episode(0))\n"
        "    if not os.fork(): sys.exit()\n"
        "    assert os.wait()[1] == 0\n"
        "    writer.add(*episode(1))"
    )
    assert run(tmp_path, program) == 0
    assert_holds(tmp_path, [0, 1])


@pytest.mark.parametrize("lost", ["", "receipts", "manifest.json receipts/train/*1.json"])
@pytest.mark.parametrize("command", [dsbuild.Writer, dsbuild.merge])
def test_a_partial_copy_is_not_taken_for_a_stopped_writer(tmp_path, lost, command):
    write(tmp_path, range(2))
    for pattern in ["metadata_*", *lost.split()]:
        path = next(tmp_path.glob(pattern))
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = files_in(tmp_path)
    with pytest.raises(dsbuild.DataError):
        command(tmp_path)
    assert files_in(tmp_path) == before


def test_cancelling_takes_no_episode_from_a_writer(tmp_path, cli):
    write(tmp_path, [0])
    with dsbuild.Writer(tmp_path) as writer:
        writer.add(*episode(1), terminated=True)
        assert "nothing was cancelled" in cli("extend", tmp_path, "--cancel").output
    assert_holds(tmp_path, [0, 1])


def test_repair_does_not_adopt_an_edited_spec(tmp_path):
    write(tmp_path, [0], resize="6x8")
    fields = json.loads((tmp_path / "spec.json").read_text())
    fields["spec"]["resize"] = None
    (tmp_path / "spec.json").write_text(json.dumps(fields))
    with pytest.raises(dsbuild.DataError, match="not the spec that the workers built"):
        dsbuild.repair(tmp_path)


def test_a_full_disk_closes_the_writer_and_keeps_its_finished_shards(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with dsbuild.Writer(tmp_path, **SMALL) as writer, monkeypatch.context() as patch:
        writer.add(*episode(0))
        writer.add(*episode(1))
        patch.setattr("dsbuild.system.files.sync", full)
        with pytest.raises(dsbuild.RunError, match="keeps every finished shard"):
            writer.add(*episode(2))
    with pytest.warns(UserWarning, match="keeping the 1 episode"):
        dsbuild.merge(tmp_path)
    assert_holds(tmp_path, [0])
