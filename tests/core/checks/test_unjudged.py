import json

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tests.core.checks.models import CONFIG, LAYERS, alarms, findings, layer, trained

CODES = np.random.default_rng(0).integers(0, 16, (16, 64))


def unjudged(source):
    return tensorloupe.scan(source).to_dict()["unjudged"]


def folder(path, tensors, **config):
    save_file(tensors, path / "model.safetensors")
    (path / "config.json").write_text(json.dumps(CONFIG | config))
    return path


def test_all_of_a_known_model_is_judged(tmp_path):
    constants = {"position_ids": np.arange(64)[None], "mask": np.ones((8, 8), np.uint8)}
    assert unjudged(folder(tmp_path, trained() | constants)) == []


@pytest.mark.parametrize(
    ("reason", "name", "values"),
    [
        ("codes", "fc._weight_qdata", CODES.astype(np.int8)),
        ("codes", "fc.weight", CODES.astype(ml_dtypes.float8_e4m3fn)),
        ("purpose", "arr_0", np.zeros((8, 8))),
        ("purpose", "fc.weight", CODES.astype(np.complex64)),
        ("empty", "fc.spare", np.zeros(0)),
    ],
)
def test_what_no_rule_can_judge_is_named(reason, name, values):
    tensors = trained() | {name: values}
    (told,) = unjudged(tensors)
    assert (told["reason"], told["tensors"], alarms(tensors)) == (reason, [name], [])
    assert name in told["message"]


def test_packed_weights_are_judged_neither_by_value_nor_by_shape(tmp_path):
    tensors = {"fc.qweight": CODES.astype(np.int32), "fc.scales": np.ones((2, 64), np.float16)}
    told = {each["reason"]: each["tensors"] for each in unjudged(folder(tmp_path, tensors))}
    assert told == {"packed": ["fc.qweight"], "config": []}


@pytest.mark.parametrize(
    "config", [{"model_type": "novel"}, {"auto_map": {"AutoConfig": "own.Config"}}]
)
def test_a_config_that_is_not_understood_is_told_of(tmp_path, config):
    (told,) = unjudged(folder(tmp_path, trained(), hidden_size=7, **config))
    assert told["reason"] == "config"
    assert told["message"].startswith(f"{5 * LAYERS + 1} tensors' shapes were not held against")


def test_a_weight_that_a_known_config_does_not_describe_is_counted(tmp_path):
    tensors = trained()
    tensors[layer(0, "mlp.novel.weight")] = tensors.pop(layer(0))
    (told,) = unjudged(folder(tmp_path, tensors))
    assert told["message"].startswith("1 tensor's shape was not held against config.json")


def write_importance(path, sums):
    writer = gguf.GGUFWriter(path, "")
    writer.add_type("imatrix")
    for number, values in enumerate(sums):
        writer.add_tensor(f"blk.{number}.ffn_down.weight.in_sum2", values)
        writer.add_tensor(f"blk.{number}.ffn_down.weight.counts", np.float32([[2e6]]))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    return path


def test_an_importance_matrix_may_be_of_any_size_but_must_be_finite(tmp_path):
    sums = np.random.default_rng(0).lognormal(10, 1, (6, 1, 64)).astype(np.float32)
    sums[2] *= 1e9  # A layer with massive activations.
    assert findings(write_importance(tmp_path / "healthy.gguf", sums)) == []
    sums[3, 0, 5] = np.nan
    assert [f["kind"] for f in findings(write_importance(tmp_path / "bad.gguf", sums))] == ["nan"]


def test_large_values_of_unknown_purpose_are_not_blamed_on_training():
    assert alarms({"codebook.cluster_size": np.float32([3e7, 1])}) == []
    (message,) = alarms({"arr_0": np.float32([3e7, 1])})
    assert "Its name does not tell whether that is meant." in message
