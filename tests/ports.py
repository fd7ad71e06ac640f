"""Llama and GPT-2 written again, as a port would be, with faults that can be switched on.

Both have other names than transformers' models. The Llama keeps the sequence first, fuses its
projections and interleaves its rotary pairs. The GPT-2 has no batch axis, splits the fused
projection, and uses `nn.Linear`.
"""

import math

import torch
from torch import nn
from torch.nn import functional


class Faults:
    """`layer` is None for a fault in every layer."""

    def __init__(self, kind=None, layer=None):
        self.kind, self.layer = kind, layer

    def at(self, layer):
        return self.kind if self.layer in (None, layer) else None


def _linear(weight, bias=None):
    made = nn.Linear(weight.shape[1], weight.shape[0], bias is not None, device="meta")
    made.weight = nn.Parameter(weight.detach().clone().contiguous())
    if bias is not None:
        made.bias = nn.Parameter(bias.detach().clone())
    return made


class _SiluWithoutItsSlope(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return functional.silu(x)

    @staticmethod
    def backward(context, gradient):
        return gradient * torch.sigmoid(*context.saved_tensors)


def _with_gradient_times(x, factor):
    return x.detach() + factor * (x - x.detach())


class Rms(nn.Module):
    def __init__(self, source, fault):
        super().__init__()
        self.gain = nn.Parameter(source.weight.detach().clone())
        self.epsilon = source.variance_epsilon * (0.1 if fault == "epsilon" else 1)
        self.fault = fault

    def forward(self, x):
        wide = x if self.fault == "narrow norm" else x.float()
        scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.epsilon)
        scale = scale.detach() if self.fault == "detached norm" else scale
        gain = self.gain + 1 if self.fault == "one plus gain" else self.gain
        if self.fault == "gain's gradient":
            gain = _with_gradient_times(gain, 2)
        return (wide * scale).to(x.dtype) * gain


class Mixer(nn.Module):
    def __init__(self, source, config, fault):
        super().__init__()
        self.heads, self.groups = config.num_attention_heads, config.num_key_value_heads
        self.width, self.fault = source.head_dim, fault
        self.base = config.rope_parameters["rope_theta"] * (0.1 if fault == "rotary base" else 1)

        def paired(weight):
            return weight.unflatten(0, (-1, 2, self.width // 2)).transpose(1, 2).flatten(0, 2)

        parts = paired(source.q_proj.weight), paired(source.k_proj.weight), source.v_proj.weight
        self.wqkv = _linear(torch.cat(parts))
        self.wo = _linear(source.o_proj.weight.T if fault == "transposed" else source.o_proj.weight)

    def turned(self, x):
        if self.fault == "rotary pairs":  # Each channel is turned with one of the other half.
            x = x.unflatten(-1, (2, -1)).transpose(-1, -2).flatten(-2)
        speeds = self.base ** -(torch.arange(0, self.width, 2) / self.width)
        angles = (torch.arange(len(x))[:, None] * speeds)[:, None, None]
        turns = torch.polar(torch.ones_like(angles), angles)
        pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)).contiguous())
        return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)

    def forward(self, x, seen):
        parts = self.wqkv(x).unflatten(-1, (-1, self.width))
        q, k, v = parts.split([self.heads, self.groups, self.groups], -2)
        q, k, v = (each.permute(1, 2, 0, 3) for each in (self.turned(q), self.turned(k), v))
        times = self.heads // self.groups
        if self.fault == "tiled keys":
            k, v = k.repeat(1, times, 1, 1), v.repeat(1, times, 1, 1)
        else:
            k, v = k.repeat_interleave(times, 1), v.repeat_interleave(times, 1)
        k = k.detach() if self.fault == "detached keys" else k
        allowed = torch.ones(len(x), len(x), dtype=torch.bool)
        allowed = allowed if self.fault == "not causal" else allowed.tril()
        allowed = allowed.triu(4 - len(x)) if self.fault == "window" else allowed
        if seen is not None:
            allowed = allowed & seen.bool()[:, None, None] | torch.eye(len(x), dtype=torch.bool)
        scale = 1 / self.width if self.fault == "score scale" else None
        mixed = functional.scaled_dot_product_attention(q, k, v, allowed, scale=scale)
        if self.fault == "lost head":
            mixed = mixed * (torch.arange(self.heads) != 2)[:, None, None]
        return self.wo(mixed.permute(2, 0, 1, 3).flatten(2))


class Gated(nn.Module):
    def __init__(self, source, fault):
        super().__init__()
        self.w13 = _linear(torch.cat([source.gate_proj.weight, source.up_proj.weight]))
        down = source.down_proj.weight
        if fault == "stale weight":
            noise = torch.randn(down.shape, generator=torch.Generator().manual_seed(0))
            down = down + (0.5 * down.float().std() * noise).to(down.dtype)
        self.w2, self.fault = _linear(down), fault

    def forward(self, x):
        gate, up = self.w13(x).chunk(2, -1)
        gate, up = (up, gate) if self.fault == "gate and up" else (gate, up)
        others = {"activation": functional.gelu, "silu's gradient": _SiluWithoutItsSlope.apply}
        return self.w2(others.get(self.fault, functional.silu)(gate) * up)


class LlamaBlock(nn.Module):
    def __init__(self, source, config, fault):
        super().__init__()
        self.pre = Rms(source.input_layernorm, fault)
        self.mixer = Mixer(source.self_attn, config, fault)
        self.mid = Rms(source.post_attention_layernorm, None)
        self.ffn, self.fault = Gated(source.mlp, fault), fault

    def forward(self, x, seen):
        normed = self.pre(x)
        x = (normed if self.fault == "residual" else x) + self.mixer(normed, seen)
        return x + self.ffn(self.mid(x))


class LlamaPort(nn.Module):
    def __init__(self, source, faults):
        super().__init__()
        body = source.model
        self.tok = nn.Embedding.from_pretrained(body.embed_tokens.weight.detach().clone(), False)
        self.stack = nn.ModuleList(
            LlamaBlock(each, source.config, faults.at(n)) for n, each in enumerate(body.layers)
        )
        self.last, self.out = Rms(body.norm, None), _linear(source.lm_head.weight)
        self.fault = faults.kind

    def forward(self, idx, mask=None):
        x = self.tok(idx.T)
        x = x * math.sqrt(x.shape[-1]) if self.fault == "embedding scale" else x
        for block in self.stack:
            x = block(x, mask)
        return self.out(self.last(x)).transpose(0, 1)


def _layer_norm(source, epsilon=None):
    made = nn.LayerNorm(source.normalized_shape, epsilon or source.eps)
    made.load_state_dict(source.state_dict())
    return made.to(source.weight.dtype)


class Heads(nn.Module):
    def __init__(self, source, fault):
        super().__init__()
        parts = zip(source.c_attn.weight.T.chunk(3), source.c_attn.bias.chunk(3), strict=True)
        self.query, self.key, self.value = (_linear(*each) for each in parts)
        weight = source.c_proj.weight if fault == "transposed" else source.c_proj.weight.T
        self.join = _linear(weight, None if fault == "lost bias" else source.c_proj.bias)
        self.count, self.fault = source.num_heads, fault

    def forward(self, x):
        q, k, v = (
            part(x).unflatten(-1, (self.count, -1)).transpose(0, 1)
            for part in (self.query, self.key, self.value)
        )
        scale = 1 if self.fault == "score scale" else q.shape[-1] ** -0.5
        scores = q.float() @ k.float().mT * scale
        hidden = torch.ones(len(x), len(x), dtype=torch.bool).triu(2 if self.fault == "peek" else 1)
        mixed = scores.masked_fill(hidden, -math.inf).softmax(-1).to(v.dtype) @ v
        mixed = mixed if self.fault == "heads merged" else mixed.transpose(0, 1)
        return self.join(mixed.reshape(x.shape))


class Gpt2Block(nn.Module):
    def __init__(self, source, fault):
        super().__init__()
        self.first = _layer_norm(source.ln_1, 1e-12 if fault == "epsilon" else None)
        self.heads, self.second = Heads(source.attn, fault), _layer_norm(source.ln_2)
        up, down = (
            _linear(each.weight.T, each.bias) for each in (source.mlp.c_fc, source.mlp.c_proj)
        )
        gelu = nn.GELU("none" if fault == "exact gelu" else "tanh")
        self.net = nn.Sequential(up, nn.SiLU() if fault == "activation" else gelu, down)
        self.fault = fault

    def forward(self, x):
        x = x + self.heads(self.first(x))
        update = self.net(self.second(x))
        x = x + (_with_gradient_times(update, 0.25) if self.fault == "gradient scale" else update)
        return x.detach().requires_grad_() if self.fault == "cut graph" else x


class Gpt2Port(nn.Module):
    def __init__(self, source, faults):
        super().__init__()
        body = source.transformer
        self.words, self.places = (
            nn.Embedding.from_pretrained(each.weight.detach().clone(), False)
            for each in (body.wte, body.wpe)
        )
        self.tower = nn.ModuleList(Gpt2Block(each, faults.at(n)) for n, each in enumerate(body.h))
        self.final, self.fault = _layer_norm(body.ln_f), faults.kind

    def forward(self, tokens):
        places = torch.arange(len(tokens)) + (self.fault == "positions")
        x = self.words(tokens) + self.places(places)
        for block in self.tower:
            x = block(x)
        return self.final(x) @ self.words.weight.T


# For each fault: its module in transformers' model and in the port, the cause and the phase.
_L, _S, _H, _T = "model.layers.{}", "stack.{}", "transformer.h.{}", "tower.{}"
_ATTENTION = f"{_L}.self_attn", f"{_S}.mixer", "operation"
_NORM = f"{_L}.input_layernorm", f"{_S}.pre", "operation"
_GATED = f"{_L}.mlp", f"{_S}.ffn", "operation"
LLAMA_FAULTS = {
    **dict.fromkeys(("epsilon", "one plus gain"), (*_NORM, "forward")),
    **dict.fromkeys(
        (
            "rotary base",
            "rotary pairs",
            "tiled keys",
            "not causal",
            "window",
            "score scale",
            "lost head",
        ),
        (*_ATTENTION, "forward"),
    ),
    **dict.fromkeys(("activation", "gate and up"), (*_GATED, "forward")),
    "residual": (_L, _S, "operation", "forward"),
    "embedding scale": ("model", "", "operation", "forward"),
    "transposed": (f"{_L}.self_attn.o_proj", f"{_S}.mixer.wo", "weights", "forward"),
    "stale weight": (f"{_L}.mlp.down_proj", f"{_S}.ffn.w2", "weights", "forward"),
    **dict.fromkeys(("detached norm", "gain's gradient"), (*_NORM, "backward")),
    "detached keys": (*_ATTENTION, "backward"),
    "silu's gradient": (*_GATED, "backward"),
}
GPT2_FAULTS = {
    "epsilon": (f"{_H}.ln_1", f"{_T}.first", "operation", "forward"),
    **dict.fromkeys(
        ("score scale", "peek", "heads merged"),
        (f"{_H}.attn", f"{_T}.heads", "operation", "forward"),
    ),
    **dict.fromkeys(
        ("exact gelu", "activation"), (f"{_H}.mlp.act", f"{_T}.net.1", "operation", "forward")
    ),
    **dict.fromkeys(
        ("transposed", "lost bias"), (f"{_H}.attn.c_proj", f"{_T}.heads.join", "weights", "forward")
    ),
    "positions": ("transformer.wpe", "places", "inputs", "forward"),
    **dict.fromkeys(("gradient scale", "cut graph"), (_H, _T, "operation", "backward")),
}


def loss_of(logits, ids):
    rows = logits.reshape(-1, ids.shape[-1], logits.shape[-1])[:, :-1].flatten(0, 1)
    return functional.cross_entropy(rows.float(), ids[..., 1:].flatten())


def expected_of(faults, kind, layer, count):
    """Gradients flow from the last layer, so a fault of all layers shows there first."""
    a, b, cause, phase = faults[kind]
    at = layer if layer is not None else 0 if phase == "forward" else count - 1
    return a.format(at), b.format(at), cause, phase
