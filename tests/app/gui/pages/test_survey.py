"""The page of several models."""

from pathlib import Path

import gguf
import numpy as np
import pytest
from PySide6.QtGui import QImage
from safetensors.torch import load_file

from tensorloupe_app.gui.pages.run import RunPage
from tensorloupe_app.gui.pages.survey import SurveyPage
from tests.app.gui.driving import chosen, column_of, normal

NAMES = "base", "a", "b", "linear", "slerp"
MERGES = [Path(__file__).parents[3] / "fixtures" / "mergekit" / f"{n}.safetensors" for n in NAMES]
UP = "model.layers.1.mlp.up_proj.weight"


def flat(label, only=""):
    tensors = sorted(load_file(MERGES[0].with_name(label)).items())
    return np.concatenate([t.double().numpy().ravel() for name, t in tensors if only in name])


def assert_distances(plot, only=""):
    models = [flat(label, only) for label in plot.labels]
    expected = [
        [np.linalg.norm(y - x) / np.linalg.norm(x) or np.nan for y in models] for x in models
    ]
    np.testing.assert_allclose(plot.figures, expected, rtol=1e-9)


def act(user, name):
    user.window.menus.actions[name].trigger()
    user.settle()
    return user.workspace.front


def test_the_matrices_are_numpys_and_a_cell_opens_its_comparison(user):
    page = user.open(*MERGES)
    assert_distances(page.stage.distances)
    assert column_of(page.models, "relation") == ["base", "tuned", "tuned", "merged", "merged"]
    assert "0.30 × a.safetensors + 0.70 × b.safetensors" in page.verdict.lines.text()

    plot = user.click_tab(page.stage.tabs, "Cosines")
    updates = np.array([flat(label) - flat(MERGES[0].name) for label in plot.labels])
    updates /= np.linalg.norm(updates, axis=1, keepdims=True)
    apart = ~np.eye(4, dtype=bool)
    np.testing.assert_allclose(plot.figures[apart], (updates @ updates.T)[apart], atol=1e-9)
    user.click(plot, plot.cell_area((2, 1)).center())
    assert [each.path.name for each in user.workspace.page.sources] == plot.labels[2:0:-1]


def test_one_tensor_is_shown_across_the_models_and_comes_back(start):
    page = (user := start()).open(*MERGES)
    user.type(page.tensors.filter, UP, enter=False)
    user.click_cell(page.tensors.table, 0)
    assert_distances(plot := page.stage.distances, UP)
    assert set(column_of(page.models, "stored as")) == {"bfloat16"}
    user.click(plot, plot.cell_area((0, 1)).center())
    assert chosen(user.workspace.page) == UP
    user.press("Ctrl+W")
    user.click_tab(page.stage.tabs, "Depth")
    user.window.close()

    (user := start()).workspace.restore()
    user.settle()
    page = user.workspace.front
    assert (page.heading.text(), page.stage.courses.isVisible()) == (UP, True)
    user.press("Esc")
    user.click_tab(page.stage.tabs, "Distances")
    assert_distances(page.stage.distances)


def test_a_merges_coefficients_are_drawn_and_everything_is_saved(user, tmp_path):
    page = user.open(*MERGES)
    plot = user.click_tab(page.stage.tabs, "Depth")
    user.pick(page.stage.curve, "recipe of linear")
    for curve, share in zip(plot.curves, (0.3, 0.7), strict=True):
        np.testing.assert_allclose(curve.figures, share, atol=0.02)
    for keys, name in (("Ctrl+S", "plot.png"), ("Ctrl+P", "a.html"), ("Ctrl+Shift+S", "a.csv")):
        with user.answering(tmp_path / name):
            user.press(keys)
    assert QImage(str(tmp_path / "plot.png")).width() == 2 * plot.width()
    assert "is a linear merge" in (tmp_path / "a.html").read_text("utf-8")
    assert "slerp.safetensors,merged" in (tmp_path / "a.csv").read_text("utf-8")


def write_gguf(path, tensors, kind=None):
    writer = gguf.GGUFWriter(path, "llama")
    for name, values in tensors.items():
        writer.add_tensor(name, gguf.quantize(values, kind) if kind else values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_quantizations_are_set_by_size_against_error(user, tmp_path):
    name, weight, columns = "blk.0.ffn_up.weight", normal(64, 64), normal(64, seed=1) ** 4
    kinds = [gguf.GGMLQuantizationType[each] for each in ("Q4_0", "Q5_0", "Q8_0")]
    files = [write_gguf(tmp_path / f"m-{k.name}.gguf", {name: weight}, k) for k in kinds]
    page = user.open(write_gguf(tmp_path / "m.gguf", {name: weight}), *files)
    plot = user.click_tab(page.stage.tabs, "Size")
    gaps = [gguf.dequantize(gguf.quantize(weight, k), k).astype(float) - weight for k in kinds]

    def assert_errors(by):
        expected = [np.sqrt((g**2 * by).sum() / (weight**2 * by).sum()) for g in gaps]
        np.testing.assert_allclose([each.error for each in plot.points], expected, rtol=1e-5)

    assert [each.nbytes for each in plot.points] == [file.stat().st_size for file in files]
    assert_errors(1)
    with user.answering(files[0]):
        user.click(page.weigher)
    assert page.notice.isVisible() and plot.isVisible() and page.imatrix is None
    sums = {f"{name}.in_sum2": columns[None], f"{name}.counts": np.ones((1, 1), np.float32)}
    with user.answering(write_gguf(tmp_path / "im.gguf", sums)):
        user.click(page.weigher)
    assert not page.notice.isVisible()
    assert_errors(columns)
    user.click(plot, plot.place(*plot.points[1][1:3]))
    assert user.workspace.page.sources[1].path == files[1]


@pytest.mark.parametrize(
    ("names", "stores", "kind"),
    [
        (("base", "chat", "code"), False, SurveyPage),
        (("q4_0", "q5_0", "q8_0"), False, SurveyPage),
        (("93efa2f097e58", "12fd25f7e366", "5e644dbc9"), False, SurveyPage),
        (("model_100", "model_200", "model_300"), False, RunPage),
        (("early", "later", "latest"), True, RunPage),
    ],
)
def test_steps_make_a_history_and_either_can_be_the_other(user, save, names, stores, kind):
    counters = ({"step": str(at)} if stores else {} for at in range(3))
    paths = [save({"w": normal(4, 4)}, f"{n}.safetensors", **next(counters)) for n in names]
    page = user.open(*paths)
    assert type(page) is kind
    for _ in range(2):
        user.click(page.as_history if isinstance(page, SurveyPage) else page.as_survey)
        (other,) = user.workspace.pages
        assert (type(other) is not type(page), other.sources) == (True, page.sources)
        assert other.snapshots
        page = other


def test_a_model_that_is_missing_spoils_nothing_and_any_can_be_the_base(user, tmp_path):
    page = user.open(*MERGES[:3], tmp_path / "gone.safetensors")
    assert "gone.safetensors" in page.notice.text()
    assert_distances(page.stage.distances)
    page.base.menu().aboutToShow.emit()
    page.base.menu().actions()[1].trigger()
    user.settle()
    assert column_of(page.models, "model", "text")[0] == "a.safetensors"


def test_every_enabled_action_runs(user):
    user.open(*MERGES)
    leaving = {"Close", "Quit", "Try the demo", "Start page", "Open these as a history", "Manual"}
    for name, action in user.window.menus.actions.items():
        if action.isEnabled() and not action.menu() and name not in leaving:
            with user.answering():
                action.trigger()
    assert isinstance(act(user, "Reload"), SurveyPage)
    user.press("Ctrl+W")
    assert column_of(user.workspace.welcome.recent.table, "work", "text")[0].count(", ") == 4
