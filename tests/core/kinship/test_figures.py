"""A survey's figures against float64 numpy, and models that do not fit."""

import json
import re
import struct

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe_app.cli.main import run
from tests.caching import saved
from tests.core.kinship.files import unevenly_quantized, written

UP, DOWN, TABLE = "blk.0.ffn_up.weight", "blk.1.ffn_down.weight", "token_embd.weight"
SHAPES = {UP: (1100, 256), DOWN: (16, 64), TABLE: (50, 32), "output_norm.weight": (32,)}
Q = gguf.GGMLQuantizationType


def model(seed=0, near=None, by=1.0):
    random = np.random.default_rng(seed)
    return {
        name: ((near[name] if near else 0) + by * random.normal(size=shape)).astype(np.float32)
        for name, shape in SHAPES.items()
    }


BASE = model()


def flat(tensors, names=SHAPES):
    return np.concatenate([tensors[name].astype(np.float64).reshape(-1) for name in names])


def distance(x, y, names=SHAPES):
    return np.linalg.norm(flat(y, names) - flat(x, names)) / np.linalg.norm(flat(x, names))


def surveyed(*others, **options):
    return tensorloupe.survey(BASE, *others, **options).to_dict()


def test_distances_and_cosines_are_numpys_however_small_the_change():
    tuned = model(1, BASE, 0.1)
    narrow = {name: values.astype(ml_dtypes.bfloat16) for name, values in tuned.items()}
    every = [BASE, model(2, BASE, 1e-6), tuned, model(3, tuned, 1e-6), narrow, model(4)]
    result = surveyed(*every[1:])
    np.testing.assert_allclose(
        result["distances"], [[distance(x, y) for y in every] for x in every], 1e-12
    )
    updates = np.stack([flat(each) - flat(BASE) for each in every[1:]])
    updates /= np.linalg.norm(updates, axis=1, keepdims=True)
    np.testing.assert_allclose(
        [row[1:] for row in result["cosines"][1:]], updates @ updates.T, atol=1e-8
    )
    assert result["cosines"][0] == [None] * 6
    assert result["layers"][1]["distances"][0][2] == pytest.approx(distance(BASE, tuned, [DOWN]))
    assert [m["relation"] for m in result["models"]] == ["base", *["tuned"] * 4, "unrelated"]


def test_a_quantization_is_told_from_that_of_a_fine_tune(tmp_path):
    tuned = BASE | {DOWN: model(1, BASE, 0.2)[DOWN]}
    plans = (BASE, Q.Q4_0), (BASE, Q.F16), (tuned, Q.Q8_0), (tuned, None)
    files = [written(tmp_path / f"{n}.gguf", *plan) for n, plan in enumerate(plans)]
    found = surveyed(*files)["models"][1:]
    assert [each["relation"] for each in found] == ["quantized", "same", "tuned", "tuned"]
    assert found[0]["bytes"] == files[0].stat().st_size
    assert {each["type"]: each["bits"] for each in found[0]["by_type"]} == {
        "Q4_0": 4.5,
        "float32": 32,
    }


def test_quantizations_that_share_their_errors_are_no_merges_of_each_other(tmp_path):
    random, names = np.random.default_rng(0), [f"blk.{n}.ffn_up.weight" for n in range(3)]
    base, update = random.standard_normal((2, 3, 128, 256), np.float32)
    tuned = dict(zip(names, base + update / 20, strict=True))
    files = [written(tmp_path / "base.gguf", dict(zip(names, base, strict=True)))]
    files.append(written(tmp_path / "tuned.gguf", tuned))
    for n, name in enumerate(names):
        kinds = dict.fromkeys(names, Q.Q4_0) | {name: Q.Q5_0}
        files.append(written(tmp_path / f"mix{n}.gguf", tuned, kinds))
    found = tensorloupe.survey(*files).to_dict()
    assert [each["relation"] for each in found["models"][1:]] == ["tuned"] * 4
    assert found["summary"].count("is tuned.gguf again, but for rounding") == 3
    assert found["summary"].startswith("base.gguf, with 1 fine-tune, 3 copies of tuned.gguf.")


@pytest.mark.parametrize("is_older", [False, True], ids=["gguf", "dat"])
def test_an_importance_matrix_weighs_the_columns(tmp_path, capsys, is_older):
    random = np.random.default_rng(5)
    sums = {
        name: random.exponential(size=SHAPES[name][1]).astype("<f4") ** 3 for name in (UP, DOWN)
    }
    if is_older:
        told = (
            struct.pack(f"<I{len(n)}sII", len(n), n.encode(), 7, v.size) + v.tobytes()
            for n, v in sums.items()
        )
        (tmp_path / "im").write_bytes(struct.pack("<I", 2) + b"".join(told))
    else:
        counts = {f"{name}.counts": np.full((1, 1), 7, "f4") for name in sums}
        written(tmp_path / "im", counts | {f"{n}.in_sum2": v[None] for n, v in sums.items()})
    file, wanted = written(tmp_path / "q.gguf", BASE, Q.Q4_0), {}
    for name, weights in sums.items():
        a = BASE[name].astype(np.float64)
        gap = gguf.dequantize(gguf.quantize(BASE[name], Q.Q4_0), Q.Q4_0) - a
        wanted[name] = np.sqrt((gap**2 * weights).sum() / (a**2 * weights).sum())
    whole = np.sqrt(
        np.average(np.square([*wanted.values()]), weights=[BASE[n].size for n in wanted])
    )
    found = surveyed(file, imatrix=tmp_path / "im")["models"][1]
    assert found["weighted_rel_l2"] == pytest.approx(whole, rel=1e-6)
    save_file(BASE, tmp_path / "base")
    run(["diff", str(tmp_path / "base"), str(file), "--imatrix", str(tmp_path / "im"), "--json"])
    document = json.loads(capsys.readouterr().out)
    pairs = {p["a"]: p["weighted_rel_l2"] for p in document["pairs"] if p["weighted_rel_l2"]}
    assert (pairs, document["weighted_rel_l2"]) == (pytest.approx(wanted), pytest.approx(whole))
    with pytest.raises(tensorloupe.Error, match="not an importance matrix"):
        surveyed(file, imatrix=file)
    with pytest.raises(tensorloupe.Error, match="of another model"):
        tensorloupe.survey({"w": BASE[DOWN]}, {"w": BASE[DOWN]}, imatrix=tmp_path / "im")


def test_a_port_is_lined_up_by_its_values():
    tuned = model(1, BASE, 0.05)
    port = {f"net/{n}/kernel": values.T.copy() for n, values in enumerate(tuned.values())}
    result = surveyed(tuned, port)
    assert (result["distances"][1][2], result["models"][2]["rel_l2"]) == (
        0,
        pytest.approx(distance(BASE, tuned)),
    )


def test_a_model_that_does_not_fit_spoils_no_other(tmp_path, capsys):
    a, b = model(1, BASE, 0.1), model(2, BASE, 0.1)
    others = {
        "a": a,
        "b": b,
        "longer": a | {TABLE: np.concatenate([a[TABLE], b[TABLE][:3]])},
        "wider": {name: np.concatenate([v, v], -1) for name, v in a.items()},
        "nan": a | {DOWN: np.full_like(a[DOWN], np.nan)},
        "cut": BASE,
    }
    for name, tensors in {"base": BASE, **others}.items():
        save_file(tensors, tmp_path / name)
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-50])
    assert run(["survey", *(str(tmp_path / n) for n in ("base", *others, "absent")), "--json"]) == 2
    result = json.loads(capsys.readouterr().out)
    relations = [each["relation"] for each in result["models"][1:]]
    assert relations == ["tuned", "tuned", "tuned", "unrelated", "tuned", None, None]
    assert result["distances"][1][2] == pytest.approx(distance(a, b), rel=1e-12)
    assert result["distances"][1][3:6] == [0, None, 0]
    assert result["models"][5]["rel_l2"] == pytest.approx(distance(BASE, a, set(SHAPES) - {DOWN}))
    assert "cut off" in result["models"][6]["remark"]
    assert [f["tensors"] for f in result["findings"] if f["kind"] == "nan"] == [[DOWN]]
    assert run(["survey", *(str(tmp_path / n) for n in ("base", *others, "absent"))]) == 2
    assert "cannot tell" in capsys.readouterr().out


def test_a_head_that_only_the_others_have_counts_between_them():
    a, b = (BASE | {"score.weight": model(n)[DOWN]} for n in (1, 2))
    result = surveyed(a, b)
    assert result["distances"][1][2] == pytest.approx(distance(a, b, list(a)), rel=1e-12)
    assert [each["relation"] for each in result["models"]] == ["base", "tuned", "tuned"]


def test_each_file_is_read_once_and_then_not_at_all(tmp_path, cache):
    files = [saved(tmp_path / str(n), model(n, BASE, 0.1)) for n in range(4)]
    first, count = cache.beyond_headers(lambda *paths: tensorloupe.survey(*paths).to_dict(), *files)
    assert count == 4 * sum(values.nbytes for values in BASE.values())
    assert cache.beyond_headers(lambda *paths: tensorloupe.survey(*paths).to_dict(), *files) == (
        first,
        0,
    )


def test_a_mixture_moves_bits_to_where_they_buy_most(tmp_path):
    *files, matrix = unevenly_quantized(tmp_path)
    found = tensorloupe.survey(*files, imatrix=matrix).to_dict()
    (mixture,) = (each for each in found["mixtures"] if each["model"] == 2)
    assert mixture["more_bits"] == [{"tensor": "blk.1.ffn_up.weight", "from": "Q4_1", "to": "Q5_0"}]
    patterns = [each.rpartition("=") for each in mixture["arguments"][1::2]]
    for layer, kind in enumerate(["q4_0", "q5_0"]):
        assert [k for p, _, k in patterns if re.search(p, f"blk.{layer}.ffn_up.weight")] == [kind]


def test_the_page_keeps_names_as_text(tmp_path):
    *files, matrix = unevenly_quantized(tmp_path)
    files[1] = files[1].rename(tmp_path / "<b>")
    for _ in range(2):  # It replaces itself.
        assert (
            run(["survey", *map(str, [*files, "--imatrix", matrix, "--html", tmp_path / "r"])]) == 0
        )
    page = (tmp_path / "r").read_text("utf-8")
    assert ("&lt;b&gt;" in page, "<b>" in page, "llama-quantize" in page) == (True, False, True)
