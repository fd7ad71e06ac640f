"""Each fault, planted in a healthy model, gives one finding that says where."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.api.sources import opened
from tensorloupe.checks.rules.gradients import gradient_findings
from tensorloupe.checks.scan import conclude, scan_snapshot
from tensorloupe.checks.subject import Subjects
from tensorloupe.checks.thresholds import Thresholds
from tensorloupe.engine.job import Job
from tensorloupe.tensor.arrays.lazy import Unreadable
from tests.core.checks.models import CONFIG, EMBEDDING, findings, layer, told, trained
from tests.oracle import weights

UP, GAIN = layer(3), layer(3, "input_layernorm.weight")


def planted(name, key, value):
    model = trained()
    model[name][key] = value(model[name][key]) if callable(value) else value
    return model


@pytest.mark.parametrize(
    ("name", "key", "value", "kind", "index", "words"),
    [
        (UP, (5, 2), -3e7, "extreme", [5, 2], "reaches -3.000e+07 at [5, 2]"),
        (UP, (5, 2), 900, "extreme", [5, 2], "times the size of its other values"),
        (layer(2, "self_attn.o_proj.bias"), 4, 1e9, "extreme", [4], "beyond ±1e+06"),
        (UP, ..., lambda w: w * 1e-6, "vanishing", None, "below 1e-06"),
        (UP, ..., 0, "zero", None, "is all zeros"),
        (EMBEDDING, ..., 0, "zero", None, "is all zeros"),
        (GAIN, ..., 0, "zero", None, "is all zeros"),
        ("model.norm.weight", ..., 0, "zero", None, "is all zeros"),
        (UP, ..., 0.5, "constant", None, "holds 0.5000 everywhere"),
        (GAIN, ..., 1, "constant", None, "holds 1.000 everywhere"),
        (UP, [7, 9], 0, "dead_rows", [7, 0], "2 of its 48 rows: 7, 9."),
        (UP, 0, 0, "dead_rows", [0, 0], "1 of its 48 rows: 0."),
        (UP, np.s_[:, 3], 0, "dead_rows", [0, 3], "1 of its 16 columns: 3."),
        (EMBEDDING, np.s_[100:110], 0, "dead_rows", [100, 0], "10 of its 400 rows: 100, 101"),
        (UP, ..., lambda w: w * 10, "out_of_line", None, "times larger"),
        (UP, ..., lambda w: w / 10, "out_of_line", None, "times smaller"),
        (layer(0), ..., lambda w: w * 10, "out_of_line", None, "times larger"),
        (GAIN, ..., lambda w: w * 50, "out_of_line", None, "times larger"),
        (UP, ..., trained()[layer(1)], "duplicate", None, f"exactly the values of {layer(1)}"),
    ],
)
def test_a_planted_fault_is_the_one_finding(name, key, value, kind, index, words):
    (found,) = findings(planted(name, key, value))
    assert (found["kind"], found["severity"]) == (kind, "warning")
    assert (found["tensors"][0], found["index"]) == (name, index)
    assert found["message"].startswith(name) and words in found["message"]
    assert "usually comes from" in found["message"]
    assert findings(planted(name, key, value), ignore=[kind, "out_of_line"]) == []


def test_two_strays_of_one_role_do_not_hide_each_other():
    model = {f"h.{n}.mlp.weight": weights((8, 8), seed=n) for n in range(12)}
    model["h.4.mlp.weight"] *= 50
    model["h.9.mlp.weight"] *= 60
    assert {f["tensors"][0] for f in findings(model)} == {"h.4.mlp.weight", "h.9.mlp.weight"}


def test_a_stray_is_found_among_stages_of_unequal_shapes():
    model = {f"layer{n}.conv.weight": weights((8 * n, 8, 3, 3), seed=n) for n in range(1, 5)}
    model["layer2.conv.weight"] *= 100
    assert [f["tensors"] for f in findings(model)] == [["layer2.conv.weight"]]


def test_a_head_without_peers_is_held_against_all_other_weights():
    head = trained()[UP][:10]
    assert findings(trained() | {"fc.weight": head * 10}) == []
    (found,) = findings(trained() | {"fc.weight": head * 1000})
    assert (found["kind"], found["tensors"]) == ("out_of_line", ["fc.weight"])
    assert "larger than any of the other weights" in found["message"]
    assert told(planted(UP, ..., lambda w: w * 1000)) == [("out_of_line", "warning")]


@pytest.mark.parametrize("name", ["loss", "logit_scale", "best_model.logit_scale"])
def test_an_infinite_number_is_critical_unless_it_is_a_best_score(name):
    assert told({name: np.array(np.inf)}) == [("inf", "critical")]


def test_a_file_of_zeros_is_not_taken_for_a_fresh_model():
    assert ("zero", "warning") in told({name: 0 * w for name, w in trained().items()})


def test_a_copied_layer_is_one_finding():
    model = trained()
    model |= {n.replace(".1.", ".4."): w.copy() for n, w in model.items() if ".1." in n}
    (found,) = findings(model)
    assert (found["kind"], found["severity"], len(found["tensors"])) == ("duplicate", "warning", 10)


def test_equal_statistics_are_not_enough_for_a_duplicate():
    first = np.arange(1, 65, dtype=np.float32).reshape(8, 8)  # Its sums are exact in any order.
    second = first.copy()
    second[[2, 3]] = first[[3, 2]]
    assert tensorloupe.TensorStats.of(first) == tensorloupe.TensorStats.of(second)
    assert told({"q.weight": first, "k.weight": second}) == []
    assert told({"q.weight": first, "k.weight": first.copy()}) == [("duplicate", "warning")]


def test_values_are_read_once_but_for_suspects_and_judging_reads_none():
    model = trained()
    with opened(model) as snapshot:
        scan_snapshot(snapshot, job := Job())
    assert job.done == sum(w.size for w in model.values())

    model[UP] = model[layer(1)].copy()
    model[layer(2)][5] = 0
    with opened(model) as snapshot:
        result = scan_snapshot(snapshot, job := Job())
    assert job.done == job.total == sum(w.size for w in model.values()) + 2 * model[UP].size
    gone = (Unreadable(t.entry.array.dtype, t.entry.array.shape, "Gone.") for t in result.tensors)
    facts = [t._replace(entry=replace(t.entry, array=next(gone))) for t in result.tensors]
    assert [finding.kind for finding in result.findings] == ["dead_rows", "duplicate"]
    assert conclude(snapshot, Subjects(facts)).findings == result.findings


def folder(path, model, **config):
    path.mkdir(exist_ok=True)
    save_file(model, path / "model.safetensors")
    (path / "config.json").write_text(json.dumps(CONFIG | config))
    return path


@pytest.mark.parametrize(
    ("config", "count", "words"),
    [
        ({"vocab_size": 402}, 1, "it is 400 × 16, but vocab_size is 402, which makes it 402 × 16"),
        ({"intermediate_size": 64}, 12, "intermediate_size is 64"),
        ({"num_key_value_heads": 4}, 6, "it is 8 × 16, but"),
        ({"num_hidden_layers": 5}, 6, "beyond the last layer"),
    ],
)
def test_shapes_that_contradict_one_setting_are_one_finding(tmp_path, config, count, words):
    assert findings(folder(tmp_path, trained())) == []
    (found,) = findings(folder(tmp_path, trained(), **config))
    assert (found["kind"], len(found["tensors"])) == ("config_shape", count)
    assert words in found["message"]
    assert findings(folder(tmp_path, trained(), **config, model_type="unheard_of")) == []


@pytest.mark.parametrize("written", [float, str])
def test_a_size_counts_however_it_is_written(tmp_path, written):
    size = CONFIG["intermediate_size"]
    assert findings(folder(tmp_path, trained(), intermediate_size=written(size))) == []
    (found,) = findings(folder(tmp_path, trained(), intermediate_size=written(size + 1)))
    assert f"intermediate_size is {size + 1}," in found["message"]
    (found,) = findings(folder(tmp_path, trained(), intermediate_size=written(0.5)))
    assert (found["severity"], "no shape is held" in found["message"]) == ("info", True)


@pytest.mark.parametrize(("shape", "inputs"), [((128, 1, 3), 3), ((3, 3, 3, 64), 27)])
def test_a_small_kernel_may_start_far_larger_than_the_matrices_around_it(shape, inputs):
    rng = np.random.default_rng(0)
    net = {f"h.{n}.weight": rng.normal(0, 0.02, (96, 96)) for n in range(10)}
    assert findings(net | {"stem.weight": rng.normal(0, (2 / inputs) ** 0.5, shape)}) == []


def test_a_kernel_stands_out_among_kernels_of_many_shapes_but_one_size():
    rng = np.random.default_rng(0)
    net = {
        f"stage{n}.conv.weight": rng.normal(0, 0.02, (16 + 4 * n, 16, 3, 3)).astype(np.float32)
        for n in range(10)
    }
    assert findings(net) == []
    for name in net:
        (found,) = findings(net | {name: net[name] * 15})
        assert (found["kind"], found["tensors"]) == ("out_of_line", [name])


def test_a_transposed_weight_contradicts_the_config_of_its_component(tmp_path):
    model = trained()
    model[UP] = model[UP].T.copy()
    (tmp_path / "model_index.json").write_text('{"text_encoder": ["transformers", "LlamaModel"]}')
    folder(tmp_path / "text_encoder", model)
    (found,) = findings(tmp_path)
    assert found["tensors"] == [f"text_encoder.{UP}"]
    assert "text_encoder/config.json" in found["message"] and "transposition" in found["message"]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("fc.weight", [60, 80], []),
        ("fc.weight", [60, 81], [("exploding_gradient", "warning")]),
        ("fc.weight", [6e-9, 9e-9], []),
        ("fc.weight", [6e-9, 7e-9], [("vanishing_gradient", "warning")]),
        ("fc.weight", [0, 0], [("vanishing_gradient", "warning")]),
        ("fc.weight", [1e9, np.nan], [("nan", "critical")]),
        ("key.bias", [0, 1e-12], [("vanishing_gradient", "info")]),
        ("fc.lora_A.weight", [0, 0], [("vanishing_gradient", "info")]),
    ],
)
def test_a_gradient_is_judged_by_its_norm_whether_given_or_saved(name, values, expected, tmp_path):
    gradient = np.array(values, np.float64)
    given = gradient_findings(name, tensorloupe.TensorStats.of(gradient))
    assert [(finding.kind, finding.severity) for finding in given] == expected
    assert told({f"{name}.grad": gradient}) == expected
    save_file({name: gradient}, tmp_path / "grads.safetensors")
    assert told(tmp_path / "grads.safetensors") == expected


@pytest.mark.parametrize(
    ("name", "value", "threshold"),
    [
        ("extreme", lambda w: w * 4, 0.5),
        ("extreme_std", lambda w: w * 4, 0.1),
        ("spike", lambda w: np.where(w == w.max(), 1, w), 10),
        ("vanishing", lambda w: w / 4, 0.02),
        ("out_of_line", lambda w: w * 4, 3),
    ],
)
def test_a_stricter_threshold_finds_what_the_default_passes(name, value, threshold):
    model = {n: w for n, w in planted(UP, ..., value).items() if "up_proj" in n}
    assert findings(model) == []
    assert [f["tensors"] for f in findings(model, thresholds={name: threshold})] == [[UP]]


def test_a_share_of_dead_rows_can_be_allowed():
    model = planted(UP, np.s_[4:16], 0)
    assert told(model, thresholds={"dead_rows": 0.24}) == [("dead_rows", "warning")]
    assert told(model, thresholds={"dead_rows": 0.25}) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"thresholds": {"extrem": 1}}, "'extrem' is not a threshold. There are: extreme,"),
        ({"thresholds": {"ignored": 1}}, "not a threshold"),
        ({"thresholds": {"extreme": "big"}}, "must be a number"),
        ({"thresholds": {"extreme": np.nan}}, "must be a number"),
        ({"thresholds": {"extreme": None}}, "must be a number"),
        ({"thresholds": {"out_of_line": 0.5}}, "from 1 up"),
        ({"thresholds": {"dead_rows": 5}}, "from 0 to 1"),
        ({"thresholds": 5}, "a mapping"),
        ({"ignore": ["unreadable"]}, "not a kind of finding that can be ignored"),
        ({"ignore": 5}, "not a kind"),
    ],
)
def test_a_bad_setting_is_refused(options, words):
    with pytest.raises(tensorloupe.Error, match=words):
        tensorloupe.scan({}, **options)


def test_one_kind_may_be_given_bare():
    assert Thresholds.of(ignored="nan").ignored == {"nan"}
