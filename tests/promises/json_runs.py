"""Small files, and the command lines that bring out every field and type of the JSON on them."""

import json
import shutil
import struct
import tarfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tensorloupe import Block, trace
from tests.chat_models import folder
from tests.conversions import converted
from tests.core.kinship.files import unevenly_quantized
from tests.fixtures.converter.make import HERE as CONVERTED
from tests.fixtures.devices.make import HERE as DEVICES
from tests.promises.pinning import STORED

LIMITS_OF_EXACTNESS = (
    "census.KEPT_VALUES",
    "singular_values._EXACT_SIDE",
    "singular_values._WIDTH",
)
"""Lowered, they give estimates of a tensor that is quick to analyse."""

_RULES = """
format = 1
[[pair]]
a = "fused"
b = "turned"
transforms = [
    "transpose side=a", "reshape side=a shape=8,8", "rotary side=a heads=2 width=4",
    "transpose axes=1,0", "reshape shape=8,8", "slice stop=8", "scale factor=2", "offset value=1",
]
"""


def lines():
    """Writes the files into the current folder."""
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.normal(0, 0.05, shape).astype(np.float32)

    return [
        *_of_one_source(normal),
        *_of_comparisons(normal),
        *_of_runs(normal),
        *_of_parts(normal),
        *_of_traces(normal),
        *_of_surveys(normal),
        *_of_devices(),
    ]


def _of_devices():
    with tarfile.open(DEVICES / "sample.tar.xz") as tar:
        tar.extractall(members=[m for m in tar if m.name.startswith("gated")], filter="data")
    yield "diff gated/source.keras gated/model.tflite"


def _of_surveys(normal):
    merges = Path(__file__).parents[1] / "fixtures" / "mergekit"
    for file in merges.glob("*.safetensors"):
        shutil.copy(file, f"kin-{file.stem}")
    yield "survey kin-base kin-a kin-b kin-slerp kin-deeper absent"
    yield "survey {} {} {} {} --imatrix {}".format(*unevenly_quantized(Path()))
    weight = {"w": normal(4, 4)}
    np.savez("light", **weight)
    np.savez("zeros", w=np.zeros((4, 4), np.float32))
    Path("imatrix").write_bytes(struct.pack("<IIcII4f", 1, 1, b"w", 1, 4, 1, 2, 3, 4))
    yield "survey zeros.npz light.npz"
    yield from (f"{verb} light.npz zeros.npz --imatrix imatrix" for verb in ("survey", "diff"))


def _of_traces(normal):
    fused, last = normal(8, 32), normal(8, 16)
    runs = {
        "a": (fused, last),
        "b": (fused[:, 16:], 1.1 * last),
        "c": (fused, np.full_like(last, np.nan), last + 1),
        "d": (fused,),
        "e": (fused, last, last + 1, fused),
    }
    for name, values in runs.items():
        with trace(None, f"{name}.trace") as recorded:
            for n, each in enumerate(values):
                recorded.add(f"{name}{n}" if n == 2 else f"step{n % 3}", each)
    yield from (f"diff {a}.trace {b}.trace" for a, b in ("aa", "ab", "ac", "ca", "ad", "ae"))
    yield "diff a.trace b.trace --max-error 0"


def _of_parts(normal):
    tensors = {"h.0.q_proj.weight": normal(8, 8), "h.0.other": np.full((2, 2), np.nan)}
    tensors["mlp.experts.down_proj"] = normal(2, 4, 4)
    for name, factor in (("parts_a", 1), ("parts_b", 1.5)):
        np.savez(name, **{key: values * factor for key, values in tensors.items()})
    for by in ("head", "head --heads 2", "expert", "layer"):
        yield f"stats parts_a.npz --by {by}"
        yield f"diff parts_a.npz parts_b.npz --by {by}"


def _of_one_source(normal):
    spiked = normal(40, 40)
    spiked[3] *= 100
    spiked[:, 5] *= 100
    odd = {
        "spiked": spiked,
        "zeros": np.zeros((4, 4), np.float32),
        "counts": np.array([*range(99), 10**6]).reshape(10, 10),
        "huge": np.array([[1.7e308, 1], [-1.7e308, 1.7e308]]),
        "flawed": np.array([np.nan, np.inf]),
        "complex": np.array([1j, complex("nan")]),
        "flags": np.array([True]),
        "words": np.array(["a"]),
        "bytes": np.array([b"\xff"]),
    }
    np.savez("odd", **odd, large=normal(300, 300))
    packed = {"qweight": (16, 64), "qzeros": (2, 8)}
    tensors = {f"fc.{name}": np.ones(shape, np.int32) for name, shape in packed.items()}
    _folder("two", {**tensors, "fc.scales": np.ones((2, 64), np.float16)})
    _folder("two", {"w": normal(4)}, "model.fp16.safetensors")
    save_file({"a": normal(8), "b": normal(8)}, "cut.safetensors")
    Path("cut.safetensors").write_bytes(Path("cut.safetensors").read_bytes()[:-4])
    for source in ("odd.npz", "two", "cut.safetensors"):
        yield from (f"{command} {source}" for command in ("ls", "stats", "check"))
        yield f"export {source} out.npz --force"
    for tensor in (*(f"odd.npz {name}" for name in odd), "two fc.qweight"):
        yield from (f"show {flag} {tensor}" for flag in ("", "--full", "--analyze"))


def _of_comparisons(normal):
    for seed, fault in enumerate([None] * 6 + ["scaled", "offset"]):
        case = converted(seed, fault)
        yield _diff(f"converted{seed}", case.a, case.b)

    a = {"n": np.array([1]), "zero": np.zeros(4), "shape": np.ones(2), "only": normal(3)}
    b = {"n": np.array([2]), "zero": np.ones(4), "shape": np.ones((3, 3)), "mine": normal(5)}
    yield _diff("odd", a | {"a.position_ids": np.arange(4)}, b | {"b.position_ids": np.arange(5)})

    embedding = {"embed.weight": normal(300, 16), "fc.weight": normal(32, 16)}
    tuned = {name: values + normal(*values.shape) / 10 for name, values in embedding.items()}
    yield _diff("nameless", embedding, tuned)
    yield _diff("tuned", embedding, tuned)
    vocabulary = {"model": {"vocab": {f"t{n}": n for n in range(300)}}}
    Path("tuned-a/tokenizer.json").write_text(json.dumps(vocabulary))

    norm, query, factors = "h.0.norm.weight", "h.0.q_proj.", np.linspace(0.5, 2, 32, dtype="f")
    layer = {norm: np.ones(32, "f"), f"{query}weight": normal(32, 32)}
    codes = np.round(layer[f"{query}weight"] * factors * 256).astype(np.int8)
    moved = {f"{query}weight": codes, f"{query}weight_scale": np.array(1 / 256, "f")}
    yield _diff("smoothed", layer, moved | {norm: 1 / factors})
    adapter = {"fc.lora_A.weight": normal(4, 16), "fc.lora_B.weight": normal(32, 4)}
    yield _diff("lora", embedding, {f"base_model.model.{n}": v for n, v in adapter.items()})
    Path("lora-b/adapter_config.json").write_text(json.dumps({"lora_alpha": 8}))
    yield _diff("dora", embedding, adapter | {"fc.lora_magnitude_vector": normal(32)})
    yield _diff("ia3", embedding, {"fc.ia3_l": normal(32, 1)})
    yield _diff(
        "lokr",
        embedding,
        {"fc.lokr_w1": normal(4, 4), "fc.lokr_w2": normal(8, 4), "fc.alpha": np.ones(())},
    )

    folder(Path("chat"), config={"novel": 1})
    folder(Path("plain"), template=None, config={"novel": 2})
    folder(Path("other"), template="{{ x }}")
    yield from ("diff chat plain", "diff plain chat", "diff chat other")

    norm = {part: normal(16) + 1 for part in ("weight", "bias", "running_mean", "running_var")}
    kernel, factors = normal(16, 8, 3, 3), norm["weight"] / np.sqrt(norm["running_var"] + 1e-5)
    folded = {
        "Conv_0": kernel * factors[:, None, None, None],
        "Conv_1": norm["bias"] - norm["running_mean"] * factors,
    }
    yield _diff("folded", {"conv.weight": kernel} | {f"bn.{n}": v for n, v in norm.items()}, folded)

    with tarfile.open(CONVERTED / "sample.tar.xz") as tar:
        tar.extractall("gguf", filter="data")
    for name in ("FalconH1ForCausalLM", "Qwen3_5ForConditionalGeneration"):
        yield f"diff gguf/{name}/model gguf/{name}/model.gguf"

    Path("rules.toml").write_text(_RULES)
    yield _diff("ruled", {"fused": normal(8, 8)}, {"turned": normal(8, 8)}) + " --rules rules.toml"

    for name, atoms in (("a", [0, 1]), ("b", [1, 2])):
        Block(np.ones((2, 1)), {"atom": atoms}, [], {"n": [0]}).save(f"{name}.mts")
    yield "diff a.mts b.mts"


def _of_runs(normal):
    for step in (1, 2, 3):
        late = {"late.weight": normal(4, 4)} if step > 1 else {}
        _folder(
            "run",
            {"fc.weight": normal(4, 4) * (np.nan if step > 2 else 1), **late},
            f"step_{step}.safetensors",
        )
    yield "history run"
    Path("run.loupe").write_bytes((STORED / "recording-1.loupe").read_bytes())
    yield "history run.loupe"


def _folder(name, tensors, file="model.safetensors"):
    Path(name).mkdir(exist_ok=True)
    save_file(
        {key: np.array(values, order="C") for key, values in tensors.items()}, Path(name, file)
    )


def _diff(name, a, b):
    _folder(f"{name}-a", a)
    _folder(f"{name}-b", b)
    return f"diff {name}-a {name}-b"
