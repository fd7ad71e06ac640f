import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorloupe.api.sources import open_source
from tensorloupe.checks.scan import scan_snapshot
from tensorloupe.engine.job import Job

BNB_STATE = "weight.quant_state.bitsandbytes__nf4"
# Each library's tensors for a layer of 128 inputs and 64 outputs. A star marks packed codes.
LAYERS = [
    ("GPTQ", "*qweight i4 16,64; *qzeros i4 2,8; scales f2 2,64; g_idx i4 128"),
    ("GPTQ", "*qweight i4 16,64; *qzeros i4 2,8; scales f2 2,64"),
    ("AWQ", "*qweight i4 128,8; *qzeros i4 2,8; scales f2 2,64; bias f2 64"),
    ("bitsandbytes", f"*weight u1 4096,1; weight.absmax f4 128; *{BNB_STATE} u1 80"),
    ("bitsandbytes", "*weight f2 2048,1; *weight.absmax u1 128; weight.quant_map f4 16"),
    ("bitsandbytes", "*weight i1 64,128; SCB f4 64; weight_format u1 1"),
    ("MXFP4", "*up_blocks u1 2,64,4,16; *up_scales u1 2,64,4; up_bias f2 2,64"),
    ("MXFP4", "*weight.blocks u1 2,64,4,16; *weight.scales u1 2,64,4"),
    ("compressed-tensors", "*weight_packed i4 64,16; weight_scale f2 64,1; weight_shape i8 2"),
    ("MLX", "*weight u4 64,16; scales f2 64,2; biases f2 64,2"),
    ("", "weight f4 64,128; scales f4 64; blocks i8 4; weight.absmax f4 1; SCB f4 64"),
    ("", "qweight f4 64,128; scales f4 64; weight_packed i4 3"),
]


@pytest.mark.parametrize(("scheme", "layer"), LAYERS)
def test_packed_codes_are_marked_and_their_companions_are_not(tmp_path, scheme, layer):
    tensors, expected = {}, {}
    for name, dtype, shape in map(str.split, layer.split(";")):
        full = f"layer.{name.lstrip('*')}"
        tensors[full] = np.ones([int(length) for length in shape.split(",")], dtype)
        expected[full] = scheme if name.startswith("*") else ""
    save_file(tensors, tmp_path / "q.safetensors")
    snapshot = open_source(tmp_path / "q.safetensors")
    assert {name: entry.packed for name, entry in snapshot.entries.items()} == expected
    marked = {name for name in expected if expected[name]}
    assert [set(f.tensors) for f in snapshot.findings] == ([marked] if marked else [])


def test_codes_that_spell_nan_in_their_storage_type_are_no_finding(tmp_path):
    codes = np.full(8, 255, np.uint8)
    tensors = {"weight": codes.view("f2"), "weight.absmax": np.ones(1, "f4"), BNB_STATE: codes}
    save_file(tensors, tmp_path / "q.safetensors")
    findings = scan_snapshot(open_source(tmp_path / "q.safetensors"), Job()).findings
    assert [(finding.kind, finding.severity) for finding in findings] == [("packed", "info")]
