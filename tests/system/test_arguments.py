"""A value that Python would misread is refused, and one that it reads rightly keeps working."""

import inspect
import tomllib
from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pytest
from numpy.typing import ArrayLike

import dsbuild
from dsbuild.system.arguments import Signature
from dsbuild.system.failures import public


@public
def call(
    flag: bool = False,
    number: int | None = None,
    rate: float = 1.0,
    names: Iterable[str] = (),
    ids: int | Iterable[int] = (),
    weights: Iterable[float] | None = None,
    parsed: bool | str = False,
    paths: str | Iterable[str] = (),
    actions: ArrayLike = 0,
    size: tuple[int, int] | None = None,
    options: Mapping[str, Any] | None = None,
):
    return list(names)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("flag", value) for value in ("false", "No", "0", "maybe", [False])),
        *(("number", True), ("number", np.False_), ("rate", True)),
        ("names", {"train": True, "val": False}),
        *(("ids", value) for value in (True, [True, False], np.array([False, True]), {1: "a"})),
        *(("weights", value) for value in ({0: 1, 1: 3}, {1, 3}, "13", b"13")),
    ],
)
def test_what_would_be_misread_is_refused(name, value):
    with pytest.raises(dsbuild.UsageError, match=rf"call\(\): {name} should be"):
        call(**{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("flag", value) for value in (1, 0, None, np.True_, "true")),
        *(("number", np.int64(3)), ("rate", 2), ("parsed", "false")),
        *(("ids", value) for value in (np.array(1), np.arange(2), {1, 2}, range(10**18), [])),
        *(("weights", value) for value in (np.ones(2), {"a": 1}.values(), iter([1, 2]))),
        *(("weights", [Fraction(1, 3), np.float32(1)]), ("flag", np.int64(1))),
        *(("paths", value) for value in (Path("a"), [Path("a")], np.array(["a", "b"]))),
        *(("size", value) for value in ([84, 84], np.array([84, 84]))),
        *(("actions", value) for value in ((1, 2), [[0.5]], np.arange(2))),
        ("options", MappingProxyType({"a": 1})),
    ],
)
def test_what_is_read_rightly_is_welcome(name, value):
    assert call(**{name: value}) == []


def test_an_iterator_is_not_consumed_even_if_the_call_fails():
    @public
    def buggy(names: Iterable[str]):
        raise KeyError

    assert call(names=iter("ab")) == ["a", "b"]
    with pytest.raises(KeyError):
        buggy(names := iter("ab"))
    assert list(names) == ["a", "b"]


def test_pydantic_understands_the_annotations_of_every_public_function():
    for function in filter(inspect.isfunction, (getattr(dsbuild, n) for n in dsbuild.__all__)):
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind != parameter.VAR_KEYWORD and "Policy" not in str(parameter):
                bound = inspect.signature(function).bind_partial(**{name: object()})
                assert f"{name} should be" in str(Signature(function).mismatch(bound))


def test_names_may_be_one_text_or_a_mapping_s_keys():
    assert call(names="frames") == call(names={"frames": np.zeros(2)}) == ["frames"]


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("open", {"replay": "false"}),
        ("open", {"weights": {1: 3}}),
        ("validate", {"depth": "replay", "sample": True}),
        ("merge", {"jobs": True}),
        ("repair", {"jobs": True}),
        ("extend", {"worker_ids": [True]}),
        ("push", {"url": "copy", "light": "no"}),
        ("pull", {"path": "copy", "split": {"train": False}}),
    ],
)
def test_the_public_functions_refuse_it(function, options, pristine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dsbuild.UsageError, match=f"{list(options)[-1]} should be"):
        getattr(dsbuild, function)(pristine, **options)
    assert not any(tmp_path.iterdir())


def test_a_table_of_a_game_that_is_not_built_is_pointed_out(cli, tmp_path):
    sizes = "".join(f"total_episodes_{split} = 1\n" for split in ("train", "val", "test"))
    recipe = f"{sizes}max_episode_length = 2\nnum_workers = 1\n[games.miner]\nseed = 1"
    with pytest.warns(UserWarning, match=r"\[games.miner\] is not used"):
        dsbuild.build(tomllib.loads(recipe), tmp_path / "dict", jobs=1)

    def said(env, *flags):
        (path := tmp_path / "recipe.toml").write_text(f"env = {env}\n{recipe}")
        return cli("build", path, "-o", tmp_path / str(len(flags)), "--jobs=1", *flags).stderr

    assert "[games.miner] is not used" in said(["maze"])
    assert "is not used" not in said(["maze", "miner"], "--env=maze")


def test_endless_worker_ids_are_refused(tmp_path):
    with pytest.raises(dsbuild.UsageError, match="at most 100,000"):
        dsbuild.build(None, tmp_path, worker_ids=range(10**12))


def test_a_seed_without_a_sample_is_pointed_out(pristine):
    with pytest.warns(UserWarning, match="seed is not used"):
        assert dsbuild.validate(pristine, depth="files", seed=3).ok
