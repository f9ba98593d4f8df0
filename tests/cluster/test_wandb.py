"""W&B's real client, against a stand-in for its server in a namespace that has only loopback."""

import sys
from pathlib import Path

import pytest

from tests.cluster.conftest import require
from tests.cluster.namespace import Namespace

_DOWNLOAD = """
import pathlib, sys, tempfile, dsbuild
from dsbuild.play.policies.checkpoints import download
try:
    print(download(sys.argv[1], pathlib.Path(tempfile.mkdtemp(dir=".")), best=False).read_text())
except dsbuild.RunError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def download():
    require()
    with Namespace() as namespace:
        folder = namespace.folder
        namespace.env = {k: v for k, v in namespace.env.items() if not k.startswith("WANDB")}
        namespace.env |= {
            "HOME": str(folder),
            "WANDB_BASE_URL": "http://127.0.0.1:8080",
            "WANDB_API_KEY": "0" * 40,
        }
        (folder / "ppo.zip").write_text("the weights")
        stand_in = Path(__file__).with_name("wandb_stand_in.py")
        server = namespace.start(sys.executable, stand_in, 8080, folder / "ppo.zip")
        assert server.stdout.readline() == "listening\n"
        yield lambda run: namespace.output(sys.executable, "-c", _DOWNLOAD, run, cwd=folder)


def test_a_runs_archive_is_fetched(download):
    assert download("team/project/works") == "the weights\n"


@pytest.mark.parametrize(
    ("step", "cause"), [("finding", "no finding"), ("listing", "no listing"), ("download", "404")]
)
def test_a_failure_at_any_step_is_reported_in_plain_words(download, step, cause):
    said = download(f"team/project/fails-{step}")
    assert "could not be fetched from Weights & Biases" in said and cause in said
