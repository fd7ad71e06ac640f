"""What real exporters do to a healthy model is no fault, and what goes wrong is told with why."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

import tensorloupe


def model(layers=6):
    rng = np.random.default_rng(0)
    shapes = {"embed.weight": (300, 32)} | {
        f"h.{n}.{role}.weight": (32, 32) for n in range(layers) for role in ("q", "k", "v", "o")
    }
    return {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}


@pytest.fixture
def export(tmp_path):
    def export(tensors, *nodes):
        held = [numpy_helper.from_array(np.asarray(v), name) for name, v in tensors.items()]
        onnx.save(
            helper.make_model(helper.make_graph(nodes, "g", [], [], held)), tmp_path / "m.onnx"
        )
        return tmp_path / "m.onnx"

    return export


def diff(a, b):
    return tensorloupe.compare(a, b).to_dict()


def found(document):
    return [(f["severity"], f["kind"], *f["tensors"]) for f in document["findings"]]


def int8(name, values):
    scale = np.abs(values).max() / np.float32(127)
    return {f"{name}_quantized": np.round(values / scale).astype(np.int8), f"{name}_scale": scale}


@pytest.mark.parametrize("name", ["pooler.dense.weight", "pooler.dense.bias", "mask_token"])
def test_a_learned_tensor_that_an_export_lacks_is_a_difference(export, name):
    whole = model() | {name: np.random.default_rng(1).normal(size=(9, 9)).astype("f4")}
    assert diff(whole, export(model()))["verdict"] == "different"
    assert f"Only B has {name}." in diff(export(model()), whole)["summary"]


MASK = np.triu(np.full((8, 8), -1e38), 1)


@pytest.mark.parametrize(
    ("table", "op", "verdict"),
    [
        (MASK, "Add", "equivalent"),
        (MASK, "MatMul", "different"),
        (np.sin(np.outer(np.arange(8), 0.5 ** np.arange(16))), "Mul", "equivalent"),
        (np.random.default_rng(1).normal(0, 0.02, (1, 9, 32)), "Add", "different"),
        (np.random.default_rng(1).normal(0, 1, (1, 1, 32)), "Concat", "different"),
    ],
)
def test_only_a_table_that_the_exporter_computed_is_a_constant(export, table, op, verdict):
    node = helper.make_node(op, ["x", "val_7"], ["y"])
    path = export(model() | {"val_7": table.astype("f4")}, node)
    assert diff(model(), path)["verdict"] == diff(path, model())["verdict"] == verdict


def test_a_first_row_that_the_exporter_split_off_is_paired(export):
    a = model() | {"positions": np.random.default_rng(1).normal(size=(1, 50, 32)).astype("f4")}
    parts = {"onnx::Concat_1": a["positions"][:, :1], "onnx::Reshape_2": a["positions"][:, 1:]}
    document = diff(a, export(model() | parts))
    assert document["verdict"] == "equivalent"
    assert {pair["b"] for pair in document["pairs"]} >= {*parts}


@pytest.mark.parametrize(("least", "most"), [(5.96e-8, 65504), (1e-7, 1e4)])
def test_onnx_casts_to_float16_spare_tiny_values_and_masks_and_no_more(export, least, most):
    def half(values):
        return np.copysign(np.abs(values).clip(least, most) * (values != 0), values).astype("f2")

    def cast(*values):
        values = np.float32(values)
        return diff({"weight": values}, export({"weight": half(values)}))

    assert cast(0.3, 1e-9, -1e-12, 0)["verdict"] == cast(0, -3.4e38)["verdict"] == "equivalent"
    assert found(cast(-9e4, 1e-9, 0.3, 0)) == [("critical", "clipped", "weight")]
    exploded = cast(0.3, 0.1, 1e35, 0)
    assert (exploded["verdict"], found(exploded)) == (
        "different",
        [("warning", "clipped", "weight")],
    )
    tiny = np.float32([0.3, 1e-9])
    assert diff({"w": tiny}, {"w": half(tiny)})["verdict"] == "different"  # No cast elsewhere.


def test_an_integer_operations_bias_is_decoded_by_its_inputs_scale_times_its_weights(export):
    weight, bias = model()["h.0.q.weight"], model()["embed.weight"][0]
    tensors = int8("fc.weight", weight) | {"x_scale": np.float32(0.02)}
    step = tensors["fc.weight_scale"] * tensors["x_scale"]
    inputs = ["x", "x_scale", "", "fc.weight_quantized", "fc.weight_scale", "", "fc.bias_quantized"]
    for error, verdict in (0, "equivalent"), (1, "different"):
        tensors["fc.bias_quantized"] = np.round(bias / step).astype(np.int32) + error
        path = export(tensors, helper.make_node("QGemm", inputs, ["y"], transB=1))
        assert diff({"fc.weight": weight, "fc.bias": bias}, path)["verdict"] == verdict


def test_matmul_bnb4_is_decoded_by_its_nodes_attributes(export):
    weight = model()["embed.weight"]
    blocks = weight.T.reshape(-1, 64)
    largest = np.abs(blocks).max(1, keepdims=True)
    levels = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
    codes = np.abs(np.abs(blocks / largest)[..., None] - levels).argmin(2) + 8 * (blocks < 0)
    codes = codes.astype(np.uint8).reshape(-1)
    tensors = {"w_Bnb4": codes[::2] << 4 | codes[1::2], "w_absmax": largest.reshape(-1)}
    sizes = {"K": 300, "N": 32, "block_size": 64}
    for kind, verdict in (0, "equivalent"), (1, "different"):
        node = helper.make_node("MatMulBnb4", ["x", *tensors], ["y"], quant_type=kind, **sizes)
        assert diff({"w": weight}, export(tensors, node))["verdict"] == verdict


def test_a_bias_that_folding_barely_moves_is_still_compared_as_folded(export):
    torch.manual_seed(0)
    conv, norm = torch.nn.Conv2d(8, 32, 3, bias=False), torch.nn.BatchNorm2d(32)
    torch.nn.init.normal_(norm.bias)
    torch.nn.init.normal_(norm.running_mean, std=0.002)
    torch.nn.init.uniform_(norm.running_var, 0.1, 4)
    net = torch.nn.Sequential(conv, norm).eval()
    fused = torch.nn.utils.fuse_conv_bn_eval(conv, norm)
    tensors = int8("onnx::Conv_1", fused.weight.detach().numpy())
    path = export(tensors | {"onnx::Conv_2": fused.bias.detach().numpy()})
    document = diff(net.state_dict(), path)
    assert document["verdict"] == "equivalent"
    assert "quantization error" in document["summary"]


def test_a_tensor_that_quantization_ruined_is_named_though_the_model_is_the_same(export):
    a = model()
    a["h.2.o.weight"] = np.tile(a["embed.weight"], 8)
    a["h.2.o.weight"][3, 4] = 15
    document = diff(a, export({k: v for each in a.items() for k, v in int8(*each).items()}))
    assert (document["verdict"], found(document)) == (
        "equivalent",
        [("warning", "coarse", "h.2.o.weight")],
    )
    assert "h.2.o.weight lost" in document["summary"]


@pytest.mark.parametrize(
    ("name", "kept", "noise", "expected"),
    [
        ("h.3.v.weight", 1, 0.003, ("warning", "stale")),
        ("h.3.v.weight", 0, 0.1, ("warning", "unrelated")),
        ("embed.weight", 0, 0.1, ("warning", "unrelated")),
    ],
)
def test_the_one_tensor_that_differs_in_an_export_leads(export, name, kept, noise, expected):
    a = model()
    other = kept * a[name] + np.random.default_rng(1).normal(0, noise, a[name].shape).astype("f4")
    b = a | {name: other, "h.0.q.weight": a["h.0.q.weight"].astype("float8_e5m2")}
    document = diff(a, export(b))
    assert found(document) == [(*expected, name)]
    assert document["pairs"][0]["a"] == name
    assert document["summary"].startswith(f"Different: {name} ")
    assert not found(diff(a, b))  # Between two checkpoints, that is training.


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda w: np.roll(w, 1, 0), "shifted in B: its values stand 1 row later"),
        (lambda w: np.roll(w, -40, 0), "shifted in B: its values stand 40 rows earlier"),
        (lambda w: np.insert(w, 100, 1, 0)[:-1], "from row 100 on, its values stand 1 row later"),
        (lambda w: np.insert(w, [70, 70], 1, 0), "from row 70 on, its values stand 2 rows later"),
        (lambda w: np.random.default_rng(0).permutation(w), "its rows in another order"),
        (lambda w: np.random.default_rng(0).permutation(w, 1), "its columns in another order"),
    ],
)
def test_a_shifted_or_shuffled_vocabulary_is_told_as_that(export, change, told):
    b = model()
    b |= int8("embed.weight", change(b.pop("embed.weight")))
    document = diff(model(), export(b))
    is_resized = len(b["embed.weight_quantized"]) != 300
    assert ("warning" if is_resized else "critical", "reordered", "embed.weight") in found(document)
    assert told in document["summary"]


def test_one_mistake_in_every_layer_is_one_finding_for_each_role():
    a = model()
    b = {
        name.replace(".q.", ".x.").replace(".k.", ".q.").replace(".x.", ".k."): a[name]
        for name in a
    }
    assert sorted(found(diff(a, b))) == [
        ("critical", "swapped", *(f"h.{n}.{role}.weight" for n in range(6))) for role in "kq"
    ]


def test_an_offset_in_all_norms_is_not_blamed_on_the_last_one():
    gains = np.random.default_rng(1).normal(size=(7, 32)).astype(np.float32)
    norms = dict(
        zip([*(f"h.{n}.norm.weight" for n in range(6)), "norm.weight"], gains, strict=True)
    )
    document = diff(model() | norms, model() | {name: v + 1 for name, v in norms.items()})
    ((severity, kind, *names),) = found(document)
    assert (severity, kind, {*names}) == ("warning", "offset", {*norms})
    assert document["summary"].startswith("Different: 7 tensors")


@pytest.mark.parametrize("start", [0, 1e-4])
def test_a_table_in_which_some_rows_were_trained_from_nothing_is_not_shifted(start):
    rows = model()["embed.weight"]
    for trained in slice(100), slice(100, 200), slice(280, 300):
        a, b = (model() | {"embed.weight": np.float32(start) * rows} for _ in "ab")
        b["embed.weight"][trained] += rows[::-1][trained]
        assert not found(diff(a, b))


@pytest.mark.parametrize(("factor", "verdict"), [(1, "equivalent"), (-2, "different")])
def test_a_nameless_bias_of_a_few_values_is_no_constant_of_the_graph(export, factor, verdict):
    bias = np.float32([0.3, -0.1, 0.7])
    constants = {"c1": bias * factor, "c2": np.float32([1, 2, 3])}
    nodes = (helper.make_node("Add", ["x", name], [f"y_{name}"]) for name in constants)
    document = diff(model() | {"head.bias": bias}, export(model() | constants, *nodes))
    assert document["verdict"] == verdict


@pytest.mark.parametrize("form", ["three nodes", "two nodes", "folded"])
@pytest.mark.parametrize(("error", "verdict"), [(1, "equivalent"), (1.5, "different")])
def test_a_batch_norm_of_keras_in_each_form_that_exports_give_it(export, form, error, verdict):
    rng = np.random.default_rng(0)
    kernel = rng.normal(0, 0.2, (24, 32)).astype("f")
    bias, scale, offset, mean, variance = rng.uniform(0.5, 1.5, (5, 32)).astype("f")
    keras = {"layers/dense/vars/0": kernel, "layers/dense/vars/1": bias}
    for at, values in enumerate((scale, offset, mean, variance * np.float32(error))):
        keras[f"layers/batch_normalization/vars/{at}"] = values
    factor = scale / np.sqrt(variance + np.float32(1e-3))
    tensors = {
        "three nodes": [kernel, bias, mean[None], factor[None], offset[None]],
        "two nodes": [kernel, bias, factor, offset - mean * factor],
        "folded": [kernel * factor, (bias - mean) * factor + offset],
    }[form]
    path = export({f"const_{at}": values for at, values in enumerate(tensors)})
    assert diff(keras, path)["verdict"] == diff(path, keras)["verdict"] == verdict
