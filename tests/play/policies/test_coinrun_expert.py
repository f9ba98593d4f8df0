import numpy as np
import pytest

from dsbuild import EpisodeContext, PolicyContext
from dsbuild.engines.procgen.engine import ProcgenEngine
from dsbuild.play.policies import coinrun_expert, expert
from dsbuild.spec.games import LEFT, PROCGEN_INFO

pytestmark = pytest.mark.official_engine

LAVA_PITS, PIT_OF_ENEMIES = 1073741891, 1073741908


def player(mode="hard", max_length=1000):
    policy = expert.load(PolicyContext("coinrun", mode, {}, PROCGEN_INFO, 32, max_length))
    engine = ProcgenEngine("coinrun", mode)

    def play(level, seed=0, overrule=lambda step, action: action):
        actions = []
        frame = engine.reset(level)
        state = policy.start(EpisodeContext(np.random.default_rng(seed), level, actions))
        while len(actions) < max_length:
            [action] = policy.act(frame[None], [state])
            actions.append(overrule(len(actions), action))
            if ending := engine.act(actions[-1])[1]:
                return ending.outcome, actions
        return "cut", actions

    return play


@pytest.mark.parametrize("mode", ["easy", "hard"])
def test_expert_wins_without_dawdling(mode):
    play = player(mode)
    outcomes, runs = zip(*(play(level, seed=level) for level in range(80)), strict=True)
    assert set(outcomes) == {"success"}
    assert np.mean([len(run) for run in runs]) < 90


def test_runs_depend_on_the_rng_and_not_on_earlier_episodes():
    play = player()
    runs = [play(PIT_OF_ENEMIES, seed) for seed in range(5)]
    assert {outcome for outcome, _ in runs} == {"success"}
    assert len({tuple(actions) for _, actions in runs}) == 5
    assert player()(PIT_OF_ENEMIES, seed=4) == runs[4]


def test_expert_plans_again_when_it_is_overruled():
    play = player()
    for level in range(15):
        outcome, _ = play(level, overrule=lambda step, action: LEFT if 2 <= step < 7 else action)
        assert outcome == "success"


def test_a_search_that_runs_out_ends_in_a_real_loss(monkeypatch):
    monkeypatch.setattr(coinrun_expert, "TRIES_PER_EPISODE", 0)
    play = player()
    assert "failure" in {play(LAVA_PITS, seed)[0] for seed in range(5)}


def test_expert_stays_alive_until_a_limit_that_allows_no_win():
    play = player(max_length=40)
    assert {play(LAVA_PITS, seed)[0] for seed in range(5)} == {"cut"}
