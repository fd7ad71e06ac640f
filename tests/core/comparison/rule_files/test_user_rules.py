from fnmatch import fnmatchcase

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorloupe
from tensorloupe.anatomy.transforms import transform
from tensorloupe.api.sources import open_source
from tensorloupe.comparison import pipeline
from tensorloupe.comparison.by_name.first_pairing import first_pairing
from tensorloupe.comparison.rule_files.patterns import patterns_of
from tensorloupe.comparison.rule_files.rules import PairRule, Rules, compiled, swapped
from tensorloupe.comparison.rule_files.toml_file import read_rules, write_rules
from tensorloupe.comparison.rule_files.transform_text import parse_transform
from tensorloupe.engine.job import Job

# Users keep such files. This one must be read for ever.
FORMAT_1 = """\
format = 1
ignore = ["step", "*.mask"]  # [[pair]] in a comment

[[pair]]
a = "h.#.q"
b = 'blk.#.attn_q'
transforms = [
    "transpose axes=1,0",
    "rotary heads=2",
]
"""
READ = Rules(
    (
        PairRule(
            "h.#.q",
            "blk.#.attn_q",
            (transform("transpose", axes=(1, 0)), transform("rotary", heads=2)),
        ),
    ),
    ("step", "*.mask"),
)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def interleaved(w, heads):
    return w.reshape(heads, 2, -1, w.shape[1]).swapaxes(1, 2).reshape(w.shape)


def compared(a, b, rules=None):
    return pipeline.compare(first_pairing(open_source(a), open_source(b), rules), None, Job())


@pytest.fixture
def sources():
    a = {f"h.{n}.q": normal(16, 6, seed=n) for n in range(3)}
    b = {f"blk.{n}.attn_q": interleaved(a[f"h.{n}.q"], 2).T for n in range(3)}
    return a | {"step": np.array(1)}, b


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "rules.toml").write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_format_1_is_read_as_editors_save_it(file, encoding, newline):
    rules = read_rules(file(FORMAT_1.replace("\n", newline), encoding))
    assert rules == READ and rules.pairs[0].origin.endswith("rules.toml, line 4")


def test_rules_pair_what_names_alone_do_not(file, sources):
    result = tensorloupe.compare(*sources, rules=file(FORMAT_1), by_name=True)
    pairs = result.to_dict()["pairs"]
    assert result.verdict == "equivalent"
    assert [(p["paired_by"], p["status"]) for p in pairs] == [("rule", "identical")] * 3
    assert not tensorloupe.compare(*sources, by_name=True).to_dict()["pairs"]


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("format = 1", "format = 2", 1, "needs a newer tensorloupe"),
        ("format = 1", "", 1, "begins with format = 1"),
        ('["step", "*.mask"]', '"step"', 2, "list of strings"),
        ("\n[[pair]]", "\n[pair]", 4, "double brackets"),
        ("\n[[pair]]", "\n[[pairs]]", 4, "'pairs' is none of"),
        ('"h.#.q"', "h.q", 5, "not TOML"),
        ('"h.#.q"', "3", 5, "needs a ="),
        ("transforms =", "transform =", 7, "'transform' is none of"),
        ("transforms =", "ignore =", 7, "before the first"),
        ("transpose axes", "turn axes", 8, "no transform"),
        ("heads=2", "heads=two", 9, "whole number"),
        ("rotary heads=2", "overlap axis=1", 9, "takes no options"),
        ("heads=2", "head=2", 9, "takes heads="),
        (" heads=2", "", 9, "needs heads="),
        ("heads=2", "heads=5", 4, "5 heads"),
        ("attn_q", "attn_k", 4, "B has no tensor 'blk.0.attn_k'"),
        ("axes=1,0", "axes=1,1", 4, "not an order"),
        ("rotary heads=2", "index at=99", 4, "99"),
        ("rotary heads=2", "slice stop=4", 4, "after the transforms"),
    ],
)
def test_a_fault_names_its_line(file, sources, old, new, line, cause):
    with pytest.raises(tensorloupe.Error, match=f"rules.toml, line {line}: .*{cause}"):
        tensorloupe.compare(*sources, rules=file(FORMAT_1.replace(old, new)))


@given(st.text(), st.text())
def test_any_name_survives_saving(tmp_path_factory, a, b):
    rules = Rules((PairRule(a, b), *READ.pairs), (b,))
    write_rules(rules, path := tmp_path_factory.getbasetemp() / "saved.toml")
    assert read_rules(path) == rules


@given(st.text("ab*", max_size=7), st.text("ab", max_size=9))
def test_a_star_matches_as_in_a_shell(pattern, name):
    assert bool(compiled(pattern).fullmatch(name)) == fnmatchcase(name, pattern)


def test_many_wildcards_do_not_hang():
    assert not compiled("*a" * 60 + "b").fullmatch("a" * 500)
    assert not compiled("*#" * 60 + "b").fullmatch("1." * 500)


def test_the_earlier_of_two_rules_holds():
    a, b = (
        {"x.0": normal(4), "x.1": normal(4)},
        {"y.0": normal(4), "y.1": normal(4), "z": normal(4)},
    )
    rules = Rules((PairRule("x.0", "z"), PairRule("x.#", "y.#")), infer=False)
    assert {(m.a, m.b) for m in compared(a, b, rules).pairing.matches} == {
        ("x.0", "z"),
        ("x.1", "y.1"),
    }


@pytest.mark.parametrize(
    ("convert", "steps"),
    [
        (lambda w: interleaved(w, 2).T, ["transpose", "rotary heads=2"]),
        (
            lambda w: w.reshape(2, 8, 6).transpose(1, 2, 0),
            ["transpose axes=2,0,1", "reshape shape=16,6"],
        ),
        (lambda w: np.concatenate([w + 1, w]), ["slice start=16 stop=32"]),
        (lambda w: w[4:8], ["slice side=a start=4 stop=8"]),
        (lambda w: w * 4 + 1, ["offset value=1", "scale factor=4"]),
    ],
)
def test_swapped_rules_pair_b_with_a(convert, steps):
    a = {"h.0.w": normal(16, 6)}
    b = {"w": convert(a["h.0.w"])}
    rules = Rules((PairRule("h.#.w", "w", tuple(map(parse_transform, steps))),), infer=False)
    forth = compared(a, b, rules)
    for result in (forth, compared(b, a, swapped(rules, forth.pairing))):
        assert [pair.difference.max_abs < 1e-5 for pair in result.pairs] == [True]


def test_anonymous_names_fold_by_the_roles_of_the_other_side():
    named = {f"h.{n}.{r}": normal(40, 24, seed=2 * n + (r == "q")) for n in range(4) for r in "qk"}
    anonymous = {f"onnx::MatMul_{191 + 7 * at}": w.T for at, w in enumerate(named.values())}
    assert list(map(str, patterns_of(compared(named, anonymous).pairing.matches))) == [
        f"h.#.{role} → onnx::MatMul_#, transpose axes=1,0, 4 tensors, by value" for role in "kq"
    ]
    assert {p.b for p in patterns_of(compared(anonymous, named).pairing.matches)} == {
        "h.#.q",
        "h.#.k",
    }


def test_a_prefix_is_one_pattern():
    a = {name: normal(4, seed=at) for at, name in enumerate(("wte", "h.0.q", "h.1.k"))}
    matches = compared({f"module.{name}": w for name, w in a.items()}, a).pairing.matches
    assert list(map(str, patterns_of(matches))) == ["module.* → *, 3 tensors, by prefix"]


def test_accents_match_however_an_editor_composed_them_and_survive_saving(tmp_path):
    path, whole, apart = tmp_path / "r.toml", "gr\u00f6\u00dfe", "gro\u0308\u00dfe"
    path.write_text(f'format = 1\nignore = ["{apart}"]', "utf-8")
    assert read_rules(path).ignore == (whole,)
    write_rules(Rules(ignore=(whole, apart)), path)
    assert read_rules(path).ignore == (whole, apart)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("format =\u00a01".encode(), "at no-break space"),
        ("format = 1\nignore = [\u201cx\u201d]".encode(), "at left double quotation mark"),
        (b"format = 1\rignore = []", r"at '\\r'"),
        ("format = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_character_that_an_editor_put_in_is_named(tmp_path, written, cause):
    (tmp_path / "r.toml").write_bytes(written)
    with pytest.raises(tensorloupe.Error, match=cause):
        read_rules(tmp_path / "r.toml")


def test_a_saved_rule_reorders_only_the_part_of_each_head_that_rotates(tmp_path):
    """As the window saves it of a GGUF conversion whose positions have sections."""
    step = transform("rotary", heads=2, axis=0, inverse=False, width=4)
    write_rules(Rules((PairRule("q", "q", (step,)),)), path := tmp_path / "rules.toml")
    a = normal(16, 6)
    b = a[[0, 2, 1, 3, 4, 5, 6, 7, 8, 10, 9, 11, 12, 13, 14, 15]]
    (pair,) = compared({"q": a}, {"q": b}, read_rules(path)).pairs
    assert pair.status == "identical" and pair.match.transforms == (step,)
