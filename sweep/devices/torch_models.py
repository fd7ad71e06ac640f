"""A model like MobileNet and one like a transformer, in torch."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

WIDTH = 32


def _convolution(inputs: int, outputs: int, size: int, groups: int = 1) -> list[nn.Module]:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(outputs), nn.ReLU6()]


class Mobile(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(*_convolution(3, 16, 3))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                *_convolution(16, WIDTH, 1),
                *_convolution(WIDTH, WIDTH, 3, WIDTH),
                *_convolution(WIDTH, 16, 1)[:2],
            )
            for _ in range(3)
        )
        self.head = nn.Linear(16, 5)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x.mean((2, 3)))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.fc1, self.fc2 = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm1(x)
        q, k, v = (f(h).reshape(1, 12, 4, -1).transpose(1, 2) for f in (self.q, self.k, self.v))
        scores = q @ k.transpose(2, 3) * 0.35 + torch.full((12, 12), -1e4).triu(1).to(x.dtype)
        x = x + self.o((scores.softmax(-1) @ v).transpose(1, 2).reshape(1, 12, WIDTH))
        return x + self.fc2(nn.functional.gelu(self.fc1(self.norm2(x))))


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(48, WIDTH)
        self.layers = nn.Sequential(*(Layer() for _ in range(3)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 48, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.norm(self.layers(self.embed(x))))


def made(folder: Path, kind: str) -> tuple[nn.Module, Tensor]:
    """The model and an input. Its weights are saved, as they are and with a mistake."""
    torch.manual_seed(0)
    model = (Mobile() if kind == "mobile" else Attention()).eval().requires_grad_(False)
    state = model.state_dict()
    for tensor in state.values():
        if tensor.ndim == 1:
            tensor += 0.4 * torch.rand_like(tensor)
    save_file(state, folder / "source.safetensors")
    name = "blocks.1.3.weight" if kind == "mobile" else "layers.1.o.weight"
    turned = state[name].transpose(-1, -2).contiguous()
    save_file(state | {name: turned}, folder / "turned.safetensors")
    return model, torch.randn(1, 3, 8, 8) if kind == "mobile" else torch.randint(48, (1, 12))
