"""The gradients in a trace, held against autograd on each call by itself."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensorloupe
from tests.core.tracing.traced import Traced, traced


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act = nn.LayerNorm(6), nn.Linear(6, 6), nn.ReLU(inplace=True)
        self.gain = nn.Parameter(torch.rand(6))

    def forward(self, x):
        y = self.up(self.act(self.up(self.norm(x))))
        y += self.norm(y.clone())
        return x + y * self.gain


class Net(nn.Module):
    def __init__(self, wrap=lambda block, x: block(x)):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(9, 6), nn.Linear(6, 9, bias=False)
        self.blocks, self.wrap = nn.ModuleList([Block(), Block()]), wrap
        self.head.weight = self.embed.weight

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = self.wrap(block, x)
        return self.head(x)


def step(net):
    net(torch.tensor([[1, 5, 2], [7, 7, 0]])).float().square().sum().backward()


def close(a, b, share=1e-5):
    return (a.double() - b.double()).norm() <= share * b.double().norm() + 1e-4


@pytest.mark.parametrize("is_mixed", [False, True])
def test_each_call_has_only_what_flows_through_it(tmp_path, is_mixed):
    net, share = Net(), 0.02 if is_mixed else 1e-5
    mixed = torch.autocast("cpu", torch.bfloat16, enabled=is_mixed)
    run = traced(tmp_path, net, mixed(lambda: step(net)))
    assert [(each.number, each.phase) for each in run.passes] == [(0, "forward"), (0, "backward")]
    for name, module in net.named_modules():
        for ahead, back in zip(run.calls(name), reversed(run.calls(name, 1)), strict=True):
            ((slot, x),) = run.values(ahead.inputs).items()
            x = x.clone().requires_grad_(x.is_floating_point())
            net.zero_grad()
            mixed(module)(x.clone()).backward(run.values(back.inputs)["0"])
            assert list(run.values(back.outputs)) == [slot] * x.requires_grad
            assert not x.requires_grad or close(run.values(back.outputs)[slot], x.grad, share)
            own = dict(module.named_parameters(recurse=False))
            assert {sketch.name for sketch in back.gradients} == set(own)
            for sketch in back.gradients:
                matrix = own[sketch.name].grad.reshape(sketch.shape[0], -1)
                assert close(run.sums(sketch)[0], matrix.sum(1), share)
                assert sketch.norm == pytest.approx(matrix.norm().item(), rel=share)


def test_an_output_that_is_changed_in_place_later_has_its_whole_gradient(tmp_path):
    net = Net()
    run = traced(tmp_path, net, lambda: step(net))
    block, outputs = (plain := Net()).blocks[0], []

    def keep(module, args, output):
        output.retain_grad()
        outputs.append(output)
        return output.clone()

    block.up.register_forward_hook(keep)
    step(plain)
    for output, back in zip(outputs, reversed(run.calls("blocks.0.up", 1)), strict=True):
        assert close(run.values(back.inputs)["0"], output.grad)


def test_calls_come_as_gradients_flow_and_hand_them_on_by_name(tmp_path):
    net = Net()
    run = traced(tmp_path, net, lambda: step(net))
    inner = [f"blocks.1.{name}" for name in ("norm", "up", "act", "up", "norm")]
    calls = run.passes[1].calls
    assert [call.module for call in calls[:9]] == ["", "head", "blocks.1", *inner, "blocks.0"]
    assert [call.parent for call in calls[:4]] == [None, 0, 0, 2]
    assert run.call("blocks.1", 1).outputs[0].tensor == run.call("blocks.0", 1).inputs[0].tensor


def test_results_are_the_same_to_the_bit(tmp_path):
    net = Net()
    step(plain := copy.deepcopy(net))
    traced(tmp_path, net, lambda: step(net))
    for ours, theirs in zip(net.parameters(), plain.parameters(), strict=True):
        assert torch.equal(ours.grad, theirs.grad)
        assert ours._backward_hooks is None


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_nothing_in_the_trace(tmp_path, reentrant):
    def outline(net):
        run = traced(tmp_path, net, lambda: step(net))
        return [
            (
                call.module,
                call.parent,
                [values.tolist() for values in run.values(call.inputs + call.outputs).values()],
                [(sketch.name, sketch.norm) for sketch in call.gradients],
            )
            for each in run.passes
            for call in each.calls
        ]

    saving = Net(lambda block, x: checkpoint(block, x, use_reentrant=reentrant))
    assert outline(saving) == outline(Net())


def test_a_backward_pass_has_the_number_of_its_forward_pass(tmp_path):
    layer, x = nn.Linear(2, 2), torch.ones(2)
    with tensorloupe.trace(layer, tmp_path / "t"):
        first, second, late = layer(x), layer(x), layer(x)
        (first + second).sum().backward(retain_graph=True)
        torch.autograd.grad(first.sum(), layer.bias)
    late.sum().backward()
    passes = Traced(tmp_path / "t").passes[3:]
    assert [(each.number, len(each.calls[0].gradients)) for each in passes] == [
        (1, 2),
        (0, 2),
        (0, 1),
    ]


def test_a_backward_pass_that_fails_keeps_what_flowed(tmp_path):
    def fail(gradient):
        raise ValueError

    net = Net()
    net.blocks[0].register_forward_hook(lambda _, args, out: out.register_hook(fail) and None)
    with pytest.raises(ValueError, match=r"^$"):
        traced(tmp_path, net, lambda: step(net))
    run = Traced(tmp_path / "run.trace")
    assert run.call("blocks.1", 1).outputs
    assert not run.calls("embed", 1)
    assert not run.call("", 1).ended
