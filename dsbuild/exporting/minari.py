"""A Minari dataset for each split, in HDF5, with lossless frames.

Minari's own writer takes whole episodes in memory, stores them uncompressed or as JPEG, and needs
NumPy 2. So only h5py is used here.
"""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from dsbuild.engines.played_env import env_spec
from dsbuild.exporting.hdf5 import new_file
from dsbuild.exporting.interface import Format, Request, each_split, endings, total_reward
from dsbuild.exporting.listing import require_one_environment
from dsbuild.reading.episodes import Episode
from dsbuild.spec.environment import EnvInfo
from dsbuild.spec.episode import NO_LEVEL, Split

_MINARI_VERSION = "0.5.4"  # Its `jpeg_encoding` is what lets frames be lossless.
_BLOCK_BYTES = 1 << 18


def _write(request: Request, split: Split) -> None:
    sources = request.splits[split].sources
    for source in sources:
        if not source.info.continuous:
            source.require("action space", "exporting to minari")
    if can_replay := all(source.frozen.can_replay for source in sources):
        require_one_environment(sources)
    source = max(sources, key=lambda source: source.spec.length_limit)
    spec, info = source.spec, source.info
    policies = dict.fromkeys(label for source in sources for label in source.policies)
    hashes = " and ".join(dict.fromkeys(source.content_sha256 for source in sources))
    name = f"{split}-v0"
    (folder := request.folder / name / "data").mkdir(parents=True)
    data_path, steps = folder / "main_data.hdf5", 0
    with new_file(data_path, "minari") as file:
        for number, (index, episode) in enumerate(request.episodes(split)):
            _write_frames(group := file.create_group(f"episode_{number}"), request, episode)
            _write_steps(group, number, index, episode)
            steps += episode.length
            request.advance(split)
    metadata = {
        "dataset_id": _dataset_id(request.target / name),
        "minari_version": _MINARI_VERSION,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": request.splits[split].num_episodes,
        "total_steps": steps,
        "dataset_size": round(data_path.stat().st_size / 1e6, 1),
        "observation_space": json.dumps(_frame_space(info)),
        "action_space": json.dumps(_action_space(info)),
        **({"env_spec": env_spec(spec).to_json()} if can_replay else {}),
        "algorithm_name": " + ".join(policies),
        "description": (
            f"The {split} split of a dsbuild dataset of {spec.env}, "
            f"whose content_sha256 is {hashes}."
        ),
    }
    (folder / "metadata.json").write_text(json.dumps(metadata))


def _write_frames(group: Any, request: Request, episode: Episode) -> None:
    frames = episode.length + 1
    block = min(frames, max(1, _BLOCK_BYTES // request.sources[0].info.frame_bytes))
    group.create_group("infos")
    for start in range(0, frames, block):
        pieces = list(request.pieces(episode, start, start + block))
        for name in request.columns:
            values = np.concatenate([piece[name] for piece in pieces])
            key, shape = "observations" if name == "frames" else f"infos/{name}", values.shape[1:]
            if not start:
                packed = {"chunks": (block, *shape), "compression": "gzip", "compression_opts": 1}
                group.create_dataset(key, (frames, *shape), values.dtype, **packed)
            group[key][start : start + block] = values


def _write_steps(group: Any, number: int, index: int, episode: Episode) -> None:
    flags = endings(episode)
    steps = {
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminations": flags["terminated"],
        "truncations": flags["truncated"],
    }
    for name, values in steps.items():
        group.create_dataset(name, data=values, chunks=True)
    group.attrs.update(
        id=number,
        total_steps=episode.length,
        **({} if episode.level_seed == NO_LEVEL else {"seed": episode.level_seed}),
        episode_index=index,
        policy=episode.policy,
        outcome=episode.outcome,
        **({"text": episode.text} if episode.text else {}),
        rewards_sum=total_reward(episode),
    )


def _action_space(info: EnvInfo) -> dict[str, Any]:
    if info.continuous:
        endless = np.full(info.action_shape, np.inf)
        bounds = [info.action_low or -endless, info.action_high or endless]
        low, high = np.array(bounds, np.float32).tolist()
        return _box("float32", info.action_shape, low, high)
    return {"type": "Discrete", "dtype": "int64", "start": 0, "n": info.num_actions}


def _frame_space(info: EnvInfo) -> dict[str, Any]:
    """Minari wants bounds for each pixel. They share one list, since a million are much memory."""
    height, width, channels = info.frame_shape
    low, high = ([[[bound] * channels] * width] * height for bound in (0, 255))
    return _box("uint8", info.frame_shape, low, high)


def _box(dtype: str, shape: tuple[int, ...], low: object, high: object) -> dict[str, Any]:
    return {"type": "Box", "dtype": dtype, "shape": shape, "low": low, "high": high}


def _dataset_id(path: Path) -> str:
    """Minari wants a dataset's id to be its path within Minari's root folder."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    inside = path.is_relative_to(root := root.resolve())
    return path.relative_to(root).as_posix() if inside else path.name


FORMAT = Format(
    name="minari",
    description="a Minari dataset for each split",
    write=each_split(_write),
    needs=["actions", "rewards"],
)
