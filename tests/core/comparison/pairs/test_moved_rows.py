import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.tensor.text import percent
from tensorloupe_app.cli.main import run


def model(seed):
    random = np.random.default_rng(seed)
    shapes = {"embed.weight": (300, 16), "h.0.weight": (32, 16), "h.1.weight": (32, 16)}
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


A = model(0) | {"steps": np.array([10])}
B = {name: A[name] + noise / 10 for name, noise in model(1).items()} | {"steps": np.array([9000])}
DISTANCES = np.linalg.norm(B["embed.weight"].astype(float) - A["embed.weight"], axis=1)
FARTHEST = np.argsort(-DISTANCES).tolist()


@pytest.fixture
def folders(tmp_path):
    for name, tensors in (("a", A), ("b", B)):
        (tmp_path / name).mkdir()
        save_file(tensors, tmp_path / name / "model.safetensors")
    vocabulary = {f"t{n}": n for n in range(300)}
    (tmp_path / "a" / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
    return str(tmp_path / "a"), str(tmp_path / "b")


def test_the_document_lists_the_hundred_rows_that_moved_farthest(folders):
    rows = [
        {"row": row, "token": f"t{row}", "l2_distance": pytest.approx(DISTANCES[row])}
        for row in FARTHEST[:100]
    ]
    moved = tensorloupe.compare(*folders).to_dict()["moved_rows"]
    assert moved == {"tensor": "embed.weight", "rows": rows}
    assert tensorloupe.compare(A, B).to_dict()["moved_rows"]["rows"][0]["token"] is None


def test_the_command_lists_ten_tokens(folders, capsys):
    run(["diff", *folders])
    table = capsys.readouterr().out.partition("Moved most in embed.weight\n")[2].split("\n\n")[0]
    assert [line.split() for line in table.splitlines()[1:]] == [
        [f"t{row}", str(row), f"{DISTANCES[row]:#.4g}"] for row in FARTHEST[:10]
    ]


def test_the_summary_gives_the_change_of_all_weights_without_the_counters():
    a, b = (np.concatenate([side[n].ravel() for n in model(0)]).astype(float) for side in (A, B))
    change = percent(np.linalg.norm(b - a) / np.linalg.norm(a))
    assert f"moved by {change} in all." in tensorloupe.compare(A, B).to_dict()["summary"]


def test_models_that_were_trained_apart_have_no_rows_that_moved():
    document = tensorloupe.compare(model(0), model(1)).to_dict()
    assert "Most values are unrelated" in document["summary"]
    assert document["moved_rows"] is None


@pytest.mark.parametrize("farther", ["decoder.embed.weight", "encoder.embed.weight"])
def test_of_two_embeddings_of_one_length_the_one_that_moved_farther_is_shown(farther):
    names = "decoder.embed.weight", "encoder.embed.weight"
    a = {name: model(seed)["embed.weight"] for seed, name in enumerate(names)}
    noise = model(2)["embed.weight"]
    b = {name: a[name] + noise / (10 if name == farther else 1000) for name in names}
    assert tensorloupe.compare(a, b).to_dict()["moved_rows"]["tensor"] == farther
