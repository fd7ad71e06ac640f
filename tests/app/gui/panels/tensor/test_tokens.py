"""What did tuning change, and which tokens moved most?"""

import csv
import json

import numpy as np
import pytest
from PySide6.QtWidgets import QApplication

from tensorloupe.engine.job import Job
from tensorloupe.tensor.planes import Framing
from tensorloupe_app.gui.requests.changes import ProfileChange
from tensorloupe_app.gui.sheets.sheet import Side
from tensorloupe_app.gui.sheets.subject import groups_of
from tests.app.gui.driving import canvas_of, chosen, column_of, normal
from tests.arrays import Watched

TOKENS = ["<|end|>", " the", " other", "\n", *(f"t{n}" for n in range(4, 600))]
A = normal(600, 8) * np.linspace(0.1, 3, 600, dtype=np.float32)[:, None]
B = A + normal(600, 8, seed=1) / 20
B[0], B[1] = A[0], A[1] * np.float32(1.0001)
MOVED = np.linalg.norm(B.astype(float) - A, axis=1)
RELATIVE = MOVED / np.linalg.norm(A.astype(float), axis=1)


@pytest.fixture
def folders(save):
    a, b = (
        save({"a.weight": w[:8], "embed.weight": w}, f"{name}/model.safetensors").parent
        for name, w in (("a", A), ("b", B))
    )
    vocabulary = {token: at for at, token in enumerate(TOKENS)}
    (a / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
    return a, b


@pytest.fixture
def view(user, folders):
    page = user.open(*folders)
    user.press("Ctrl+7")
    return page.tensor.view


def rows_in(view):
    return list(map(int, column_of(view.table, "row")))


def test_one_click_leads_from_the_verdict_to_every_token_that_moved(user, folders):
    page = user.open(*folders)
    user.click(page.overview.tokens)
    view = page.tensor.view
    assert (chosen(page), rows_in(view)) == ("embed.weight", np.argsort(-MOVED)[:-1].tolist())
    for profile, axis in zip(view.profiles, (1, 0), strict=True):
        np.testing.assert_allclose(profile.rms, np.sqrt(((B.astype(float) - A) ** 2).mean(axis)))
    user.click_cell(view.table, 0)
    user.press("Return")
    assert canvas_of(page).marked[0] == MOVED.argmax()
    assert TOKENS[MOVED.argmax()] in page.tensor.view.readout.text()


def test_every_column_fits_on_a_small_screen(view):
    assert view.table.horizontalHeader().length() <= view.table.viewport().width()
    assert view.table.columnWidth(2) > view.fontMetrics().horizontalAdvance("▁practically")


def test_no_tokens_are_offered_where_no_embedding_changed(user, folders):
    assert not user.open(folders[0], folders[0]).overview.tokens.isVisible()
    assert not user.window.menus.actions["Tokens that moved most"].isEnabled()


def test_the_list_is_ordered_by_relative_change_and_saved_whole(user, view, tmp_path):
    user.pick(view.order, "by rel. L2")
    view.table.setFocus()
    with user.answering(tmp_path / "tokens.csv"):
        user.press("Ctrl+Shift+S")
    with (tmp_path / "tokens.csv").open(encoding="utf-8-sig", newline="") as file:
        saved = list(csv.DictReader(file))
    order = np.argsort(-RELATIVE)[:-1]
    assert [int(row["row"]) for row in saved] == order.tolist()
    np.testing.assert_allclose([float(row["rel. L2"]) for row in saved], RELATIVE[order])


@pytest.mark.parametrize(
    ("sought", "rows"), [("THE", [1, 2]), (" oth", [2]), ("<|", [0]), (r"\n", [3]), ("zz", [])]
)
def test_a_token_is_found_with_its_rank(user, view, sought, rows):
    user.type(view.search, sought)
    assert rows_in(view) == rows
    assert column_of(view.table, "rank") == [str((MOVED[r] < MOVED).sum() + 1) for r in rows]
    assert bool(view.cover.message) == (not rows)


def test_a_slice_keeps_each_token_with_its_row(user, view):
    user.type(user.workspace.page.tensor.slice, "500:100:-2")
    user.type(view.search, "t444")
    assert (rows_in(view), column_of(view.table, "token")) == ([444], ["t444"])


def test_the_verdict_is_copied_by_key_or_by_selecting_it(user, folders):
    verdict = user.open(*folders).overview.verdict
    verdict.lines.setFocus()
    verdict.lines.setSelection(0, len(first := verdict.remarks[0].words))
    assert user.copied() == first
    user.press("Ctrl+Shift+C")
    assert QApplication.clipboard().text() == verdict.accessibleDescription()


def test_a_broken_tokenizer_is_named(user, folders):
    (folders[0] / "tokenizer.json").write_text("[]")
    user.open(folders[0], select="embed.weight")
    assert "tokenizer.json is not a tokenizer" in user.workspace.status.message.text()


@pytest.mark.parametrize("dtype", ["f4", "c8", "i8"])
def test_a_large_pair_is_profiled_in_one_read(dtype):
    a, b = ((normal(2500, 1100, seed=seed) * 99).astype(dtype) for seed in (0, 1))
    watched = Watched(a), Watched(b)
    sides = [Side(title, array) for title, array in zip("ABD", (*watched, watched[0]), strict=True)]
    (profiles,) = ProfileChange(*groups_of(tuple(sides), Framing(), (), {})).run(Job())
    a, b = a.astype(complex), b.astype(complex)
    for profile, axis in zip(profiles, (1, 0), strict=True):
        moved = np.linalg.norm(b - a, axis=axis)
        np.testing.assert_allclose(profile.rms, moved / a.shape[axis] ** 0.5)
        np.testing.assert_allclose(profile.relative, moved / np.linalg.norm(a, axis=axis))
    assert [each.values_read for each in watched] == [a.size] * 2
