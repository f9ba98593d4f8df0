"""An export that can't be finished leaves nothing behind, and harms nothing."""

import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest

from dsbuild.exporting import jafar, lapo
from dsbuild.exporting.converting import FORMATS
from dsbuild.reading.sources.receipts import Receipts
from tests.reading.samples import STATIC, built

each_format = pytest.mark.parametrize("format_name", FORMATS)


@pytest.fixture
def refusal(cli, tmp_path):
    """Exports into an empty folder, checks that it stays empty, and returns the message."""

    def run(source, format_name, *arguments, status=2):
        (parent := tmp_path / "parent").mkdir(exist_ok=True)
        options = ["--format", format_name, "-o", parent / "out", "--jobs=1"]
        result = cli("export", source, *options, *arguments)
        assert (result.exit_code, list(parent.iterdir())) == (status, []), result.output
        return result.stderr

    return run


@pytest.fixture
def small_lapo_files(monkeypatch):
    monkeypatch.setattr(lapo, "FILE_ROWS", dict.fromkeys(lapo.FILE_ROWS, 100))


@pytest.mark.parametrize("format_name", [name for name in FORMATS if name != "cases"])
def test_without_whole_episodes(format_name, refusal):
    assert "--tail drop" in refusal(built(STATIC, tail="drop"), format_name, "--split=train")


@pytest.mark.parametrize("format_name", [name for name in FORMATS if FORMATS[name].unit != "cases"])
def test_damage_in_the_last_split(format_name, refusal, dataset, small_lapo_files):
    (dataset / "test/w01_data_000000.array_record").unlink()
    assert "test/w01_data_000000" in refusal(dataset, format_name, status=1)


@each_format
def test_an_interrupt(format_name, refusal, pristine, monkeypatch, small_lapo_files):
    def entry(receipts, index, real=Receipts.entry):
        if index == 2:
            raise KeyboardInterrupt
        return real(receipts, index)

    monkeypatch.setattr(Receipts, "entry", entry)
    assert "stopped by SIGINT" in refusal(pristine, format_name, status=130)


@each_format
def test_a_disk_that_takes_no_more(format_name, refusal, pristine, small_lapo_files):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        message = refusal(pristine, format_name, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "too large" in message


@pytest.mark.parametrize(
    ("extra", "module"),
    [("tfrecord", "google_crc32c"), ("minari", "h5py"), ("parquet", "pyarrow.parquet")],
)
def test_a_missing_library(extra, module, refusal, pristine, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install '.[{extra}]'" in refusal(pristine, extra)


def test_an_episode_too_big_for_a_protocol_buffer(refusal, pristine, monkeypatch):
    monkeypatch.setattr(jafar, "_MAX_VIDEO_BYTES", 100_000)
    assert "2 GiB" in refusal(pristine, "tfrecord")


@pytest.mark.parametrize(
    ("format_name", "flag", "message"),
    [
        ("npy", "--chunk-size=4", "only array_record takes --chunk-size"),
        ("npy", "--split=test", "no episode in test"),
        ("minari", "--min-length=500", "no episode of at least 500"),
        ("npy", "--policy=three", "no policy 'three'"),
        ("mp4", "--fps=nan", "fps should be a number from 0.1 to 240"),
        ("array_record", "--chunk-size=1", "at least 2"),
        ("array_record", "--tail=short", "overlap"),
    ],
)
def test_flags_that_make_no_sense(format_name, flag, message, refusal):
    assert message in refusal(built(STATIC), format_name, flag)


@pytest.mark.parametrize(
    ("format_name", "flags", "message"),
    [
        (
            "array_record",
            ["--split=val", "--outcome=failure", "--tail=drop", "--chunk-size=61"],
            "would be empty",
        ),
        ("npy", ["--ground-truth=mask"], "holds only frames"),
        ("tfrecord", ["--ground-truth=state"], "holds only frames"),
    ],
)
@pytest.mark.official_engine
def test_an_export_without_what_was_asked_for(format_name, flags, message, refusal, pristine):
    assert message in refusal(pristine, format_name, *flags)


def test_only_a_new_or_empty_folder_outside_the_dataset_is_taken(cli, dataset, tmp_path):
    def status(out):
        return cli("export", dataset, "--format=npy", "--split=val", "-o", out).exit_code

    (out := tmp_path / "out").mkdir()
    assert status(dataset / "train/npy") == status(dataset.parent) == 2
    assert [status(out), status(out), status(out / "val/metadata.npy/more")] == [0, 2, 2]


def test_a_game_that_is_a_link_is_not_exported_into(cli, tmp_path):
    games = shutil.copytree(Path(__file__).parents[1] / "fixtures/format_2", tmp_path / "games")
    (games / "maze").rename(elsewhere := tmp_path / "elsewhere")
    (games / "maze").symlink_to(elsewhere)
    result = cli("export", games, "--format=npy", "-o", elsewhere / "train/out")
    assert "is within the dataset" in result.stderr


def test_what_a_killed_export_left_is_pointed_out(cli, tmp_path):
    (tmp_path / ".out.unfinished-0123abcd").mkdir()
    result = cli("export", built(STATIC), "--format=npy", "-o", tmp_path / "out")
    assert result.exit_code == 0 and "unfinished-0123abcd" in result.stderr
