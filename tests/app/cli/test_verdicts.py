"""The exit status of `diff` for a budget, a tolerance, an open verdict and another behaviour."""

import numpy as np
import pytest

from tests.chat_models import TEMPLATE, converted, folder
from tests.quantizers import SCHEMES, model

WEIGHTS = model(np.random.default_rng(0))


@pytest.fixture
def rounded(tmp_path):
    return SCHEMES["float32"](tmp_path / "a", WEIGHTS), SCHEMES["Q4_0"](tmp_path / "b", WEIGHTS)


def test_a_budget_holds_whatever_explains_the_error(cli, rounded):
    worst = max(pair["rel_l2"] for pair in cli("diff", *rounded, "--json").document["pairs"])
    assert cli("diff", *rounded, "--max-error", worst).status == 0
    over = cli("diff", *rounded, "--max-error", worst * 0.999, "--json")
    assert over.status == 1 and "over the budget" in over.document["summary"]
    assert cli("diff", *rounded, "--tolerance", "exact").status == 1


@pytest.mark.parametrize("share", ["-1", "nan", "inf"])
def test_a_budget_must_be_a_share(cli, rounded, share):
    status, _, err = cli("diff", *rounded, "--max-error", share)
    assert status == 2 and "must be a share" in err


@pytest.mark.parametrize("flags", [(), ("--strict",), ("--max-error", "0.1")])
def test_an_open_verdict_exits_2_and_says_why(cli, save, flags):
    weight = WEIGHTS["layers.0.up.weight"]
    codes = {"fc._weight_qdata": (weight * 500).astype(np.int8), "fc._weight_scale": np.ones(1)}
    outcome = cli("diff", save({"fc.weight": weight}, "a"), save(codes, "b"), "--json", *flags)
    assert (outcome.status, outcome.document["verdict"]) == (2, "undecided")
    assert "in a packing that is not decoded" in outcome.err


def test_a_template_s_change_is_shown_as_text_and_as_a_page(cli, tmp_path):
    b = converted(tmp_path / "b", chat_template=TEMPLATE.replace("<|end|>", "<b>\x1b[2J"))
    status, out, _ = cli("diff", folder(tmp_path / "a"), b, "--html", tmp_path / "r.html")
    assert status == 1 and "\n-{{ m['content'] + '<|end|>' }}\n+" in out and "\x1b" not in out
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "+{{ m[&#39;content&#39;] + &#39;&lt;b&gt;" in page and "\x1b" not in page


def test_a_filter_asks_about_tensors_alone(cli, tmp_path):
    a, b = folder(tmp_path / "a"), folder(tmp_path / "b", template=None)
    assert (cli("diff", a, b).status, cli("diff", a, b, "--filter", "*embed*").status) == (1, 0)
