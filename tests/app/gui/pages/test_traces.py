"""The pages of one trace and of two, as a user meets them."""

import numpy as np
import pytest
import torch
from PySide6.QtCore import QPointF, QTimer
from PySide6.QtWidgets import QApplication
from safetensors.torch import load_file
from torch import nn

import tensorloupe
from tensorloupe.system.errors import Error
from tensorloupe_app.gui.kit.theme import LIGHT
from tensorloupe_app.gui.requests import traces as requests
from tests.app.gui.driving import canvas_of, chosen, column_of, facts_of, has_colour, pixels_of

IDS = torch.tensor([[3, 14, 15, 9, 26, 5]])
FAULTY = "pass0/layers.2.act/output"


class Tokenizer:
    def decode(self, ids):
        return f" <b>{ids[0]}"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 16)

    def forward(self, x):
        return x + self.down(self.act(self.up(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.layers = nn.Embedding(50, 16), nn.Sequential(*(Block() for _ in range(4)))
        self.head = nn.Linear(16, 50)

    def forward(self, input_ids):
        return {"logits": self.head(self.layers(self.embed(input_ids)))}


def record(net, path):
    with tensorloupe.trace(net, path, tokenizer=Tokenizer()):
        net(IDS)["logits"].square().sum().backward()
        net(IDS[:, :4])
    return path


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("traces"), Net()
    port.layers[2].act = nn.ReLU()
    return record(Net(), folder / "a.trace"), record(port, folder / "b.trace")


def place_of(plot, at):
    return QPointF(*(each[at] for each in plot.points(plot.course.figures)))


def test_the_divergence_is_marked_and_a_click_opens_its_values(user, pair):
    page = user.open(*pair)
    overview, (a, b) = page.overview, (load_file(path)[FAULTY][0].double() for path in pair)
    assert overview.verdict.headline.text() == "Different"
    assert "layers.2.act" in overview.verdict.remarks[0].words
    assert [view for at, view in enumerate(overview.views) if overview.tabs.isTabVisible(at)] == [
        overview.course
    ]
    assert not overview.run.isVisible()
    plot = overview.course.plot
    at, words = plot.course.mark
    error = np.median((b - a).norm(dim=1) / a.norm(dim=1))
    assert (words, plot.course.figures[at]) == ("layers.2.act", pytest.approx(error, rel=0.2))
    assert plot.course.figures[at] > plot.course.band[1][at]
    assert not plot.course.figures[:at].any()
    point = place_of(plot, at).toPoint()
    assert has_colour(pixels_of(plot), LIGHT.critical)[point.y(), point.x()]

    user.click(plot, point)
    assert chosen(page) == FAULTY
    (group,) = page.tensor.view.groups
    assert [side.title for side in group.sides] == ["A", "B", "B − A"]
    assert np.array_equal(group.sides[2].array.values(), b - a)
    assert [canvas_of(page).row_name(row) for row in range(2)] == ["▁<b>3", "▁<b>14"]
    assert facts_of(page)["made by"].text == "layers.2.act"
    for view in list(page.tensor.views):
        assert not user.view(view.TITLE).message


def test_each_pass_and_phase_can_be_chosen(user, pair):
    page = user.open(*pair)
    view, names = page.overview.course, page.session.sheet.names
    user.pick(view.phase, "backward")
    assert {names[row].partition("/")[0] for row in view.plot.course.rows} == {"pass0-backward"}
    user.pick(view.number, "pass 1")
    assert {names[row].partition("/")[0] for row in view.plot.course.rows} == {"pass1"}
    assert not view.phase.isVisible()
    assert view.plot.course.mark is None


def test_logits_show_both_predictions_and_their_divergence(user, pair):
    page = user.open(*pair, select="pass0/head/output")
    view = page.tensor.view
    a, b = (load_file(path)["pass0/head/output"][0].double().log_softmax(1) for path in pair)
    divergence = (a.exp() * (a - b)).sum(1)
    assert list(map(float, column_of(view.positions, "KL(A ‖ B)"))) == pytest.approx(
        divergence.tolist()
    )
    assert column_of(view.positions, "B predicts") == [f"▁<b>{n}" for n in b.argmax(1).tolist()]
    assert view.positions.currentIndex().row() == divergence.argmax()
    user.click_cell(view.positions, 1)
    chances = a[1].exp().topk(10).values.tolist()
    assert list(map(float, column_of(view.candidates, "in A")))[:10] == pytest.approx(chances)
    user.click_cell(page.rows.table, 0)
    assert (page.tensor.view.TITLE, page.tensor.tabs.count()) == ("Heat map", 6)


def test_the_choice_survives_a_swap_and_a_restart(start, pair):
    first = start()
    page = first.open(*pair, select=FAULTY)
    first.press("Ctrl+Shift+X")
    assert (page.names, chosen(page)) == (["b.trace", "a.trace"], FAULTY)
    first.window.close()
    second = start()
    second.workspace.restore()
    second.settle()
    page = second.workspace.page
    assert (page.names, chosen(page)) == (["b.trace", "a.trace"], FAULTY)


def test_the_figure_and_the_report_are_saved(user, pair, tmp_path):
    page = user.open(*pair)
    with user.answering(tmp_path / "figure.svg"):
        user.click(page.overview.save)
    assert "Error along forward pass 0" in (tmp_path / "figure.svg").read_text()
    assert "layers.2.act" in (tmp_path / "figure.svg").read_text()
    with user.answering(tmp_path / "report.html"):
        user.press("Ctrl+P")
    assert "layers.2.act" in (tmp_path / "report.html").read_text()


def test_a_rule_that_does_not_fit_is_named_and_can_be_removed(user, pair, tmp_path):
    (tmp_path / "rules.toml").write_text('format = 1\n[[pair]]\na = "nowhere"\nb = "head"\n')
    page = user.open(*pair)
    user.press("Ctrl+J")
    page.rules.load(tmp_path / "rules.toml")
    user.settle()
    assert "nowhere" in page.trouble
    user.click_cell(page.rules.table, 0)
    user.click(page.rules.buttons["Remove"])
    assert (page.trouble, page.overview.verdict.headline.text()) == ("", "Different")


def test_one_trace_is_in_the_order_of_execution_with_its_overflow_marked(user, tmp_path):
    net = Net().half()
    net.layers[1].up.weight.data *= 1000
    net.layers[1].down.weight.data *= 1000
    page = user.open(record(net, tmp_path / "half.trace"))
    inner = [f"layers.0.{name}" for name in ("up", "act", "down")]
    outputs = [f"pass0/{module}/output" for module in ("embed", *inner, "layers.0")]
    assert column_of(page.rows.table, "name")[:6] == ["pass0/(model)/input.input_ids", *outputs]
    plot = page.overview.course.plot
    assert plot.course.figures[0] == net.embed(IDS).abs().max()
    assert plot.course.mark[1] == "layers.1.down"
    user.click(plot, place_of(plot, plot.course.mark[0]))
    assert chosen(page) == "pass0/layers.1.down/output"
    assert canvas_of(page).row_name(1) == "▁<b>14"


def test_an_empty_or_cut_off_trace_opens_with_the_cause(user, pair, tmp_path):
    with pytest.warns(UserWarning, match="is empty"), tensorloupe.trace(None, tmp_path / "empty"):
        pass
    (tmp_path / "cut").write_bytes(pair[0].read_bytes()[:-9000])
    assert user.open(tmp_path / "empty").overview.course.message == "There are no values to draw."
    assert user.open(pair[0], tmp_path / "empty").overview.verdict.headline.text() == "Undecided"
    assert "cut off" in user.open(tmp_path / "cut").trouble
    assert "cut off" in user.open(pair[0], tmp_path / "cut").trouble


@pytest.fixture
def folders(save, weights):
    for name in "ab":
        save(weights, f"{name}/model.safetensors").with_name("config.json").write_text("{}")
    return [save(weights, f"{name}/model.safetensors").parent for name in "ab"]


def run_both(user, page, *, wait=True):
    def answer():
        dialog = QApplication.activeModalWidget()
        dialog.field.setPlainText("Two\nlines")
        dialog.shares_tokens.setChecked(True)
        dialog.go.click()

    timer = QTimer(interval=5)
    timer.timeout.connect(lambda: QApplication.activeModalWidget() and answer())
    timer.start()
    user.click(page.overview.run, wait=wait)
    timer.stop()


def test_two_models_are_run_on_a_prompt_and_their_traces_opened(user, folders, monkeypatch):
    orders = []

    def run_model(order, job):
        orders.append(order)
        record(Net(), order.out)
        return ("It lacks something.",)

    monkeypatch.setattr(requests, "run_model", run_model)
    run_both(user, user.open(*folders))
    first, second = orders
    assert (first.model, first.prompt, first.like) == (str(folders[0]), "Two\nlines", None)
    assert (second.model, second.prompt, second.like) == (str(folders[1]), None, first.out)
    page = user.workspace.page
    assert page.overview.verdict.headline.text() == "Identical"
    assert page.exports.line.text() == "It lacks something."
    user.window.close()
    assert not page.sources[0].path.exists()


def test_a_run_can_be_cancelled_and_a_failure_is_told(user, folders, monkeypatch):
    def endless(order, job):
        while True:
            job.check()

    def failing(order, job):
        raise Error("The runtime is missing.")

    page = user.open(*folders)
    monkeypatch.setattr(requests, "run_model", endless)
    run_both(user, page, wait=False)
    user.press("Ctrl+.")
    assert user.workspace.status.message.text() == "The run was cancelled."
    monkeypatch.setattr(requests, "run_model", failing)
    run_both(user, page)
    assert (user.workspace.pages, page.exports.line.text()) == ([page], "The runtime is missing.")
