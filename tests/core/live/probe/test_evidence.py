"""What is kept and told of a fault."""

import math

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import tensorloupe
from tensorloupe.live.recording.evidence import named_by
from tests.core.live.probe.training import Training, rows_by_name, spoiled
from tests.series import numbers, read


def test_the_evidence_holds_the_batch_and_the_faulty_output_for_good(watch):
    training = Training()
    inspector = watch(training.model, training.optimizer)
    training.steps(5)
    seen = {}
    gate = training.model.blocks[1].gate
    with (
        training.model.register_forward_pre_hook(lambda _, x: seen.update({"batch.0": x[0]})),
        gate.register_forward_hook(lambda _, x, y: seen.update({"inputs.0": x[0], "output": y})),
    ):
        training.step_with("blocks.1.gate", math.nan)
    training.steps(3)
    with tensorloupe.open(f"live:{inspector.name}/evidence") as evidence:
        assert set(evidence) == set(seen)
        for name, tensor in seen.items():
            np.testing.assert_array_equal(np.asarray(evidence[name]), tensor.detach().numpy())
    assert rows_by_name(inspector)["activations/blocks.1.gate"][5]["nan_count"] == 1


def test_evidence_that_is_too_large_is_cut_round_the_fault(watch):
    model = nn.Sequential(nn.Identity())
    inspector = watch(model, max_kept_bytes=4000)
    model(spoiled(torch.ones(500, 20)))
    with tensorloupe.open(f"live:{inspector.name}/evidence") as evidence:
        kept = [np.asarray(evidence[name]) for name in evidence]
    assert sum(values.nbytes for values in kept) <= 4000
    assert [np.isnan(values).sum() for values in kept] == [1, 1]
    findings = tensorloupe.scan(f"live:{inspector.name}/evidence").to_dict()["findings"]
    (cut,) = (finding for finding in findings if finding["kind"] == "left_out")
    assert (cut["severity"], len(cut["tensors"])) == ("warning", 2)


def with_two_faults(watch, record):
    training = Training(scaled=True)
    with watch(training.model, training.optimizer, record=record) as inspector:
        for _ in range(2):
            training.steps(3)
            training.step_with("blocks.1.gate", math.nan)
    return training, inspector


def test_the_first_fault_is_logged(watch, caplog):
    first, _ = with_two_faults(watch, None)[1].alerts()
    assert caplog.messages == [f"tensorloupe: {first.message}"]


def test_a_recorded_faults_evidence_outlives_the_process(watch, tmp_path):
    with_two_faults(watch, tmp_path / "run.loupe")
    told = [f for f in read(tmp_path / "run.loupe").findings if "produced the first" in f.message]
    for finding, step in zip(told, (3, 7), strict=True):
        name = f"run.evidence-{step}.safetensors"
        assert finding.message.endswith(f"The evidence is in {name}.")
        evidence = load_file(tmp_path / name)
        assert evidence.keys() == {"output", "inputs.0", "batch.0"}
        x = evidence["inputs.0"]
        torch.testing.assert_close(evidence["output"], spoiled(x * x.sigmoid()), equal_nan=True)


def test_evidence_is_not_taken_for_a_checkpoint(watch, tmp_path):
    training, _ = with_two_faults(watch, tmp_path / "run.loupe")
    save_file(state := training.model.state_dict(), tmp_path / "10.safetensors")
    with tensorloupe.open(tmp_path) as snapshot:
        assert snapshot.keys() == state.keys()
    save_file(state, tmp_path / "20.safetensors")
    assert numbers(history := read(tmp_path)) == [10, 20]
    assert not any("evidence" in finding.message for finding in history.findings)


def test_ranks_do_not_write_over_one_anothers_evidence(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        with tensorloupe.watch(model := nn.Linear(2, 2), record=tmp_path / "run"):
            model(torch.tensor([[math.nan, rank]]))
    for rank, stem in enumerate(("run", "run.1")):
        assert load_file(tmp_path / f"{stem}.evidence-0.safetensors")["batch.0"][0, 1] == rank


def test_a_later_start_leaves_the_evidence_of_an_earlier_one(tmp_path):
    path = tmp_path / "run.loupe"
    for start in range(2):
        with tensorloupe.watch(model := nn.Linear(2, 2), record=path):
            model(torch.tensor([[math.nan, start]]))
    files = filter(None, (named_by(finding, path) for finding in read(path).findings))
    assert [load_file(file)["batch.0"][0, 1] for file in files] == [0, 1]


def test_evidence_that_cannot_be_saved_costs_no_alert(tmp_path):
    path = tmp_path / ("n" * 240)  # The evidence's name is then too long.
    model = nn.Linear(2, 2)
    with tensorloupe.watch(model, record=path) as inspector:
        model(torch.full((1, 2), math.nan))
    assert read(path).findings[0] == inspector.alerts()[0]
    assert inspector._trouble.sentences[0].startswith("The evidence of a fault was not saved")
