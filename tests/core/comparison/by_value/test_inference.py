"""What pairing by evidence must and must not conclude."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def diff(a, b):
    return tensorloupe.compare(a, b).to_dict()


def pairs_of(document):
    return {(pair["a"], pair["b"]): pair["paired_by"] for pair in document["pairs"]}


def severities(document):
    return {(finding["kind"], finding["severity"]) for finding in document["findings"]}


def layers(count=4):
    shapes = {"fc.weight": (24, 16), "fc.bias": (24,)}
    return {f"h.{n}.{role}": normal(*s, seed=n) for n in range(count) for role, s in shapes.items()}


def test_unrelated_tensors_of_one_shape_stay_unpaired():
    a = layers() | {"head.weight": normal(10, 16, seed=1), "head.bias": normal(10, seed=1)}
    b = layers() | {"proj.weight": normal(10, 16, seed=2), "proj.bias": normal(10, seed=2)}
    document = diff(a, b)
    assert (document["only_a"], document["only_b"]) == (
        ["head.weight", "head.bias"],
        ["proj.weight", "proj.bias"],
    )
    assert (document["verdict"], document["findings"]) == ("different", [])


def test_weights_beside_optimizer_state_are_the_same_model():
    state = {n: {"exp_avg": values * 0.1} for n, values in enumerate(layers().values())}
    document = diff({"model": layers(), "optimizer": {"state": state}}, layers())
    assert (document["verdict"], set(pairs_of(document).values())) == ("equivalent", {"prefix"})
    assert set(document["bookkeeping_a"].values()) == {"training state"}


@pytest.mark.parametrize(
    ("shape", "convert"),
    [
        ((16, 16), np.transpose),
        ((8, 3, 3, 3), lambda w: w.transpose(2, 3, 1, 0)),
        ((8, 8, 5), lambda w: w.transpose(2, 1, 0)),
        ((24, 16), lambda w: w.reshape(24, 16, 1, 1)),
        ((24, 16), lambda w: w.T.reshape(16, 3, 8)),
        ((16, 24), lambda w: w.T.reshape(3, 8, 16)),
        ((24, 16), lambda w: w.reshape(3, 8, 16)),
    ],
)
def test_axis_orders_and_reshapes_are_seen_through_under_another_name(shape, convert):
    values = normal(*shape)
    for a, b in ((values, convert(values)), (convert(values), values)):
        document = diff({"x": a}, {"y": b})
        assert (document["verdict"], document["pairs"][0]["changed_count"]) == ("equivalent", 0)


def test_one_changed_bit_survives_a_rename_and_a_transposition():
    a = normal(40, 30)
    b = a.T.copy()
    b[7, 33] = np.nextafter(b[7, 33], np.float32(9))
    (pair,) = diff({"x": a}, {"y": b})["pairs"]
    assert (pair["status"], pair["changed_count"], pair["max_abs_index"]) == ("changed", 1, [33, 7])


def test_equal_norms_follow_their_layers_and_otherwise_say_that_they_are_ambiguous():
    a = layers() | {f"h.{n}.norm.weight": np.ones(16, np.float32) for n in range(4)}
    a["h.0.norm.weight"] = normal(16)
    renamed = {name.replace("h.", "blocks/").replace("weight", "w"): v for name, v in a.items()}
    assert pairs_of(diff(a, renamed))["h.2.norm.weight", "blocks/2.norm.w"] == "neighbours"

    scrambled = diff(a, {f"{'qwertzuiopas'[at]}x": v for at, v in enumerate(a.values())})
    assert (scrambled["verdict"], severities(scrambled)) == ("equivalent", {("ambiguous", "info")})


@pytest.mark.parametrize(
    ("rows", "verdict", "finding"),
    [
        (np.zeros((8, 16)), "equivalent", ("padding", "info")),
        (normal(8, 16), "different", ("resized", "warning")),
        (np.full((8, 16), np.nan), "different", ("nan", "critical")),
    ],
)
@pytest.mark.parametrize("name", ["embed", "tokens"])
def test_added_rows_matter_unless_they_are_padding(rows, verdict, finding, name):
    old = normal(50, 16)
    document = diff({"embed": old}, {name: np.vstack([old, rows]).astype(np.float32)})
    assert (document["verdict"], severities(document)) == (verdict, {finding})
    assert document["pairs"][0]["transforms"] == [{"kind": "overlap", "axis": 0, "a": 50, "b": 58}]


def test_a_tensor_overwritten_by_another_layers_is_named():
    b = layers() | {"h.2.fc.weight": layers()["h.1.fc.weight"]}
    assert [(f["kind"], f["tensors"]) for f in diff(layers(), b)["findings"]] == [
        ("swapped", ["h.2.fc.weight"])
    ]


def test_swapped_norms_are_named_however_near_they_are():
    a = {f"h.{n}.norm": 1 + normal(32, seed=n) / 50 for n in range(3)}
    document = diff(a, dict(zip(a, [*list(a.values())[1:], a["h.0.norm"]], strict=True)))
    assert {
        name for f in document["findings"] if f["severity"] == "critical" for name in f["tensors"]
    } == set(a)


def test_a_pruned_or_distilled_model_raises_no_alarm():
    a = layers(6)
    assert diff(a, layers(4))["findings"] == []
    student = {
        n: v + normal(*v.shape, seed=9) / 8
        for n, v in zip(layers(3), [v for n, v in a.items() if int(n[2]) % 2 == 0], strict=True)
    }
    assert diff(a, student)["findings"] == []


def test_a_scale_of_a_whole_role_is_a_difference_but_no_fault():
    a = layers() | {"extra": normal(9)}
    document = diff(
        a, {name: values * 8 if "bias" in name else values for name, values in a.items()}
    )
    assert (document["verdict"], severities(document)) == ("different", {("scale", "warning")})
    assert document["pairs"][0]["transforms"] == [{"kind": "scale", "factor": 8, "undone": False}]


def test_a_fine_tunes_summary_names_what_stayed_and_the_rows_that_moved(tmp_path):
    a = layers() | {"embed.weight": normal(50, 16)}
    b = {
        name: v if name.startswith(("h.0", "embed")) else v + normal(*v.shape, seed=9) / 20
        for name, v in a.items()
    }
    b["embed.weight"] = (
        b["embed.weight"] + np.eye(50, 16, -48, dtype=np.float32) * [[0.5]] * np.arange(50)[:, None]
    )
    save_file({name: v.astype(np.float32) for name, v in b.items()}, tmp_path / "model.safetensors")
    (tmp_path / "tokenizer.json").write_text(
        json.dumps({"model": {"vocab": {f"t{n}": n for n in range(50)}}})
    )
    told = repr(tensorloupe.compare(a, tmp_path))
    assert "Unchanged: h.0." in told
    assert "2 of 50 rows changed, most of all 49 “t49”, 48 “t48”." in told
    (tmp_path / "tokenizer.json").write_text("")
    assert "tokenizer.json is empty" in repr(tensorloupe.compare(a, tmp_path))


def test_thousands_of_scrambled_tensors_of_one_shape_each_find_their_own():
    values = normal(1500, 8, 12)
    order = np.random.default_rng(0).permutation(len(values))
    document = diff(
        {f"a{n}x": v for n, v in enumerate(values)},
        {f"b{n}y": values[at].T.astype(np.float16) for n, at in enumerate(order)},
    )
    assert set(pairs_of(document)) == {(f"a{at}x", f"b{n}y") for n, at in enumerate(order)}


def test_two_swapped_layers_are_two_findings_that_lead_the_summary():
    a = {
        f"h.{n}.{role}": normal(9, 12, seed=9 * n + at)
        for n in range(3)
        for at, role in enumerate("abcd")
    }
    document = diff(a, {name.translate(str.maketrans("01", "10")): v for name, v in a.items()})
    assert sorted(sorted(f["tensors"]) for f in document["findings"]) == [list(a)[:4], list(a)[4:8]]
    assert document["summary"].startswith("Different: h.")
    assert "h.0 was swapped: B holds 4 of its tensors in the place of h.1." in str(document)
