"""`batches` from a bucket, with 30 ms added to every request, against the same from a folder.

Run it as root: `python -m benchmarks remote` gives it a network with nothing but loopback.
"""

import asyncio
import contextlib
import multiprocessing
import socket
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from unittest import mock

import click
import numpy as np

import dsbuild
from benchmarks.loaders import BATCH, EPISODES, WINDOW, Run, run
from benchmarks.tables import Rows, print_table
from dsbuild.system.remote.signed_links import SignedLinks

DELAY, SECONDS = 0.030, 4
SPEC = {"total_episodes_val": 0, "total_episodes_test": 0}
URL = "s3://bucket/data"


class _Relay(asyncio.Protocol):
    """One direction of a connection. It is bare because it shares the reader's cores."""

    def __init__(self, delay: float, other: "_Relay | None" = None) -> None:
        self.delay, self.other = delay, other

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport
        if self.other is None:
            transport.pause_reading()
            self.other = back = _Relay(0, self)
            connect = asyncio.get_running_loop().create_connection(lambda: back, "127.0.0.1", 8333)
            asyncio.ensure_future(connect).add_done_callback(lambda _: transport.resume_reading())

    def data_received(self, data: bytes) -> None:
        assert self.other
        asyncio.get_running_loop().call_later(self.delay, self.other.transport.write, data)


async def _serve() -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(partial(_Relay, DELAY), "127.0.0.1", 7001)
    await server.serve_forever()


@contextlib.contextmanager
def _slow_bucket() -> Iterator[None]:
    proxy = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(_serve()))
    proxy.start()
    try:
        with import_module("tests.remote.s3").seaweedfs():
            yield
    finally:
        proxy.kill()


def speeds(folder: str, seconds: float, rounds: int) -> Rows:
    yield "from", "windows/s", "speed", "windows a processor second"
    as_it_is = contextlib.nullcontext()
    without_links = mock.patch.object(SignedLinks, "read", lambda *_: None)
    ways: dict[str, tuple[str, contextlib.AbstractContextManager[object]]] = {
        "a folder": (folder, as_it_is),
        "the bucket": (URL, as_it_is),
        "the bucket, without signed links": (URL, without_links),
    }
    windows = {place: dsbuild.open(place)["train"].windows(WINDOW) for place in (folder, URL)}
    runs: dict[str, list[Run]] = {name: [] for name in ways}
    for name, (place, setting) in list(ways.items()) * rounds:
        with setting:
            runs[name].append(run(partial(windows[place].batches, BATCH), seconds))
    medians = [Run(*np.median(own, axis=0)) for own in runs.values()]
    for name, (rate, processor_rate, _) in zip(runs, medians, strict=True):
        yield name, f"{rate:,.0f}", f"{rate / medians[0].rate:.2f}x", f"{processor_rate:,.0f}"


@click.command(help=__doc__)
@click.option("--quick", is_flag=True, help="One round, on few episodes.")
def main(quick: bool) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:  # The client would look around.
        raise click.UsageError("it needs a network of its own: run `python -m benchmarks remote`")
    with _slow_bucket(), tempfile.TemporaryDirectory() as folder:
        dsbuild.build(SPEC | {"total_episodes_train": 20 if quick else EPISODES}, folder)
        dsbuild.push(folder, URL)
        print_table(speeds(folder, SECONDS, 1 if quick else 3))


if __name__ == "__main__":
    main()
