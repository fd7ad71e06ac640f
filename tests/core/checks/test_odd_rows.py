"""Single tokens and experts inside a tensor."""

import gguf
import ml_dtypes
import numpy as np
import pytest
import torch

from tests.core.checks.models import findings
from tests.quantizers import write_gguf

STACK, TABLE = "model.layers.0.mlp.experts.down_proj", "model.embed_tokens.weight"


def normal(*shape):
    return np.random.default_rng(0).normal(0, 0.05, shape).astype(np.float32)


@pytest.fixture(params=["memory", "bfloat16 file", "transposed"])
def found(request, tmp_path):
    def find(name, values):
        source = {name: np.asfortranarray(values) if request.param == "transposed" else values}
        if request.param == "bfloat16 file":
            torch.save({name: torch.from_numpy(values).bfloat16()}, source := tmp_path / "m.pt")
        return [(each["kind"], each["severity"], each["message"]) for each in findings(source)]

    return find


@pytest.mark.parametrize("shape", [(6, 12, 20), (6, 700, 900)])
@pytest.mark.parametrize(
    ("index", "value", "kind", "told"),
    [
        (4, 0, "dead_rows", "all zeros in expert 4"),
        ([1, 5], 1e-12, "vanishing", "all but zero in experts 1, 5"),
        (np.s_[[2, 5], -1, -1], np.nan, "nan", "in experts 2, 5"),
        (5, None, "duplicate", "same values in experts 3, 5"),
    ],
)
def test_the_expert_is_named(found, shape, index, value, kind, told):
    stack = normal(*shape)
    stack[index] = stack[3] if value is None else value
    ((seen, severity, message),) = found(STACK, stack)
    assert (seen, severity != "info") == (kind, True) and told in message


def test_experts_that_only_begin_alike_are_no_copies(found):
    stack = normal(6, 12, 20)
    stack[5, 0], stack[2, 0] = stack[3, 0], 0
    assert found(STACK, stack) == []


@pytest.mark.parametrize("shape", [(400, 16), (30_000, 96)])
@pytest.mark.parametrize("is_faint", [True, False])
@pytest.mark.parametrize(("rows", "severity"), [([41, 42, 300], "warning"), ([-3, -2, -1], "info")])
def test_untrained_tokens_are_named_unless_they_pad(found, shape, is_faint, rows, severity):
    table = normal(*shape)
    table[rows] = table[rows] * 1e-20 if is_faint else table[rows[0]]
    ((kind, seen, message),) = found(TABLE, table)
    assert (kind, seen) == ("untrained", severity)
    assert ", ".join(str(row % shape[0]) for row in rows) in message


def test_rows_that_only_rounding_made_equal_are_no_alarm(tmp_path):
    table = normal(400, 32)
    table[[41, 42, 300]] = table[41] * np.float32([[1], [1.000001], [1.000002]])
    writer, kind = gguf.GGUFWriter(tmp_path / "m.gguf", "test"), gguf.GGMLQuantizationType.Q4_0
    writer.add_tensor("token_embd.weight", gguf.quantize(table, kind), raw_dtype=kind)
    write_gguf(writer)
    assert findings({TABLE: table}) == []
    assert [(f["kind"], f["severity"]) for f in findings(tmp_path / "m.gguf")] == [
        ("untrained", "info")
    ]


@pytest.mark.parametrize(
    ("positions", "kinds"),
    [
        (
            np.arange(77, dtype="f4") * np.float32(0.9)
            + np.arange(77, dtype="f4") * np.float32(0.1),
            1,
        ),
        (np.arange(512).astype(ml_dtypes.bfloat16), 1),
        (np.arange(77, dtype="f2"), 0),
        (np.arange(77), 0),
    ],
)
def test_positions_must_be_whole_numbers(positions, kinds):
    assert bool(kinds) == bool((positions.astype("f8") != np.arange(positions.size)).any())
    seen = findings({"embeddings.position_ids": positions[None]})
    assert [each["kind"] for each in seen] == ["blended"] * kinds
