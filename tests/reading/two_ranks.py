"""One of two ranks on the CPU: `python two_ranks.py DATASET FOLDER`, with RANK set.

It trains under DDP, Lightning, Fabric, Accelerate and the Trainer, once with `torch_loader` and
once with a plain `DataLoader`, and writes each run's steps to FOLDER/RANK.json. The ranks meet
through a file, and Gloo stays on loopback.
"""

import itertools
import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import accelerate
import lightning_fabric
import pytorch_lightning as pl
import torch
import transformers
from torch.utils.data import DataLoader, DistributedSampler

import dsbuild

BATCH, EPOCHS = 8, 3
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

windows = dsbuild.open(sys.argv[1])["train"].windows(10)
STEPS = len(windows) // BATCH // RANKS
runs = defaultdict(list)


class Ours:
    name = "ours"

    def train(self, **options):
        return windows.torch_loader(BATCH, **options)

    def val(self):
        return windows.torch_loader(5, shuffle=False)


class Plain:
    name = "plain"

    def train(self, **options):
        shuffle = "sampler" not in options
        return DataLoader(windows, BATCH, shuffle=shuffle, drop_last=True, **options)

    def val(self):
        return DataLoader(windows, 5)


def note(run, batch, optimizer=None, **more):
    rate = optimizer and optimizer.param_groups[0]["lr"]
    places = (batch["episode_index"] * 1000 + batch["start_step"]).tolist()
    runs[f"{kind.name} {run}"].append({"windows": places, "rate": rate, **more})


def loss(model, batch):
    return model(batch["actions"].nan_to_num()).square().mean()


def decaying(model, steps):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: max(0, 1 - n / steps))


def ddp():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    sampler = DistributedSampler(windows, drop_last=True)
    loader = early if kind.name == "ours" else kind.train(sampler=sampler)
    optimizer, schedule = decaying(model, EPOCHS * len(loader))
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for batch in loader:
            note("ddp", batch, optimizer)
            loss(model, batch).backward()
            optimizer.step()
            schedule.step()
            if RANK == 0:
                next(iter(loader))
    for batch in kind.val():
        note("ddp val", batch)
        loss(model, batch).backward()  # It would hang if a rank had fewer batches.


class Witness(pl.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run, self.model = run, torch.nn.Linear(2, 1)

    def train_dataloader(self):
        return kind.train()

    def training_step(self, batch, _):
        note(self.run, batch, self.optimizers())
        return loss(self.model, batch)

    def validation_step(self, batch, _):
        if not self.trainer.sanity_checking:
            note(f"{self.run} val", batch)

    def predict_step(self, batch, _):
        note(self.run, batch)

    def configure_model(self):
        pass

    def configure_optimizers(self):
        # Once it has estimated its steps, Lightning gives no loader its saved state.
        steps = (
            EPOCHS * STEPS if self.trainer.ckpt_path else self.trainer.estimated_stepping_batches
        )
        optimizer, schedule = decaying(self, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class LookOnRankZero(pl.Callback):
    def on_train_epoch_start(self, trainer, _):
        if trainer.is_global_zero:
            next(iter(trainer.train_dataloader))

    on_train_epoch_end = on_train_epoch_start


def lightning():
    def trainer(*callbacks, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        where = {"accelerator": "cpu", "devices": RANKS, "strategy": "ddp", "max_epochs": EPOCHS}
        saving = {"callbacks": list(callbacks), "enable_checkpointing": len(callbacks) > 1}
        return pl.Trainer(**quiet | where | saving | options)

    def saver(name, **when):
        return pl.callbacks.ModelCheckpoint(folder, name, save_top_k=-1, **when)

    savers = [
        saver("end_{epoch}", save_on_train_epoch_end=True),
        # Lightning refuses two savers of the same settings, and `mode` is one of those.
        saver("validated_{epoch}", save_on_train_epoch_end=False, mode="max"),
        saver("{step}", every_n_train_steps=1),
    ]
    trainer(*savers).fit(Witness("lightning"), kind.train(), kind.val())
    trainer().fit(Witness("lightning hook"))
    trainer(LookOnRankZero()).fit(Witness("lightning looking"), kind.train())
    trainer(limit_train_batches=2).fit(Witness("lightning limited"), kind.train())
    trainer(overfit_batches=2).fit(Witness("lightning overfit"), kind.train())
    trainer().predict(Witness("lightning predict"), kind.val())
    shared = pl.strategies.ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=RANKS)
    trainer(strategy=shared).fit(Witness("lightning tensor parallel"), kind.train())
    checkpoints = {
        "after an epoch": "end_epoch=0",
        "after validation": "validated_epoch=0",
        "after a last batch": f"step={STEPS}",
        "within an epoch": f"step={STEPS + 2}",
    }
    for when, file in checkpoints.items() if kind.name == "ours" else ():
        model = Witness(f"lightning {when}")
        trainer().fit(model, kind.train(), kind.val(), ckpt_path=folder / f"{file}.ckpt")


def fabric():
    def train(run, strategy="ddp", resumes=False):
        fabric = lightning_fabric.Fabric(accelerator="cpu", strategy=strategy, devices=RANKS)
        fabric.launch()
        loader = fabric.setup_dataloaders(original := kind.train())
        if resumes:
            fabric.load(folder / "fabric", {"loader": original})
        for epoch in range(resumes, EPOCHS):
            for number, batch in enumerate(loader):
                note(run, batch)
                if (run, kind.name, epoch, number) == ("fabric", "ours", 1, 1):
                    fabric.save(folder / "fabric", {"loader": original})

    train("fabric")
    shared = lightning_fabric.strategies.ModelParallelStrategy(lambda model, _: model, 1, RANKS)
    train("fabric tensor parallel", shared)
    if kind.name == "ours":
        train("fabric within an epoch", resumes=True)


def accelerated():
    def train(run, *, accumulate=1, stop=None, skip=0, loading=None, **config):
        config = accelerate.DataLoaderConfiguration(**config)
        accelerator = accelerate.Accelerator(
            cpu=True, dataloader_config=config, gradient_accumulation_steps=accumulate
        )
        model, loader = torch.nn.Linear(2, 1), kind.train(**loading or {})
        optimizer, schedule = decaying(model, EPOCHS * len(loader) // accumulate)
        model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
        is_stateful, saved = config.use_stateful_dataloader, folder / f"accelerate {RANK}"
        if skip and is_stateful:
            loader.load_state_dict(torch.load(saved))
        for epoch in range(bool(skip), EPOCHS):
            own = loader
            if skip:
                loader.set_epoch(epoch)
            if skip and epoch == 1 and not is_stateful:
                own = accelerator.skip_first_batches(loader, skip)
            for number, batch in enumerate(itertools.islice(own, stop)):
                with accelerator.accumulate(model):
                    note(run, batch, optimizer, syncs=accelerator.sync_gradients)
                    accelerator.backward(loss(model, batch))
                    optimizer.step()
                    schedule.step()
                if is_stateful and not skip and (epoch, number) == (1, 1):
                    torch.save(loader.state_dict(), saved)
        return accelerator

    accelerator = train("accelerate")
    for batch in accelerator.prepare(kind.val()):
        note("accelerate val", accelerator.gather_for_metrics(batch))
    for batch in (whole := kind.val()):
        note("accelerate val unprepared", batch, length=len(whole))
    train("accelerate split", split_batches=True)
    train("accelerate dispatched", dispatch_batches=True)
    train("accelerate accumulating", accumulate=3)
    train("accelerate workers", loading={"num_workers": 2})
    train("accelerate stateful", use_stateful_dataloader=True)
    if kind.name == "ours":
        train("accelerate stateful within an epoch", use_stateful_dataloader=True, skip=2)
    train("accelerate within an epoch", skip=2)
    train("accelerate left early", stop=2)


def trainer():
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(kind.train()) if self.prepares else kind.train()

        def compute_loss(self, model, batch, **_):
            note(self.run, batch, self.optimizer)
            return loss(model, batch)

    def train(run, prepares=True, step=None):
        saving = {"save_steps": 1} if step is None else {"save_strategy": "no"}
        arguments = transformers.TrainingArguments(
            folder, num_train_epochs=EPOCHS, use_cpu=True, disable_tqdm=True, **saving
        )
        trainer = Trainer(torch.nn.Linear(2, 1), arguments)
        trainer.run, trainer.prepares = run, prepares
        trainer.train(step and str(folder / f"checkpoint-{step}"))

    for name, prepares in {"trainer": True, "trainer unprepared": False}.items():
        try:
            train(name, prepares)
        except dsbuild.UsageError as error:
            runs[f"{kind.name} {name}"].append({"windows": [], "refusal": str(error)})
            continue
        train(f"{name} after an epoch", prepares, STEPS)
        train(f"{name} within an epoch", prepares, STEPS + 2)


early = Ours().train()  # Before there are ranks, as with `Trainer.fit`.
if RANKS > 1:
    store = f"file://{sys.argv[2]}/store"
    torch.distributed.init_process_group("gloo", store, rank=RANK, world_size=RANKS)
for framework in (ddp, lightning, fabric, accelerated, trainer) if RANKS > 1 else (trainer,):
    for kind in (Ours(), Plain()):
        folder = Path(sys.argv[2], kind.name)
        folder.mkdir(exist_ok=True)
        framework()
Path(sys.argv[2], f"{RANK}.json").write_text(json.dumps(runs))
if RANKS > 1:
    torch.distributed.destroy_process_group()
