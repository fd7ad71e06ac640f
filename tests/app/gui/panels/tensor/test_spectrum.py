import ml_dtypes
import numpy as np
import pytest

from tests.app.gui.driving import normal


def figures_of(view):
    """The first under each label."""
    return {fact.label.strip(): fact for fact in reversed(view.table.facts) if fact.value}


def test_a_merged_loras_rank_is_drawn_and_said(user):
    a = normal(96, 128).astype(ml_dtypes.bfloat16)
    b = (a.astype(np.float32) + 0.02 * normal(96, 4, seed=1) @ normal(4, 128, seed=2)).astype(
        a.dtype
    )
    user.look_at(a, b)
    view = user.view("Spectrum")
    assert view.sentence.text().startswith("B − A has rank 4, as a merged LoRA")
    curves = {item.name(): 10 ** item.getData()[1] for item in view.chart.items if item.name()}
    a, b = a.astype(float), b.astype(float)
    for title, values in {"A": a, "B": b, "B − A": b - a}.items():
        wanted = np.linalg.svd(values, compute_uv=False)
        np.testing.assert_allclose(curves[title], wanted)
        user.pick(view.side, title)
        assert float(figures_of(view)["spectral norm"].value.full) == pytest.approx(wanted[0])


def test_an_outlier_of_a_slice_leads_to_its_place_and_back_without_new_work(user):
    values = normal(3, 40, 50)
    values[2, 30, 7] = 500
    page = user.look_at(values)
    user.type(page.tensor.slice, "1:, 10:")
    view = user.view("Spectrum")
    figures = figures_of(view)
    assert figures["[2, 30, 7]"].value.full == "500.0"
    assert figures["[:, 30, 7]"].target == (1, 30, 7)
    user.click_cell(view.table, view.table.facts.index(figures["[2, 30, 7]"]), 2)
    assert (page.session.target, page.tensor.view.TITLE) == ((2, 30, 7), "Heat map")
    assert figures_of(user.view("Spectrum")) == figures
    assert [type(request).__name__ for request, _ in user.ended].count("Analyze") == 1


@pytest.mark.parametrize(
    ("arrays", "sentence"),
    [
        ([normal(9)], "Only a matrix has a spectrum."),
        ([np.array([[1, np.nan], [2, 3]])], "With 1 NaN there is no spectrum."),
        ([np.ones((3, 4))], "Rank 1 of 3."),
        ([normal(3, 4), normal(3, 4)], "B − A: Every value is 0."),
    ],
)
def test_it_says_why_a_curve_is_missing_and_lists_the_rest(user, arrays, sentence):
    user.look_at(*arrays)
    view = user.view("Spectrum")
    assert view.sentence.text().startswith(sentence)
    if len(arrays) > 1:
        user.pick(view.side, "A")
    assert float(figures_of(view)["median"].value.full) == pytest.approx(np.nanmedian(arrays[0]))


def test_singular_values_too_small_to_draw_are_owned_up_to(user):
    user.look_at(np.diag([2.0, 1.0, 0.0]))
    assert "below 1e-09 of the largest" in user.view("Spectrum").readout.text()


def test_sides_of_unequal_shapes_are_analysed_apart(user):
    user.look_at(normal(6, 9), normal(4, 5, seed=1))
    view = user.view("Spectrum")
    assert figures_of(view)["numerical rank"].value.full == "4"
    user.pick(view.side, "A")
    assert figures_of(view)["numerical rank"].value.full == "6"


def test_the_layout_is_offered_only_where_it_matters(user):
    page = user.look_at(normal(3, 40, 50), normal(3, 40, 50, seed=1))
    offered = {
        view.TITLE
        for view in page.tensor.views
        if user.view(view.TITLE) and page.tensor.framing_bar.isVisible()
    }
    assert offered == {"Heat map", "Values", "Rows and columns"}
