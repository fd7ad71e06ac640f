import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from tensorloupe import Error
from tensorloupe.api.feeds import have_steps
from tensorloupe.history.saves.search import is_run, opens_as_run
from tensorloupe.storage.source import Source


def write(path, value, **more):
    """One tensor, whose value says which checkpoint this is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = {"w": torch.full((2, 2), float(value))}
    if path.suffix == ".safetensors":
        save_file(tensors, path)
    elif path.suffix in (".h5", ".hdf5"):
        with h5py.File(path, "w") as file:
            file["w"] = tensors["w"].numpy()
    else:
        with path.open("wb") as file:
            torch.save({**tensors, **more}, file)
    return path


def order(history):
    values = history.figures["mean"][history.names.index("w")]
    return dict(zip((step.number for step in history.steps), values.tolist(), strict=True))


def notes(history):
    return " ".join(finding.message for finding in history.findings if finding.kind == "steps")


@pytest.mark.parametrize(
    "pattern",
    [
        "checkpoint-{n}/model.safetensors",
        "step_{n}.pt",
        "{n}.pth",
        "ckpt.{n}",
        "checkpoint_{n}",
        "model.{n}.pt",
        "gpt2.{n}.pt",
        "clip_temp0.07_{n}_miou0.{n}.pt",
        "checkpoint-{n}/model_and_optimizer.pt",
        "resnet50_{n}.pth.tar",
        "llama-2-7b-step{n}.safetensors",
        "opt-1.3b-step{n}.pt",
        "qwen2.5-0.5b_iter_{n:07}.pt",
        "epoch={i}-step={n}.ckpt",
        "epoch=0-step={n}-val_loss={loss}.ckpt",
        "ep{i}-ba{n}-rank0.pt",
        "checkpoint_{n}_17000000{i}.pt",
        "run_seed3_{n}_acc{loss}.pt",
        "weights.{n:02}-{loss}.h5",
        "cp-{n:04}.weights.h5",
        "global_step{n}/mp_rank_00_model_states.pt",
        "iter_{n:07}/mp_rank_00/model_optim_rng.pt",
        "{n}/pretrained_model/model.safetensors",
        "lightning_logs/version_0/checkpoints/epoch={i}-step={n}.ckpt",
    ],
)
def test_steps_are_found_in_a_folder_and_in_a_list_that_a_shell_sorted(
    tmp_path, history_of, pattern
):
    losses = {5: "0.53", 20: "12.25", 100: "nan"}
    paths = [
        write(tmp_path / pattern.format(n=n, i=i, loss=loss), n)
        for i, (n, loss) in enumerate(losses.items())
    ]
    (tmp_path / "train.log").write_text("step 5\n")
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/events.out.tfevents.17.host").write_bytes(b"\x18" + bytes(40))
    assert order(history_of(tmp_path)) == {5: 5, 20: 20, 100: 100}
    assert order(history_of(*sorted(paths, key=str))) == {5: 5, 20: 20, 100: 100}
    assert have_steps([Source.of(path) for path in paths])


def test_thousands_and_millions_may_be_shortened(tmp_path, history_of):
    for value, name in enumerate(["500", "1.5k", "10k", "2M"]):
        write(tmp_path / f"model_{name}.pt", value)
    assert order(history_of(tmp_path)) == {500: 0, 1500: 1, 10_000: 2, 2_000_000: 3}


def test_a_trainers_folder_gives_the_model_and_not_what_lies_beside_it(tmp_path, history_of):
    for step in (500, 1000):
        folder = write(tmp_path / f"checkpoint-{step}/model.safetensors", step).parent
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))
        for name in ("optimizer.pt", "scheduler.pt", "rng_state_0.pth", "training_args.bin"):
            write(folder / name, -1)
    write(tmp_path / "tmp-checkpoint-1500/model.safetensors", -1)
    write(tmp_path / "model.safetensors", 1234)
    write(tmp_path / "training_args.bin", -1)
    history = history_of(tmp_path)
    assert order(history) == {500: 500, 1000: 1000} and "model.safetensors" in notes(history)
    named = history_of(tmp_path, tmp_path / "model.safetensors")
    assert order(named) == {500: 500, 1000: 1000, 1001: 1234} and "Left out" not in notes(named)

    (tmp_path / "trainer_state.json").write_text(json.dumps({"global_step": 1234}))
    assert order(history_of(tmp_path)) == {500: 500, 1000: 1000, 1234: 1234}
    assert order(history_of(*sorted(tmp_path.iterdir()))) == {500: 500, 1000: 1000, 1234: 1234}

    write(tmp_path / "checkpoint-1500/optimizer.pt", -1)
    assert "holds no weights" in history_of(tmp_path).steps[-1].problem


def test_lightnings_last_and_best_go_where_their_contents_say(tmp_path, history_of):
    write(tmp_path / "epoch=0-step=100.ckpt", 1, global_step=100, epoch=0)
    write(tmp_path / "epoch=2-step=300.ckpt", -1, global_step=300, epoch=2)
    write(tmp_path / "epoch=2-step=300-v1.ckpt", 3, global_step=300, epoch=2)
    write(tmp_path / "best.ckpt", 2, global_step=200, epoch=1)
    write(tmp_path / "last.ckpt", -1, global_step=300, epoch=2)
    write(tmp_path / "last-v1.ckpt", 4, global_step=350, epoch=3)
    write(tmp_path / "epoch=3-step=400.ckpt.tmp", -1)
    for sources in ([tmp_path], sorted(tmp_path.iterdir())):
        assert order(history_of(*sources)) == {100: 1, 200: 2, 300: 3, 350: 4}


def test_a_stored_step_is_taken_in_the_unit_of_the_names(tmp_path, history_of):
    for epoch in (1, 2):
        write(tmp_path / f"epoch_{epoch}.pt", epoch, epoch=epoch - 1, step=100 * epoch)
    write(tmp_path / "final.pt", 3, epoch=2, step=300)
    assert order(history_of(tmp_path)) == {1: 1, 2: 2, 3: 3}


def test_names_without_steps_are_ordered_by_content_or_as_given(tmp_path, history_of):
    paths = [write(tmp_path / f"{name}.pt", n) for n, name in enumerate(["warm", "mid", "done"])]
    assert order(history_of(*paths)) == {1: 0, 2: 1, 3: 2}
    with pytest.raises(Error, match="give them in order"):
        history_of(tmp_path)
    for n, path in enumerate(paths):
        write(path, n, iter_num=torch.tensor(10 * n))
    assert order(history_of(tmp_path)) == order(history_of(*sorted(paths))) == {0: 0, 10: 1, 20: 2}


def test_a_base_goes_first_and_a_final_model_last(tmp_path, history_of):
    names = ["base.pt", "final.pt", "step_10.pt", "step_20.pt"]
    history = history_of(*(write(tmp_path / name, n) for n, name in enumerate(names)))
    assert order(history) == {0: 0, 10: 2, 20: 3, 21: 1}


def test_steps_that_start_again_each_epoch_are_ordered_by_both(tmp_path, history_of):
    for n, (epoch, step) in enumerate([(1, 50), (1, 100), (2, 50), (10, 20)]):
        write(tmp_path / f"epoch{epoch}_step{step}.pt", n)
    assert order(history_of(tmp_path)) == {1: 0, 2: 1, 3: 2, 4: 3}


def test_the_model_is_preferred_to_its_average_optimizer_and_samples(tmp_path, history_of):
    for step in (1, 2):
        write(tmp_path / f"model_{step}.pt", step)
    for step in (1, 2, 3):
        for other in ("model_ema", "optimizer", "samples"):
            write(tmp_path / f"{other}_{step}.pt", -1)
    history = history_of(tmp_path)
    assert order(history) == {1: 1, 2: 2} and "model_ema_1.pt" in notes(history)


def test_of_several_ranks_the_first_is_shown_and_that_is_said(tmp_path, history_of):
    for step in (1, 2):
        for rank in (0, 1):
            write(tmp_path / f"global_step{step}/mp_rank_0{rank}_model_states.pt", step - 9 * rank)
        write(tmp_path / f"global_step{step}/zero_pp_rank_0_mp_rank_00_optim_states.pt", -1)
    history = history_of(tmp_path)
    assert order(history) == {1: 1, 2: 2} and "several ranks" in notes(history)


def test_names_that_share_only_their_step_word(tmp_path, history_of):
    for step, tag in [(5, "fast"), (20, "cafe"), (100, "beef")]:
        write(tmp_path / f"{tag}-step{step}.pt", step)
    assert order(history_of(tmp_path)) == {5: 5, 20: 20, 100: 100}


def test_a_folder_of_samples_in_a_list_is_not_the_run(tmp_path, history_of):
    for step in (5, 20):
        write(tmp_path / f"step_{step}.pt", step)
        write(tmp_path / f"samples/{step}.pt", -1)
    assert order(history_of(*sorted(tmp_path.iterdir()))) == {5: 5, 20: 20}


def test_an_orbax_managers_folder(tmp_path, history_of):
    for name in ("3", "12", "20.orbax-checkpoint-tmp-0"):
        shutil.copytree(Path(__file__).parents[3] / "fixtures/orbax/manager/3", tmp_path / name)
    history = history_of(tmp_path)
    assert [(step.number, step.problem) for step in history.steps] == [(3, ""), (12, "")]
    (frozen,) = history.findings
    assert set(frozen.tensors) == {name for name in history.names if name.startswith("model.")}


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_distributed_checkpoints_and_a_subtree(tmp_path, history_of):
    for step in (3, 12):
        state = {"model": {"w": torch.full((2,), float(step))}, "ema": {"w": torch.zeros(2)}}
        dcp.save(state, checkpoint_id=tmp_path / f"step-{step}", no_dist=True)
    history = history_of(f"{tmp_path}::model")
    assert history.names == ("w",) and order(history) == {3: 3, 12: 12}


@pytest.mark.parametrize(
    "names",
    [
        ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
        ("consolidated.00.pth", "consolidated.01.pth"),
        ("mp_rank_00_model_states.pt", "mp_rank_01_model_states.pt"),
        ("model-Q4_0.pt", "model-Q8_0.pt"),
        ("model.fp16.safetensors", "model.fp32.safetensors"),
        ("fold0.pt", "fold1.pt"),
        ("model.safetensors", "model_1.safetensors", "model_2.safetensors"),
        ("llama-7b.pt", "llama-13b.pt"),
        ("version_0/model.pt", "version_1/model.pt"),
        ("2_Dense/model.safetensors", "3_Dense/model.safetensors", "modules.json"),
        ("step_1.pt",),
    ],
)
def test_parts_and_forms_of_one_model_are_no_run(tmp_path, names):
    for name in names:
        write(tmp_path / name, 0)
    assert not is_run(tmp_path) and not is_run(tmp_path / names[0])


def test_what_is_no_run_is_refused_with_the_reason(tmp_path, history_of):
    with pytest.raises(Error, match="holds no checkpoints of a run"):
        history_of(tmp_path)
    with pytest.raises(Error, match="does not exist"):
        history_of(tmp_path / "gone")
    for name in ("a/step_1.pt", "a/step_2.pt", "b/step_1.pt", "b/step_2.pt"):
        write(tmp_path / name, 0)
    with pytest.raises(Error, match="holds 2 runs; choose one of them: a, b"):
        history_of(tmp_path)
    with pytest.raises(Error, match="is one file"):
        history_of(tmp_path / "a/step_1.pt")
    assert np.all(history_of(tmp_path / "a").figures["count"] == 4)


def test_a_folder_opens_as_the_one_run_below_it_unless_it_has_a_model(tmp_path):
    for name in ("logs/version_0/step_1.pt", "logs/version_0/step_2.pt"):
        file = write(tmp_path / name, 0)
    assert opens_as_run(Source.of(tmp_path))
    assert not opens_as_run(Source.of(file)) and not opens_as_run(Source.of(tmp_path / "gone"))
    write(tmp_path / "model.safetensors", 0)
    assert not opens_as_run(Source.of(tmp_path))
    shutil.copytree(tmp_path / "logs/version_0", tmp_path / "logs/version_1")
    assert not opens_as_run(Source.of(tmp_path / "logs"))


def test_a_model_may_have_evidence_in_its_name(tmp_path, write_step, history_of):
    for step in (1, 2):
        write_step(step).rename(tmp_path / f"evidence_retriever_step{step}.safetensors")
    assert [step.number for step in history_of(tmp_path).steps] == [1, 2]


def test_a_probes_evidence_is_no_step(tmp_path, write_step, history_of):
    for step in (1, 2, 3):
        write_step(step).rename(tmp_path / f"run.evidence-{step}.safetensors")
    for step in (10, 20):
        write_step(step).rename(tmp_path / f"net{step}.safetensors")
    history = history_of(tmp_path)
    assert ([step.number for step in history.steps], history.findings) == ([10, 20], ())
