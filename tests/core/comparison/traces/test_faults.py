"""Healthy ports agree, and each planted fault is placed at its module, with its cause."""

import pytest
import torch

from tests import ports
from tests.core.comparison.traces.runs import LAYERS, compared, gpt2, llama, placed, ported, traced

FAULTS = {llama: ports.LLAMA_FAULTS, gpt2: ports.GPT2_FAULTS}


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")
    return {make: traced(make(), folder / make.__name__, backward=True) for make in FAULTS}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("make", FAULTS)
def test_a_healthy_port_is_equivalent_both_ways(references, tmp_path, make, dtype):
    port = traced(ported(make(), dtype=dtype), tmp_path / "b", backward=True)
    for sides in ((references[make], port), (port, references[make])):
        result = compared(*sides)
        assert (result["verdict"], result["divergence"]) == ("equivalent", None), result["summary"]
        for phase in ("forward", "backward"):
            assert sum(pair["phase"] == phase for pair in result["pairs"]) > 8 * LAYERS


@pytest.mark.parametrize("layer", [1, None], ids=["one layer", "all layers"])
@pytest.mark.parametrize(("make", "kind"), [(m, kind) for m in FAULTS for kind in FAULTS[m]])
def test_a_fault_is_placed_from_either_side(references, tmp_path, make, kind, layer):
    layer = 0 if kind == "epsilon" and layer else layer
    a, b, cause, phase = ports.expected_of(FAULTS[make], kind, layer, LAYERS)
    port = traced(ported(make(), kind, layer), tmp_path / "b", backward=phase == "backward")
    result = compared(references[make], port)
    assert (result["verdict"], placed(result)) == ("different", (a, b, cause, phase))
    assert placed(compared(port, references[make])) == (b, a, cause, phase)


@pytest.mark.parametrize("kind", ["tiled keys", "gate and up", "transposed", "not causal"])
def test_a_fault_is_placed_in_bfloat16(references, tmp_path, kind):
    port = traced(ported(llama(), kind, 1, torch.bfloat16), tmp_path / "b")
    wanted = ports.expected_of(ports.LLAMA_FAULTS, kind, 1, LAYERS)
    assert placed(compared(references[llama], port)) == wanted


@pytest.mark.parametrize(
    ("make", "kind", "sign"),
    [
        (llama, "rotary base", "It grows with the position"),
        (llama, "score scale", "It spares the first token"),
        (llama, "lost head", "It sits in head 2, of 4, if a head has 16 channels"),
        (llama, "embedding scale", "B is A times 8.000"),
        (llama, "epsilon", "a factor of its own"),
        (llama, "window", "It begins at position 17"),
        (gpt2, "lost bias", "B has nothing in place of transformer.h.0.attn.c_proj.bias"),
        (gpt2, "positions", "A has 0 and B has 1"),
    ],
)
def test_the_summary_says_what_the_error_looks_like(references, tmp_path, make, kind, sign):
    port = traced(ported(make(), kind), tmp_path / "b")
    assert sign in compared(references[make], port)["summary"]
