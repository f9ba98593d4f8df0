"""The `dsbuild` program: what only a process of its own may do, around the command line."""

import signal
import sys

from dsbuild.system.startup import protect_standard_streams, reuse_freed_memory, tune_collector


def run() -> None:
    # Until a command starts and after it ends, there is nothing to clean up or to say.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    protect_standard_streams()
    tune_collector()
    if sys.argv[1:2] not in (["build"], ["extend"]):
        reuse_freed_memory()
    from dsbuild.cli.main import main

    try:
        main(prog_name="dsbuild")
    except OSError as error:  # from before any command, as when the help can't be written
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    run()
