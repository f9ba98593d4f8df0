"""Windows as users get them: a sequence, and its two loaders.

Grain and PyTorch are imported only when their loader is asked for.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from dsbuild.reading.loaders.schedule import MOST_WINDOWS_PER_RECORD, Schedule
from dsbuild.reading.sources.rows import Rows, TorchDataset
from dsbuild.reading.sources.sequence import LazySequence
from dsbuild.reading.windows.reader import WindowReader
from dsbuild.system.arguments import host_numbers, whole_number
from dsbuild.system.errors import UsageError, import_extra
from dsbuild.system.failures import public

if TYPE_CHECKING:
    from dsbuild.reading.loaders.batches import Batches
    from dsbuild.reading.loaders.torch_loader import TorchLoader

_BYTES_AT_ONCE = 32 << 20
"""A loop over windows reads about this much ahead."""
_LARGEST_BATCH = 2**20
_MOST_READERS = 1024
_SET_BY_LOADER = {"dataset", "sampler", "batch_sampler", "collate_fn", "drop_last", "in_order"}


@public
class Windows(LazySequence[Rows], TorchDataset):
    """Windows in the order of their datasets and records, each a dict like a chunk's.

    Picking one at random decodes whole records; the loaders get many windows out of each.
    """

    def __init__(self, reader: WindowReader) -> None:
        self._reader, self._count = reader, len(reader)

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return repr(self._reader)

    def __getitems__(self, positions: Iterable[SupportsIndex]) -> list[Rows]:
        """Several windows at once, which is how PyTorch's `DataLoader` asks for a batch."""
        own = np.array([self._position(at) for at in positions], np.int64)
        self._reader.fill(own, batch := self._reader.empty_batch(len(own)))
        rows = range(len(own))
        return [{key: values[row, ...].copy() for key, values in batch.items()} for row in rows]

    def __iter__(self) -> Iterator[Rows]:
        count = max(1, min(256, _BYTES_AT_ONCE // self._reader.window_bytes))
        for start in range(0, len(self), count):
            yield from self.__getitems__(range(len(self))[start : start + count])

    def _read(self, position: int) -> Rows:
        return self._reader.read(position)

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        epochs: int | None = None,
        host_index: int = 0,
        host_count: int = 1,
        windows_per_record: int | None = None,
        threads: int | None = None,
        processes: int = 0,
        pad_batches: bool | None = None,
    ) -> "Batches":
        """A Grain iterator of shuffled batches, endless unless `epochs` is given.

        An epoch has each window once, on one of the hosts; `batch_size` is one host's.
        `shuffle=False` is one pass over all windows in order, with a short last batch, unless
        `pad_batches` fills short batches up with windows of zeros, whose `valid` is false.
        A record gives about `windows_per_record` windows each time that it is decoded: by default
        48, or 16 if frames are large, or 1, a perfect shuffle, if nothing needs decoding.
        `threads` read ahead, or else `processes` do; neither changes the batches. The default is
        two threads, or one where nothing is decoded.
        Resume with `get_state` and `set_state`.
        """
        import_extra("grain", extra="grain", purpose="`batches()`")
        from dsbuild.reading.loaders.batches import Batches

        hosts = host_numbers("host_index", host_index, "host_count", host_count)
        schedule = self._schedule(shuffle, batch_size, seed, epochs, windows_per_record, hosts)
        if threads is not None:
            threads = whole_number("threads", threads, 0, _MOST_READERS)
        processes = whole_number("processes", processes, 0, _MOST_READERS)
        if pad_batches is None:
            _refuse_uneven_batches(schedule)
        if not pad_batches:
            schedule.warn_of_empty_batch()
        elif "valid" not in self._reader.columns:
            raise UsageError("pad_batches marks its padding in `valid`: add that to `keys`")
        return Batches(schedule, schedule.threads_for(threads), processes, bool(pad_batches))

    def torch_loader(
        self,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        windows_per_record: int | None = None,
        num_workers: int | None = None,
        pin_memory: bool = False,
        **options: Any,
    ) -> "TorchLoader":
        """A `DataLoader` of shuffled batches. Each `for` loop is one epoch, in a new order.

        An epoch has each window once, on one of the ranks, but for those that don't fill a last
        batch. `shuffle=False` and `windows_per_record` are as in `batches`. `rank` and `world_size`
        default to `torch.distributed`'s when a loop starts. Threads read ahead, unless
        `num_workers` or an option for workers asks for processes. The `options` are `DataLoader`'s,
        and don't change the batches. Resume with `state_dict` and `load_state_dict`.
        """
        import_extra("torch", extra="torch", purpose="`torch_loader()`")
        from dsbuild.reading.loaders.torch_loader import make_loader

        if (rank is None) != (world_size is None):
            raise UsageError("give both rank and world_size, or neither")
        if fixed := sorted(options.keys() & _SET_BY_LOADER):
            raise UsageError(
                f"`torch_loader()` orders and stacks the windows, so it takes no {fixed[0]}"
            )
        ranks = 0, 1
        if rank is not None and world_size is not None:
            ranks = host_numbers("rank", rank, "world_size", world_size)
        if num_workers is not None:
            num_workers = whole_number("num_workers", num_workers, 0, _MOST_READERS)
        schedule = self._schedule(shuffle, batch_size, seed, 1, windows_per_record, ranks)
        options["pin_memory"] = pin_memory
        return make_loader(schedule, rank is not None, num_workers, options)

    def _schedule(
        self,
        shuffle: bool,
        batch_size: int,
        seed: int,
        epochs: int | None,
        per_record: int | None,
        hosts: tuple[int, int],
    ) -> Schedule:
        batch_size = whole_number("batch_size", batch_size, 1, _LARGEST_BATCH)
        seed = whole_number("seed", seed, 0)
        if epochs is not None:
            epochs = whole_number("epochs", epochs, 1)
        if per_record is not None:
            per_record = whole_number("windows_per_record", per_record, 1, MOST_WINDOWS_PER_RECORD)
        return Schedule(self._reader, bool(shuffle), batch_size, seed, epochs, per_record, *hosts)


def _refuse_uneven_batches(schedule: Schedule) -> None:
    """JAX takes each host's part for the same size as its own, and checks nothing."""
    jax = sys.modules.get("jax")
    is_uneven = not schedule.is_shuffled and len(schedule.windows) % schedule.host_count
    if is_uneven and jax and jax.distributed.is_initialized():
        raise UsageError(
            "the hosts' last batches would differ in size, and JAX would make wrong arrays of them."
            "\nPass pad_batches=True and weight by `valid`, or False if you make no global array."
        )
