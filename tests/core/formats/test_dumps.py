"""Other tools' dumps of activations, read as traces."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from tensorloupe import Error
from tensorloupe.formats.local import open_path
from tensorloupe.formats.trace.lone_values import as_trace
from tensorloupe.history.saves.search import is_run
from tests.runnable import save_llama

POLYGRAPHY = Path(__file__).parents[2] / "fixtures" / "polygraphy"


def values_of(snapshot):
    """For each pass, its modules with their values."""
    entries = snapshot.entries
    with closing(snapshot):
        return [
            [(c.module, entries[c.outputs[0].tensor].array.values().tolist()) for c in each.calls]
            for each in snapshot.trace.passes
        ]


def test_sglang_s_values_go_by_step_and_index_for_the_first_rank(tmp_path):
    def dump(step, rank, index, name, value):
        file = f"step={step}___rank={rank}___dump_index={index}___name={name}.pt"
        torch.save(value, tmp_path / file)

    def whole(number):
        return {"value": torch.tensor([number]), "meta": {"step": 0, "seen": torch.ones(1)}}

    dump(3, 0, 10, "non_intrusive__model.layers.0.mlp.output___layer_id=0", whole(2))
    dump(3, 0, 9, "hidden___layer_id=0", whole(1))
    dump(4, 0, 11, "bare", torch.tensor([3]))
    dump(3, 1, 9, "hidden___layer_id=0", whole(7))
    snapshot = open_path(tmp_path)
    assert "2 ranks, of which those of rank 0" in snapshot.findings[0].message
    first = [("layers.0.hidden", [1]), ("model.layers.0.mlp", [2])]
    assert values_of(snapshot) == [first, [("bare", [3])]]
    assert not is_run(tmp_path)


def test_sglang_s_passes_keep_the_order_of_their_modules(tmp_path):
    for at in range(2):
        outputs = {"z": torch.tensor([at]), "a": [torch.tensor([5]), torch.tensor([6])]}
        torch.save(outputs, tmp_path / f"Pass{at:05}.pt")
    wanted = [[("z", [at]), ("a.0", [5]), ("a.1", [6])] for at in range(2)]
    assert values_of(open_path(tmp_path)) == wanted


def test_a_model_beside_a_dump_opens_as_the_model(tmp_path):
    torch.save({"z": torch.ones(1)}, tmp_path / "Pass00000.pt")
    save_file({"w": np.ones(2)}, tmp_path / "model.safetensors")
    with closing(open_path(tmp_path)) as snapshot:
        assert (snapshot.trace, list(snapshot.entries)) == (None, ["w"])


@pytest.mark.parametrize("name", ["outputs.json", "iterations"])
def test_polygraphy_s_iterations_are_passes(name):
    counts = [np.arange(at, at + 6).reshape(2, 3) for at in range(2)]
    wanted = [[("/stem/Relu_output_0", x.tolist()), ("logits", (2 * x).tolist())] for x in counts]
    snapshot = open_path(POLYGRAPHY / name)
    assert ("second/pass1/logits" in snapshot.entries) == (name == "outputs.json")
    assert values_of(snapshot) == wanted


@pytest.fixture(scope="module")
def debugged(tmp_path_factory):
    model = save_llama(tmp_path_factory.mktemp("llama"))

    def run(**options):
        from transformers import model_addition_debugger_context

        folder = tmp_path_factory.mktemp("debugged")
        with model_addition_debugger_context(model, str(folder), **options):
            model(torch.tensor([[1, 2, 3]]))
        torch.set_printoptions(profile="default")
        return folder

    return model, run


def test_the_debugger_s_tree_has_the_calls_and_the_outputs_of_blocks(debugged):
    model, run = debugged
    states = model(torch.tensor([[1, 2, 3]]), output_hidden_states=True).hidden_states
    with closing(open_path(run(use_repr=False, do_prune_layers=False))) as snapshot:
        (calls,) = (each.calls for each in snapshot.trace.passes)
        by_name = {call.module: call for call in calls}
        for module, state in zip(["embed_tokens", "layers.0", "layers.1"], states, strict=False):
            found = snapshot.entries[by_name[f"model.{module}"].outputs[0].tensor].array.values()
            np.testing.assert_array_equal(found, state.detach())
    query = by_name["model.layers.1.self_attn.q_proj"]
    assert calls[query.parent].module == "model.layers.1.self_attn"
    assert query.inputs[0].tensor == by_name["model.layers.1.input_layernorm"].outputs[0].tensor
    assert not calls[query.parent].outputs  # What follows it has the residual added.


def test_a_pruned_tree_says_so_and_makes_up_no_output(debugged):
    with closing(open_path(debugged[1](use_repr=False))) as snapshot:
        (first,) = (c for c in snapshot.trace.passes[0].calls if c.module == "model.layers.0")
    assert (first.outputs, "pruned" in snapshot.trace.cut_short) == ((), True)


def test_dumps_without_values_say_how_to_get_them(debugged, tmp_path):
    folder = debugged[1]()
    for path in (folder, *folder.glob("*.json")):
        with pytest.raises(Error, match="use_repr=False, do_prune_layers=False"):
            open_path(path)
    line = "ggml_debug:  norm-0 = (f32)   RMS_NORM(inp_embd{576, 5, 1, 1}, }) = {576, 5, 1, 1}\n"
    (tmp_path / "log.txt").write_text(f"llama_model_loader: loaded\n{line}  sum = 1.0\n")
    with pytest.raises(Error, match=r"eval-callback.*tensorloupe trace"):
        open_path(tmp_path / "log.txt")


@pytest.mark.parametrize("name", ["", "llamacpp-tiny.bin", "llamacpp-tiny-tokens.bin"])
def test_saved_logits_come_with_their_tokens_whatever_their_first_bytes(tmp_path, name):
    logits = np.frombuffer(b"\x80\x02\x80\x3f" * 5, "<f4")  # As a pickle starts.
    logits.tofile(tmp_path / "llamacpp-tiny.bin")
    np.array([4, 2], "<i4").tofile(tmp_path / "llamacpp-tiny-tokens.bin")
    snapshot = open_path(tmp_path / name)
    ((slot, ids),) = snapshot.trace.passes[0].calls[0].inputs
    assert (slot, snapshot.entries[ids].array.values().tolist()) == ("input_ids", [[4, 2]])
    assert values_of(snapshot) == [[("", [[logits.tolist()]])]]


def test_numbered_files_go_by_their_numbers(tmp_path):
    for name, value in {"layer_10": 2, "layer_9": 1, "logits": 4, "tokens": 0}.items():
        np.save(tmp_path / name, [value])
    torch.save(torch.tensor([3]), tmp_path / "layer_11.pt")
    names = ["tokens", "layer_9", "layer_10", "layer_11", "logits"]
    assert values_of(open_path(tmp_path)) == [[(name, [at]) for at, name in enumerate(names)]]


def test_numbered_checkpoints_are_no_trace(tmp_path):
    for name in ("wide_1", "deep_2"):
        torch.save({"weight": torch.ones(2)}, tmp_path / f"{name}.pt")
    with pytest.raises(Error, match="2 separate checkpoints"):
        open_path(tmp_path)


def test_any_tensors_keep_their_order_unless_the_format_sorted_them(tmp_path):
    arrays = {name: np.array([at]) for at, name in enumerate(["h.9.z", "h.9.a", "h.10.a"])}
    np.savez(tmp_path / "a.npz", **arrays)
    save_file(arrays, tmp_path / "a.safetensors")
    orders = [
        values_of(as_trace(open_path(tmp_path / f"a.{end}")))[0] for end in ("npz", "safetensors")
    ]
    assert [[value for _, (value,) in order] for order in orders] == [[0, 1, 2], [1, 0, 2]]
