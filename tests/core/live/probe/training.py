"""A small model into which faults can be planted, and the loop that trains it."""

import math
from contextlib import nullcontext

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH = 16


def spoiled(tensor, value=math.nan):
    """With one value replaced, and the same gradient as before."""
    offsets = torch.zeros_like(tensor)
    offsets.view(-1)[tensor.numel() // 3] = value
    return tensor + offsets


class SpoilGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor.clone()

    @staticmethod
    def backward(ctx, gradient):
        return spoiled(gradient.contiguous())


class Plantable(nn.Module):
    planted = None

    def maybe_spoil(self, x):
        if self.planted == "backward":
            return SpoilGradient.apply(x)
        return x if self.planted is None else spoiled(x, self.planted)


class Gate(Plantable):
    def forward(self, x):
        return self.maybe_spoil(x * x.sigmoid())


class Block(Plantable):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.gate = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 32), Gate()
        self.drop, self.down = nn.Dropout(0.1), nn.Linear(32, WIDTH)

    def forward(self, x):
        return x + self.down(self.maybe_spoil(self.drop(self.gate(self.up(self.norm(x))))))


class Net(nn.Module):
    reentrant = None

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(8, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(True))
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.head = nn.Linear(WIDTH, 4)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            if self.reentrant is None:
                x = block(x)
            else:
                x = checkpoint(block, x, use_reentrant=self.reentrant)
        return self.head(x)


class Training:
    def __init__(self, device="cpu", *, scaled=False, micro_batches=1, clip=False, **adam):
        torch.manual_seed(0)
        self.device, self.micro_batches, self.clip = device, micro_batches, clip
        self.model = self.call = Net().to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), **adam)
        self.scaler = torch.amp.GradScaler(device, init_scale=2.0**8, enabled=scaled)
        self.precision = torch.autocast(device, torch.float16) if scaled else nullcontext()

    def step(self, batch=lambda x: x, output=lambda y: y, gradients=lambda: None):
        for _ in range(self.micro_batches):
            with self.precision:
                y = self.call(batch(torch.randn(6, 8, device=self.device)))
            self.scaler.scale((output(y.float()) - 1).square().mean()).backward()
        if self.clip:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        gradients()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def steps(self, count):
        for _ in range(count):
            self.step()

    def step_with(self, module, planted):
        module = self.model.get_submodule(module)
        module.planted = planted
        self.step()
        module.planted = None


def only_alert(inspector):
    inspector.close()
    (alert,) = inspector.alerts()
    return alert


def first_sentence(alert):
    return alert.message.split(". ")[0]


def rows_by_name(inspector):
    """For each series, its rows by step."""
    series, names, batch = {}, [], None
    while batch is None or batch.more:
        batch = inspector._store.since(*([batch.cursor] if batch else []))
        names += batch.names
        for row in batch.rows:
            series.setdefault(names[row["series"]], {})[int(row["step"])] = row
    return series
