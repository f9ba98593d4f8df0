"""Build CoinRun episodes, train a small world model on the CPU, and score it.

    python examples/world_model.py

CoinRun's camera follows the agent, so most of what changes from one frame to the next is that the
picture shifts. This model predicts only that: how far, and how sure it is. It can't draw what comes
into view, and the report shows as much. Yet that is enough for a planner to steer the agent by.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import dsbuild

CONTEXT, HORIZON = 4, 8
SIZE, ACTIONS, WIDTH = 64, 15, 128
BATCH_SIZE = 32


def build(folder: Path, episodes: int) -> None:
    """Short episodes of two clumsy players, so that every action is seen in every situation."""
    spec = {
        "env": "coinrun",
        "policy": ["sticky", "runner,epsilon=0.2"],
        "max_episode_length": 50,
        "total_episodes_train": episodes,
        "total_episodes_val": 0,
        "total_episodes_test": max(episodes // 10, 4),
    }
    dsbuild.build(spec, folder)


class ShiftModel(nn.Module):
    """Predicts each future frame as the context's last, shifted and blurred."""

    def __init__(self) -> None:
        super().__init__()
        self.see = nn.Sequential(
            *(nn.Conv2d(6, 16, 4, stride=2, padding=1), nn.ReLU()),
            *(nn.Conv2d(16, 32, 4, stride=2, padding=1), nn.ReLU()),
            *(nn.Conv2d(32, 32, 4, stride=2, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 8 * 8, WIDTH), nn.LayerNorm(WIDTH)),
        )
        self.embed = nn.Embedding(ACTIONS, WIDTH)
        self.remember = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.imagine = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.move = nn.Linear(WIDTH, 4)
        # The agent stays in the middle of the screen, so some pixels should not shift.
        self.stay = nn.Parameter(torch.full((SIZE, SIZE), -0.3))

    def forward(self, frames: Tensor, actions: Tensor) -> Tensor:
        """`(B, T, 3, H, W)` from 0 to 1, given `(B, C, H, W, 3)` bytes and C - 1 + T actions."""
        before, now = channels_first(frames[:, -2:]).unbind(1)
        past, future = self.embed(actions).tensor_split([frames.shape[1] - 1], dim=1)
        _, state = self.remember(past)
        state = state + self.see(torch.cat([now - 0.5, 2 * (now - before)], dim=1))
        states, _ = self.imagine(future, state)

        speed, doubt = self.move(states).chunk(2, dim=-1)
        offset = 3 * speed.cumsum(dim=1)
        variance = 0.1 + (2 * doubt).exp().cumsum(dim=1)
        rows, columns = shifts(offset, variance).unbind(2)
        shifted = torch.einsum("btyh,bchw,btxw->btcyx", rows, now, columns)
        return torch.lerp(shifted, now[:, None], (10 * self.stay).sigmoid())


def channels_first(frames: Tensor) -> Tensor:
    return frames.movedim(-1, -3).contiguous() / 255


def shifts(offset: Tensor, variance: Tensor) -> Tensor:
    """Matrices that move a line of pixels by `offset`, with a Gaussian blur."""
    pixels = torch.arange(SIZE)
    distance = pixels - pixels[:, None] - offset[..., None, None]
    return (distance.square() / (-2 * variance[..., None, None])).softmax(dim=-1)


def train(model: ShiftModel, dataset: dsbuild.Dataset, steps: int) -> None:
    # In the indexing `action_t`, a row's action is taken from its frame, as `score` gives them.
    windows = dataset["train"].windows(
        CONTEXT + HORIZON, indexing="action_t", keys=("frames", "actions")
    )
    epochs = itertools.repeat(windows.torch_loader(BATCH_SIZE, num_workers=0))
    batches = itertools.islice(itertools.chain.from_iterable(epochs), steps)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    losses = []
    for step, batch in enumerate(batches, 1):
        context, future = batch["frames"].tensor_split([CONTEXT], dim=1)
        predicted = model(context, batch["actions"][:, :-1])
        loss = nn.functional.mse_loss(predicted, channels_first(future))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {np.mean(losses[-100:]):.5f}", flush=True)


def score(model: ShiftModel, dataset: dsbuild.Dataset, count: int) -> dsbuild.Scores:
    @torch.no_grad()
    def predict(frames: NDArray[np.uint8], actions: NDArray[np.int64]) -> Tensor:
        predicted: Tensor = model(torch.from_numpy(frames), torch.from_numpy(actions))
        return predicted.movedim(2, -1)

    return dsbuild.score(predict, dataset, plan=True, count=count, context=CONTEXT, horizon=HORIZON)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small world model, and score it.")
    parser.add_argument("--folder", type=Path, default=Path("data/world-model"))
    parser.add_argument("--episodes", type=int, default=1200, help="to train on")
    parser.add_argument("--steps", type=int, default=2000, help="of training")
    parser.add_argument("--count", type=int, default=200, help="of cases to score")
    arguments = parser.parse_args()
    folder = arguments.folder

    build(folder / "episodes", arguments.episodes)
    dataset = dsbuild.open(folder / "episodes", cache=folder / "cache")

    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # The Gaussians' tails would slow every product down.
    model = ShiftModel()
    train(model, dataset, arguments.steps)

    scores = score(model, dataset, arguments.count)
    print(scores)
    share = scores.mse[:4].mean() / scores.copy_mse[:4].mean()
    print(f"\nOver the first four steps, the squared error is {share:.2f} of copying's.")
    print(f"The report is {scores.report(folder / 'score.html', name='ShiftModel')}")


if __name__ == "__main__":
    main()
