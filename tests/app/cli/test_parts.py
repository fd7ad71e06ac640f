"""`--by`, held against numpy on the slices that each library's own code takes."""

import json

import gguf
import numpy as np
import pytest

from tests.quantizers import write_folder, write_gguf

HEADS, WIDTH, CHANNELS = 4, 6, 24
ROLES = ("query", "key", "value")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(0.01, 0.05, shape).astype(np.float32)


def parts(cli, *arguments):
    found = json.loads(cli(*arguments, "--json").out)
    keyed = {(p["layer"], p["role"], p["index"]): p for p in found["parts"]}
    assert len(keyed) == len(found["parts"])
    return keyed, found["parts_left_out"]


def assert_like(found, expected):
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        values = values.astype(np.float64)
        wanted = np.linalg.norm(values), values.std(), abs(values).max()
        got = [found[key][name] for name in ("l2_norm", "std", "max_abs")]
        assert got == pytest.approx(wanted, rel=1e-12)


def apart(keys, seed=0, inner=CHANNELS):
    shapes = {"q": (HEADS * WIDTH, inner), "k": (keys * WIDTH, inner), "v": (keys * WIDTH, inner)}
    tensors = {r: normal(*shape, seed=seed + at) for at, (r, shape) in enumerate(shapes.items())}
    heads = {
        (3, role, at): head
        for role, values in zip(ROLES, tensors.values(), strict=True)
        for at, head in enumerate(values.reshape(-1, WIDTH, inner))
    }
    tensors["o"] = normal(inner, HEADS * WIDTH, seed=seed + 9)
    columns = np.split(tensors["o"], HEADS, axis=1)
    return tensors, heads | {(3, "output", at): head for at, head in enumerate(columns)}


def config(kind, keys=HEADS, **more):
    sizes = {"hidden_size": CHANNELS, "num_attention_heads": HEADS, "num_key_value_heads": keys}
    return {"model_type": kind, **sizes, **more}


def llama(tensors):
    return {f"model.layers.3.self_attn.{r}_proj.weight": values for r, values in tensors.items()}


@pytest.mark.parametrize("inner", [CHANNELS, 40_000])
def test_grouped_keys(cli, tmp_path, inner):
    tensors, heads = apart(2, inner=inner)
    settings = config("llama", 2, hidden_size=inner, head_dim=WIDTH)
    found, left_out = parts(
        cli, "stats", write_folder(tmp_path / "m", llama(tensors), **settings), "--by", "head"
    )
    assert_like(found, heads)
    assert left_out is None


def by_head(tensors, keys):
    groups = [tensors[role].reshape(keys, -1, CHANNELS) for role in "qkv"]
    return np.concatenate(groups, axis=1).reshape(-1, CHANNELS)


def in_order(tensors, keys):
    return np.concatenate([tensors[role] for role in "qkv"])


@pytest.mark.parametrize(
    ("kind", "keys", "fuse", "fused", "output", "turned"),
    [
        ("gpt2", 4, in_order, "attn.c_attn", "attn.c_proj", True),
        ("gpt_bigcode", 4, by_head, "attn.c_attn", "attn.c_proj", False),
        ("phi3", 2, in_order, "self_attn.qkv_proj", "self_attn.o_proj", False),
        ("gpt_neox", 4, by_head, "attention.query_key_value", "attention.dense", False),
        ("falcon", 2, by_head, "self_attention.query_key_value", "self_attention.dense", False),
    ],
)
def test_fused_weights(cli, tmp_path, kind, keys, fuse, fused, output, turned):
    tensors, heads = apart(keys)
    stored = {f"h.3.{fused}.weight": fuse(tensors, keys), f"h.3.{output}.weight": tensors["o"]}
    stored = {name: np.ascontiguousarray(v.T if turned else v) for name, v in stored.items()}
    folder = write_folder(tmp_path / "m", stored, **config(kind, keys))
    assert_like(parts(cli, "stats", folder, "--by", "head")[0], heads)


def test_an_order_that_is_not_known_is_not_guessed(cli, tmp_path):
    stored = {"h.3.attention.query_key_value.weight": normal(3 * CHANNELS, CHANNELS)}
    found, left_out = parts(
        cli, "stats", write_folder(tmp_path / "m", stored, **config("novel")), "--by", "head"
    )
    assert not found and "cannot be told apart" in left_out


def test_the_user_may_count_the_heads(cli, save):
    tensors, heads = apart(2, inner=40)
    path = save(llama(tensors))
    found, left_out = parts(cli, "stats", path, "--by", "head")
    assert not found and "--heads" in left_out
    assert_like(parts(cli, "stats", path, "--by", "head", "--heads", "4")[0], heads)


def test_a_quantized_gguf(cli, tmp_path):
    writer, kind = gguf.GGUFWriter(tmp_path / "m.gguf", "llama"), gguf.GGMLQuantizationType.Q8_0
    writer.add_embedding_length(64)
    writer.add_head_count(HEADS)
    codes = gguf.quantize(normal(64, 64), kind)
    writer.add_tensor("blk.3.attn_output.weight", codes, raw_dtype=kind)
    write_gguf(writer)
    heads = np.split(gguf.dequantize(codes, kind), HEADS, axis=1)
    found, _ = parts(cli, "stats", tmp_path / "m.gguf", "--by", "head")
    assert_like(found, {(3, "output", at): head for at, head in enumerate(heads)})


@pytest.mark.parametrize("is_stacked", [True, False])
def test_experts_and_their_router(cli, save, is_stacked):
    stack, router, module = normal(5, 8, 12), normal(5, 8), "model.layers.1.mlp"
    stack[2, 0, 0] = np.nan
    tensors = {f"{module}.experts.{at}.down_proj.weight": each for at, each in enumerate(stack)}
    tensors = {f"{module}.experts.down_proj": stack} if is_stacked else tensors
    found, _ = parts(
        cli, "stats", save(tensors | {f"{module}.gate.weight": router}), "--by", "expert"
    )
    expected = {(1, "down", at): each[np.isfinite(each)] for at, each in enumerate(stack)}
    assert_like(found, expected | {(1, "router", at): each for at, each in enumerate(router)})


@pytest.mark.parametrize("size", [1.0, 1e200, 1e-200])
def test_layers_at_any_magnitude(cli, save, size):
    values = {at: normal(6, 7, seed=at).astype(np.float64) for at in range(3)}
    tensors = {f"h.{at}.mlp.up_proj.weight": each * size for at, each in values.items()}
    found, _ = parts(cli, "stats", save(tensors | {"wte.weight": normal(9, 7)}), "--by", "layer")
    assert found.keys() == {(at, "up", None) for at in values}
    for at, each in values.items():
        assert found[at, "up", None]["std"] / size == pytest.approx(each.std(), rel=1e-12)


def test_the_change_of_each_head(cli, tmp_path):
    (a, heads_a), (b, heads_b) = apart(2), apart(2)
    b["q"][WIDTH : 2 * WIDTH] += normal(WIDTH, CHANNELS, seed=5)
    b["o"][3, -1] += 1
    folders = [
        write_folder(tmp_path / n, llama(t), **config("llama", 2)) for n, t in (("a", a), ("b", b))
    ]
    found, _ = parts(cli, "diff", *folders, "--by", "head")
    assert found.keys() == heads_a.keys()
    assert {key for key, p in found.items() if p["rel_l2"]} == {(3, "query", 1), (3, "output", 3)}
    for key, part in found.items():
        x, y = (heads[key].astype(np.float64).ravel() for heads in (heads_a, heads_b))
        norm = np.linalg.norm
        wanted = norm(y - x) / norm(x), abs(y - x).max(), x @ y / norm(x) / norm(y), (x != y).sum()
        got = [part[name] for name in ("rel_l2", "max_abs", "cosine", "changed_count")]
        assert got == pytest.approx(wanted, rel=1e-12)

    report = tmp_path / "report.html"
    lines = cli("diff", *folders, "--by", "head", "--html", report).out.splitlines()
    assert lines[-len(found)].split()[1:4] == list(
        map(str, max(found, key=lambda k: found[k]["rel_l2"]))
    )
    assert "Most: layer 3, head 1" in report.read_text("utf-8")


def test_a_fused_weight_against_its_turned_parts(cli, tmp_path):
    tensors, _ = apart(HEADS)
    a = {"h.3.attn.c_attn.weight": np.ascontiguousarray(in_order(tensors, HEADS).T)}
    del tensors["o"]
    tensors["k"][2 * WIDTH] *= 1.01
    folders = (
        write_folder(tmp_path / "a", a, **config("gpt2")),
        write_folder(tmp_path / "b", llama(tensors), **config("llama")),
    )
    found, _ = parts(cli, "diff", *folders, "--by", "head")
    assert len(found) == 3 * HEADS
    assert [key for key, part in found.items() if part["rel_l2"]] == [(3, "key", 2)]
