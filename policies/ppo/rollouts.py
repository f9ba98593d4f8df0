"""Collects experience, and scores a policy on it with PPO's loss."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from policies.ppo.arena import Arena
from policies.ppo.networks import Critic

_DISCOUNT, _GAE_LAMBDA, _CLIP = 0.998, 0.9, 0.2

Actor = Callable[[Tensor, Tensor], Tensor]
"""Patches and scenes to the logits of moves."""


class Batch(NamedTuple):
    patches: Tensor
    scenes: Tensor
    progress: Tensor
    moves: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor

    def shuffled(self, size: int) -> Iterator["Batch"]:
        for rows in torch.split(torch.randperm(len(self.moves), device=self.moves.device), size):
            yield Batch(*(column.index_select(0, rows) for column in self))


@torch.no_grad()
def collect(arena: Arena, actor: Actor, critic: Critic, steps: int, device: torch.device) -> Batch:
    """Play `steps` steps on every level. The coin pays 1, and nothing else pays or costs."""

    def observe() -> list[Tensor]:
        return [torch.from_numpy(array).to(device) for array in arena.observe()]

    rows = []
    for _ in range(steps):
        patches, scenes, progress = observe()
        log_probs = actor(patches, scenes).log_softmax(dim=1)
        moves = log_probs.exp().multinomial(1)[:, 0]
        results = (torch.tensor(flags, device=device) for flags in arena.step(moves.cpu().numpy()))
        rows.append((patches, scenes, progress, moves, _chosen(log_probs, moves), *results))
    *columns, won, ended = (torch.cat(column) for column in zip(*rows, strict=True))

    _, scenes, progress = observe()
    values = torch.cat([critic(columns[1], columns[2]), critic(scenes, progress)])
    advantages = _advantages(won.view(steps, -1), ended.view(steps, -1), values.view(steps + 1, -1))
    returns = advantages + values[: len(advantages)]
    normalised = (advantages - advantages.mean()) / (advantages.std() + 1e-6)
    return Batch._make([*columns, normalised, returns])


def ppo_loss(logits: Tensor, batch: Batch, entropy_bonus: float) -> Tensor:
    log_probs = logits.log_softmax(dim=1)
    ratio = (_chosen(log_probs, batch.moves) - batch.log_probs).exp()
    gain = torch.min(ratio * batch.advantages, ratio.clamp(1 - _CLIP, 1 + _CLIP) * batch.advantages)
    entropy = -(log_probs.exp() * log_probs).sum(dim=1)
    return -(gain + entropy_bonus * entropy).mean()


def value_loss(critic: Critic, batch: Batch) -> Tensor:
    return torch.nn.functional.mse_loss(critic(batch.scenes, batch.progress), batch.returns)


def _chosen(log_probs: Tensor, moves: Tensor) -> Tensor:
    return log_probs.gather(1, moves[:, None])[:, 0]


def _advantages(won: Tensor, ended: Tensor, values: Tensor) -> Tensor:
    """Generalised advantage estimates, flat. `values` has one more step than the others."""
    carried = _DISCOUNT * ~ended
    advantages = won + carried * values[1:] - values[:-1]
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += _GAE_LAMBDA * carried[step] * advantages[step + 1]
    return advantages.flatten()
