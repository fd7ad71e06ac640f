"""Ports that are built otherwise: bare parameters, a fused sum and norm, and other names."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.core.comparison.traces.runs import IDS, compared, gpt2, llama, placed, ported, traced

WIDTH, INNER = 32, 48
ROLES = ("gate_proj", "up_proj", "down_proj", "o_proj")


class Gated(nn.Module):
    def __init__(self, matrices, names=ROLES):
        super().__init__()
        self.names = names
        for name, matrix in zip(names, matrices, strict=True):
            self.add_module(name, nn.Linear(*matrix.T.shape, bias=False))
            self.get_submodule(name).weight.data = matrix

    def forward(self, x):
        gate, up, down, out = map(self.get_submodule, self.names)
        return out(down(functional.silu(gate(x)) * up(x)))


class Bare(nn.Module):
    def __init__(self, matrices):
        super().__init__()
        self.p, self.r, self.s, self.t = map(nn.Parameter, matrices)
        self.act = functional.silu

    def forward(self, x):
        return (self.act(x @ self.p.T) * (x @ self.r.T)) @ self.s.T @ self.t.T


class Fused(nn.Module):
    def __init__(self, matrices):
        super().__init__()
        self.both = nn.Linear(WIDTH, 2 * INNER, bias=False)
        self.both.weight.data = torch.cat(matrices[:2])
        self.s, self.t = map(nn.Parameter, matrices[2:])

    def forward(self, x):
        gate, up = self.both(x).chunk(2, -1)
        return (functional.silu(gate) * up) @ self.s.T @ self.t.T


class AddNorm(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.offset = nn.Parameter(gain), 0

    def forward(self, x, rest):
        rest = x + rest
        return functional.rms_norm(rest, (WIDTH,), self.gain + self.offset), rest


class Stack(nn.Module):
    def __init__(self, mlp=Gated, adds_in_norm=False, change=lambda layer, matrices: matrices):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.norms, self.mlp = (
            nn.Embedding(200, WIDTH),
            nn.ModuleList(),
            nn.ModuleList(),
        )
        shapes = (INNER, WIDTH), (INNER, WIDTH), (WIDTH, INNER), (WIDTH, WIDTH)
        gains = 1 + torch.randn(4, WIDTH) / 10
        layers = [[torch.randn(shape) / 8 for shape in shapes] for _ in range(3)]
        self.mlp.extend(mlp(change(n, matrices)) for n, matrices in enumerate(layers))
        for gain in gains:
            self.norms.append(AddNorm(gain) if adds_in_norm else nn.RMSNorm(WIDTH))
            next(self.norms[-1].parameters()).data = gain

    def forward(self, ids):
        x = self.words(ids)
        rest = torch.zeros_like(x)
        for norm, mlp in zip(self.norms, [*self.mlp, None], strict=True):
            x, rest = norm(x, rest) if isinstance(norm, AddNorm) else (norm(y := x + rest), y)
            x = mlp(x) if mlp else x
        return x


def renamed(matrices):
    return Gated(matrices, ("w1", "w3", "w2", "out"))


def swapped(*layers):
    return lambda n, m: [m[1], m[0], *m[2:]] if n in layers else m


def both_ways(tmp_path, reference, port):
    a, b = traced(reference, tmp_path / "a"), traced(port, tmp_path / "b")
    result, back = compared(a, b), placed(compared(b, a))
    assert placed(result) == (back and (back[1], back[0], *back[2:]))
    return placed(result) and placed(result)[:3], result["summary"]


@pytest.mark.parametrize("mlp", [Bare, Fused, renamed])
def test_healthy_ports_agree(tmp_path, mlp):
    found, summary = both_ways(tmp_path, Stack(), Stack(mlp, adds_in_norm=True))
    assert not found and summary.startswith("The two runs agree")


def test_a_fault_in_the_code_is_not_laid_to_bare_parameters(tmp_path):
    port = Stack(Bare)
    port.mlp[1].act = functional.gelu
    assert both_ways(tmp_path, Stack(), port)[0] == ("mlp.1", "mlp.1", "operation")


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (swapped(1), "not as it has those of mlp.0.gate_proj.weight"),
        (lambda n, m: [*m[:3], m[3].T] if n == 1 else m, "mlp.1.t has the same values, but transp"),
        (lambda n, m: [*m[:2], m[2].flip(0).neg(), m[3]] if n == 1 else m, "down_proj.weight diff"),
    ],
    ids=["swapped", "transposed", "other"],
)
def test_a_wrong_bare_parameter_is_named_within_modules_of_one_level(tmp_path, change, told):
    found, summary = both_ways(tmp_path, Stack(), Stack(Bare, change=change))
    assert found == ("mlp.1", "mlp.1", "weights")
    assert told in summary


def test_names_tell_that_weights_are_swapped_in_every_layer(tmp_path):
    found, summary = both_ways(tmp_path, Stack(), Stack(renamed, change=swapped(0, 1, 2)))
    assert found == ("mlp.0.gate_proj", "mlp.0.w1", "weights")
    assert "has the values of A's mlp.0.up_proj.weight" in summary


def test_parts_swapped_in_one_layer_are_the_cause_and_in_all_a_suspect(tmp_path):
    found, _ = both_ways(tmp_path, Stack(), Stack(Fused, change=swapped(1)))
    assert found == ("mlp.1.gate_proj", "mlp.1.both", "weights")
    found, summary = both_ways(tmp_path, Stack(), Stack(Fused, change=swapped(0, 1, 2)))
    assert found == ("mlp.0", "mlp.0", "operation")
    assert "has mlp.0.up_proj.weight before mlp.0.gate_proj.weight. Either" in summary


@pytest.mark.parametrize("offset", [1e-3, 3])
def test_a_norm_that_adds_first_is_held_against_a_plain_one(tmp_path, offset):
    port = Stack(adds_in_norm=True)
    port.norms[1].offset = offset
    assert both_ways(tmp_path, Stack(), port)[0] == ("norms.1", "norms.1", "operation")


def test_a_norm_with_the_weights_of_the_next_is_the_cause(tmp_path):
    reference = Stack(change=lambda _, matrices: [m / 3 for m in matrices])
    reference.norms[2].weight.data.uniform_(-2, 2)
    port = copy.deepcopy(reference)
    port.norms[1].weight, port.norms[2].weight = port.norms[2].weight, port.norms[1].weight
    assert both_ways(tmp_path, reference, port)[0] == ("norms.1", "norms.1", "weights")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_dropout_that_was_left_on_is_named(tmp_path, dtype):
    port, name = copy.deepcopy(gpt2()).to(dtype), "transformer.h.1.attn.resid_dropout"
    port.get_submodule(name).train()
    torch.manual_seed(0)
    found, summary = both_ways(tmp_path, gpt2(), port)
    assert found == (name, name, "operation")
    assert "Dropout is on in B" in summary


def test_a_mask_that_is_not_applied_hits_the_padded_sequences(tmp_path):
    ids, mask = torch.cat([IDS, IDS.flip(1)]), torch.ones(2, IDS.shape[1]).long()
    mask[1, :5] = 0
    port = copy.deepcopy(llama())
    port.model.layers[1].self_attn.register_forward_pre_hook(
        lambda _, given, named: (given, named | {"attention_mask": None}), with_kwargs=True
    )
    a, b = (
        traced(m, tmp_path / n, ids, attention_mask=mask) for m, n in ((llama(), "a"), (port, "b"))
    )
    result = compared(a, b)
    assert placed(result)[0] == "model.layers.1.self_attn"
    assert "only the padded sequences" in result["summary"]


def test_one_layer_whose_rows_were_not_interleaved_has_other_weights(tmp_path):
    port, source = ported(llama()), llama().model.layers[1].self_attn
    parts = source.q_proj, source.k_proj, source.v_proj
    port.stack[1].mixer.wqkv.weight.data = torch.cat([part.weight.data for part in parts])
    wanted = "model.layers.1.self_attn.q_proj", "stack.1.mixer.wqkv", "weights"
    assert both_ways(tmp_path, llama(), port)[0] == wanted


@pytest.mark.parametrize(
    ("dtype", "channels", "is_fault"),
    [(torch.float16, 1, False), (torch.float16, 16, True), (torch.float32, 1, True)],
    ids=str,
)
def test_one_channel_of_a_gain_s_gradient_counts_only_in_float32(
    tmp_path, dtype, channels, is_fault
):
    port, name = copy.deepcopy(llama()).to(dtype), "model.layers.2.input_layernorm"
    is_struck = torch.arange(64) < channels
    norm = port.get_submodule(name)

    def forward(x):
        gain = norm.weight.clone()
        gain.register_hook(lambda g: g + is_struck * g.norm() / 2)
        return functional.rms_norm(x, (64,), gain, norm.variance_epsilon)

    norm.forward = forward
    a, b = (traced(m, tmp_path / n, backward=True) for m, n in ((llama(), "a"), (port, "b")))
    assert placed(compared(a, b)) == ((name, name, "operation", "backward") if is_fault else None)
