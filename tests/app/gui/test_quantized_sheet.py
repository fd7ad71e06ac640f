"""The window lists what is stored, and judges the weights."""

import numpy as np
from safetensors.numpy import load_file, save_file

from tensorloupe.api.sources import opened
from tensorloupe.engine.job import Job
from tensorloupe_app.gui.sheets.browse import BrowseSheet
from tests.quantizers import SCHEMES, model


def test_a_finding_about_a_weight_marks_its_codes_and_is_judged_anew_without_reading(tmp_path):
    file = SCHEMES["gptq4"](tmp_path / "m", model(np.random.default_rng(0))) / "model.safetensors"
    tensors = load_file(file)
    save_file(tensors | {"layers.1.up.scales": 0 * tensors["layers.1.up.scales"]}, file)
    with opened(file.parent) as snapshot:
        sheet = BrowseSheet(snapshot)
        results = list(sheet.measure(range(len(sheet.names)), Job()))
        sheet.conclude(sheet.judge(results, Job()))
        again = sheet.judge(sheet.results, job := Job())
    assert [sheet.names[row] for row in np.flatnonzero(sheet.marks())] == ["layers.1.up.qweight"]
    assert sheet.sentence.startswith("layers.1.up.weight is all zeros")
    assert (list(again.findings), job.total) == (sheet.findings, 0)
