"""The benchmarks' runner and their means of measuring. No speed is judged here."""

import importlib
import pkgutil
import subprocess
import sys

import click
import pytest

from benchmarks.__main__ import SECTIONS
from benchmarks.measure import ROOT, side_by_side

SAME_ON_EVERY_MACHINE = {"layouts", "next_level_frames", "objects", "returns"}
NEEDS_OPENAIS_PACKAGE = {"baseline"}


def test_every_benchmark_is_a_section():
    names = {module.name for module in pkgutil.iter_modules([str(ROOT / "benchmarks")])}
    for name in names - {"__main__", *SAME_ON_EVERY_MACHINE, *NEEDS_OPENAIS_PACKAGE}:
        main = getattr(importlib.import_module(f"benchmarks.{name}"), "main", None)
        assert isinstance(main, click.Command) == (name in SECTIONS), name


@pytest.mark.parametrize("name", SECTIONS)
def test_a_section_takes_the_arguments_that_the_runner_gives_it(name):
    main = importlib.import_module(f"benchmarks.{name}").main
    assert main.make_context(name, ["--quick"]).params["quick"] is True
    assert main.make_context(name, []).params["quick"] is False


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_command_is_charged_with_its_children_and_not_with_its_neighbour():
    spin = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.4: pass"]
    parent = [sys.executable, "-c", f"import subprocess; subprocess.run({spin!r})"]
    busy, idle = side_by_side([parent, ["sh", "-c", "sleep 0.5; echo done"]])
    assert idle.processor_seconds < 0.4 <= busy.processor_seconds
    assert idle.outputs == ["done\n"]


def test_an_unknown_section_is_refused_with_the_known_ones():
    command = [sys.executable, "-m", "benchmarks", "raeding"]
    refusal = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert refusal.returncode == 2
    assert "'reading'" in refusal.stderr
