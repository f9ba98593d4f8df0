import os
import pty
import shlex
import subprocess
import sys
import termios
from pathlib import Path

import dsbuild
from dsbuild.cli.main import COMMANDS
from dsbuild.format.folder import Folder
from tests.datasets import SMALL, flags
from tests.gate import Gate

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
    assert shown.count("\n") == 1 + shown.count("\rwarning:") == 2
    assert all(part in shown for part in ("100%|", "15/15 episodes", "frames/s", "success", "left"))


def test_a_name_that_the_locale_lacks_is_no_crash(dataset):
    folder = dataset.rename(dataset.with_name("\u6570\u636e"))
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert b"u6570" in subprocess.check_output([*DSBUILD, "info", folder], env=environment)


TINY = flags(SMALL | {"max_episode_length": 3})


def test_a_build_needs_no_standard_streams(tmp_path):
    command = shlex.join([*DSBUILD, "build", "-o", str(tmp_path), "--jobs=2", *TINY])
    subprocess.run(f"{command} <&- >&- 2>&-", shell=True, check=True)
    assert dsbuild.validate(tmp_path).ok


def test_messages_may_be_lost_but_results_may_not(dataset):
    reader, unread = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as full:
        options = {"stdout": full, "stderr": subprocess.PIPE, "text": True}
        failed = subprocess.run([*DSBUILD, "info", dataset], **options)
    assert (failed.returncode, failed.stderr) == (
        1,
        "error: standard output: No space left on device\n",
    )
    refused = subprocess.run([*DSBUILD, "build", "-o", dataset, "--seed=1"], stderr=unread)
    os.close(unread)
    assert refused.returncode == 2


def test_a_path_that_is_not_utf8_works_like_any_other(cli, tmp_path, monkeypatch):
    odd = tmp_path / os.fsdecode(b"caf\xe9")
    odd.mkdir()
    monkeypatch.chdir(odd)
    gate = Gate(Path())
    gate.sabotage()
    for folder in (odd / "inside", tmp_path / "outside"):
        spec = flags(gate.spec | {"num_workers": 1})
        stopped = cli("build", "-o", folder, *spec)
        assert stopped.exit_code == 1 and "out of luck" in cli("info", folder).stdout
    gate.open()
    for folder in (odd / "inside", tmp_path / "outside"):
        assert cli("build", "-o", folder, *spec).exit_code == 0
        assert dsbuild.validate(folder, depth="records").ok
    assert "should be UTF-8" in cli("build", "-o", "x", f"--policy={odd}/a.onnx").stderr
    pasted = subprocess.check_output(["bash", "-c", f"printf %s {Folder.at(odd).quoted}"])
    assert pasted == bytes(odd)


def test_validate_gives_a_verdict_on_each_of_several_folders(cli, dataset, pristine):
    (dataset / "val/w01_data_000000.array_record").unlink()
    result = cli("validate", pristine, dataset, "--depth=files")
    sound, damaged = result.stdout.splitlines()[-2:]
    assert result.exit_code == 1 and sound == f"{pristine}: ok at depth files"
    assert damaged.startswith(f"{dataset}: NOT ok")
