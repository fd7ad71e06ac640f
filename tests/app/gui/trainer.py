"""A real training, run as a script. It obeys lines on its input, and answers each with the step.

`save PATH` writes a checkpoint, `wait` and `go` stop and start the steps, and `nan MODULE` spoils
that module's output from the next step on.
"""

import queue
import sys
import threading
import time
from itertools import count

import torch
from safetensors.torch import save_file
from torch import nn

import tensorloupe

WORDS, LENGTH = 96, 16


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm1(x)).chunk(3, dim=-1)
        x = x + self.out(nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True))
        return x + self.down(nn.functional.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.embed = nn.Embedding(WORDS, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.head = nn.Linear(width, WORDS)

    def forward(self, words):
        return self.head(self.blocks(self.embed(words)))


def spoil(module):
    forward = module.forward
    module.forward = lambda x: forward(x).index_fill(-1, torch.tensor(5), torch.nan)


def main(name, recording, width=32, depth=3):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = Transformer(int(width), int(depth))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    config = tensorloupe.InspectorConfig(time_budget=1)
    tensorloupe.watch(model, optimizer, name=name, record=recording, config=config)
    orders, waits = queue.Queue(), False
    lines = [sys.stdin, ["quit"]]
    threading.Thread(
        target=lambda: [orders.put(x) for xs in lines for x in xs], daemon=True
    ).start()
    for step in count():
        time.sleep(0.03)
        while waits or not orders.empty():
            order, _, argument = orders.get().strip().partition(" ")
            if order == "quit":
                return
            if order == "save":
                save_file(model.state_dict(), argument)
            if order == "nan":
                spoil(model.get_submodule(argument))
            waits = {"wait": True, "go": False}.get(order, waits)
            print(step, flush=True)
        words = (torch.randint(WORDS, (8, 1)) + 3 * torch.arange(LENGTH + 1)) % WORDS
        loss = nn.functional.cross_entropy(model(words[:, :-1]).mT, words[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main(*sys.argv[1:])
