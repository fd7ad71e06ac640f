import numpy as np
import pytest


def test_the_tree_is_in_natural_order_and_layers_add_up_their_tensors(cli, model):
    assert cli("ls", model).out.splitlines()[1:] == [
        "safetensors, 4 tensors, 536 values, 2.09 KiB",
        "",
        "Name          Type     Shape      Values      Size",
        "embed         float32  50 × 8        400  1.56 KiB",
        "layers                 3 tensors     136     544 B",
        "├─ 2                   2 tensors      72     288 B",
        "│  ├─ bias    float32  8               8      32 B",
        "│  └─ weight  float32  8 × 8          64     256 B",
        "└─ 10.weight  float32  8 × 8          64     256 B",
    ]


def test_json_has_name_dtype_and_shape(cli, model, weights):
    listed = {
        t["name"]: (t["dtype"], t["shape"]) for t in cli("ls", model, "--json").document["tensors"]
    }
    assert listed == {name: ("float32", list(w.shape)) for name, w in weights.items()}


def test_a_prefix_takes_a_subtree_and_is_dropped(cli, model):
    tensors = cli("ls", f"{model}::layers.2", "--json").document["tensors"]
    assert {tensor["name"] for tensor in tensors} == {"bias", "weight"}


def test_filters_add_up(cli, model):
    tensors = cli("ls", model, "--json", "--filter", "*.bias", "--filter", "embed").document[
        "tensors"
    ]
    assert {tensor["name"] for tensor in tensors} == {"embed", "layers.2.bias"}


def test_a_source_without_tensors_is_listed(cli, save):
    status, out, _ = cli("ls", save({}))
    assert status == 0 and "0 tensors" in out


def test_wide_characters_keep_the_columns_aligned(cli, save):
    lines = cli("ls", save({"权重": np.zeros(1), "abcd": np.zeros(1)})).out.splitlines()
    assert lines[-1].removeprefix("权重") == lines[-2].removeprefix("abcd")


@pytest.mark.parametrize("command", ["ls", "stats"])
def test_one_enormous_name_does_not_widen_every_row(cli, save, command):
    tensors = {name: np.zeros(1) for name in ["x" * 100_000, *map(str, range(200))]}
    out = cli(command, save(tensors)).out
    assert "x" * 100_000 in out and len(out) < 200_000
