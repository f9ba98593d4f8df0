"""The layout of gen_dgrl, the benchmark of offline RL on Procgen: an `.npz` for each episode."""

import re

import numpy as np

from dsbuild.exporting.interface import Format, Request, add_notes, each_split, total_reward
from dsbuild.format.npz import NpzWriter
from dsbuild.spec.episode import Split

_TIME = "19700101T000000"  # Its names start with one, which its loader ignores.


def _write(request: Request, split: Split) -> None:
    game = re.sub(r"[^\w-]", "_", request.sources[0].spec.env.rpartition(":")[2])
    (folder := request.folder / split / game).mkdir(parents=True)
    with NpzWriter(folder) as npz:
        for index, episode in request.episodes(split):
            for piece in request.pieces(episode):
                npz.append({"observations": piece.pop("frames").transpose(0, 3, 1, 2), **piece})
            steps = episode.length
            npz.append(
                {
                    "actions": episode.actions.reshape(steps, -1),
                    "rewards": episode.rewards.reshape(steps, 1),
                    # Also after a cut: its Decision Transformer finds the episodes' ends by these.
                    "dones": np.arange(steps) == steps - 1,
                }
            )
            if request.has_text:
                npz.append({"text": np.array(episode.text)})
            # Its loader ranks episodes by the return in their names, so that is not rounded.
            total = np.format_float_positional(total_reward(episode), min_digits=2)
            npz.save(name := f"{_TIME}_{index}_{steps}_{episode.level_seed}_{total}.npz")
            add_notes(folder / name, request.notes(episode))
            request.advance(split)


FORMAT = Format(
    name="gen_dgrl",
    description="gen_dgrl's layout",
    write=each_split(_write),
    needs=["actions", "rewards"],
    own_columns=["observations", "dones"],
)
