"""`BASE+ADAPTER`, and adapters that do not load. Plain float64 numpy gives the right answers."""

import json
import tracemalloc

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.anatomy.adapters.subspaces import leading_directions
from tensorloupe.api.sources import opened
from tensorloupe.engine import parcels
from tensorloupe.storage.source import Source
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe_app.cli.main import run as command
from tests.quantizers import SCHEMES, model

BASE = model(np.random.default_rng(0), layers=3)
CONFIG = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "target_modules": ["up"]}
UP = "layers.{}.up.weight"


def factors(size=0.03, layers=range(3), seed=1, shape=(64, 256)):
    rng = np.random.default_rng(seed)
    sides = ("B", (shape[0], 4)), ("A", (4, shape[1]))
    return {
        f"base_model.model.layers.{layer}.up.lora_{side}.weight": rng.normal(0, size, s).astype(
            "f4"
        )
        for layer in layers
        for side, s in sides
    }


def adapter(path, tensors=None, **options):
    path.mkdir()
    save_file(factors() if tensors is None else tensors, path / "adapter_model.safetensors")
    (path / "adapter_config.json").write_text(json.dumps(CONFIG | options))
    return path


def merge(tensors, scale=2.0, base=BASE, layers=range(3)):
    result = dict(base)
    for layer in layers:
        up, down = (tensors[f"base_model.model.layers.{layer}.up.lora_{s}.weight"] for s in "BA")
        name = UP.format(layer)
        result[name] = (base[name].astype(float) + scale * up.astype(float) @ down).astype("f4")
    return result


def diff(a, b):
    return tensorloupe.compare(a, b).to_dict()


def alarms(document):
    return [each["message"] for each in document["findings"] if each["severity"] != "info"]


@pytest.fixture
def base(tmp_path):
    save_file(BASE, path := tmp_path / "base.safetensors")
    return path


@pytest.fixture
def source(base, tmp_path):
    return f"{base}+{adapter(tmp_path / 'lora')}"


def test_the_source_holds_the_merged_weights(source):
    with tensorloupe.open(source) as snapshot:
        assert sorted(snapshot) == sorted(BASE)
        for name, values in merge(factors()).items():
            np.testing.assert_array_equal(snapshot[name].numpy(), values)
    with tensorloupe.open(f"{source}::layers.1") as part:
        np.testing.assert_array_equal(part["up.weight"].numpy(), merge(factors())[UP.format(1)])


def test_two_adapters_are_merged_in_turn(source, tmp_path):
    second = adapter(tmp_path / "second", factors(seed=2))
    both = merge(factors(seed=2), base=merge(factors()))
    assert diff(f"{source}+{second}", both)["verdict"] == "equivalent"


def test_a_plus_in_a_name_stays_in_it(tmp_path):
    for name in ("a", "b", "a+b", "c+d"):
        (tmp_path / name).touch()
    assert Source.of(f"{tmp_path}/a+b").kind == "path"
    assert Source.of("https://host/a+b.gguf").kind == "url"
    parts = Source.of(f"{tmp_path}/a+b+{tmp_path}/c+d").merged
    assert [part.path.name for part in parts] == ["a+b", "c+d"]


def test_a_merged_source_shows_no_secrets():
    source = Source.of("https://me:secret@host/a?token=secret+https://host/b?token=secret")
    assert str(source) == source.lasting == "https://host/a+https://host/b"


def test_what_is_no_adapter_is_refused(base):
    with pytest.raises(tensorloupe.Error, match="is no adapter"):
        tensorloupe.open(f"{base}+{base}")
    with pytest.raises(tensorloupe.Error, match="nowhere"):
        tensorloupe.open(f"{base}+nowhere")


@pytest.mark.parametrize("scheme", ["float32", "bfloat16", "Q8_0", "Q4_0", "gptq4"])
@pytest.mark.parametrize(
    ("scale", "told"), [(2, None), (1, "0.5 times"), (8, "scale of 8"), (0, "not merged")]
)
def test_a_merge_is_verified_through_its_rounding(source, tmp_path, scheme, scale, told):
    other = SCHEMES[scheme](tmp_path / "merged", merge(factors(), scale))
    for document in (diff(source, other), diff(other, source)):
        assert document["verdict"] == ("different" if told else "equivalent")
        assert told in document["summary"] if told else not alarms(document)


def test_an_update_that_is_smaller_than_the_quantization_is_still_missed(base, tmp_path):
    source = f"{base}+{adapter(tmp_path / 'lora', factors(0.01))}"
    right = SCHEMES["Q4_1"](tmp_path / "right", merge(factors(0.01)))
    assert diff(source, right)["verdict"] == "equivalent"
    assert "not merged" in diff(source, SCHEMES["Q4_1"](tmp_path / "wrong", BASE))["summary"]


def test_the_one_layer_that_was_not_merged_is_named(source):
    (finding,) = diff(source, merge(factors(), layers=(0, 2)))["findings"]
    assert (finding["severity"], finding["tensors"]) == ("critical", [UP.format(1)])


def test_a_small_update_in_bfloat16_is_told_from_none(tmp_path):
    narrow = {name: values.astype(ml_dtypes.bfloat16).astype("f4") for name, values in BASE.items()}
    base = SCHEMES["bfloat16"](tmp_path / "base", BASE)
    source = f"{base}+{adapter(tmp_path / 'lora', factors(0.002))}"
    right = SCHEMES["bfloat16"](tmp_path / "right", merge(factors(0.002), base=narrow))
    assert diff(source, right)["verdict"] == "equivalent"
    assert "not merged" in diff(source, base)["summary"]


def test_a_quantized_base_brings_its_rounding_along(tmp_path):
    base, lora = SCHEMES["gptq4"](tmp_path / "base", BASE), adapter(tmp_path / "lora")
    assert diff(f"{base}+{lora}", merge(factors()))["verdict"] == "equivalent"
    assert diff(base, adapter(tmp_path / "weak", factors(0.001)))["verdict"] == "different"


def test_the_change_in_all_is_of_the_whole_model(base, tmp_path):
    after = merge(factors())
    moved = np.hypot.reduce([np.linalg.norm(after[name] - BASE[name]) for name in BASE])
    share = moved / np.hypot.reduce([np.linalg.norm(values) for values in BASE.values()])
    assert f"by {100 * share:.2f} % in all" in diff(base, adapter(tmp_path / "lora"))["summary"]


@pytest.mark.parametrize(
    "options",
    [
        {"layers_to_transform": [0, 2], "layers_pattern": "layers"},
        {"exclude_modules": ["1.up"]},
        {"target_modules": r".*\.[02]\.up"},
    ],
)
def test_modules_that_the_config_leaves_out_are_not_merged(base, tmp_path, options):
    some = adapter(tmp_path / "some", **options)
    assert "leaves out 1 of the 3" in alarms(tensorloupe.scan(some).to_dict())[0]
    assert diff(f"{base}+{some}", merge(factors(), layers=(0, 2)))["verdict"] == "equivalent"
    assert len(diff(base, some)["pairs"]) == 2
    assert diff(adapter(tmp_path / "all"), some)["verdict"] == "different"


@pytest.mark.parametrize(
    ("tensors", "told"),
    [
        ({name: np.zeros(0, "f4") for name in factors()}, "ZeRO-3"),
        ({f"_orig_mod.{name}": values for name, values in factors().items()}, "_orig_mod."),
        ({f"module.{name}": values for name, values in factors().items()}, "prefix"),
    ],
)
def test_an_adapter_that_loads_nothing(base, tmp_path, tensors, told):
    broken = adapter(tmp_path / "broken", tensors)
    assert any(told in each for each in alarms(tensorloupe.scan(broken).to_dict()))
    for document in (diff(base, broken), diff(f"{base}+{broken}", merge(factors()))):
        assert document["verdict"] == "undecided" and told in document["summary"]
    assert diff(adapter(tmp_path / "whole"), broken)["verdict"] == "different"


@pytest.mark.parametrize(
    ("prefix", "told"), [("", "lack the prefix"), ("base_model.model.net.model.", "“net.”")]
)
def test_keys_that_are_nested_otherwise_than_peft_expects(tmp_path, prefix, told):
    (base := tmp_path / "base").mkdir()
    save_file(
        {f"model.{name}": values for name, values in BASE.items()}, base / "model.safetensors"
    )
    (base / "config.json").write_text(json.dumps({"model_type": "novel"}))
    tensors = {name.replace("base_model.model.", prefix): v for name, v in factors().items()}
    (message,) = alarms(diff(base, adapter(tmp_path / "lora", tensors)))
    assert told in message


def test_a_rank_that_the_factors_lack(tmp_path):
    wrong = adapter(tmp_path / "wrong", r=8, lora_alpha=16)
    assert "rank 8" in alarms(tensorloupe.scan(wrong).to_dict())[0]
    assert diff(adapter(tmp_path / "right"), wrong)["verdict"] == "different"


def test_a_run_of_adapters_has_a_history_as_merged_models(base, tmp_path, capsys):
    (run := tmp_path / "run").mkdir()
    steps = [adapter(run / f"checkpoint-{step}", factors(step / 1000)) for step in (10, 20)]
    for sources in ([f"{base}+{run}"], [f"{base}+{step}" for step in steps]):
        assert command(["history", *sources, "--json"]) == 0
        document = json.loads(capsys.readouterr().out)
        assert document["steps"] == [10, 20] and UP.format(0) in document["tensors"]


def test_a_right_merge_of_a_faint_update_is_not_blamed_after_quantizing(base, tmp_path):
    source = f"{base}+{adapter(tmp_path / 'lora', factors(0.001))}"
    right = SCHEMES["Q4_0"](tmp_path / "right", merge(factors(0.001)))
    assert diff(source, right)["verdict"] == "equivalent"


def test_an_adapter_without_tensors(base, tmp_path):
    empty = adapter(tmp_path / "empty", {})
    assert "no tensors" in alarms(tensorloupe.scan(empty).to_dict())[0]
    assert diff(f"{base}+{empty}", merge(factors()))["verdict"] == "undecided"
    with pytest.raises(tensorloupe.Error, match="no tensors"):
        diff(base, empty)


def test_an_adapter_that_was_never_trained(base, tmp_path):
    tensors = {name: values * ("lora_A" in name) for name, values in factors().items()}
    idle = adapter(tmp_path / "idle", tensors)
    for document in (tensorloupe.scan(idle).to_dict(), diff(base, idle)):
        (message,) = alarms(document)
        assert "update is zero" in message


def test_a_base_with_other_layers(base, tmp_path):
    longer = adapter(tmp_path / "longer", factors(layers=range(4)))
    document = diff(f"{base}+{longer}", merge(factors()))
    assert document["verdict"] == "equivalent" and "lacks" in document["summary"]
    shorter = adapter(tmp_path / "shorter", factors(layers=range(2)))
    assert UP.format(2) in alarms(diff(base, shorter))[0]


def test_a_module_that_may_have_another_name_leaves_the_merge_open(base, tmp_path):
    tensors = {name.replace(".up.", ".fc."): values for name, values in factors().items()}
    renamed = adapter(tmp_path / "renamed", tensors, target_modules=["fc"])
    assert diff(f"{base}+{renamed}", merge(factors()))["verdict"] == "undecided"


def test_an_adapter_in_gguf_on_experts_and_the_embedding(tmp_path):
    def written(name, tensors, alpha=None):
        writer = gguf.GGUFWriter(path := tmp_path / name, "llama")
        if alpha:
            writer.add_type("adapter")
            writer.add_float32("adapter.lora.alpha", alpha)
        for key, values in tensors.items():
            writer.add_tensor(key, values.astype("f4"))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    draw, stack, table = (
        np.random.default_rng(0).normal,
        "blk.0.ffn_up_exps.weight",
        "token_embd.weight",
    )
    base = {stack: draw(size=(3, 8, 6)), table: draw(size=(10, 6))}
    b, a, columns, rows = (draw(size=s) for s in ((3, 8, 2), (3, 2, 6), (6, 2), (10, 2)))
    own = {
        f"{stack}.lora_b": b,
        f"{stack}.lora_a": a,
        f"{table}.lora_b": columns,
        f"{table}.lora_a": rows,
    }
    with tensorloupe.open(f"{written('m.gguf', base)}+{written('a.gguf', own, 6)}") as merged:
        np.testing.assert_allclose(merged[stack].numpy(), base[stack] + 3 * b @ a, atol=1e-5)
        np.testing.assert_allclose(
            merged[table].numpy(), base[table] + 3 * rows @ columns.T, atol=1e-5
        )


def test_the_leading_directions_of_a_matrix_too_wide_to_decompose_whole():
    matrix = np.random.default_rng(0).normal(size=(300, 1000))
    found, right = leading_directions(InMemory(matrix), 4), np.linalg.svd(matrix)[2][:4]
    np.testing.assert_allclose(found @ found.T, right.T @ right, atol=1e-7)


def test_a_merged_weight_is_never_held_whole_and_can_go_to_a_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLOUPE_THREADS", "1")
    weight = np.random.default_rng(0).standard_normal((4096, 2048), np.float32)
    save_file({UP.format(0): weight}, base := tmp_path / "base.safetensors")
    tensors = factors(layers=[0], shape=weight.shape)
    tensors["base_model.model.layers.0.up.lora_magnitude_vector"] = np.full(4096, 3, "f4")
    source = f"{base}+{adapter(tmp_path / 'dora', tensors, use_dora=True)}"
    with opened(source) as snapshot:
        (array,), _ = parcels.unpacked(
            parcels.pickled(snapshot.entries[UP.format(0)].array).payload
        )
        tracemalloc.start()
        rows = array.values((range(8), range(2048)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 3, rtol=1e-6)
    assert peak < weight.nbytes


def test_a_cached_result_minds_the_adapters_config(cache, source, tmp_path):
    save_file(merge(factors()), other := tmp_path / "merged.safetensors")
    for alpha, verdict in ((8, "equivalent"), (4, "different"), (8, "equivalent")):
        (tmp_path / "lora/adapter_config.json").write_text(
            json.dumps(CONFIG | {"lora_alpha": alpha})
        )
        assert diff(source, other)["verdict"] == verdict
