"""dsbuild and its progress bars leave the user's process as they found it."""

import os
import pty
import subprocess
import sys
import termios

SCRIPT = """
import multiprocessing, os, signal, sys, threading
import dsbuild
from dsbuild.system.bar import Bar, Terminal

def use_all(columns):
    dsbuild.open(sys.argv[1], cache=columns + "-cache")["val"].windows(2)
    dsbuild.derive(sys.argv[1], "z", lambda episode: episode.frames[:, 0, 0], columns=columns)

terminal, sys.stderr = sys.stderr, sys.stdout
use_all("in-a-log")
sys.stderr = terminal
use_all("on-a-terminal")
assert threading.active_count() == 1, threading.enumerate()
multiprocessing.set_start_method("spawn")

other = threading.Thread(target=Terminal.get_lock().acquire)  # as if it were drawing just now
other.start()
other.join()
if not os.fork():
    signal.alarm(30)
    with Bar("forked", 1, "thing") as bar:
        bar.advance()
    os._exit(0)
os._exit(os.wait()[1] != 0)
"""


def test_a_bar_fixes_no_start_method_and_leaves_no_thread_or_lock(pristine, tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    command = [sys.executable, "-c", SCRIPT, pristine]
    result = subprocess.run(command, cwd=tmp_path, stderr=terminal, stdout=subprocess.DEVNULL)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen), os.close(terminal)
    assert result.returncode == 0, shown
    assert all(f"{label}: 100%|" in shown for label in ("caching val", "deriving z", "forked"))
