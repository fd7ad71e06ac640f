"""Questions about a whole model, each answered in three clicks from the start page."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorloupe_app.gui.plots.division_map import Spot
from tests.app.gui.driving import canvas_of, chosen, column_of, facts_of, normal

LAYERS, HEADS, KEYS, WIDTH, CHANNELS = 6, 4, 2, 8, 32
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "hidden_size": CHANNELS,
    "intermediate_size": 48,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEYS,
}
SHAPES = {
    "self_attn.q_proj": (CHANNELS, CHANNELS),
    "self_attn.k_proj": (KEYS * WIDTH, CHANNELS),
    "self_attn.v_proj": (KEYS * WIDTH, CHANNELS),
    "self_attn.o_proj": (CHANNELS, CHANNELS),
    "mlp.down_proj": (CHANNELS, 48),
}


def name(layer, role):
    return f"model.layers.{layer}.{role}.weight"


def llama(seed=0):
    shapes = {name(n, role): shape for n in range(LAYERS) for role, shape in SHAPES.items()}
    return {key: normal(*shape, seed=[seed, at]) for at, (key, shape) in enumerate(shapes.items())}


def change(a, b, axis=None):
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.sqrt(((b - a) ** 2).sum(axis) / (a**2).sum(axis))


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Puts a model into Hugging Face's cache, on a machine that has no others."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))

    def download(model, tensors, config):
        folder = tmp_path / "hub" / f"models--lab--{model}" / "snapshots" / "0a1b"
        folder.mkdir(parents=True)
        save_file(tensors, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return download


@pytest.fixture
def pair(download):
    base, noise = llama(), llama(1)
    tuned = {key: values + 0.01 * noise[key] for key, values in base.items()}
    tuned[name(4, "self_attn.o_proj")][:, 2 * WIDTH : 3 * WIDTH] *= 1.5
    for layer in range(LAYERS):
        tuned[name(layer, "mlp.down_proj")] *= 1 + layer / 50
    return (base, tuned), [download(n, t, CONFIG) for n, t in (("base", base), ("tuned", tuned))]


def click_model(user, model, column=1):
    user.settle()
    table = user.workspace.welcome.local.table
    user.click_cell(table, column_of(table, "name", "text").index(f"lab/{model}"), column)


def show(user, title):
    return user.click_tab(user.workspace.page.overview.tabs, title)


def test_three_ticked_models_are_surveyed_from_the_first(pair, download, start):
    download("again", pair[0][0], CONFIG)
    user = start()
    for model in ("base", "tuned", "again"):
        click_model(user, model, 0)
    user.click(user.workspace.welcome.compare)
    assert column_of(user.workspace.front.models, "relation") == ["base", "tuned", "same"]


def test_the_heads_that_tuning_moved_most(pair, start):
    (base, tuned), _ = pair
    click_model(user := start(), "base", 0)
    click_model(user, "tuned", 4)
    view, page = show(user, "Heads"), user.workspace.page
    assert page.overview.readout.text().startswith("Largest: layer 4, output, head 2 ")

    for tile, role in zip(view.map.tiles, SHAPES, strict=False):
        sides = (np.stack([t[name(n, role)] for n in range(LAYERS)]) for t in (base, tuned))
        turned = (side.swapaxes(1, 2) if "o_proj" in role else side for side in sides)
        expected = change(*(side.reshape(LAYERS, -1, WIDTH * CHANNELS) for side in turned), 2)
        np.testing.assert_allclose(tile.figures, expected, rtol=1e-12)
    assert [tile.title for tile in view.map.tiles] == ["query", "key", "value", "output"]

    user.click(view.map, view.map.cell_area(Spot(3, 4, 2)).center())
    assert (chosen(page), page.tensor.slice.text()) == (name(4, "self_attn.o_proj"), ":, 16:24")
    head = (t[chosen(page)][:, 16:24] for t in (base, tuned))
    assert float(facts_of(page)["rel. L2"].exact) == pytest.approx(change(*head), rel=1e-12)


def test_outlier_channels_through_the_depth_of_turned_weights(download, start):
    tensors = {}
    for layer in range(LAYERS):
        tensors[f"h.{layer}.attn.c_attn.weight"] = normal(640, 1920, seed=layer)
        down = tensors[f"h.{layer}.mlp.c_proj.weight"] = normal(40, 640, seed=layer)
        down[:, 447] *= 4 + layer
        down[:, 138] *= 3
    download("gpt2", tensors, {"model_type": "gpt2", "n_embd": 640, "n_head": 10})
    click_model(user := start(), "gpt2")
    view = show(user, "Channels")
    (tile,) = view.map.tiles
    assert tile.named == [447, 138] and tile.step > 1
    stack = np.stack([tensors[f"h.{n}.mlp.c_proj.weight"] for n in range(LAYERS)]).astype("f8")
    np.testing.assert_allclose(tile.figures, np.sqrt((stack**2).mean(1)), rtol=1e-12)
    user.click(view.map, view.map.cell_area(Spot(0, 5, 447)).center())
    assert user.workspace.page.tensor.slice.text() == ":, 447:448"


@pytest.mark.parametrize("is_stacked", [True, False])
def test_one_dead_expert(download, start, is_stacked):
    experts, tensors = normal(24, 64, 4, 6), {}
    experts[17, 41] = 0
    for layer, stack in enumerate(experts):
        module = f"model.layers.{layer}.mlp"
        apart = {f"{module}.experts.{at}.down_proj.weight": each for at, each in enumerate(stack)}
        tensors |= {f"{module}.experts.down_proj": stack} if is_stacked else apart
        tensors[f"{module}.gate.weight"] = normal(64, 4, seed=layer)
    download("moe", tensors, {})
    click_model(user := start(), "moe")
    view, page = show(user, "Experts"), user.workspace.page
    down, router = view.map.tiles
    assert page.overview.readout.text().startswith("down: all zero in layer 17, expert 41.")
    assert np.argwhere(down.marks).tolist() == [[17, 41]] and router.figures.shape == (24, 64)
    expected = np.sqrt((experts.astype("f8") ** 2).mean((2, 3)))
    np.testing.assert_allclose(down.figures, expected, rtol=1e-12)
    user.click(view.map, view.map.cell_area(Spot(0, 17, 41)).center())
    assert facts_of(page)["max"].text == "0"


def test_the_change_with_depth_as_a_pdf(pair, start, tmp_path):
    (base, tuned), folders = pair
    (earlier := start()).open(*folders)
    earlier.window.close()
    (user := start()).settle()
    user.click_cell(user.workspace.welcome.recent.table, 0)
    view = show(user, "Depth")
    with user.answering(tmp_path / "depth"):
        user.click(user.workspace.page.overview.save)
    assert (tmp_path / "depth.pdf").read_bytes().startswith(b"%PDF-")
    (curve,) = (each for each in view.plot.curves if each.role == "mlp.down_proj")
    names = (name(layer, "mlp.down_proj") for layer in range(LAYERS))
    np.testing.assert_allclose(curve.figures, [change(base[n], tuned[n]) for n in names], rtol=1e-9)

    user.type(view.range, "0 % 40 %")
    with user.answering(tmp_path / "depth.svg"):
        user.click(user.workspace.page.overview.save)
    drawing = (tmp_path / "depth.svg").read_text("utf-8")
    for words in ("rel. L2 by layer", "base ⇄ tuned", "mlp.down_proj", ">layer<", ">40 %<"):
        assert words in drawing


def test_only_the_views_that_apply_and_heads_by_the_users_count(user):
    def offered():
        tabs = user.workspace.page.overview.tabs
        return [tabs.tabText(at) for at in range(tabs.count()) if tabs.isTabVisible(at)]

    user.open({"w": normal(4, 4)})
    assert offered() == ["Roles"]
    user.open(llama())
    assert offered() == ["Roles", "Heads", "Channels", "Depth"]
    view = show(user, "Heads")
    assert "Give the number" in view.message
    view.heads.setValue(HEADS)
    user.settle()
    assert [tile.figures.shape[1] for tile in view.map.tiles] == [HEADS, KEYS, KEYS, HEADS]


def test_each_role_by_its_rank(user):
    tensors = {
        f"h.{n}.{r}.weight": normal(4, 4) * s * 1.1**n
        for n in range(5)
        for r, s in (("a", 1), ("b", 90))
    }
    view = user.open(tensors).overview.roles
    user.pick(view.scaling, "rank")
    rgba = view.map.shaded[0].rgba
    assert (rgba[:, 0] == rgba[:, 1]).all() and len(np.unique(rgba[:, 0], axis=0)) == 5


def test_a_picture_has_its_axes_heads_and_norms_and_keeps_its_view(pair, user):
    (base, _), folders = pair
    page = user.open(folders[0], select=name(2, "self_attn.q_proj"))
    canvas = canvas_of(page)
    assert [each.title for each in canvas.headings] == ["4 heads × 8", "channels"]
    assert list(canvas.heads[0].starts) == [0, 8, 16, 24]
    for axis, norms in enumerate(canvas.norms[0]):
        expected = np.linalg.norm(base[chosen(page)].astype("f8"), axis=1 - axis)
        np.testing.assert_allclose(norms / norms[0], expected / expected[0], rtol=1e-12)

    user.type(page.tensor.slice, "4:, :")
    user.wheel(canvas, 2)
    frame = canvas.view.frame()
    user.press("Ctrl+Down")
    assert (chosen(page), page.tensor.slice.text()) == (name(3, "self_attn.q_proj"), "4:, :")
    assert canvas.view.frame() == frame and frame.cells < 28 * 32
    assert float(facts_of(page)["max"].exact) == base[chosen(page)][4:].max()


def test_the_architecture_and_the_room_for_the_picture(pair, user):
    page = user.open(pair[1][0])
    assert page.caption.text().startswith("llama · 6 layers · 32 wide · 4 heads, 2 KV · 27.6 k")
    user.window.resize(1400, 850)
    page.session.choose(0)
    user.settle()
    size = canvas_of(page).size()
    assert 2 * size.width() * size.height() >= 1400 * 850
    user.press("F11")
    assert canvas_of(page).width() == 1400 and not page.lists.isVisible()
