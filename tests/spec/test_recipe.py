from pathlib import Path

import pytest

from dsbuild.spec import Spec
from dsbuild.spec.games import MODES
from dsbuild.spec.recipe import overridden, read_recipe
from dsbuild.system.errors import UsageError

RECIPE = '# caf\xe9\nenv = "coinrun"\nchunk_size = 64\n\n[[policy]]\nname = "runner"\nweight = 2\n'
EXPECTED = Spec(chunk_size=64, policy="runner=2")


@pytest.mark.parametrize(
    "data",
    [
        RECIPE.encode(),
        RECIPE.encode("utf-8-sig"),
        RECIPE.encode("utf-16"),
        RECIPE.encode("utf-16-be"),
        RECIPE.replace("\n", "\r\n").encode(),
        RECIPE.replace("\n", "\r").encode(),
        RECIPE.replace("chunk_size", "Chunk-Size").replace("coinrun", "CoinRun").encode(),
        RECIPE.replace("[[policy]]", "[policy]").encode(),
    ],
    ids=["clean", "bom", "utf-16", "utf-16-be", "crlf", "cr", "spelling", "one-table"],
)
def test_a_recipe_as_people_save_it_reads_like_a_clean_one(tmp_path, data):
    (tmp_path / "r.toml").write_bytes(data)
    assert Spec.parse(read_recipe(tmp_path / "r.toml").fields) == EXPECTED


@pytest.mark.parametrize(
    ("word", "encoding"), [("caf\xe9", "cp1252"), ("бегун", "cp1251"), ("走者", "shift_jis")]
)
def test_a_label_is_kept_whole_or_its_encoding_is_refused(tmp_path, word, encoding):
    recipe, text = tmp_path / "r.toml", f"[policy]\nname = 'runner'\nlabel = '{word}'"
    for unicode in ("utf-8", "utf-16"):
        recipe.write_bytes(text.encode(unicode))
        assert read_recipe(recipe).fields["policy"][0].label == word
    recipe.write_bytes(text.encode(encoding))
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        read_recipe(recipe)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RECIPE.replace("= 64", "=\xa064"), r"line 3.*\nEach line of a recipe is like `seed = 3`"),
        (RECIPE.replace('"runner"', '""'), "policy: name: should be some text, not ''"),
        (RECIPE.replace('name = "runner"', ""), "policy: name: is missing"),
    ],
)
def test_a_slip_in_a_recipe_is_named(tmp_path, text, cause):
    (tmp_path / "r.toml").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=cause):
        read_recipe(tmp_path / "r.toml")


def test_policy_files_are_relative_to_the_recipe(tmp_path):
    (tmp_path / "r.toml").write_text('policy = ["nets/a.onnx", "/abs/b.py:make", "pkg:make"]')
    names = [policy.name for policy in read_recipe(tmp_path / "r.toml").fields["policy"]]
    assert names == [f"{tmp_path}/nets/a.onnx", "/abs/b.py:make", "pkg:make"]


def test_flags_override_environment_options_one_by_one():
    recipe = {"seed": 1, "env_options": {"center_agent": False, "use_backgrounds": False}}
    merged = overridden(recipe, {"env_options": {"center-agent": True}})
    assert merged == {"seed": 1, "env_options": {"center_agent": True, "use_backgrounds": False}}


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("manifests/*.toml")), ids=lambda path: path.name
)
def test_shipped_recipes_are_valid(path):
    fields = read_recipe(path).fields
    for game in MODES if fields["env"] == "all" else [fields["env"]]:
        own = overridden(fields, fields.get("games", {}).get(game, {})) | {"env": game}
        spec = Spec.parse({key: value for key, value in own.items() if key != "games"})
        assert spec.total_frames_train or spec.total_episodes_train
