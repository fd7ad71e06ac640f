"""Faults in models of two layers, where no majority says which layer is right."""

import numpy as np
import onnx
import pytest

import tensorloupe


def random(shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def blamed(a, b):
    findings = tensorloupe.compare(a, b).to_dict()["findings"]
    return {name for f in findings if f["severity"] == "critical" for name in f["tensors"]}


def exchanged(model, first, second):
    return model | {first: model[second], second: model[first]}


def fused_and_split():
    shapes = {"qkv.weight": (48, 16), "out.weight": (16, 16), "up.weight": (24, 16)}
    fused = random({f"h.{n}.{role}": shape for n in range(2) for role, shape in shapes.items()})
    split = {name: values for name, values in fused.items() if "qkv" not in name}
    for n in range(2):
        parts = np.split(fused[f"h.{n}.qkv.weight"], 3)
        split |= {f"h.{n}.{role}.weight": part for role, part in zip("qkv", parts, strict=True)}
    return fused, split


def torch_and_keras():
    shapes = {f"fc{n}.{p}": (16, 16)[: 2 - at] for n in (1, 2, 3) for at, p in enumerate(PARTS[:2])}
    model = random(shapes | {f"bn1.{part}": (16,) for part in PARTS})
    modules = {"fc1": "dense", "fc2": "dense_1", "fc3": "dense_2", "bn1": "batch_normalization"}
    port = {}
    for name, values in model.items():
        module, part = name.split(".")
        port[f"layers/{modules[module]}/vars/{PARTS.index(part)}"] = values.T
    return model, port


PARTS = ("weight", "bias", "running_mean", "running_var")


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ("h.1.k.weight", "h.1.v.weight", {"h.1.qkv.weight"}),
        ("h.0.q.weight", "h.1.q.weight", {"h.0.qkv.weight", "h.1.qkv.weight"}),
        ("h.0.v.weight", "h.0.out.weight", {"h.0.qkv.weight", "h.0.out.weight"}),
    ],
)
def test_a_swapped_piece_of_a_fused_tensor_is_named(first, second, names):
    fused, split = fused_and_split()
    assert blamed(fused, exchanged(split, first, second)) == names


def test_a_port_that_turns_only_what_does_not_fit_is_blamed_for_its_square_layers():
    shapes = {"attn.c_attn": (16, 48), "attn.c_proj": (16, 16), "mlp.c_fc": (16, 64)}
    a = random({f"h.{n}.{role}.weight": shape for n in range(2) for role, shape in shapes.items()})
    assert not blamed(a, {name: values.T for name, values in a.items()})
    b = {name: values if "c_proj" in name else values.T for name, values in a.items()}
    assert blamed(a, b) == {"h.0.attn.c_proj.weight", "h.1.attn.c_proj.weight"}


def test_a_missing_piece_of_a_fused_tensor_is_named():
    fused, split = fused_and_split()
    del split["h.1.k.weight"]
    assert blamed(fused, split) == {"h.1.qkv.weight"}


def test_a_swap_within_one_layer_is_named_and_not_taken_for_a_renaming():
    _, model = fused_and_split()
    names = "h.0.q.weight", "h.0.out.weight"
    assert blamed(model, exchanged(model, *names)) == set(names)


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        ("dense/vars/0", "dense_1/vars/0", {"fc1.weight", "fc2.weight"}),
        ("dense_1/vars/1", "dense_2/vars/1", {"fc2.bias", "fc3.bias"}),
        ("batch_normalization/vars/0", "batch_normalization/vars/1", {"bn1.weight", "bn1.bias"}),
    ],
)
def test_a_swap_in_a_keras_port_is_named(first, second, names):
    model, port = torch_and_keras()
    assert blamed(model, port) == blamed(port, model) == set()
    assert blamed(model, exchanged(port, f"layers/{first}", f"layers/{second}")) == names


def test_layers_counted_from_zero_or_from_the_other_end_are_no_swap():
    a = random({f"up.{n}.norm{k}.weight": (16, 16) for n in range(4) for k in (1, 2)})
    for rename in (lambda n, k: f"Up_{n}.Norm_{k - 1}.w", lambda n, k: f"Up_{3 - n}.Norm_{k}.w"):
        b = {rename(int(name[3]), int(name[9])): values for name, values in a.items()}
        assert tensorloupe.compare(a, b).to_dict()["verdict"] == "equivalent"


def test_a_fused_bias_of_zeros_is_cut_as_its_weight_is():
    fused, split = fused_and_split()
    for n in range(2):
        fused[f"h.{n}.in_proj_weight"] = fused.pop(f"h.{n}.qkv.weight")
        fused[f"h.{n}.in_proj_bias"] = np.zeros(48, np.float32)
        split |= {f"h.{n}.{role}.bias": np.zeros(16, np.float32) for role in "qkv"}
    assert tensorloupe.compare(fused, split).to_dict()["verdict"] == "equivalent"


def test_a_scaled_norm_of_ones_is_named():
    model = fused_and_split()[0] | {f"h.{n}.norm": np.ones(16, np.float32) for n in range(2)}
    assert blamed(model, model | {"h.1.norm": model["h.1.norm"] / 2}) == {"h.1.norm"}


def test_a_zeroed_kernel_does_not_drag_its_folded_norm_into_the_blame():
    model = random({f"b.{n}.bn.{part}": (16,) for n in range(3) for part in PARTS})
    model |= random({f"b.{n}.conv.weight": (16, 8, 3, 3) for n in range(3)})
    folded = {}
    for n in range(3):
        model[f"b.{n}.bn.running_var"] **= 2
        weight, bias, mean, variance = (model[f"b.{n}.bn.{part}"] for part in PARTS)
        factors = weight / np.sqrt(variance + np.float32(1e-5))
        folded[f"Conv_{3 * n}"] = model[f"b.{n}.conv.weight"] * factors[:, None, None, None]
        folded[f"Conv_{3 * n + 1}"] = bias - mean * factors
    assert blamed(model, folded | {"Conv_3": folded["Conv_3"] * 0}) == {"b.1.conv.weight"}


def test_two_exports_that_number_their_weights_differently_are_no_swap(tmp_path):
    model = random(
        {f"fc{n}.{p}": (16, 16)[: 2 - at] for n in range(3) for at, p in enumerate("wb")}
    )
    for start in (0, 1):
        nodes, stored = [], []
        for n in range(3):
            weight, bias = f"val_{n + start}", f"fc{n}.bias"
            nodes.append(onnx.helper.make_node("MatMul", [f"x{n}", weight], [f"y{n}"]))
            nodes.append(onnx.helper.make_node("Add", [f"y{n}", bias], [f"x{n + 1}"]))
            stored.append(onnx.numpy_helper.from_array(model[f"fc{n}.w"], weight))
            stored.append(onnx.numpy_helper.from_array(model[f"fc{n}.b"], bias))
        graph = onnx.helper.make_graph(nodes, "net", [], [], stored)
        onnx.save(onnx.helper.make_model(graph), tmp_path / f"{start}.onnx")
    document = tensorloupe.compare(tmp_path / "0.onnx", tmp_path / "1.onnx").to_dict()
    assert document["verdict"] == "equivalent"
