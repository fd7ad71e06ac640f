"""What torch's FSDP leaves on four ranks, against its own `full_tensor`."""

import io
import json
import shutil
import zipfile
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

import tensorloupe
from tensorloupe.formats.local import open_path
from tensorloupe.report.view.ranks import held_parts
from tensorloupe_app.cli.main import run
from tests.core.formats.ranks.wholes import alarms, assert_holds, damage_of
from tests.mutating import assert_survives, spoiled

ACTOR = "run/global_step_2/actor"


@pytest.mark.parametrize("name", ["hybrid", "with-tensor-ranks", "first-fsdp", "unconsolidated"])
def test_a_mesh_opens_as_the_whole_model(meshes, name):
    assert_holds(meshes / name, load_file(meshes / f"{name}.safetensors"))
    assert alarms(meshes / name) == []


def test_the_optimizer_joins_under_its_parameters_names(meshes):
    assert_holds(meshes / ACTOR, load_file(meshes / "step2.safetensors"))


def test_export_replaces_the_merge_script(meshes, tmp_path):
    out = tmp_path / "m.safetensors"
    assert run(["export", str(meshes / ACTOR), str(out), "--decoded"]) == 0
    wanted = {k: v for k, v in load_file(meshes / "step2.safetensors").items() if "optim" not in k}
    torch.testing.assert_close(load_file(out), wanted, rtol=0, atol=0)
    assert tensorloupe.compare(out, meshes / ACTOR).verdict == "equivalent"


def test_a_history_is_of_whole_tensors(meshes, capsys):
    run(["history", str(meshes / "run"), "--json"])
    series = json.loads(capsys.readouterr().out)["tensors"]["1.weight"]
    steps = (load_file(meshes / f"step{n}.safetensors")["1.weight"].double() for n in (1, 2))
    assert series["l2_norm"] == pytest.approx([each.norm().item() for each in steps], rel=1e-12)


@pytest.mark.parametrize(
    ("name", "file", "told"),
    [
        ("hybrid", "rank3.pt", "is missing rank 3 of 4"),
        ("first-fsdp", "shard_3.bin", "is missing rank 3 of 4"),
        (ACTOR, "model_world_size_4_rank_0.pt", "is missing rank 0 of 4"),
        (ACTOR, "optim_world_size_4_rank_2.pt", "rank 2 of 4 among the optimizer's files"),
        ("unconsolidated", "shard-00002-model-00001-of-00001.safetensors", "missing rank 1 of 4"),
    ],
)
def test_a_missing_rank_is_named(meshes, tmp_path, name, file, told):
    folder = shutil.copytree(meshes / name, tmp_path / "copy")
    (folder / file).unlink()
    assert told in damage_of(folder)


def test_a_copy_that_drifted_is_named_and_never_equivalent(meshes, tmp_path, capsys):
    folder = shutil.copytree(meshes / "hybrid", tmp_path / "copy")
    with closing(open_path(folder / "rank3.pt")) as own:
        values = own.entries["1.weight"].array.values()
    data, other = (folder / "rank3.pt").read_bytes(), (values * np.float32(1.5)).tobytes()
    rewritten(folder / "rank3.pt", data, values.tobytes(), other)
    (finding,) = alarms(folder)
    assert finding["tensors"] == ["1.weight"]
    assert "on rank 1 and rank 3, but the copy on rank 3 differs by 50.0 %" in finding["message"]
    assert tensorloupe.compare(meshes / "hybrid.safetensors", folder).verdict == "different"
    run(["export", str(folder), str(tmp_path / "m.safetensors")])
    assert "rank 3" in capsys.readouterr().out


def rewritten(path, data, old, new):

    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))


def test_each_part_has_its_ranks(meshes):
    with closing(open_path(meshes / "hybrid")) as snapshot:
        parts = [(each.place, each.ranks) for each in held_parts(snapshot.entries["1.weight"])]
    assert parts == [("[0:4, :]", "rank 0; rank 2"), ("[4:7, :]", "rank 1; rank 3")]


def test_one_rank_alone_is_a_piece(meshes):
    (finding,) = alarms(meshes / "first-fsdp" / "shard_1.bin")
    assert finding["kind"] == "piece"


def test_adapters_named_by_their_rank_are_not_joined(tmp_path):
    for rank in (0, 1):
        torch.save({"w": torch.full((2,), rank)}, tmp_path / f"lora_rank{rank}.pt")
    assert "2 separate checkpoints" in damage_of(tmp_path)


@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
@pytest.mark.parametrize("name", ["with-tensor-ranks", "first-fsdp", "unconsolidated"])
def test_a_spoiled_rank_gives_a_snapshot_or_an_error(meshes, tmp_path, name, data):
    folder = shutil.copytree(meshes / name, tmp_path / "copy", dirs_exist_ok=True)
    file = data.draw(st.sampled_from(sorted(f for f in folder.iterdir() if f.name[0] != ".")))
    file.write_bytes(data.draw(spoiled(file.read_bytes())))
    assert_survives(folder)
