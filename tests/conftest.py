import shutil

import pytest
from click.testing import CliRunner
from hypothesis import settings

import dsbuild  # It also turns off ONNX Runtime's telemetry, before any test imports that.
from dsbuild.cli.main import main
from dsbuild.engines.procgen.libenv import LIBRARY
from tests.datasets import SMALL

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("official_engine") and not LIBRARY.exists():
        pytest.skip("needs OpenAI's Procgen engine, which runs only on x86-64 Linux")


@pytest.fixture(scope="session", autouse=True)
def users_cache(tmp_path_factory):
    """What readers work out goes there, and not into the home of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def cli():
    """Runs `dsbuild ARGS` in this process. A traceback fails the test."""

    def run(*args):
        return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)

    return run


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    """A finished dataset of the spec `SMALL`, shared by all tests: never change it."""
    folder = tmp_path_factory.mktemp("pristine") / "data"
    dsbuild.build(SMALL, folder, jobs=1)
    return folder


@pytest.fixture
def dataset(pristine, tmp_path):
    """The test's own copy of `pristine`."""
    return shutil.copytree(pristine, tmp_path / "data")
