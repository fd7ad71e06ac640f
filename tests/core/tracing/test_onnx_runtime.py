"""ONNX files run by onnxruntime, held against the torch models that they were exported from."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import tensorloupe
from tensorloupe.tracing.runtimes.onnx import session
from tensorloupe.tracing.runtimes.order import Order, Teller
from tests.core.tracing.traced import Traced
from tests.runnable import Decoder, export, export_decoder, save_tokenizer

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)


def run(path, **given):
    notes, out = [], path.with_suffix(".trace")
    session.run(Order(str(path), str(out), **given), Teller(notes.append, lambda *_: None))
    return Traced(out), notes


def first(traced, ports):
    return traced.tensors[ports[0].tensor]


def recorded(tmp_path, model, *inputs):
    with torch.no_grad(), tensorloupe.trace(model, tmp_path / "torch.trace"):
        model(*inputs)
    return Traced(tmp_path / "torch.trace"), str(tmp_path / "torch.trace")


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    (folder / "onnx").mkdir()
    save_tokenizer(folder)
    return export_decoder(folder / "onnx" / "model.onnx"), folder / "onnx" / "model.onnx"


def test_each_module_is_rebuilt_with_its_name_its_input_and_its_output(decoder, tmp_path):
    model, path = decoder
    reference, like = recorded(tmp_path, model, torch.tensor([[3, 9, 4, 7, 5]]))
    traced, notes = run(path, like=like)
    rebuilt = [call.module for call in traced.passes[0].calls if call.kind == "Module"]
    assert sorted(rebuilt) == sorted(call.module for call in reference.passes[0].calls[1:])
    for module in rebuilt:
        ours, theirs = traced.call(module), reference.call(module)
        for side in ("inputs", "outputs"):
            wanted = first(reference, getattr(theirs, side))
            found = traced.values(getattr(ours, side)).values()
            assert any(
                v.shape == wanted.shape and torch.allclose(v, wanted, atol=1e-5) for v in found
            )
    assert not notes
    assert not {"Shape", "Constant"} & {call.kind for call in traced.passes[0].calls}


def test_a_node_has_the_sketch_of_its_weight(decoder):
    model, path = decoder
    traced, _ = run(path, prompt="the cat sat")
    (sketch,) = traced.trace.weights["/layers.1/mlp/mlp.0/MatMul"]
    weight = model.layers[1].mlp[0].weight.detach().double()
    torch.testing.assert_close(traced.sums(sketch), (weight.sum(0), weight.sum(1)))


def test_a_prompt_goes_through_the_tokenizer_of_the_folder_above(decoder):
    model, path = decoder
    traced, _ = run(path, prompt="the cat sat")
    ids = traced.values(traced.call("").inputs)["input_ids"]
    assert [traced.trace.tokens[token] for token in ids[0].tolist()] == ["the", "cat", "sat"]
    torch.testing.assert_close(traced.values(traced.call("").outputs)["logits"], model(ids)[0])


def test_later_passes_go_on_from_the_cache(decoder, tmp_path):
    model, path = decoder
    ids = torch.tensor([[3, 9, 4, 7, 5]])
    with torch.no_grad(), tensorloupe.trace(model, tmp_path / "steps.trace"):
        past = ()
        for part in ids.split([3, 1, 1], dim=1):
            _, *past = model(part, None, None, *past)
    traced, _ = run(path, like=str(tmp_path / "steps.trace"))
    logits = [traced.values(traced.call("", at).outputs)["logits"] for at in range(3)]
    torch.testing.assert_close(torch.cat(logits, 1), model(ids)[0])


def test_a_graph_without_a_cache_says_which_passes_it_left_out(tmp_path):
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4))
    export(model, (torch.tensor([[1, 2]]),), tmp_path / "m.onnx", dynamic_axes={"x": {1: "n"}})
    with tensorloupe.trace(model, tmp_path / "steps.trace"):
        model(torch.tensor([[1, 2, 3]])), model(torch.tensor([[4]]))
    traced, notes = run(tmp_path / "m.onnx", like=str(tmp_path / "steps.trace"))
    assert len(traced.passes) == 1
    assert notes == [f"Only the first pass was run: {traced.trace.cut_short}."]


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.fc_1, self.act = nn.Linear(8, 8), nn.Linear(8, 8), nn.Tanh()

    def forward(self, pixels):
        return self.act(self.fc_1(self.act(self.fc(pixels))))


@pytest.fixture
def twice(tmp_path):
    torch.manual_seed(0)
    model, pixels = Twice(), torch.randn(1, 50, 8)
    export(model, (pixels,), tmp_path / "m.onnx")
    return *recorded(tmp_path, model, pixels), tmp_path / "m.onnx"


def modules(traced):
    return [call.module for call in traced.passes[0].calls if call.kind in ("Module", "Linear")]


def test_a_second_call_is_told_from_a_module_that_is_named_like_one(twice):
    _, like, path = twice
    assert modules(run(path, like=like)[0]) == ["fc", "act", "fc_1", "act"]


def test_the_dynamo_exporter_s_notes_give_the_scopes(twice):
    _, like, path = twice
    model = onnx.load(path)
    for at, node in enumerate(model.graph.node):
        module, node.name = node.name.split("/")[1].replace("act_1", "act"), f"node_{at}"
        for key, last in (("name_scopes", module), ("class_hierarchy", "torch.nn.Linear")):
            node.metadata_props.add(key=f"pkg.torch.onnx.{key}", value=repr(["", last, "op"]))
        for names in (node.input, node.output):
            names[:] = [name.replace("/", "_") for name in names]
    onnx.save(model, path)
    assert modules(run(path, like=like)[0]) == ["fc", "act", "fc_1", "act"]


def test_external_data_and_nodes_out_of_order_change_nothing(twice):
    reference, like, path = twice
    model = onnx.load(path)
    model.graph.node.reverse()
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    traced, _ = run(path, like=like)
    assert modules(traced) == ["fc", "act", "fc_1", "act"]
    torch.testing.assert_close(*(first(t, t.call("").outputs) for t in (traced, reference)))


def test_dynamic_quantization_is_one_call_whose_error_is_as_stated(twice):
    from onnxruntime.quantization import quantize_dynamic

    _, like, path = twice
    quantize_dynamic(path, path.with_name("int8.onnx"))
    traced, _ = run(path.with_name("int8.onnx"), like=like)
    product = next(call for call in traced.passes[0].calls if call.kind == "MatMulInteger")
    (sketch,) = traced.trace.weights[product.module]
    weight = torch.tensor(numpy_helper.to_array(onnx.load(path).graph.initializer[2]))
    right = first(traced, product.inputs) @ weight
    error = (first(traced, product.outputs) - right).norm() / right.norm()
    assert 0.5 < error / np.hypot(product.precision / 12**0.5, sketch.error) < 2
    assert traced.call("fc").precision == product.precision


def test_bfloat16_values_are_kept_as_they_are(twice):
    reference, like, path = twice
    nodes = [
        helper.make_node("Cast", ["x"], ["half"], "down", to=onnx.TensorProto.BFLOAT16),
        helper.make_node("Cast", ["half"], ["y"], "up", to=onnx.TensorProto.FLOAT),
    ]
    x, y = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy")
    graph, versions = helper.make_graph(nodes, "g", x, y), [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=versions, ir_version=8), path)
    traced, _ = run(path, like=like)
    wanted = first(reference, reference.call("").inputs).bfloat16()
    assert torch.equal(first(traced, traced.call("down").outputs), wanted)


def test_inputs_that_do_not_fit_are_refused_with_the_cause(twice, tmp_path):
    _, _, path = twice
    with pytest.raises(tensorloupe.Error, match=r"no tokenizer\.json beside it"):
        run(path, prompt="the cat")
    _, like = recorded(tmp_path, Twice(), torch.ones(1, 3, 8))
    with pytest.raises(tensorloupe.Error, match="takes x only as 1 × 50 × 8, not as 1 × 3 × 8"):
        run(path, like=like)
    save_tokenizer(tmp_path)
    with pytest.raises(tensorloupe.Error, match="takes x, but there is only input_ids"):
        run(path, prompt="the cat")


def test_a_port_s_own_names_for_its_inputs_are_understood(decoder, tmp_path):
    class Port(Decoder):
        def forward(self, idx, pos):
            return super().forward(idx[None], None, pos[None])

    _, like = recorded(tmp_path, Port(), torch.tensor([3, 9]).int(), torch.tensor([4, 5]))
    traced, _ = run(decoder[1], like=like)
    given = traced.values(traced.call("").inputs)
    assert (given["input_ids"].tolist(), given["position_ids"].tolist()) == ([[3, 9]], [[4, 5]])


def test_an_export_is_equivalent_and_a_changed_attribute_is_placed(decoder, tmp_path):
    model, path = decoder
    _, like = recorded(tmp_path, model, torch.tensor([[3, 9, 4, 7, 5, 2]]))
    run(path, like=like)
    assert (
        tensorloupe.compare(like, path.with_suffix(".trace")).to_dict()["verdict"] == "equivalent"
    )
    graph = onnx.load(path)
    (softmax,) = (node for node in graph.graph.node if node.name == "/layers.1/attn/Softmax")
    softmax.attribute[0].i = 1
    onnx.save(graph, tmp_path / "changed.onnx")
    run(tmp_path / "changed.onnx", like=like)
    found = tensorloupe.compare(like, tmp_path / "changed.trace").to_dict()["divergence"]
    assert [found[key] for key in ("a", "b", "cause")] == [
        "layers.1.attn",
        "layers.1.attn",
        "operation",
    ]
