import itertools
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from dsbuild.engines.backends import open_renderer
from dsbuild.outputs.preview.overlays import Overlay
from dsbuild.spec import Spec
from dsbuild.spec.classes import classes_of
from tests.engines.playing import GAMES, wander
from tests.engines.test_procgen_renderer import film, number_of

pytestmark = pytest.mark.official_engine

MONOCHROME = {"use_monochrome_assets": True}
TERRAIN = {"wall", "lava", "road", "water", "dirt", "orb", "background"}
TERRAIN |= {"compass", "compass_reading", "charge_bar", "time_bar", "progress_bar"}


def shooting(seed, count):
    return [9 if step % 3 == 2 else action for step, action in enumerate(wander(seed, count))]


def tracks(columns):
    """Each id's frames and entities."""
    found = {}
    for row, place in np.argwhere(columns["entity_ids"]):
        entity = columns["entities"][row, place]
        found.setdefault(columns["entity_ids"][row, place], []).append((row, entity))
    return found


def check_pixels(game, columns):
    """Each pixel of an entity has its class and lies in its box, and all others are terrain."""
    mask, instances = columns["mask"], columns["instance_mask"]
    rows, y, x = np.nonzero(instances)
    kind, left, top, right, bottom, _, _ = columns["entities"][rows, instances[rows, y, x] - 1].T
    assert np.array_equal(kind, mask[rows, y, x])
    assert ((left - 2 < x) & (x < right + 1) & (top - 2 < y) & (y < bottom + 1)).all()
    names = list(classes_of(game, MONOCHROME))
    is_terrain = np.array([name in TERRAIN for name in names])
    fits = columns["num_entities"] <= 128
    # A sprite at the frame's edge can get a pixel although its box lies just outside.
    inner = np.s_[:, 1:-1, 1:-1]
    assert (is_terrain[mask] | (instances > 0))[fits][inner].all()


@pytest.mark.parametrize("look", [{}, MONOCHROME], ids=["sprites", "monochrome"])
@pytest.mark.parametrize("game", GAMES)
def test_instances_divide_the_mask_and_change_no_other_column(game, look):
    actions, fields = shooting(3, 90), {"env": game, "env_options": look}
    columns = film(5, actions, 6, ground_truth="mask,instances", **fields)
    for name, values in film(5, actions, 6, ground_truth="mask,state", **fields).items():
        assert np.array_equal(columns[name], values), name
    check_pixels(game, columns)


def check_tracks(game, columns):
    ids, counts = columns["entity_ids"], columns["num_entities"].clip(max=128)
    assert [len(set(row) - {0}) for row in ids.tolist()] == counts.tolist()
    assert np.array_equal(ids == 1, columns["entities"][..., 0] == 1)
    names = list(classes_of(game, {}))
    for track in tracks(columns).values():
        kinds = {names[int(entity[0])] for _, entity in track}
        assert len(kinds) == 1 or kinds in ({"enemy", "weak_enemy"}, {"door", "open_door"})
        for (row, before), (next_row, after) in itertools.pairwise(track):
            if next_row == row + 1:  # Nothing moves a quarter of the frame in a step.
                assert abs(after[1:5] - before[1:5]).min() < 16


@pytest.mark.parametrize("game", GAMES)
def test_an_id_stays_with_one_object_by_any_route(game):
    actions = shooting(1, 80)
    columns = film(2, actions, env=game, ground_truth="instances")
    check_tracks(game, columns)
    with closing(open_renderer(Spec(env=game, ground_truth="instances"))) as renderer:
        for level_seed, steps in [(7, 30), (2, len(columns["frames"]) - 1)]:
            renderer.start(level_seed)
            renderer.skip(actions[:steps])
            last = renderer.record([]).columns
    for name, [values] in last.items():
        assert np.array_equal(values, columns[name][-1]), name


def test_an_object_keeps_its_id_while_it_is_out_of_view():
    fields = {"env": "dodgeball", "distribution_mode": "memory", "ground_truth": "instances"}
    found = [tracks(film(level, [7, 7, 7, 7, 1, 1, 1, 1] * 6, **fields)) for level in range(4)]
    returns = [
        track for ids in found for track in ids.values() if track[-1][0] - track[0][0] > len(track)
    ]
    assert returns
    assert all(len({entity[0] for _, entity in track}) == 1 for track in returns)


def test_bullets_that_share_an_address_have_different_ids():
    columns = film(1, [9, 4] * 40, env="starpilot", ground_truth="instances")
    bullet = number_of("starpilot", "bullet")
    flights = [track for track in tracks(columns).values() if track[0][1][0] == bullet]
    assert len(flights) > max((columns["entities"][..., 0] == bullet).sum(axis=1)) + 10
    for flight in flights:
        assert (np.diff([entity[3] for _, entity in flight]) >= 0).all()


def check_rocks(columns, width=20):
    """No rock rises, or goes further than a push and a roll take it."""
    assert ((columns["entity_ids"] > 0) == (columns["entities"][..., 0] > 0)).all()
    moves = set()
    for track in tracks(columns).values():
        if track[0][1][0] >= number_of("miner", "boulder"):
            assert len({entity[0] for _, entity in track}) == 1
            assert track[0][0] == 0
            cells = [(entity[1:3] + entity[3:5]) / 2 // (64 / width) for _, entity in track]
            moves |= set(map(tuple, np.diff(cells, axis=0).tolist()))
    assert all(abs(x) <= 2 and y in (0, 1) for x, y in moves)
    return moves


def test_miners_rocks_keep_their_ids_as_they_fall_roll_and_are_pushed():
    moves = set()
    for seed in (*range(5), 37):  # In the last, the agent steps on a falling diamond.
        fields = {"env": "miner", "distribution_mode": "easy", "ground_truth": "instances"}
        moves |= check_rocks(film(seed, wander(seed, 150), **fields), width=10)
    assert {(0, 1), (-1, 0), (1, 0), (1, 1)} <= moves


def colours_by_variant(columns, game, name):
    """The strongest channel of each entity of a class in the first frame, by its variant."""
    [places] = np.nonzero(columns["entities"][0, :, 0] == number_of(game, name))
    pixels = [columns["frames"][0][columns["instance_mask"][0] == place + 1] for place in places]
    variants = columns["entity_variants"][0, places].tolist()
    return {v: int(own.mean(axis=0).argmax()) for v, own in zip(variants, pixels, strict=True)}


def test_a_key_has_the_variant_of_the_lock_of_its_colour():
    levels = (
        film(n, [], env="heist", render_size=256, ground_truth="instances") for n in range(20)
    )
    columns = next(level for level in levels if level["entity_variants"].max() == 2)
    for name in ("key", "lock"):
        assert colours_by_variant(columns, "heist", name) == {0: 2, 1: 1, 2: 0}


def test_plunder_rewards_sinking_ships_of_the_legends_variant():
    ship, legend = (number_of("plunder", name) for name in ("ship", "legend_ship"))
    actions, hits = [9, 4] * 150, set()
    with closing(open_renderer(Spec(env="plunder", ground_truth="instances"))) as renderer:
        renderer.start(3)
        columns, rewards, _ = renderer.record(actions)
    kinds, ids = columns["entities"][..., 0], columns["entity_ids"]
    variants = columns["entity_variants"]
    [target] = variants[0][kinds[0] == legend]
    for step, reward in enumerate(rewards):
        left, right = columns["entities"][step, :, [1, 3]]
        is_gone = ~np.isin(ids[step], ids[step + 1])
        sunk = (kinds[step] == ship) & is_gone & (left > 2) & (right < 62)
        if sunk.sum() == 1:
            hits.add((bool(variants[step][sunk] == target), reward > 0))
    assert hits == {(True, True), (False, False)}


def test_with_restricted_themes_all_fish_have_one_variant():
    varied, restricted = (
        film(1, [4] * 100, 20, env="bigfish", env_options=look, ground_truth="instances")
        for look in ({}, {"restrict_themes": True})
    )
    assert varied["entity_variants"].any()
    assert restricted["num_entities"].max() > 3
    assert not restricted["entity_variants"].any()


def test_resizing_moves_the_instance_mask_with_the_frames():
    fields = {"env": "miner", "render_size": 300, "ground_truth": "instances"}
    drawn, resized = film(2, [], **fields), film(2, [], resize="100x60", **fields)
    assert np.array_equal(resized["instance_mask"], drawn["instance_mask"][:, 1::3, 2::5])


def test_the_overlay_gives_an_object_the_same_colour_in_any_place():
    columns = film(1, [4] * 200, 10, env="bigfish", ground_truth="instances")
    colours, places = {}, {}
    for number in range(len(columns["frames"])):
        row = {name: values[number] for name, values in columns.items()}
        black = row | {"frames": np.zeros_like(row["frames"])}
        picture = np.asarray(Overlay(["ids"]).draw(black, (64, 64)))
        for place in np.unique(row["instance_mask"])[1:]:
            shades = Counter(map(tuple, picture[row["instance_mask"] == place].tolist()))
            colours.setdefault(row["entity_ids"][place - 1], set()).add(max(shades, key=shades.get))
            places.setdefault(row["entity_ids"][place - 1], set()).add(place)
    assert max(map(len, places.values())) > 1
    assert len(set.union(*colours.values())) == sum(map(len, colours.values())) == len(colours)
