"""Whatever goes wrong, a caller gets a `DsbuildError` that names the cause."""

import contextlib
import errno
import os
import pickle
import re
import resource
import subprocess
import sys

import pytest

import dsbuild
from dsbuild.system.failures import public
from tests.datasets import SMALL, reproducible_bytes


@contextlib.contextmanager
def limited(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: dsbuild.build(SMALL, None), "output_dir should be str | PathLike[str], not"),
        (lambda path: dsbuild.build(5, path), "build(): spec should be"),
        (lambda path: dsbuild.build(None, path, jobs="2"), "jobs should be a whole number"),
        (lambda path: dsbuild.build(None, path, worker_ids=1), "worker_ids should be"),
        (lambda path: dsbuild.merge(path, job=1), "unexpected keyword argument 'job'"),
        (lambda path: dsbuild.validate(path, depth="replay", sample="3"), "sample should be"),
        (lambda path: dsbuild.repair(), "missing a required argument: 'path'"),
        (lambda path: dsbuild.open(bytes(path)), "path should be"),
        (lambda path: dsbuild.open([path] * 40 + [5]), "path should be"),
        (lambda path: dsbuild.open(path)["val"].windows("2"), "length should be"),
        (lambda path: dsbuild.Dataset("a\0b"), "holds a null character"),
        (lambda path: dsbuild.open(path)["val"].episodes(outcome=3), "outcome should be"),
        (lambda path: dsbuild.open(path)["val"].windows(2).batches(), "'batch_size'"),
    ],
)
def test_a_wrong_argument_is_named_and_is_still_a_type_error(pristine, call, message):
    with pytest.raises(dsbuild.UsageError, match=re.escape(message)) as caught:
        call(pristine)
    assert isinstance(caught.value, TypeError)


def test_a_bug_is_not_blamed_on_the_arguments():
    @public
    def buggy(count: int, name: str | None = None):
        return count + name

    with pytest.raises(TypeError) as caught:
        buggy(1)
    assert not isinstance(caught.value, dsbuild.DsbuildError)


def test_a_refusal_of_the_system_is_still_that_os_error_even_in_another_process(dataset):
    (dataset / "manifest.json").unlink()
    (dataset / ".tmp").rmdir()
    (dataset / ".tmp").touch()
    with pytest.raises(FileExistsError) as caught:
        pickle.loads(pickle.dumps(dsbuild.merge))(dataset)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, dsbuild.RunError) and isinstance(error, FileExistsError)
    assert (error.errno, str(error)) == (errno.EEXIST, f"{dataset}/.tmp: File exists")


def test_a_full_disk_names_its_folder(dataset):
    (dataset / "manifest.json").unlink()
    with limited(resource.RLIMIT_FSIZE, 100), pytest.raises(dsbuild.RunError) as caught:
        dsbuild.merge(dataset)
    assert str(caught.value) == f"{dataset}/.tmp: File too large"


def test_too_many_open_files_is_not_taken_for_damage(dataset, pristine):
    train = dsbuild.open(dataset)["train"]
    functions = dsbuild.open, dsbuild.merge, dsbuild.validate, dsbuild.repair
    build = dsbuild.build
    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    for call in (*functions, lambda path: build(None, path), lambda _: train[0]):
        with limited(resource.RLIMIT_NOFILE, lowest_free), pytest.raises(OSError) as caught:
            call(dataset)
        assert isinstance(caught.value, dsbuild.RunError) and "ulimit -n" in str(caught.value)
    assert reproducible_bytes(dataset) == reproducible_bytes(pristine)


_NO_ROOM_FOR_A_LIBRARY = """
import resource
from dsbuild.system.failures import RunError, public
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 10**7, resource.RLIM_INFINITY))
try:
    public(lambda: __import__("numpy"))()
except RunError as error:
    print(error)
"""


def test_a_library_that_does_not_fit_is_a_lack_of_memory():
    said = subprocess.check_output([sys.executable, "-c", _NO_ROOM_FOR_A_LIBRARY], text=True)
    assert said.startswith("Cannot allocate memory. Give it more memory")


_SHORT_OF_MEMORY = """
import resource, sys, dsbuild, dsbuild.engines.procgen_env as env
spec = dsbuild.Spec(engine=sys.argv[1])
env.backend(spec).describe(spec)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for spare in range(200, 1000, 10):
    resource.setrlimit(resource.RLIMIT_AS, (used + spare * 10**6, resource.RLIM_INFINITY))
    try:
        print(env.ProcgenEnv("coinrun", engine=sys.argv[1]).reset()[0].shape)
        break
    except dsbuild.RunError as error:
        print(error)
"""


@pytest.mark.parametrize(
    "engine",
    [
        pytest.param("procgen", marks=pytest.mark.official_engine),
        pytest.param("envpool", marks=pytest.mark.extras),
    ],
)
def test_the_engine_raises_until_there_is_enough_memory(engine):
    command = [sys.executable, "-c", _SHORT_OF_MEMORY, engine]
    first, *_, last = subprocess.check_output(command, text=True).splitlines()
    assert first.startswith(f"out of memory: the {engine} engine needs") and last == "(64, 64, 3)"
