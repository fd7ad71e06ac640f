"""What `tensorloupe.trace` keeps of forward passes, held against the modules run by hand."""

import copy
import pickle
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn

import tensorloupe
from tensorloupe import Error
from tensorloupe.formats.trace.writer import TraceWriter
from tensorloupe.tracing import ledger
from tests.core.tracing.traced import Traced, traced

IDS = torch.tensor([[3, 14, 15, 9]])


class KeyCache(dict):
    pass


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.drop = nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout(0.0)

    def forward(self, hidden, mask=None, rotary=(), cache=None):
        return hidden + self.drop(self.act(self.up(self.up(hidden)))), None


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(40, 8), nn.Linear(8, 40, bias=False)
        self.layers = nn.ModuleList([Block(), Block()])
        self.head.weight = self.embed.weight
        self.register_buffer("scale", torch.ones(8))
        self.register_buffer("scratch", torch.ones(8), persistent=False)

    def forward(self, ids):
        hidden, mask, rotary = self.embed(ids), ids > 3, (torch.ones(2), torch.zeros(2))
        for layer in self.layers:
            hidden, _ = layer(hidden, cache=KeyCache(k=hidden), rotary=rotary, mask=mask)
        return {"logits": self.head(hidden)}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_every_call_is_kept_with_its_values_before_they_change(tmp_path, mode):
    net = Net()
    run = traced(tmp_path, net, mode()(lambda: net(IDS)))
    calls = run.passes[0].calls
    inner = [("layers.0.up", 2), ("layers.0.up", 2), ("layers.0.act", 2), ("layers.0.drop", 2)]
    assert [(c.module, c.parent) for c in calls[:7]] == [
        ("", None), ("embed", 0), ("layers.0", 0), *inner,
    ]  # fmt: skip
    block = run.call("layers.0")
    assert [port.slot for port in block.inputs] == ["hidden", "mask", "rotary.0", "rotary.1"]
    assert torch.equal(run.values(block.inputs)["mask"], IDS > 3)
    assert block.inputs[0].tensor == "pass0/embed/output"
    assert block.inputs[1:] == run.call("layers.1").inputs[1:]
    up, act = net.layers[0].up, run.call("layers.0.act")
    before = up(up(net.embed(IDS)))
    assert act.inputs[0].tensor == "pass0/layers.0.up#2/output"
    assert torch.equal(run.values(act.inputs)["input"], before)
    assert torch.equal(run.values(act.outputs)["0"], before.relu())
    assert run.call("layers.0.drop").outputs == act.outputs
    assert torch.equal(run.values(calls[0].outputs)["logits"], net(IDS)["logits"])
    assert {call.precision for call in calls} == {0}


def test_a_change_that_torch_does_not_count_is_seen(tmp_path):
    class Sly(nn.Module):
        def forward(self, x):
            x.numpy()[:] += 1
            return x

    sly = Sly()
    run = traced(tmp_path, sly, lambda: sly(torch.zeros(2)))
    assert run.values(run.call("").inputs)["x"].tolist() == [0, 0]
    assert run.values(run.call("").outputs)["0"].tolist() == [1, 1]


def test_passes_begin_at_the_root_or_where_a_module_comes_again(tmp_path):
    net = Net()
    with tensorloupe.trace(net, tmp_path / "t") as trace:
        trace.add("prompt", IDS)
        net(IDS)
        trace.add("loss", 2.5)
        worker = threading.Thread(target=net, args=(IDS,))
        worker.start()
        worker.join()
        net.forward(IDS)
        net.forward(IDS)
    tops = [[c.module for c in p.calls if c.parent is None] for p in Traced(tmp_path / "t").passes]
    assert tops == [["prompt", "", "loss"], [""], *[["embed", "layers.0", "layers.1", "head"]] * 2]


def test_a_value_added_in_a_module_lies_within_its_call(tmp_path):
    net = Net()
    net.head.register_forward_hook(lambda _, args, out: trace.add("peak", out.max()))
    with tensorloupe.trace(net, tmp_path / "t") as trace:
        net(IDS)
    run = Traced(tmp_path / "t")
    assert run.passes[0].calls[run.call("peak").parent].module == "head"


def test_other_frameworks_add_values_without_torch(tmp_path):
    script = """if True:
        import sys, numpy, tensorloupe
        x = numpy.zeros(3)
        with tensorloupe.trace(None, sys.argv[1]) as trace:
            for name in "abab":
                x += 1
                trace.add(name, x)
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "t"], check=True)
    run = Traced(tmp_path / "t")
    seen = [
        [(c.module, c.kind, run.values(c.outputs)["0"][0]) for c in p.calls] for p in run.passes
    ]
    assert seen == [[("a", "", 1), ("b", "", 2)], [("a", "", 3), ("b", "", 4)]]


def test_weights_lie_under_the_module_that_uses_them(tmp_path):
    net = Net()
    weights = (run := traced(tmp_path, net, lambda: net(IDS))).trace.weights
    assert {module: [s.name for s in own] for module, own in weights.items()} == {
        "": ["scale"],
        "embed": ["weight"],
        "layers.0.up": ["weight", "bias"],
        "layers.1.up": ["weight", "bias"],
        "head": ["weight"],
    }
    assert torch.allclose(run.sums(weights["head"][0])[0], net.embed.weight.double().sum(1))
    attention, x = nn.MultiheadAttention(8, 2), torch.ones(3, 8)
    own = traced(tmp_path, attention, lambda: attention(x, x, x)).trace.weights[""]
    assert [sketch.name for sketch in own] == list(attention.state_dict())


@pytest.mark.filterwarnings("ignore")
def test_weights_are_those_that_the_first_call_computed_with(tmp_path):
    model = nn.Sequential(
        nn.LazyLinear(4),
        nn.BatchNorm1d(4),
        nn.utils.weight_norm(nn.Linear(4, 4)),
        nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)).eval(),
        torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))[0],
    )
    run = traced(tmp_path, model, lambda: model(torch.randn(5, 3)))
    own = {(module, s.name): s for module, each in run.trace.weights.items() for s in each}
    assert own["1", "running_mean"].norm == 0 < model[1].running_mean.norm()
    matrices = {at: model[at].weight for at in (0, 2, 3)} | {4: model[4].weight().dequantize()}
    for at, matrix in matrices.items():
        assert torch.allclose(run.sums(own[str(at), "weight"])[1], matrix.double().sum(0))
    assert own["4", "weight"].error > 0 == own["3", "weight"].error


def test_codes_are_summed_as_the_weights_that_they_stand_for(tmp_path):
    weight = torch.randn(64, 128, generator=torch.Generator().manual_seed(0))
    scale, layer = weight.abs().amax(1, keepdim=True) / 127, nn.Identity()
    layer.register_buffer("weight", (weight / scale).round().to(torch.int8))
    layer.register_buffer("weight_scale", scale)
    layer.register_buffer("qweight", torch.ones(4, 4, dtype=torch.int32))
    run = traced(tmp_path, layer, lambda: layer(weight))
    decoded, packed = run.trace.weights[""]
    values = layer.weight * scale
    assert torch.allclose(run.sums(decoded)[0], values.double().sum(1))
    assert decoded.error == pytest.approx(float((values - weight).norm() / weight.norm()), rel=0.1)
    assert (packed.name, packed.norm, packed.error > 0.1) == ("qweight", None, True)


def test_functional_transforms_run_as_they_did_and_are_left_out(tmp_path):
    layer, x, found = nn.Linear(2, 1), torch.ones(2), []
    slope = torch.func.grad(lambda x: layer(x).sum())
    run = traced(tmp_path, layer, lambda: found.extend((slope(x), layer(x))))
    assert torch.equal(found[0], layer.weight[0])
    assert len(run.passes) == 1


def test_an_array_that_numpy_cannot_take_comes_by_dlpack(tmp_path):
    class LikeMlx:
        values = torch.tensor([1.5, -2]).bfloat16()
        __dlpack__, __dlpack_device__ = values.__dlpack__, values.__dlpack_device__

        def __array__(self, *_, **__):
            raise ValueError("'bfloat16' is not a valid PEP 3118 buffer format string")

    with tensorloupe.trace(None, tmp_path / "t") as trace:
        trace.add("x", LikeMlx())
    assert torch.equal(Traced(tmp_path / "t").tensors["pass0/x"], LikeMlx.values)


def test_autocast_is_noted(tmp_path):
    net = Net()
    run = traced(tmp_path, net, torch.autocast("cpu", torch.bfloat16)(lambda: net(IDS)))
    assert {call.precision for call in run.passes[0].calls} == {2**-7}
    assert run.values(run.call("").outputs)["logits"].dtype == torch.bfloat16


def test_a_compiled_model_has_its_own_names_and_stays_compiled(tmp_path):
    runs = []

    def backend(graph, _):
        return lambda *args: runs.append(1) or graph(*args)

    compiled = torch.compile(nn.Sequential(nn.Linear(2, 2)), backend=backend, fullgraph=True)
    compiled(x := torch.ones(2))
    run = traced(tmp_path, compiled, lambda: compiled(x))
    assert [call.module for call in run.passes[0].calls] == ["", "0"]
    assert "eagerly" in run.trace.runtime
    compiled(x)
    assert len(runs) == 2


def test_the_model_and_its_copies_keep_no_hook(tmp_path):
    net = Net()
    before = pickle.dumps(net.layers[0].act)
    with tensorloupe.trace(net, tmp_path / "t"):
        twin = copy.deepcopy(net)
        net(IDS)
    assert pickle.dumps(net.layers[0].act) == before
    for module in (*net.modules(), *twin.modules()):
        assert not module._forward_hooks | module._forward_pre_hooks


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_after_an_exception_the_trace_holds_what_ran(tmp_path, failure):
    def fail(x):
        raise failure("no good")

    net = Net()
    net.layers[1].act.forward = fail
    with pytest.raises(failure):
        traced(tmp_path, net, lambda: net(IDS))
    run = Traced(tmp_path / "run.trace")
    assert [c.module for c in run.passes[0].calls if not c.ended] == [
        "",
        "layers.1",
        "layers.1.act",
    ]
    assert run.trace.cut_short == f"the run raised {failure.__name__}: no good"
    assert not net._forward_hooks


def test_a_filter_keeps_the_root_and_gives_weights_to_the_calls_that_are_kept(tmp_path):
    net = Net()
    run = traced(tmp_path, net, lambda: net(IDS), only="layers.?")
    assert [call.module for call in run.passes[0].calls] == ["", "layers.0", "layers.1"]
    assert list(run.values(run.call("").inputs + run.call("").outputs)) == ["ids", "logits"]
    assert [sketch.name for sketch in run.trace.weights["layers.1"]] == ["up.weight", "up.bias"]


def test_past_its_budget_the_model_runs_on(tmp_path, monkeypatch):
    net, results = Net(), []
    with pytest.warns(UserWarning, match="its budget of 500 B was used up"):
        run = traced(tmp_path, net, lambda: results.append(net(IDS)), budget=500)
    assert 300 < sum(t.nbytes for name, t in run.tensors.items() if name.startswith("pass")) <= 500
    assert torch.equal(results[0]["logits"], net(IDS)["logits"])
    monkeypatch.setattr(ledger, "_HEADER_BYTES", 100_000)
    with pytest.warns(UserWarning, match="cannot list more calls"):
        traced(tmp_path, net, lambda: [net(IDS)["logits"].sum().backward() for _ in range(50)])
    assert int.from_bytes((tmp_path / "run.trace").read_bytes()[:8], "little") < 133_000


def test_a_failure_to_record_is_raised_when_the_run_is_over(tmp_path, monkeypatch):
    add, net, results = TraceWriter.add, Net(), []

    def full(self, name, values):
        if name == "pass0/head/output":
            raise Error("No space is left.")
        return add(self, name, values)

    monkeypatch.setattr(TraceWriter, "add", full)
    with pytest.raises(Error, match=r"only a part of the run.*No space"):
        traced(tmp_path, net, lambda: results.append(net(IDS)))
    assert results
    assert Traced(tmp_path / "run.trace").call("layers.1").ended


def test_values_do_not_stay_in_memory(tmp_path):
    tracemalloc.start()
    with tensorloupe.trace(None, tmp_path / "t") as trace:
        for _ in range(64):
            trace.add("x", np.ones(2**17))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24 < (tmp_path / "t").stat().st_size / 4


def test_tokens_are_those_given_and_the_likeliest(tmp_path):
    class Tokenizer:
        def decode(self, ids):
            return f"<{ids[0]}>"

    net = Net()
    run = traced(tmp_path, net, lambda: net(IDS[:, :2]), tokenizer=Tokenizer())
    wanted = {3, 14, *net(IDS[:, :2])["logits"].topk(10).indices.flatten().tolist()}
    assert run.trace.tokens == {token: f"<{token}>" for token in wanted}


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (len, {}, "takes a torch module"),
        (nn.ReLU(), {"only": "blocks.*"}, "No module matches 'blocks"),
        (None, {"only": "a"}, "patterns"),
        (None, {"budget": "1G"}, "number of bytes"),
        (None, {"tokenizer": "gpt2"}, "must have `decode`"),
    ],
)
def test_bad_arguments_are_refused_before_the_run(tmp_path, model, options, cause):
    with pytest.raises(Error, match=cause):
        traced(tmp_path, model, pytest.fail, **options)
    assert not list(tmp_path.iterdir())
