"""Random models, converted as real converters do it, with or without a planted fault.

The conversions are plain numpy, and share no code with the comparison that has to see through them.
"""

import re
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

LINEAR = re.compile(r"(_proj|\.gate|\.up|\.down|\.qkv)\.weight$")
NAMINGS = ("same", "wrapped", "renamed", "scrambled")
FAULTS = (
    *("zeroed", "scaled", "offset", "nan", "missing"),
    *("untransposed", "reshaped", "unrotated", "rotated twice", "swapped", "swapped layers"),
)


@dataclass
class Case:
    a: dict
    b: dict
    told: list
    """What was done, for a failure's message."""
    blamed: set = field(default_factory=set)


def random_model(rng):
    """A transformer, with its numbers of heads and of key heads."""
    layers, heads = int(rng.integers(2, 6)), int(rng.choice([2, 4, 6]))
    kv_heads, size = int(rng.choice([heads, heads // 2])), int(rng.choice([8, 16]))
    width, hidden, vocabulary = (
        heads * size,
        int(rng.choice([56, 80])),
        int(rng.integers(45, 60)) * 2 + 1,
    )
    fresh, biased, experts = rng.random() < 0.3, rng.random() < 0.5, int(rng.choice([0, 0, 4]))
    model, spread = {}, rng.choice([0.02, 0.1])

    def linear(name, rows, columns, bias=False):
        model[f"{name}.weight"] = rng.normal(0, 0.05, (rows, columns))
        if bias:
            model[f"{name}.bias"] = np.zeros(rows) if fresh else rng.normal(0, 0.1, rows)

    def norm(name):
        model[f"{name}.weight"] = np.ones(width) if fresh else rng.normal(1, spread, width)

    linear("embed", vocabulary, width)
    for layer in (f"layers.{number}" for number in range(layers)):
        norm(f"{layer}.attn_norm")
        for role, rows in (("q", width), ("k", kv_heads * size), ("v", kv_heads * size)):
            linear(f"{layer}.attn.{role}_proj", rows, width, biased)
        linear(f"{layer}.attn.o_proj", width, width, biased)
        norm(f"{layer}.mlp_norm")
        for mlp in [f"experts.{number}" for number in range(experts)] or ["mlp"]:
            linear(f"{layer}.{mlp}.up", hidden, width)
            linear(f"{layer}.{mlp}.down", width, hidden)
    norm("final_norm")
    linear("head", vocabulary, width)
    if rng.random() < 0.5:
        model["head.weight"] = model["embed.weight"]
    return {name: values.astype(np.float32) for name, values in model.items()}, heads, kv_heads


def converted(seed, fault=None, *, trained=False):
    rng = np.random.default_rng(seed)
    a, heads, kv_heads = random_model(rng)
    naming = str(rng.choice(NAMINGS[:3] if "swapped" in str(fault) else NAMINGS))
    wanted = {
        step
        for step in ("rotary", "fused", "transposed", "stacked", "padded")
        if rng.random() < 0.4
    }
    if fault in ("untransposed", "reshaped", "unrotated", "rotated twice"):
        wanted.add("rotary" if "rotated" in fault else "transposed")
    if "rotary" in wanted:
        wanted.discard("fused")
    precision = str(rng.choice(["float32", "float16", "bfloat16", "int8"]))
    case = Case(a, dict(a), [naming, precision, *sorted(wanted)])
    b = case.b
    if np.array_equal(a["head.weight"], a["embed.weight"]) and rng.random() < 0.7:
        del b["head.weight"]
    if trained:
        for name in [name for name in b if not name.startswith("layers.0.")]:
            noise = rng.normal(0, 0.08 * max(b[name].std(), 0.01), b[name].shape)
            b[name] = (0.999 * b[name] + noise).astype(np.float32)

    layer = int(rng.integers(0, 2))
    role = {"untransposed": "o", "unrotated": "q", "rotated twice": "q"}.get(
        fault, "o" if "fused" in wanted else str(rng.choice(list("qvo")))
    )
    victim = f"layers.{layer}.attn.{role}_proj.weight"
    if fault == "reshaped":
        victim = next(name for name in b if name.startswith(f"layers.{layer}.") and ".up." in name)
        wanted.discard("stacked")
    _plant(case, fault, victim, victim.replace(f".{layer}.", f".{1 - layer}."))
    spared = victim if fault else None

    if "rotary" in wanted:
        for name in [name for name in b if re.search(r"[qk]_proj", name)]:
            count = heads if "q_proj" in name else kv_heads
            times = {"unrotated": 0, "rotated twice": 2}.get(fault, 1) if name == spared else 1
            for _ in range(times):
                halves = b[name].reshape(count, 2, -1, *b[name].shape[1:])
                b[name] = halves.swapaxes(1, 2).reshape(b[name].shape)
    if "fused" in wanted:
        _fuse(b, kv_heads if rng.random() < 0.5 else 1)
    if "padded" in wanted:
        b["embed.weight"] = np.pad(b["embed.weight"], ((0, 128 - len(b["embed.weight"])), (0, 0)))
    if "transposed" in wanted:
        for name in filter(LINEAR.search, b):
            b[name] = b[name] if fault == "untransposed" and name == spared else b[name].T
    if "stacked" in wanted:
        _stack(b)
    case.b = _stored(_named(b, naming, rng), precision)
    return case


def _plant(case, fault, victim, other):
    b = case.b
    if fault:
        case.blamed = {victim, other} if fault == "swapped" else {victim}
    if fault in ("zeroed", "scaled"):
        b[victim] = b[victim] * np.float32(0.5 if fault == "scaled" else 0)
    elif fault == "offset":
        b[victim] = b[victim] + np.float32(0.25)
    elif fault == "nan":
        b[victim] = np.where(b[victim] == b[victim].max(), np.float32("nan"), b[victim])
    elif fault == "swapped":
        b[victim], b[other] = b[other], b[victim]
    elif fault == "swapped layers":
        others = {n: n.replace("layers.0.", "layers.1.") for n in b if n.startswith("layers.0.")}
        for first, second in others.items():
            b[first], b[second] = b[second], b[first]
        differing = (pair for pair in others.items() if not np.array_equal(*map(b.get, pair)))
        case.blamed = {name for pair in differing for name in pair}
    elif fault == "reshaped":
        b[victim] = b[victim].reshape(b[victim].shape[::-1]).T
    elif fault == "missing":
        del b[victim]


def _fuse(b, groups):
    """One block after another, or Q, K and V of each group of heads in turn."""
    for name in [name for name in b if "q_proj" in name]:
        parts = [b.pop(name.replace("q_proj", f"{role}_proj")) for role in "qkv"]
        grouped = [part.reshape(groups, -1, *part.shape[1:]) for part in parts]
        b[name.replace("q_proj", "qkv")] = np.concatenate(grouped, 1).reshape(
            -1, *parts[0].shape[1:]
        )


def _stack(b):
    for name in [name for name in b if ".experts.0." in name]:
        experts = [b.pop(name.replace(".experts.0.", f".experts.{number}.")) for number in range(4)]
        b[name.replace(".experts.0.", ".stacked.")] = np.stack(experts)


def _named(b, naming, rng):
    def renamed(name):
        name = name.replace("layers.", "params.block_").replace("_proj", "").replace("attn", "mix")
        return name.replace("norm.weight", "ln.scale").replace(".weight", ".kernel")

    names = {
        "same": list(b),
        "wrapped": [f"model._orig_mod.{name}" for name in b],
        "renamed": list(map(renamed, b)),
        "scrambled": [f"t{rng.bytes(6).hex()}x" for _ in b],
    }[naming]
    return dict(zip(names, b.values(), strict=True))


def _stored(b, precision):
    if precision != "int8":
        dtype = ml_dtypes.bfloat16 if precision == "bfloat16" else precision
        return {name: np.ascontiguousarray(values).astype(dtype) for name, values in b.items()}
    stored = {}
    for name, values in b.items():
        if values.ndim == 2 and np.isfinite(values).all():
            scale = np.float32(np.abs(values).max() / 127 or 1)
            stored[f"{name}_quantized"] = np.rint(values / scale).astype(np.int8)
            stored[f"{name}_scale"], stored[f"{name}_zero_point"] = np.array(scale), np.int8([0])[0]
        else:
            stored[name] = values
    return stored
