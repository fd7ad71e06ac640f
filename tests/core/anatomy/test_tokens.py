import json

import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode
from tokenizers import Tokenizer
from tokenizers.models import BPE

from tensorloupe import Error
from tensorloupe.anatomy.tokenizer.tokens import fits, read_tokens, vocabulary_of
from tensorloupe.formats.local import open_path
from tensorloupe.tensor.snapshot import Snapshot


def tokens_in(folder):
    np.save(folder / "embedding.npy", np.ones(2))
    return read_tokens(open_path(folder / "embedding.npy")).all_spelled()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("vocabulary", [{"Ġé": 1, "a": 0}, [["a", 0.0], ["Ġé", -2.5]]])
def test_tokens_come_in_the_order_of_their_ids(tmp_path, vocabulary, encoding):
    document = {"model": {"vocab": vocabulary}, "added_tokens": [{"id": 3, "content": "<s>"}]}
    (tmp_path / "tokenizer.json").write_text(json.dumps(document, ensure_ascii=False), encoding)
    assert tokens_in(tmp_path) == ("a", "Ġé", "", "<s>")


def test_without_a_tokenizer_only_metadata_can_name_tokens(tmp_path):
    assert tokens_in(tmp_path) == read_tokens(Snapshot("model", "", {})).all_spelled() == ()
    named = Snapshot("m", "", {}, {"tokenizer.ggml.tokens": ["a", "b"]})
    assert read_tokens(named).all_spelled() == ("a", "b")


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        '{"model": {"vocab": {"a": Infinity}}}',
        '{"model": {}}',
        '{"model": {"vocab": {"a": "0"}}}',
    ],
)
def test_a_broken_tokenizer_is_named(tmp_path, text):
    (tmp_path / "tokenizer.json").write_text(text)
    with pytest.raises(Error, match=r"tokenizer\.json is not a tokenizer"):
        tokens_in(tmp_path)


@pytest.mark.parametrize(
    ("tokens", "length", "expected"),
    [(32_100, 32_128, True), (50_295, 51_200, True), (50_257, 768, False), (0, 0, False)],
)
def test_a_padded_vocabulary_fits_and_another_axis_does_not(tokens, length, expected):
    assert fits(["a"] * tokens, length) is expected


BYTE_LEVEL = {"type": "ByteLevel"}


@pytest.mark.parametrize("decoder", [BYTE_LEVEL, {"type": "Sequence", "decoders": [BYTE_LEVEL]}])
def test_byte_level_tokens_are_read_as_the_text_that_they_stand_for(tmp_path, decoder):
    texts = [b" the", "权重".encode(), " é".encode(), b"\n\t", "权".encode()[:2], b"\xc2\xad"]
    stored = ["".join(bytes_to_unicode()[byte] for byte in each) for each in texts]
    document = {
        "model": {"vocab": {token: at for at, token in enumerate(stored)}},
        "added_tokens": [{"id": 6, "content": "<‖é‖>"}],
        "decoder": decoder,
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(document))
    metadata = {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.tokens": [*stored, "<‖é‖>"]}
    expected = ("▁the", "权重", "▁é", "\n\t", r"\xe6\x9d", "\xad", "<‖é‖>")
    assert tokens_in(tmp_path) == expected
    assert read_tokens(Snapshot("m", "", {}, metadata)).all_spelled() == expected


def test_of_two_vocabularies_the_longer_counts_and_else_the_later():
    short, a, b = (
        Snapshot("m", "", {}, {"tokenizer.ggml.tokens": list(each)}) for each in ("x", "xa", "xb")
    )
    assert vocabulary_of([a, short], enough=2).all_spelled() == ("x", "a")
    assert vocabulary_of([a, b]).all_spelled() == ("x", "b")


def test_a_vocabulary_that_names_every_row_spares_reading_another():
    asked = []
    earlier = Snapshot("a", "", {}, beside=asked.append)
    later = Snapshot("b", "", {}, {"tokenizer.ggml.tokens": ["x", "y"]})
    vocabulary_of([earlier, later], enough=2)
    assert not asked
    vocabulary_of([earlier, later], enough=3)
    assert asked == ["tokenizer.json"]


@pytest.mark.parametrize("sort_keys", [False, True])
def test_tokens_are_the_librarys_wherever_the_merges_lie(tmp_path, sort_keys):
    words = ["m", "erges", "merges", '"merges": [', ","]
    tokenizer = Tokenizer(BPE({word: n for n, word in enumerate(words)}, [("m", "erges")]))
    tokenizer.add_tokens(['","merges":['])
    tokenizer.save(str(path := tmp_path / "tokenizer.json"))
    if sort_keys:
        path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    expected = (tokenizer.id_to_token(n).replace(" ", "▁") for n in range(len(words) + 1))
    assert tokens_in(tmp_path) == tuple(expected)


def test_a_tokenizer_that_is_cut_off_in_its_merges_names_no_tokens(tmp_path):
    Tokenizer(BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")])).save(
        str(path := tmp_path / "tokenizer.json")
    )
    whole = path.read_text()
    path.write_text(whole[: whole.index('"merges"') + 20])
    with pytest.raises(Error, match="cut off"):
        tokens_in(tmp_path)
