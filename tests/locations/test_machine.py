import itertools
import shutil
from types import SimpleNamespace

import pytest

from tests.datasets import files_in
from tests.locations.machine import explore

GAMES = {"dataset": ["maze"], "collection": ["maze,miner", "heist,maze,miner"]}


@pytest.mark.extras
@pytest.mark.official_engine
@pytest.mark.parametrize("kind", GAMES)
def test_no_command_or_crash_makes_a_folder_unreadable_or_stuck(kind, tmp_path):
    numbers = itertools.count()

    def new_place():
        folder = tmp_path / str(number := next(numbers))
        shutil.rmtree(tmp_path / str(number - 2), ignore_errors=True)
        return SimpleNamespace(url=str(folder), files=lambda: files_in(folder))

    tally = explore(new_place, GAMES[kind], steps=100)
    assert {outcome for _, outcome in tally} >= {"ran", "refused", "crashed"}
