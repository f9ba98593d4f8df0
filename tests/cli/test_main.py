import os
import pty
import subprocess
import sys
import termios

from dsbuild.cli import COMMANDS
from tests.datasets import SMALL, flags

DSBUILD = [sys.executable, "-m", "dsbuild"]


def test_help_lists_every_command_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dsbuild", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)
    imported = {line.rsplit("|", 1)[1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pydantic", "tqdm", "array_record", "gymnasium"}


def test_every_command_has_help(cli):
    for command in [*COMMANDS, "policy eval", "policy import"]:
        result = cli(*command.split(), "--help")
        assert result.exit_code == 0 and "--help" in result.stdout


def test_a_terminal_gets_one_bar(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    command = [*DSBUILD, "build", "-o", tmp_path, "--jobs=1", *flags(SMALL)]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(terminal)
    assert shown.count("\n") == 1
    assert all(part in shown for part in ("100%|", "15/15 episodes", "frames/s", "success", "left"))


def test_a_name_that_the_locale_lacks_is_no_crash(dataset):
    folder = dataset.rename(dataset.with_name("\u6570\u636e"))
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert b"u6570" in subprocess.check_output([*DSBUILD, "info", folder], env=environment)
