"""A snapshot as a model: its weights, axes, settings and bookkeeping."""

import gguf
import numpy as np
import pytest

from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.vocabulary import Bookkeeping
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.api.sources import open_source, opened
from tensorloupe.storage.files import FileStorage
from tests.quantizers import write_folder, write_gguf

CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rope_parameters": {"rope_theta": 5e5},
}
KEYS = np.ones((16, 32), np.float32)
CODES = np.arange(-16, 16, dtype=np.int8).reshape(4, 8)
MIXED = {
    "a.weight": KEYS,
    "b.weight": CODES,
    "b.weight_scale": np.full((4, 1), 0.5, np.float32),
    "b.input_scale": np.ones(1, np.float32),
    "c.codes": CODES,
    "c.codebook": KEYS,
    "rotary.cos_cached": KEYS,
    "bn.num_batches_tracked": np.zeros((), np.int64),
}


def as_folder(path):
    write_folder(path, {"model.layers.0.self_attn.k_proj.weight": KEYS}, **CONFIG)
    return path


def as_gguf(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_embedding_length(32)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_rope_freq_base(5e5)
    writer.add_tensor("blk.0.attn_k.weight", KEYS)
    write_gguf(writer)
    return path


@pytest.mark.parametrize("write", [as_folder, as_gguf])
def test_either_format_gives_the_same_settings_and_axes(tmp_path, write):
    with opened(write(tmp_path / "model")) as snapshot:
        model = Model(snapshot)
        (name,) = model.weights
        assert [str(axis) for axis in model.axes(name)] == ["2 key heads × 8", "channels"]
        assert tuple(axis.length for axis in model.axes(name)) == KEYS.shape
        assert model.settings.known[Term.ROTARY_BASE].value == 5e5
        assert model.family.is_rotary


def test_every_stored_tensor_is_accounted_for():
    model = Model(open_source(MIXED))
    assert {name: weight.companions for name, weight in model.weights.items()} == {
        "a.weight": (),
        "b.weight": ("b.weight_scale",),
    }
    assert model.bookkeeping == {
        "b.input_scale": Bookkeeping.ACTIVATION_SCALE,
        "rotary.cos_cached": Bookkeeping.BUFFER,
        "bn.num_batches_tracked": Bookkeeping.BATCH_COUNTER,
    }
    assert {n: each.companions for n, each in model.unexplained.items()} == {
        "c.codes": ("c.codebook",)
    }
    np.testing.assert_array_equal(model.weights["b.weight"].array.values(), CODES * 0.5)


def test_no_value_is_read(tmp_path, monkeypatch):
    write_folder(tmp_path / "model", MIXED, **CONFIG)
    with opened(tmp_path / "model") as snapshot:
        monkeypatch.setattr(FileStorage, "fill", lambda *_: pytest.fail("It read from the file."))
        model = Model(snapshot)
        assert len(model.weights) == 2 and not any(map(model.axes, snapshot.entries))


def test_an_unknown_family_has_no_axes(tmp_path):
    name = "model.layers.0.self_attn.k_proj.weight"
    write_folder(tmp_path / "model", {name: KEYS}, **CONFIG | {"model_type": "novel"})
    with opened(tmp_path / "model") as snapshot:
        assert Model(snapshot).axes(name) == () and name in Model(snapshot).weights


def test_codes_in_memory_are_marked_as_those_in_a_file_are():
    tensors = {"l.weight": CODES, "l.SCB": np.ones(4, np.float32)}
    assert open_source(tensors).entries["l.weight"].packed == "bitsandbytes"
