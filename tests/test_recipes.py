"""Every shipped recipe builds and validates without a warning."""

from pathlib import Path

import pytest

import dsbuild
from dsbuild.spec.recipe import read_recipe
from tests.datasets import read_records

MANIFESTS = Path(__file__).parent.parent / "manifests"


def build_small(cli, recipe, folder, *flags, episodes=(12, 1, 1)):
    totals = map("--total-episodes-{}={}".format, ("train", "val", "test"), episodes)
    result = cli("build", recipe, "-o", folder, "--num-workers=1", "--jobs=1", *totals, *flags)
    assert result.exit_code == 0, result.stderr
    assert "warning" not in result.stderr.lower()
    findings = dsbuild.validate(folder, depth="records", jobs=1).findings
    assert [finding for finding in findings if finding.severity != "info"] == []


@pytest.mark.extras
@pytest.mark.official_engine
@pytest.mark.parametrize("recipe", sorted(MANIFESTS.glob("*.toml")), ids=lambda path: path.stem)
def test_a_recipe_ends_without_a_warning(cli, recipe, tmp_path):
    fields = read_recipe(recipe).fields
    if fields["env"] == "coinrun":  # A few episodes can't show that few are cut.
        assert fields.get("max_episode_length", 1000) == 1000
    games = ["--env=heist,maze"] if fields["env"] == "all" else []
    build_small(cli, recipe, tmp_path, *games, "--weight-by=episodes")


@pytest.mark.official_engine
@pytest.mark.parametrize("tier", ["expert", "medium"])
def test_the_gen_dgrl_recipes_play_the_papers_levels(cli, tier, tmp_path):
    recipe = MANIFESTS / f"gen-dgrl-{tier}.toml"
    build_small(cli, recipe, tmp_path, "--env=maze", episodes=(5, 5, 5))
    for split, levels in [("train", range(200)), ("val", range(200, 250))]:
        assert {record["level_seed"] for record in read_records(tmp_path, split)} <= set(levels)
    assert str(dsbuild.open(tmp_path).manifest.spec.levels("test")) == "250-"


@pytest.mark.extras
@pytest.mark.official_engine
def test_the_world_model_recipe_fits_any_environment(cli, tmp_path):
    recipe = MANIFESTS / "world-model.toml"
    pendulum = ["--env=gymnasium:Pendulum-v1", "--observations=render,state", "--resize=64x64"]
    for number, flags in enumerate([["--env=bigfish,maze"], pendulum]):
        folder = tmp_path / str(number)
        build_small(cli, recipe, folder, *flags, "--weight-by=episodes", episodes=(2, 1, 1))
    specs = [dsbuild.open(tmp_path / name).manifest.spec for name in ("0/bigfish", "0/maze", "1")]
    assert [spec.split_by for spec in specs] == ["seed", "layout", "seed"]
    assert [next(iter(spec.policies)) for spec in specs] == ["explorer", "explorer", "sticky"]
