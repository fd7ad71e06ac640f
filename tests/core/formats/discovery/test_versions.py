import json
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from tensorloupe.formats.local import open_path

WEIGHTS = {"w": np.arange(64, dtype=np.float32).reshape(2, 32)}
OTHER = {"w": np.ones((2, 32), np.float16)}


def save(path, tensors=WEIGHTS, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".json":
        path.write_text(json.dumps(tensors))
    elif path.suffix == ".gguf":
        writer = gguf.GGUFWriter(path, "llama", **options)
        for name, values in tensors.items():
            writer.add_tensor(name, values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
    elif path.suffix == ".onnx":
        weights = [onnx.numpy_helper.from_array(values, name) for name, values in tensors.items()]
        graph = onnx.helper.make_graph([], "net", [], [], weights)
        onnx.save(onnx.helper.make_model(graph), path, **options)
    else:
        save_file(tensors, path)


@pytest.mark.parametrize(
    ("taken", "left"),
    [
        ("Net-1B-F16.gguf", ["Net-1B-IQ2_XS.gguf", "Net-1B-Q4_K_M.gguf", "Net-1B-UD-Q8_K_XL.gguf"]),
        ("net.Q8_0.gguf", ["mmproj-net-f16.gguf", "net.Q4_0.gguf"]),
        ("Q8_0/net.gguf", ["Q4_K_M/net.gguf"]),
        ("onnx/model.onnx", ["onnx/model_qint8_avx512_vnni.onnx", "onnx/model_quantized.onnx"]),
        ("net.onnx", ["net_int8.onnx"]),
        ("model.safetensors", ["onnx/model.onnx"]),
    ],
)
def test_the_fullest_version_is_taken_and_the_others_are_offered(tmp_path, holds, taken, left):
    save(tmp_path / taken)
    for file in left:
        save(tmp_path / file, OTHER)
    snapshot = holds(tmp_path, WEIGHTS)
    assert snapshot.alternatives == tuple(str(tmp_path / file) for file in left)
    assert f"Opened {taken};" in snapshot.findings[-1].message


@pytest.mark.parametrize("pattern", ["{}", "checkpoint-{}", "global_step_{}"])
def test_the_latest_step_with_weights_is_taken(tmp_path, holds, pattern):
    early, late, empty = (tmp_path / pattern.format(step) for step in (900, 1000, 1100))
    save(early / "model.safetensors", OTHER)
    save(late / "model.safetensors")
    save(late / "config.json", {"layers": 2})
    empty.mkdir()
    snapshot = holds(tmp_path, WEIGHTS)
    assert snapshot.metadata == {"config.layers": 2}
    assert snapshot.beside("model.safetensors").path.parent == late
    lost, choice = (finding.message for finding in snapshot.findings)
    assert lost.endswith(f"cannot be read: {empty.name}.") and "the latest step" in choice
    (alternative,) = snapshot.alternatives
    holds(Path(alternative), OTHER)


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("epoch9.pt", "epoch10.pt"),
        ("checkpoint_900", "checkpoint_1000"),
        ("net_iter_900.pth.tar", "net_iter_1000.pth.tar"),
        ("net_epoch_3.pth", "net_final.pth"),
        ("epoch=1-step=90.ckpt", "epoch=1-step=100.ckpt"),
        ("epoch=9-val_loss=0.31.ckpt", "epoch=10-val_loss=0.25.ckpt"),
        ("epoch=9-step=90.ckpt", "last.ckpt"),
        ("best.pt", "last.pt"),
    ],
)
def test_of_files_named_by_their_step_the_latest_is_taken(tmp_path, holds, early, late):
    save(tmp_path / early)
    save(tmp_path / late, OTHER)
    snapshot = holds(tmp_path, OTHER)
    assert snapshot.alternatives == (str(tmp_path / early),)
    assert f"Opened {late};" in snapshot.findings[-1].message


def test_a_later_step_that_was_never_written_is_mentioned(tmp_path, holds):
    save(tmp_path / "epoch1.pt")
    (tmp_path / "epoch2.pt").touch()
    (finding,) = holds(tmp_path, WEIGHTS).findings
    assert "a later step that cannot be read: epoch2.pt" in finding.message


@pytest.mark.parametrize(
    ("model", "state"),
    [
        ("model_epoch2.pt", "optimizer_epoch2.pt"),
        ("mp_rank_00_model_states.pt", "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"),
    ],
)
def test_the_optimizer_beside_a_model_is_passed_over(tmp_path, holds, model, state):
    save(tmp_path / model)
    save(tmp_path / state, OTHER)
    holds(tmp_path, WEIGHTS)


def test_weights_further_down_are_pointed_out(tmp_path, refused):
    (tmp_path / "version_0/checkpoints").mkdir(parents=True)
    (tmp_path / "version_0/again").symlink_to(tmp_path)
    refused(tmp_path, "no weights, only version_0/")
    save(tmp_path / "version_0/checkpoints/last.ckpt")
    refused(tmp_path, "choose a folder in it: version_0/checkpoints.")


def test_the_steps_of_two_models_are_not_versions_of_one(tmp_path, refused):
    save(tmp_path / "actor_step_9.pt")
    save(tmp_path / "critic_step_10.pt")
    refused(tmp_path, "2 separate checkpoints")


def test_the_parts_of_a_split_gguf_are_one_checkpoint(tmp_path, holds):
    tensors = {name: WEIGHTS["w"] + at for at, name in enumerate("abc")}
    save(tmp_path / "net.gguf", tensors, split_max_tensors=1)
    assert len(list(tmp_path.iterdir())) == 3
    assert holds(tmp_path, tensors).alternatives == ()
    min(tmp_path.iterdir()).write_bytes(b"")
    snapshot = open_path(tmp_path)
    assert list(snapshot.entries) == ["b", "c"] and snapshot.damage


@pytest.mark.parametrize("location", ["net.onnx_data", "net.onnx.data", "weights.bin"])
def test_external_data_is_no_checkpoint_of_its_own(tmp_path, holds, location):
    save(tmp_path / "net.onnx", save_as_external_data=True, location=location, size_threshold=0)
    assert holds(tmp_path, WEIGHTS).alternatives == ()


@pytest.fixture
def pipeline(tmp_path):
    components = dict.fromkeys(("scheduler", "text_encoder", "unet", "absent"), ("lib", "Class"))
    save(tmp_path / "model_index.json", {"_class_name": "Pipe", **components})
    save(tmp_path / "scheduler/scheduler_config.json", {"steps": 1000})
    save(tmp_path / "text_encoder/model.safetensors", OTHER)
    save(tmp_path / "unet/diffusion_pytorch_model.safetensors")
    save(tmp_path / "unet/diffusion_pytorch_model.fp16.safetensors", OTHER)
    save(tmp_path / "unet/config.json", {"width": 32})
    save(tmp_path / "v1-pruned.safetensors")
    return tmp_path


def test_a_pipeline_opens_every_component_under_its_prefix(pipeline, holds):
    snapshot = holds(pipeline, {"text_encoder.w": OTHER["w"], "unet.w": WEIGHTS["w"]})
    assert snapshot.metadata["unet.config.width"] == 32
    assert snapshot.metadata["scheduler.config.steps"] == 1000
    assert str(pipeline / "v1-pruned.safetensors") in snapshot.alternatives


def test_a_broken_component_hides_no_other(pipeline):
    (pipeline / "text_encoder/model.safetensors").write_text("Entry not found")
    snapshot = open_path(pipeline)
    assert list(snapshot.entries) == ["unet.w"]
    assert "Entry not found" in snapshot.damage[0]


def test_sentence_transformers_modules_join_their_model(tmp_path, holds):
    save(tmp_path / "modules.json", [])
    save(tmp_path / "model.safetensors")
    save(tmp_path / "1_Pooling/config.json", {"mean": True})
    save(tmp_path / "2_Dense/model.safetensors", OTHER)
    snapshot = holds(tmp_path, WEIGHTS | {"2_Dense.w": OTHER["w"]})
    assert (snapshot.metadata, snapshot.findings) == ({"1_Pooling.config.mean": True}, ())


def test_an_adapter_has_its_config_and_the_model_beside_it_has_not(tmp_path):
    save(tmp_path / "adapter_model.safetensors")
    save(tmp_path / "adapter_config.json", {"r": 8, "rank_pattern": {"q": 4}})
    for path in (tmp_path, tmp_path / "adapter_model.safetensors"):
        assert open_path(path).metadata == {"adapter.r": 8, "adapter.rank_pattern.q": 4}
    save(tmp_path / "model.safetensors")
    save(tmp_path / "quantize_config.json", {"bits": 4})
    assert open_path(tmp_path).metadata == {"config.quantization_config.bits": 4}
