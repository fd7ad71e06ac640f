"""transformers folders, held against the same models run here."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorloupe
from tensorloupe.tracing.runtimes import pretrained
from tensorloupe.tracing.runtimes.order import Order, Teller
from tests.core.tracing.traced import Traced
from tests.runnable import save_llama


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return save_llama(folder), folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "model")


def run(folder, **given):
    notes, out = [], folder.parent / "out.trace"
    pretrained.run(Order(str(folder), str(out), **given), Teller(notes.append, lambda *_: None))
    return Traced(out), notes


def logits(traced, at=0):
    return traced.values(traced.call("", at).outputs)["logits"]


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_a_prompt_runs_in_the_type_that_is_asked_for(saved, folder, dtype):
    traced, notes = run(folder, prompt="the cat sat", dtype=dtype)
    assert logits(traced).dtype == getattr(torch, dtype or "float32")
    wanted = saved[0](torch.tensor([[1, 2, 3]])).logits
    torch.testing.assert_close(logits(traced).float(), wanted, atol=3e-3 if dtype else 1e-6, rtol=0)
    assert (traced.trace.tokens[2], traced.trace.model, notes) == ("cat", str(folder), [])


def test_every_pass_of_a_padded_generation_is_replayed(saved, folder, tmp_path):
    ids = torch.tensor([[0, 0, 4, 5], [3, 2, 6, 1]])
    with tensorloupe.trace(saved[0], tmp_path / "like.trace"):
        saved[0].generate(ids, attention_mask=ids.ne(0).long(), max_new_tokens=3, pad_token_id=0)
    reference, (traced, notes) = (
        Traced(tmp_path / "like.trace"),
        run(folder, like=str(tmp_path / "like.trace")),
    )
    assert (len(traced.passes), notes) == (3, [])
    for at in range(3):
        torch.testing.assert_close(logits(traced, at), logits(reference, at))


def test_the_code_in_a_folder_is_never_run(folder, tmp_path):
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    configure(folder, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    (note,) = run(folder, prompt="the cat")[1]
    assert "was not run, but transformers' llama" in note
    configure(folder, model_type="novel")
    with pytest.raises(tensorloupe.Error, match="needs the code that comes with it"):
        run(folder, prompt="the cat")
    assert not (tmp_path / "ran").exists()


def test_a_pickle_that_calls_something_is_not_loaded(folder, tmp_path):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(
        {**load_file(folder / "model.safetensors"), "x": Call()}, folder / "pytorch_model.bin"
    )
    (folder / "model.safetensors").unlink()
    with pytest.raises(tensorloupe.Error, match="holds more than weights"):
        run(folder, prompt="the cat")
    assert not (tmp_path / "ran").exists()


def test_weights_that_were_filled_at_random_are_named(folder):
    weights = load_file(folder / "model.safetensors")
    save_file(
        {k: v for k, v in weights.items() if k != "lm_head.weight"}, folder / "model.safetensors"
    )
    (note,) = run(folder, prompt="the cat")[1]
    assert note.endswith("filled at random: lm_head.weight.")


def test_inputs_that_the_model_cannot_take_are_refused(folder, tmp_path):
    with tensorloupe.trace(None, tmp_path / "like.trace") as trace:
        trace.add("tokens", torch.tensor([1, 500]))
    with pytest.raises(tensorloupe.Error, match="has 19 tokens, so it cannot be given token 500"):
        run(folder, like=str(tmp_path / "like.trace"))
    (folder / "tokenizer.json").unlink()
    with pytest.raises(tensorloupe.Error, match="has no tokenizer"):
        run(folder, prompt="the cat")
