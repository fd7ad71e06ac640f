"""With the output's name forgotten, a shell's glob puts a checkpoint in its place."""

import pytest


@pytest.mark.parametrize("line", ["diff --html", "--screenshot", "demo --screenshot"])
def test_a_checkpoint_is_not_taken_for_the_output(cli, save, weights, line):
    paths = [save(weights, name) for name in "abc"]
    before = paths[0].read_bytes()
    outcome = cli(*line.split(), *paths[: 1 if "demo" in line else 3])
    assert outcome.status == 2 and "so it is not replaced" in outcome.err
    assert paths[0].read_bytes() == before


def test_a_report_replaces_an_earlier_one_but_no_other_page(cli, model, tmp_path):
    (page := tmp_path / "index.html").write_text("<!doctype html><title>Mine</title>")
    assert cli("diff", model, model, "--html", page).status == 2
    assert "Mine" in page.read_text()
    page.write_text("")
    for name in ("embed", "layers.2.bias"):
        assert cli("diff", model, model, "--html", page, "--filter", name).status == 0
        assert name in page.read_text()
    page.chmod(0o444)
    assert "read-only" in cli("diff", model, model, "--html", page).err
