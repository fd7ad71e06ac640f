from tensorloupe_app.gui.plots.bands import labelled


def test_a_thin_layer_is_labelled_only_where_that_touches_no_other_label():
    spans = [("a", 0, 40), ("thin", 40, 44), ("b", 44, 58), ("c", 58, 98), ("last", 98, 102)]
    assert sorted(name for name, *_ in labelled(spans, 13)) == ["a", "b", "c", "last"]
