"""The findings about one trace."""

from contextlib import closing

import pytest
import torch
from torch import nn

import tensorloupe
from tensorloupe.api.sources import open_source
from tensorloupe.checks.scan import scan_snapshot
from tensorloupe.engine.job import Job


class Doing(nn.Module):
    def __init__(self, function, **inner):
        super().__init__()
        self.function = function
        for name, module in inner.items():
            self.add_module(name, module)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def findings(tmp_path, model, *inputs, backward=False, part=""):
    with tensorloupe.trace(model, tmp_path / "run.trace"):
        output = model(*inputs)
        if backward:
            output.sum().backward()
    with closing(open_source(f"{tmp_path / 'run.trace'}{part}")) as snapshot:
        scan = scan_snapshot(snapshot, Job())
    assert not scan.unjudged
    return scan.findings


def scaling(factor, dtype=torch.float32):
    layer = nn.Linear(4, 4, bias=False, dtype=dtype)
    layer.weight.data = torch.eye(4, dtype=dtype) * factor
    return layer


@pytest.mark.parametrize("part", ["", "::pass0"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("fill", ["-inf", "least"])
def test_masks_zeros_and_repeats_are_no_findings(tmp_path, dtype, fill, part):
    fill = -torch.inf if fill == "-inf" else torch.finfo(dtype).min
    model = Doing(
        lambda self, x, mask: self.weight(self.softmax(x + mask)) + self.bias(x * 0),
        softmax=nn.Softmax(-1),
        weight=scaling(1, dtype),
        bias=scaling(1, dtype),
    )
    mask = torch.full((64, 4), fill, dtype=dtype).triu(1)
    assert findings(tmp_path, model, torch.ones(64, 4, dtype=dtype), mask, part=part) == ()


@pytest.mark.parametrize("sign", [1, -1])
def test_an_overflow_is_told_once_at_the_innermost_module(tmp_path, sign):
    half = torch.float16
    inner = nn.Sequential(scaling(300 * sign, half), scaling(1, half))
    model = nn.Sequential(scaling(300, half), inner, nn.LayerNorm(4, dtype=half))
    (finding,) = findings(tmp_path, model, torch.tensor([[0, 0, 1, 0]], dtype=half))
    assert (finding.kind, finding.severity, finding.index) == ("inf", "critical", (0, 2))
    assert finding.message.startswith("1.0 is the first to make Inf from finite inputs")


def test_a_module_s_own_code_is_blamed_and_not_what_it_hands_nan_to(tmp_path):
    model = nn.Sequential(Doing(lambda self, x: self.after(x.log()), after=scaling(1)))
    (finding,) = findings(tmp_path, model, -torch.ones(1, 4))
    assert (
        "0 is the first to make NaN from finite inputs, in its own code before 0.after"
        in finding.message
    )


def test_a_broken_weight_or_input_is_named_as_the_cause(tmp_path):
    (weight,) = findings(tmp_path, nn.Sequential(scaling(torch.nan)), torch.ones(1, 4))
    assert weight.message.startswith("0 makes NaN, as its weight is not finite")
    (given,) = findings(tmp_path, nn.Sequential(scaling(1)), torch.full((1, 4), torch.nan))
    assert given.message.startswith("The model is given NaN from outside")


def test_nan_that_does_not_reach_the_output_is_a_warning(tmp_path):
    model = nn.Sequential(Doing(lambda _, x: x.log()), Doing(lambda _, x: x.nan_to_num()))
    (finding,) = findings(tmp_path, model, -torch.ones(1, 4))
    assert (finding.kind, finding.severity) == ("nan", "warning")


def test_a_gradient_that_breaks_is_placed_in_the_backward_pass(tmp_path):
    model = nn.Sequential(scaling(0), Doing(lambda _, x: x.sqrt()), scaling(1))
    (finding,) = findings(tmp_path, model, torch.ones(1, 4), backward=True)
    assert finding.message.startswith(
        "1 is the first to make Inf from finite inputs, in backward pass 0"
    )


@pytest.mark.parametrize(
    ("dtype", "factor", "severity", "words"),
    [
        (torch.float32, -1e5, "info", "pass float16's limit of 65,504 in 1, and reach 1.000e+05"),
        (torch.float16, 4e4, "warning", "pass half of float16's limit of 65,504 in 1,"),
    ],
)
def test_values_near_the_end_of_float16_are_placed(tmp_path, dtype, factor, severity, words):
    model = nn.Sequential(scaling(1, dtype), scaling(factor, dtype), scaling(1e-4, dtype))
    (finding,) = findings(tmp_path, model, torch.tensor([[1, -0.1, 0, 0]], dtype=dtype))
    assert (finding.kind, finding.severity, words in finding.message) == (
        "overflow",
        severity,
        True,
    )
