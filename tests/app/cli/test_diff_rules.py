import pytest


@pytest.fixture
def wrapped(save, weights):
    return save({f"module.{name}": w for name, w in weights.items()}, "wrapped")


def test_by_name_infers_nothing(cli, model, wrapped):
    assert cli("diff", model, wrapped).status == 0
    outcome = cli("diff", model, wrapped, "--by-name", "--json")
    assert outcome.status == 1 and not outcome.document["pairs"]


def test_a_filter_keeps_the_counterpart(cli, model, wrapped):
    outcome = cli("diff", model, wrapped, "--filter", "embed", "--json")
    assert outcome.status == 0 and not outcome.document["only_b"]
    assert [(p["a"], p["b"]) for p in outcome.document["pairs"]] == [("embed", "module.embed")]


def test_a_rule_about_tensors_outside_the_filter_is_no_fault(cli, model, wrapped, tmp_path):
    (rules := tmp_path / "r.toml").write_text(
        'format = 1\n[[pair]]\na = "layers.*"\nb = "module.layers.*"'
    )
    assert cli("diff", model, wrapped, "--rules", rules, "--filter", "embed").status == 0
    assert (
        len(cli("diff", model, wrapped, "--rules", rules, "--by-name", "--json").document["pairs"])
        == 3
    )


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("format = 1\n[[pair]]\na = 'embed'", "r.toml, line 2"),
        ("format = 1\nignore = ['*']", "every tensor"),
    ],
)
def test_faulty_rules_are_trouble(cli, model, tmp_path, text, told):
    (rules := tmp_path / "r.toml").write_text(text)
    status, out, err = cli("diff", model, model, "--rules", rules)
    assert (status, out) == (2, "") and told in err


def test_the_page_is_written_beside_the_text(cli, model, wrapped, tmp_path):
    status, out, _ = cli("diff", model, wrapped, "--html", tmp_path / "out.html")
    assert status == 0 and out and "module.embed" in (tmp_path / "out.html").read_text("utf-8")


def test_the_page_never_replaces_a_source(cli, model):
    before = model.read_bytes()
    assert cli("diff", model, model, "--html", model).status == 2
    assert model.read_bytes() == before
