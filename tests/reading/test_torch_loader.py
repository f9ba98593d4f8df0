import multiprocessing
import pickle
from itertools import islice

import pytest
from numpy.testing import assert_equal

import dsbuild
from tests.reading.samples import STATIC, built, place, places

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.extras


@pytest.fixture(scope="module")
def windows():
    return dsbuild.open(built(STATIC))["train"].windows(10)


def arrays(batches):
    return [{key: value.numpy() for key, value in batch.items()} for batch in batches]


@pytest.mark.parametrize("windows_per_record", [1, 3, 8])
def test_each_loop_has_each_window_once_in_a_new_order(windows, windows_per_record):
    loader = windows.torch_loader(1, num_workers=0, windows_per_record=windows_per_record)
    epochs = [[{k: v[0] for k, v in b.items()} for b in arrays(loader)] for _ in range(2)]
    for epoch in epochs:
        assert_equal(sorted(epoch, key=place), list(windows))
    assert len({tuple(map(place, order)) for order in (windows, *epochs)}) == 3
    assert (len(loader), loader.epoch) == (len(windows), 2)


def test_ranks_share_out_the_batches_of_a_single_process(windows):
    loaders = [windows.torch_loader(3, rank=n, world_size=3, num_workers=0) for n in range(3)]
    together = [a + b + c for a, b, c in zip(*map(places, loaders), strict=True)]
    assert together == places(windows.torch_loader(9, num_workers=0))
    assert len({where for batch in together for where in batch}) == len(windows) // 9 * 9
    assert loaders[0].state_dict() == loaders[2].state_dict()


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}])
def test_a_loop_after_one_that_was_left_early_is_the_whole_next_epoch(windows, options):
    left, whole = windows.torch_loader(4, **options), windows.torch_loader(4, num_workers=0)
    list(islice(left, 3))
    list(whole)
    assert places(left) == places(whole)


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}])
def test_every_unshuffled_loop_has_all_windows_in_order(windows, options):
    loader = windows.torch_loader(7, shuffle=False, **options)
    next(iter(loader))
    for _ in range(2):
        assert len(batches := places(loader)) == len(loader)
        assert [where for batch in batches for where in batch] == list(map(place, windows))
    assert len(batches[-1]) == len(windows) % 7


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("options", [{}, {"pin_memory": True}])
def test_by_default_no_process_starts_and_no_memory_is_shared(windows, monkeypatch, options):
    monkeypatch.delattr(multiprocessing.process.BaseProcess, "start")
    batches = list(windows.torch_loader(4, **options))
    assert not batches[0]["frames"].is_shared()
    assert_equal(arrays(batches), arrays(windows.torch_loader(4, num_workers=0)))


def test_workers_without_shared_memory_name_the_setting(windows, monkeypatch):
    def full(size):
        raise RuntimeError("No space left on device")

    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", full)
    loader = windows.torch_loader(64, multiprocessing_context="fork")
    with pytest.raises(dsbuild.RunError, match="leave out num_workers"):
        list(loader)


def test_a_state_that_was_loaded_before_other_ranks_started_is_refused(windows, monkeypatch):
    loader = windows.torch_loader(4)
    loader.load_state_dict(loader.state_dict())
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    with pytest.raises(dsbuild.UsageError, match="global_batch_size: 4 there, 8 here"):
        next(iter(loader))


@pytest.mark.parametrize("stop", [0, 5, 8, "the end", "the next epoch"])
def test_a_checkpoint_resumes_at_the_next_batch(windows, tmp_path, stop):
    first, second = (windows.torch_loader(4, num_workers=0) for _ in range(2))
    if stop == "the next epoch":
        list(first)
    list(islice(first, {"the end": len(first), "the next epoch": 3}.get(stop, stop)))
    torch.save(first.state_dict(), tmp_path / "checkpoint")
    second.load_state_dict(torch.load(tmp_path / "checkpoint"))
    whole = windows.torch_loader(4, num_workers=0)
    epochs = [places(whole) for _ in range(3)]
    epoch, batch = {"the end": (1, 0), "the next epoch": (1, 3)}.get(stop, (0, stop))
    assert [places(second), places(second)] == [epochs[epoch][batch:], epochs[epoch + 1]]


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_change_neither_the_batches_nor_the_state(windows, start_method):
    here = windows.torch_loader(4, num_workers=0)
    there = windows.torch_loader(4, multiprocessing_context=start_method)
    assert_equal(arrays(islice(there, 11)), arrays(islice(here, 11)))
    state = there.state_dict()
    assert state == here.state_dict()
    assert_equal(arrays(there), arrays(here))
    there.load_state_dict(state)
    here.load_state_dict(state)
    assert_equal(arrays(there), arrays(here))


WAYS_TO_READ = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


@pytest.mark.parametrize("options", WAYS_TO_READ, ids=str)
def test_a_look_at_one_batch_changes_neither_the_loop_nor_its_state(windows, options):
    loader, undisturbed = windows.torch_loader(8, **options), windows.torch_loader(8)
    for _ in range(2):
        for number, (batch, expected) in enumerate(zip(loader, undisturbed, strict=True)):
            assert places([batch]) == places([expected])
            if number in (3, len(loader) - 1):
                next(kept := iter(loader))
                assert loader.state_dict() == undisturbed.state_dict()
    kept.close()


@pytest.mark.parametrize("options", WAYS_TO_READ, ids=str)
def test_two_loops_at_once_are_both_whole(windows, options):
    loader = windows.torch_loader(8, **options)
    for batches in zip(*zip(loader, loader, strict=True), strict=True):
        assert len({where for batch in places(batches) for where in batch}) == 8 * len(loader)


def test_a_look_before_the_loop_leaves_a_resumed_epoch_its_rest(windows):
    first, second = windows.torch_loader(4), windows.torch_loader(4)
    list(islice(loop := iter(first), 3))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    assert sorted(places(second)) == sorted(places(loop))


@pytest.mark.parametrize("looks", [1, 3])
def test_looks_on_one_rank_between_epochs_keep_it_in_step_with_the_others(windows, looks):
    ranks = [windows.torch_loader(4, rank=rank, world_size=2) for rank in range(2)]
    for _ in range(3):
        for _ in range(looks):
            next(iter(ranks[0]))
        drawn = [where for loader in ranks for batch in places(loader) for where in batch]
        assert len(drawn) == len(set(drawn)) == len(windows) // 8 * 8
        assert ranks[0].state_dict() == ranks[1].state_dict()


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_new_loop_for_each_step_gives_new_batches(windows, is_resumed):
    loader = windows.torch_loader(16)
    if is_resumed:
        loader.load_state_dict(loader.state_dict())
    steps = 2 * len(loader)
    assert len({tuple(*places(islice(loader, 1))) for _ in range(steps)}) == steps


@pytest.mark.parametrize("loops_before", [0, 3])
def test_fabric_goes_on_from_a_state_whatever_it_has_counted(windows, loops_before):
    import lightning_fabric

    unbroken, original = windows.torch_loader(4), windows.torch_loader(4)
    list(islice(loop := iter(unbroken), 2))
    loader = lightning_fabric.Fabric(accelerator="cpu", devices=1).setup_dataloaders(original)
    for _ in range(loops_before):
        list(loader)
    original.load_state_dict(unbroken.state_dict())
    next(iter(loader))
    assert [places(loader), places(loader)] == [places(loop), places(unbroken)]


def test_under_accelerate_a_look_changes_no_epoch_and_further_looks_differ(windows):
    import accelerate

    plain = windows.torch_loader(4)
    loader = accelerate.Accelerator(cpu=True).prepare(windows.torch_loader(4))
    for epoch in range(2):
        next(iter(loader))
        loader.set_epoch(epoch)
        assert places(loader) == places(plain)
    next(iter(loader))
    assert len({tuple(*places(islice(loader, 1))) for _ in range(4)}) == 4


def test_a_loader_whose_workers_have_ended_can_be_pickled(windows):
    loader = windows.torch_loader(16, num_workers=1)
    list(islice(loader, 2))
    assert places(pickle.loads(pickle.dumps(loader))) == places(loader)


def test_set_epoch_chooses_the_order(windows):
    counted, told = windows.torch_loader(4), windows.torch_loader(4)
    epochs = [places(counted) for _ in range(3)]
    for epoch in (2, 0, 0):
        told.set_epoch(epoch)
        assert (told.epoch, places(told)) == (epoch, epochs[epoch])


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_validation_that_was_under_way_is_whole_after_a_resume_on_any_ranks(windows, ranks):
    saved = windows.torch_loader(4, shuffle=False)
    list(islice(under_way := iter(saved), 2))
    resumed, fresh = (
        windows.torch_loader(4, shuffle=False, rank=0, world_size=ranks) for _ in "12"
    )
    resumed.load_state_dict(saved.state_dict())
    assert places(resumed) == places(fresh)
    under_way.close()


def test_persistent_workers_serve_the_next_loop(windows):
    loader = windows.torch_loader(8, num_workers=2, persistent_workers=True)
    before = set(multiprocessing.active_children())
    list(islice(loader, 2))
    workers = set(multiprocessing.active_children()) - before
    assert len(list(loader)) == len(loader)
    assert len(workers) == 2 and set(multiprocessing.active_children()) - before == workers


def test_accelerate_refuses_to_divide_twice_or_to_save_a_state_that_it_does_not_keep(windows):
    import accelerate

    accelerator = accelerate.Accelerator(cpu=True)
    with pytest.raises(dsbuild.UsageError, match="leave out rank and world_size"):
        accelerator.prepare(windows.torch_loader(4, rank=0, world_size=2))
    list(accelerator.prepare(loader := windows.torch_loader(4)))
    with pytest.raises(dsbuild.UsageError, match="skip_first_batches"):
        loader.state_dict()


def test_accelerate_goes_on_from_a_state_that_was_loaded_before_prepare(windows):
    import accelerate

    first, second = windows.torch_loader(4), windows.torch_loader(4)
    list(first)
    list(islice(loop := iter(first), 3))
    second.load_state_dict(first.state_dict())
    prepared = accelerate.Accelerator(cpu=True).prepare(second)
    assert [places(prepared) for _ in range(3)] == [places(loop), places(first), places(first)]


def test_only_the_seed_decides_the_order_and_the_models_random_numbers_are_left_alone(windows):
    def order(seed):
        torch.rand(1)
        before = torch.get_rng_state()
        found = places(windows.torch_loader(4, seed=seed, num_workers=0))
        assert torch.get_rng_state().equal(before)
        return found

    assert order(1) == order(1) != order(2)


def test_a_workers_error_names_the_damaged_shard(dataset):
    (shard := dataset / "val/w00_data_000000.array_record").unlink()
    with pytest.raises(dsbuild.DataError, match=f"{shard.name} is missing"):
        list(dsbuild.open(dataset)["val"].windows(2).torch_loader(4))


def test_the_state_of_other_batches_is_refused(windows):
    with pytest.raises(dsbuild.UsageError, match="global_batch_size: 4 there, 8 here"):
        windows.torch_loader(8).load_state_dict(windows.torch_loader(4).state_dict())
    with pytest.raises(dsbuild.UsageError, match=r"`batches\(\)` and `torch_loader\(\)` differ"):
        windows.torch_loader(4).load_state_dict(windows.batches(4).get_state())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 1}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"rank": 0, "world_size": 999}, "don't fill a batch"),
        ({"drop_last": True}, "takes no drop_last"),
        ({"shuffle": "false"}, "shuffle should be bool"),
        ({"pin_memory": "false"}, "pin_memory should be bool"),
        ({"num_workers": 10**6}, "at most 1,?024"),
        ({"num_workers": 0, "prefetch_factor": 2}, "prefetch_factor"),
        ({"num_worker": 2}, "num_worker"),
    ],
)
def test_an_impossible_loader_is_an_error_at_once(windows, settings, message):
    with pytest.raises(dsbuild.UsageError, match=message):
        windows.torch_loader(4, **settings)
