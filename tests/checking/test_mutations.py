"""Whatever is done to a dataset's files, the answer is a finding or a clear error."""

import contextlib
import json
import shutil

import pytest
from array_record.python.array_record_module import ArrayRecordReader
from hypothesis import given, settings
from hypothesis import strategies as st

import dsbuild
from tests.checking.damage import write_shard
from tests.checking.other_tools import episodes_of, write_workers
from tests.mutations import mutated_bytes, mutated_json

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TINY = {"total_episodes_train": 3, "total_episodes_val": 1, "total_episodes_test": 0}
TINY |= {"max_episode_length": 5, "chunk_size": 3, "chunks_per_file": 4, "num_workers": 2}


@pytest.fixture(scope="module", params=["ours", "theirs", "adopted"])
def original(request, tmp_path_factory):
    ours, theirs = tmp_path_factory.mktemp("ours"), tmp_path_factory.mktemp("theirs")
    dsbuild.build(TINY, ours, jobs=1)
    if request.param == "ours":
        return ours
    write_workers(theirs, {"train": episodes_of(ours, "train")}, workers=2, size=4)
    if request.param == "adopted":
        dsbuild.merge(theirs)
    return theirs


@contextlib.contextmanager
def one_of(original, pattern, data):
    """A copy of the dataset, and one of its files."""
    folder = shutil.copytree(original, original.with_name(f"{original.name}-copy"))
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob(pattern))
    try:
        yield folder, folder / data.draw(st.sampled_from(names))
    finally:
        shutil.rmtree(folder)


def run_everything(folder):
    """Returns the report of the damaged dataset."""
    report = dsbuild.validate(folder, depth="records", jobs=1)
    assert all(finding.fix for finding in report.findings if finding.severity == "error")
    for command in (dsbuild.repair, dsbuild.merge):
        with contextlib.suppress(dsbuild.DsbuildError):
            command(folder, jobs=1)
    return report


@pytest.mark.extras
@given(data=st.data())
def test_mutated_json_values(original, data):
    with one_of(original, "*.json", data) as (folder, path):
        path.write_text(json.dumps(data.draw(mutated_json(json.loads(path.read_text())))))
        run_everything(folder)


@settings(max_examples=20)
@given(data=st.data())
def test_mutated_json_bytes(original, data):
    with one_of(original, "*.json", data) as (folder, path):
        path.write_bytes(data.draw(mutated_bytes(path.read_bytes())))
        run_everything(folder)


@settings(max_examples=20)
@given(data=st.data(), whole_file=st.booleans())
def test_mutated_shards_and_records(original, data, whole_file):
    with one_of(original, "*.array_record", data) as (folder, path):
        before = path.read_bytes()
        if whole_file:
            path.write_bytes(data.draw(mutated_bytes(before)))
        else:
            first, *others = ArrayRecordReader(str(path)).read_all()
            write_shard(path, [data.draw(mutated_bytes(first)), *others])
        changed, hashed = path.read_bytes() != before, (folder / "manifest.json").exists()
        report = run_everything(folder)
        assert not (changed and hashed and report.ok)
