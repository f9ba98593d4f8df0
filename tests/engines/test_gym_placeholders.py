"""Entries of `info` that hold a placeholder until they have a value."""

from math import inf, nan

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import dsbuild
from tests.engines.toys import picture

ABSENT = object()
FORCE, NO_FORCE = np.float32([0.5, 1, 2]), [0, 0, 0]


class Scripted(gymnasium.Env):
    """Its `info` at reset and at each step is that of `script(seed)`."""

    observation_space = spaces.Box(0, 255, (6, 8, 3), np.uint8)
    action_space = spaces.Discrete(2)
    script = None

    def reset(self, *, seed=None, options=None):
        self._seed, self._step, self._infos = seed, 0, Scripted.script(seed)
        return picture(seed, 0), self._infos[0]

    def step(self, action):
        self._step += 1
        is_over = self._step == len(self._infos) - 1
        return picture(self._seed, self._step), 1.0, is_over, False, self._infos[self._step]


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Builds one episode from a script, or from the values of `x`, and returns its columns."""
    registration = gymnasium.envs.registration.EnvSpec("Scripted-v0", Scripted)
    monkeypatch.setitem(gymnasium.registry, registration.id, registration)

    def build(script, name="info.x"):
        if not callable(script):
            infos = [{} if value is ABSENT else {"x": value} for value in script]
            return build(lambda seed: infos, name)
        monkeypatch.setattr(Scripted, "script", script)
        totals = {"total_episodes_train": 1, "total_episodes_val": 0, "total_episodes_test": 0}
        spec = {"env": "gymnasium:Scripted-v0", "observations": ["state", name], **totals}
        dsbuild.build(spec | {"num_workers": 1}, tmp_path / "data", jobs=1)
        assert dsbuild.validate(tmp_path / "data", depth="replay", jobs=1).ok
        columns = dsbuild.open(tmp_path / "data")["train"].episodes()[0].columns
        return {key: columns[key] for key in columns if key.startswith("info.")}

    return build


def assert_same(found, due):
    assert found.keys() == due.keys()
    for name, values in due.items():
        np.testing.assert_array_equal(found[name], values, name, strict=True)


@pytest.mark.extras
@pytest.mark.parametrize("rows", ["---v", "v-v-"])
@pytest.mark.parametrize(
    ("placeholder", "stored"),
    [
        *((blank, 0) for blank in (ABSENT, None, [], {}, "", np.zeros(0), [None] * 3)),
        *((zero, 0) for zero in (0, 0.0, False, np.int64(0), [0, 0, 0])),
        *((number, number) for number in (-1, nan, inf)),
    ],
)
def test_a_placeholder_for_a_vector_fills_its_row(record, placeholder, stored, rows):
    found = record([FORCE if row == "v" else placeholder for row in rows])
    due = np.float32([FORCE if row == "v" else [stored] * 3 for row in rows])
    assert_same(found, {"info.x": due})


@pytest.mark.parametrize(
    ("values", "due"),
    [
        ([None, None, 2.5, None], np.float64([0, 0, 2.5, 0])),
        ([None, True, None], np.array([False, True, False])),
        ([nan, np.int32(7), nan], np.int32([0, 7, 0])),
        ([False, False, 0.25], np.float64([0, 0, 0.25])),
        ([0, 0, 0], np.float64([0, 0, 0])),
        ([0, False, False], np.array([False] * 3)),
        ([0, 0, np.float32(0.5)], np.float64([0, 0, 0.5])),
        ([-1, -1, np.int16([3, 4])], np.int16([[-1, -1], [-1, -1], [3, 4]])),
    ],
)
def test_a_column_has_the_first_type_that_holds_its_values(record, values, due):
    assert_same(record(values), {"info.x": due})


@pytest.mark.extras
@pytest.mark.parametrize("placeholder", [ABSENT, None, 0, nan, {}, [], {"arm": None}])
@pytest.mark.parametrize("name", ["info", "info.x.arm.force"])
def test_a_placeholder_for_a_dict_gives_zeros_for_all_that_it_holds(record, placeholder, name):
    contact = {"arm": {"force": FORCE}}
    found = record([placeholder, placeholder, contact, placeholder], name)
    assert_same(found, {"info.x.arm.force": np.float32([NO_FORCE, NO_FORCE, FORCE, NO_FORCE])})


def test_an_entry_that_the_first_trial_episode_leaves_blank_is_recorded(record):
    found = record(lambda seed: [{"x": None}, {"x": FORCE if seed > 2 else None}])
    assert_same(found, {"info.x": np.float32([NO_FORCE, FORCE])})


def test_watching_a_zero_adds_no_other_entries(record):
    found = record(lambda seed: [{}, {"x": 0}, {"x": 0, "summary": "text"}], "info")
    assert_same(found, {"info.x": np.zeros(3)})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([None, FORCE, 2.5], r"info.x is 2.5, .* float32 and shape \(3,\)"),
        ([2.5, FORCE], r"info.x is 2.5, .* shape \(3,\)"),
        ([None, 2.5, FORCE], r"info.x is array.* shape \(\)"),
        ([None, FORCE, np.zeros(2)], r"info.x is array.* shape \(3,\)"),
        ([None, FORCE, [[1], [2, 3]]], r"info.x is \[\[1\], \[2, 3\]\], .* shape \(3,\)"),
        ([None, FORCE, "lost"], "info.x is 'lost'"),
        ([None, np.int32(1), 0.5], "info.x is 0.5, .* int32"),
        ([None, np.uint8([1, 2]), -1], "info.x is -1, .* uint8"),
        ([None, {"force": FORCE}, FORCE], "info.x is array.* info.x.force needs a dict"),
        ([None, None, "text"], "info.x is no array of numbers"),
        ([None, None, []], "info.x was None or empty throughout .* return zeros"),
    ],
)
def test_a_real_value_that_does_not_fit_is_refused(record, tmp_path, values, message):
    with pytest.raises(dsbuild.DsbuildError, match=message):
        record(values)
    assert not (tmp_path / "data").exists()
