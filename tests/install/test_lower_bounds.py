"""The oldest libraries that `pyproject.toml` allows, on our oldest Python."""

import os
import shutil
import tomllib

import pytest

from tests.install.commands import ROOT, install, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = ["grain", "minari", "parquet", "tfrecord", "video"]
TOOLS = ["hypothesis", "jsonschema", "markdown-it-py", "onnx==1.17", "pytest-xdist", "pyyaml"]

LIBRARY_TESTS = [
    *("spec", "format", "reading", "writing", "measuring", "outputs", "exporting", "importing"),
    *("cli", "release_1", "release_2"),
    *("engines/test_gym.py", "play/policies/test_onnx.py", "play/policies/test_ppo.py"),
]
"""The tests that lean most on our libraries."""
COMPILED_LIBRARY_TESTS = [
    *("exporting", "reading/test_batches.py", "building/test_frames.py"),
    "play/policies/test_onnx.py",
]
"""Tests that pass arrays to every library that is compiled against NumPy."""


def oldest(*extras, required=()):
    allowed = sum(map(PROJECT["optional-dependencies"].get, extras), list(required))
    return [requirement.replace(">=", "==") for requirement in allowed]


@pytest.fixture(scope="module")
def programs(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oldest")
    libraries = oldest(*EXTRAS, required=PROJECT["dependencies"])
    yield install(folder, "python3.11", wheel, *libraries, *TOOLS)
    shutil.rmtree(folder)


def run_tests(programs, tmp_path, *chosen):
    options = ["-n2", "--dist=loadfile", f"--basetemp={tmp_path}/tests", "-m", "not extras"]
    run(programs / "pytest", *options, *chosen, cwd=ROOT / "tests")


def test_they_pass_the_main_tests(programs, tmp_path):
    # Each release of pydantic words a schema in its own way.
    run_tests(programs, tmp_path, "-k", "not schemas_and_the_table", *LIBRARY_TESTS)


def test_they_run_beside_the_newest_numpy(programs, tmp_path):
    """A library that was compiled for NumPy 1 rarely says so in its requirements."""
    before = run(programs / "python", "-c", "import numpy; print(numpy.__version__)")
    run(programs / "pip", "install", "--no-compile", "--upgrade", "numpy")
    try:
        run(programs / "pip", "check")
        run_tests(programs, tmp_path, *COMPILED_LIBRARY_TESTS)
    finally:
        run(programs / "pip", "install", "--no-compile", f"numpy=={before.strip()}")


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("weed"), reason="needs root and `weed`")
@pytest.mark.parametrize(("extras", "tests"), [(["s3"], "s3"), (["gcs", "hub"], "not s3")])
def test_the_remote_clients_pass_their_tests(programs, extras, tests):
    """In two runs, because the oldest s3fs and gcsfs need different releases of fsspec."""
    # The tests' own S3 client is s3fs, whichever client they test.
    run(programs / "pip", "install", "--no-compile", "s3fs", *oldest(*extras))
    files = [f"remote/test_{name}.py" for name in ("storage", "faults", "hub")]
    command = [ROOT / "tests/remote/isolated", programs / "pytest", "-k", tests, *files]
    run(*command, cwd=ROOT / "tests")
