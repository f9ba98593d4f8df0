import hashlib
import json
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest

from dsbuild.engines.procgen.engine import ProcgenEngine
from dsbuild.engines.procgen.renderer import ProcgenRenderer
from dsbuild.engines.procgen.state import read_world
from dsbuild.spec import Spec
from dsbuild.spec.classes import classes_of
from tests.engines.playing import GAMES, play, wander

pytestmark = pytest.mark.official_engine

# By OpenAI's Python package, with render_mode="rgb_array": the first frame and those after it.
RGB_ARRAY = json.loads((Path(__file__).parents[1] / "fixtures/procgen_rgb_array.json").read_text())
PLAIN = {"use_backgrounds": False}


def film(level_seed, actions, every=1, **fields):
    """The columns of the first frame, and of the frame after each `every` actions."""
    with closing(ProcgenRenderer(Spec(**fields))) as renderer:
        renderer.start(level_seed)
        if every == 1:
            return renderer.record(actions).columns
        rows = [renderer.record([]).columns]
        for start in range(0, len(actions), every):
            _, ending = renderer.skip(actions[start : start + every])
            rows.append(renderer.record([]).columns)
            if ending:
                break
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def number_of(game, name, visual=PLAIN):
    return list(classes_of(game, visual)).index(name)


def painted(frames, colour):
    return (frames == colour).all(axis=-1)


@pytest.mark.parametrize("game", GAMES)
def test_512_with_antialiasing_is_what_openais_package_renders(game):
    episode = RGB_ARRAY[game]
    actions = [int(digit, 16) for digit in episode["actions"]]
    columns = film(episode["level_seed"], actions, env=game, render_size=512, antialias=True)
    assert hashlib.sha256(columns["frames"]).hexdigest() == episode["frames_sha256"]


@pytest.mark.parametrize("game", GAMES)
def test_drawing_ground_truth_changes_no_frame_not_even_the_last(game):
    actions = wander(1, 120)
    with closing(ProcgenEngine(game)) as engine:
        observations, _, _ = play(engine, 3, actions)
    frames = film(3, actions, 4, env=game, ground_truth="mask,state")["frames"]
    assert np.array_equal(frames[:-1], observations[:-1:4])
    assert np.array_equal(frames[-1], observations[-1])


def test_skipping_ahead_in_coinrun_gives_the_frames_and_rewards_of_stepping():
    with closing(ProcgenEngine()) as engine, closing(ProcgenEngine()) as skipping:
        for level_seed in range(40):
            actions = [8] * 15 + [7] * 15 + wander(level_seed, 40) + [4] * 10
            frames, rewards, ending = play(engine, level_seed, actions)
            skipping.start(level_seed)
            assert skipping.skip(actions[: len(rewards)]) == (rewards, ending)
            assert np.array_equal(skipping.draw(), frames[-1])


def test_a_last_frame_keeps_the_time_that_scrolls_the_background():
    actions = [4] * 1000
    with closing(ProcgenEngine("starpilot")) as engine:
        observations, _, ending = play(engine, 0, actions)
    small = film(0, actions, 1000, env="starpilot", ground_truth="mask")["frames"]
    assert ending.outcome == "failure"
    assert np.array_equal(small[-1], observations[-1])


@pytest.mark.parametrize("game", GAMES)
def test_masks_and_boxes_cover_what_is_drawn(game):
    fields = {"env": game, "env_options": PLAIN, "render_size": 128, "ground_truth": "mask,state"}
    columns = film(5, wander(2, 150), 15, **fields)
    masks, brightness = columns["mask"], columns["frames"].max(axis=-1)
    # Without a background, only translucent things leave a pixel both lit and without a class.
    assert np.mean(masks[brightness > 200] == 0) < 0.02
    assert np.mean(brightness[masks > 0] == 0) < 0.02
    assert masks.max() < len(classes_of(game, PLAIN))

    covered = np.zeros_like(masks, bool)
    for row, place in np.argwhere(columns["entities"][..., 0]):
        kind, left, top, right, bottom, _, _ = columns["entities"][row, place]
        box = (
            row,
            *(slice(max(int(a) - 1, 0), int(b) + 2) for a, b in [(top, bottom), (left, right)]),
        )
        covered[box] |= masks[box] == kind
    is_entity = np.isin(masks, np.setdiff1d(columns["entities"][..., 0], [0]))
    if game == "fruitbot":  # Its side walls are part of the grid.
        is_entity &= masks != number_of(game, "wall")
    assert is_entity.any()
    assert np.array_equal(covered & is_entity, is_entity)


@pytest.mark.parametrize("game", GAMES)
def test_the_agent_has_class_1_and_a_tight_box(game):
    columns = film(5, wander(2, 3), 3, env=game, render_size=384, ground_truth="mask,state")
    rows, across = np.nonzero(columns["mask"][-1] == 1)
    kind, *box, _, _ = columns["entities"][-1, 0]
    assert kind == 1
    tight = across.min(), rows.min(), across.max() + 1, rows.max() + 1
    assert box == pytest.approx(tight, abs=2.5)


@pytest.mark.parametrize("game", GAMES)
def test_monochrome_masks_have_a_class_for_exactly_the_lit_pixels(game):
    visual = PLAIN | {"use_monochrome_assets": True}
    columns = film(5, [7, 9, 1, 9] * 10, 8, env=game, env_options=visual, ground_truth="mask")
    assert np.array_equal(columns["mask"] > 0, columns["frames"].any(axis=-1))
    assert (columns["mask"] == 1).any()


@pytest.mark.parametrize(
    ("game", "name", "colour"),
    [
        ("chaser", "orb", (0, 255, 0)),
        ("jumper", "compass", (168, 166, 158)),
        ("jumper", "compass_reading", (252, 186, 3)),
        ("ninja", "charge_bar", (66, 245, 135)),
        ("plunder", "time_bar", (66, 245, 135)),
    ],
)
def test_painted_overlays_have_their_own_classes(game, name, colour):
    columns = film(1, [5] * 4, env=game, env_options=PLAIN, render_size=128, ground_truth="mask")
    expected = painted(columns["frames"], colour)
    assert expected.any()
    assert np.array_equal(columns["mask"] == number_of(game, name), expected)


def test_the_puff_under_a_second_jump_hides_no_class():
    visual = {"use_monochrome_assets": True}  # The agent is then a rectangle of one colour.
    actions = [4] * 10 + [5] * 8
    columns = film(
        1, actions, env="jumper", env_options=visual, render_size=256, ground_truth="mask"
    )
    is_agent = columns["mask"] == 1
    assert any(
        frame[own].std(axis=0).any() for frame, own in zip(columns["frames"], is_agent, strict=True)
    )
    assert len(set(is_agent.sum(axis=(1, 2)))) == 1


def test_the_velocity_display_has_a_class_at_any_velocity():
    visual = {"paint_vel_info": True}
    masks = film(1, [8] * 6, env_options=visual, render_size=100, ground_truth="mask")["mask"]
    expected = np.zeros_like(masks, bool)
    expected[:, :20, :40] = True
    assert np.array_equal(masks == number_of("coinrun", "velocity_display", visual), expected)


def test_the_agents_state_is_that_of_a_saved_game():
    actions = wander(4, 20)
    columns = film(8, actions, 20, ground_truth="state")
    with closing(ProcgenEngine()) as engine:
        play(engine, 8, actions)
        agent = read_world(engine.save()[0]).entities[0]
    assert columns["agent"][-1].tolist() == [agent[field] for field in ("x", "y", "vx", "vy")]
    assert columns["entities"][-1, 0, 5:].tolist() == [agent["vx"], agent["vy"]]


@pytest.mark.parametrize(
    ("game", "name"), [("coinrun", "coin"), ("maze", "cheese"), ("miner", "diamond")]
)
def test_an_object_in_the_grid_has_a_tight_box(game, name):
    whole_level = {"env": game, "env_options": {"center_agent": False}, "render_size": 1024}
    columns = film(5, [], **whole_level, ground_truth="mask,state")
    kind, [entities] = number_of(game, name), columns["entities"]
    _, _, parts, _ = cv2.connectedComponentsWithStats((columns["mask"][0] == kind).view(np.uint8))
    left, top, width, height, _ = parts[1:].T
    tight = np.column_stack([left, top, left + width, top + height])
    boxes = entities[entities[:, 0] == kind, 1:5]
    assert len(boxes) == len(tight) > 0
    assert abs(boxes[:, None] - tight).max(axis=2).min(axis=1).max() < 2


def test_a_falling_boulder_has_the_velocity_of_its_last_step():
    entities = film(2, [7] * 4 + [1] * 4 + [3] * 2 + [7], env="miner", ground_truth="state")[
        "entities"
    ]
    falling = np.argwhere(
        (entities[..., 0] == number_of("miner", "boulder")) & (entities[..., 6] < 0)
    )
    assert len(falling)
    for row, place in falling:
        _, left, top, _, _, vx, vy = entities[row, place]
        assert (vx, vy) == (0, -1)
        one_cell_up = left, top - 64 / 20
        assert abs(entities[row - 1, :, 1:3] - one_cell_up).max(axis=1).min() < 0.2


def test_keys_that_are_not_held_are_no_entities():
    columns = film(5, [], env="heist", ground_truth="state")
    kinds = columns["entities"][0, :, 0]
    assert number_of("heist", "key") in kinds
    assert number_of("heist", "held_key") not in kinds


def test_resizing_moves_masks_and_boxes_with_the_frames():
    fields = {"env": "bigfish", "render_size": 300, "ground_truth": "mask,state"}
    drawn, resized = film(2, [], **fields), film(2, [], resize="100x60", **fields)
    assert resized["frames"].shape == (1, 100, 60, 3)
    assert np.array_equal(resized["mask"], drawn["mask"][:, 1::3, 2::5])
    boxes = drawn["entities"][..., 1:5] / [5, 3, 5, 3]
    assert resized["entities"][..., 1:5] == pytest.approx(boxes, abs=0.02)
