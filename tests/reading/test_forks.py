"""A forked child goes on with its parent's batches, and leaves the parent's readers alone."""

import subprocess
import sys
import threading

import pytest

from dsbuild.system.forks import cached_property
from tests.reading.samples import STATIC, built

_FORKING = """
import os, signal, sys, dsbuild
windows = dsbuild.open({folder!r})["train"].windows(3)
batches = iter(windows.{loader})
next(batches)
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
signal.alarm(120)
print([batch["start_step"].tolist() for batch in batches], flush=True)
if not child and "num_workers" in {loader!r}:
    os._exit(0)  # Or `multiprocessing` would end the parent's workers, as with any DataLoader.
"""


@pytest.mark.extras
@pytest.mark.parametrize(
    "loader",
    [
        "batches(4, epochs=1)",
        "batches(4, epochs=1, processes=2)",
        pytest.param("torch_loader(4)", marks=pytest.mark.extras),
        pytest.param("torch_loader(4, num_workers=2)", marks=pytest.mark.extras),
    ],
)
def test_child_and_parent_each_get_the_rest_of_the_epoch(loader):
    script = _FORKING.format(folder=str(built(STATIC)), loader=loader)
    child, parent = subprocess.check_output([sys.executable, "-c", script]).splitlines()
    assert child == parent and len(child) > 500


def test_a_property_that_a_thread_is_computing_holds_no_lock_that_a_child_could_inherit():
    started, may_end = threading.Event(), threading.Event()

    class Owner:
        @cached_property
        def value(self):
            if threading.current_thread() is not slow:
                return "first"
            started.set()
            may_end.wait(60)
            return "second"

    owner = Owner()
    slow = threading.Thread(target=lambda: owner.value)
    slow.start()
    started.wait()
    assert owner.value == "first"
    may_end.set()
    slow.join()
    assert owner.value == "first"
