"""Build Maze episodes, train a tokenizer and a latent-action model on the CPU, and score both.

    python examples/latent_actions.py

This is Genie in miniature. The tokenizer turns a frame into a grid of tokens. The latent-action
model names what happened between two frames with one of a few codes, and learns by predicting the
second frame from the first and that code. Neither ever sees an action.

Maze's 15 actions do only five things, so the frames often don't show which one was taken. That
holds `action_accuracy` down, and `effect_accuracy` shows what was learned. The predictions are
linear, so they move the mouse along with the walls, and the report says that they lose it.
"""

import argparse
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import dsbuild

CONTEXT, HORIZON = 2, 8
PATCH, DIGITS, CODES, WIDTH = 8, 6, 8, 48
BATCH_SIZE = 32


def build(folder: Path, episodes: int) -> None:
    """Clumsy walks. In the mode `memory` the camera follows the mouse, so every move shows."""
    spec = {
        "env": "maze",
        "distribution_mode": "memory",
        "env_options": {"use_backgrounds": False},
        "policy": "expert,epsilon=0.5",
        "min_episode_length": CONTEXT + HORIZON,
        "max_episode_length": 40,
        "total_episodes_train": episodes,
        "total_episodes_val": 0,
        "total_episodes_test": max(episodes // 5, 4),
    }
    dsbuild.build(spec, folder)


class Tokenizer(nn.Module):
    """Gives each patch a token of a few digits, by finite scalar quantisation."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(3, WIDTH, PATCH, stride=PATCH), nn.GELU(), nn.Conv2d(WIDTH, DIGITS, 1)
        )
        self.decoder = nn.Sequential(
            *(nn.Conv2d(DIGITS, WIDTH, 1), nn.GELU()),
            *(nn.Conv2d(WIDTH, WIDTH, 1), nn.GELU()),
            nn.ConvTranspose2d(WIDTH, 3, PATCH, stride=PATCH),
        )

    def encode(self, frames: Tensor) -> Tensor:
        """`(N, DIGITS, 8, 8)` whole numbers from -3 to 3, given `(N, 64, 64, 3)` bytes."""
        digits: Tensor = 3 * self.encoder(frames.movedim(-1, 1) / 128 - 1).tanh()
        return digits + (digits.round() - digits).detach()

    def decode(self, tokens: Tensor) -> Tensor:
        """`(N, 64, 64, 3)`, from about 0 to 1."""
        frames: Tensor = self.decoder(tokens)
        return frames.movedim(1, -1)

    def loss(self, frames: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.decode(self.encode(frames)), frames / 255)


class LatentActionModel(nn.Module):
    """Predicts the next tokens once for each code. A step's code is the one that fits it best."""

    def __init__(self) -> None:
        super().__init__()
        self.change = nn.Conv2d(DIGITS, CODES * DIGITS, 3, padding=1, padding_mode="replicate")
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=1e-3)  # A code that starts far behind is never used.

    def forward(self, before: Tensor) -> Tensor:
        """`(N, CODES, DIGITS, 8, 8)`."""
        change: Tensor = self.change(before)
        return before[:, None] + change.view(-1, CODES, *before.shape[1:])

    def errors(self, before: Tensor, after: Tensor) -> Tensor:
        """`(N, CODES)`."""
        return (self.forward(before) - after[:, None]).square().mean(dim=(2, 3, 4))

    def loss(self, before: Tensor, after: Tensor) -> Tensor:
        """A soft minimum over the codes, so that each learns most from the steps that it fits."""
        return -self.errors(before, after).neg().logsumexp(dim=1).mean()


def train(
    model: nn.Module, loss_of: Callable[[Tensor], Tensor], dataset: dsbuild.Dataset, steps: int
) -> None:
    """`loss_of` gets pairs of consecutive frames, `(B, 2, 64, 64, 3)`, and no actions."""
    windows = dataset["train"].windows(2, keys=("frames",))
    epochs = itertools.repeat(windows.torch_loader(BATCH_SIZE, num_workers=0))
    batches = itertools.islice(itertools.chain.from_iterable(epochs), steps)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    losses = []
    for step, batch in enumerate(batches, 1):
        loss = loss_of(batch["frames"])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 250 == 0:
            name, mean = type(model).__name__, np.mean(losses[-250:])
            print(f"{name}, step {step} of {steps}: loss {mean:.5f}", flush=True)
    model.requires_grad_(False)


def score(
    tokenizer: Tokenizer, model: LatentActionModel, dataset: dsbuild.Dataset, count: int
) -> dsbuild.Scores:
    def reconstruct(clips: NDArray[np.uint8]) -> Tensor:
        frames = [tokenizer.decode(tokenizer.encode(clip)) for clip in torch.from_numpy(clips)]
        return torch.stack(frames).clamp(0, 1)

    def infer_actions(clips: NDArray[np.uint8]) -> Tensor:
        tokens = map(tokenizer.encode, torch.from_numpy(clips))
        return torch.stack([model.errors(clip[:-1], clip[1:]).argmin(dim=1) for clip in tokens])

    def predict(frames: NDArray[np.uint8], codes: NDArray[np.int64]) -> Tensor:
        """`score` gives it the codes that `infer_actions` found in each true future."""
        tokens, future = tokenizer.encode(torch.from_numpy(frames[:, -1])), []
        for code in codes.T[CONTEXT - 1 :]:
            tokens = model(tokens)[np.arange(len(code)), code].round().clamp(-3, 3)
            future.append(tokenizer.decode(tokens))
        return torch.stack(future, dim=1).clamp(0, 1)

    return dsbuild.score(
        predict,
        dataset,
        reconstruct=reconstruct,
        infer_actions=infer_actions,
        count=count,
        context=CONTEXT,
        horizon=HORIZON,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Learn actions from frames alone, and score them.")
    parser.add_argument("--folder", type=Path, default=Path("data/latent-actions"))
    parser.add_argument("--episodes", type=int, default=500, help="to train on")
    parser.add_argument("--steps", type=int, default=1500, help="of training, for each model")
    parser.add_argument("--count", type=int, default=200, help="of cases to score")
    parser.add_argument("--seed", type=int, default=0, help="of the first weights")
    arguments = parser.parse_args()
    folder, steps = arguments.folder, arguments.steps

    build(folder / "episodes", arguments.episodes)
    dataset = dsbuild.open(folder / "episodes", cache=folder / "cache")

    torch.manual_seed(arguments.seed)
    tokenizer, model = Tokenizer(), LatentActionModel()
    train(tokenizer, lambda pairs: tokenizer.loss(pairs[:, 0]), dataset, steps)
    train(model, lambda pairs: model.loss(*map(tokenizer.encode, pairs.unbind(1))), dataset, steps)

    scores = score(tokenizer, model, dataset, arguments.count)
    print(scores)
    print(f"\nThe report is {scores.report(folder / 'score.html', name='Genie in miniature')}")


if __name__ == "__main__":
    main()
