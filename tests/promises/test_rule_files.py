"""A rule file that a release saved, with every key, wildcard and transform that it had."""

import numpy as np

import tensorloupe
from tests.promises.pinning import STORED


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_a_rule_file_of_format_1_means_what_it_did():
    m, cube = counting(8, 8), counting(2, 3, 4)
    wide, halves = counting(2, 12), [0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]
    pairs = {
        ("layers.12.mlp.up.weight", "blk.12.mlp.up.w"): (m, m),
        ('naïve "name"', "onnx::MatMul_191"): (m, m.T),
        ("kernel", "hwio"): (cube, cube.transpose(1, 2, 0)),
        ("flat", "folded"): (cube.reshape(4, 6), cube),
        ("query", "interleaved"): (wide.T[halves], wide.T),
        ("columns", "halved"): (wide, wide[:, halves]),
        ("part", "whole"): (m[:, 1:3], m),
        ("keys", "grouped"): (m[[2, 3, 6, 7]], m),
        ("fused", "second_half"): (m, m[4:]),
        ("expert", "stack"): (m[2], m),
        ("norm", "doubled_and_shifted"): (m, m * 2 + 1),
        ("vocabulary", "grown"): (m[:5], m),
    }
    a = {name: values for (name, _), (values, _) in pairs.items()} | {"x.position_ids": m}
    b = {name: values for (_, name), (_, values) in pairs.items()} | {"step": m}
    found = tensorloupe.compare(a, b, rules=STORED / "rules-1.toml", by_name=True).to_dict()
    changes = {(pair["a"], pair["b"]): pair["changed_count"] for pair in found["pairs"]}
    assert changes == dict.fromkeys(pairs, 0)
    assert found["only_a"] == found["only_b"] == []
