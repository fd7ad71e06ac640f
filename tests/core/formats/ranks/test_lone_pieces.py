import subprocess
import sys
from argparse import Namespace

import pytest
import torch
from safetensors.torch import save_file

import tensorloupe

WEIGHTS = {"fc.weight": torch.randn(4, 8)}
QUERY = "layers.0.attention.wq.weight"
_SAVE_SHARDS = """
import sys, torch, torch.distributed as dist
from torch.distributed._shard.sharded_tensor import ones
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
mesh = init_device_mesh("cpu", (2,))
for name, placement in ("shard", Shard(0)), ("replica", Replicate()):
    torch.save({"w": DTensor.from_local(torch.ones(2, 5), mesh, [placement])}, f"{name}.pt")
for name, other in ("sharded", 1), ("both", 0):
    spec = ChunkShardingSpec(0, ["rank:0/cpu", f"rank:{other}/cpu"])
    torch.save({"w": ones(spec, 4, 5)}, f"{name}.pt")
"""


def save(path, state=WEIGHTS):
    path.parent.mkdir(exist_ok=True)
    (save_file if path.suffix == ".safetensors" else torch.save)(state, path)
    return path


def told(source):
    findings = tensorloupe.scan(source).to_dict()["findings"]
    return [(f["severity"], f["message"]) for f in findings if f["kind"] == "piece"]


def assert_is_piece(source, sign):
    ((severity, message),) = told(source)
    assert severity == "warning" and "is one rank's piece" in message and sign in message


def megatron(**sizes):
    sizes = {"tensor": 1, "pipeline": 1, "expert": 1} | sizes
    args = Namespace(**{f"{way}_model_parallel_size": size for way, size in sizes.items()})
    return {"args": args, "model": WEIGHTS}


def deepspeed(module=WEIGHTS, **more):
    shapes = [{name: tensor.shape for name, tensor in WEIGHTS.items()}]
    return {"module": module, "param_shapes": shapes, "dp_world_size": 4, "mp_world_size": 1} | more


def test_torchs_sharded_tensors_are_pieces_whatever_the_file_is_called(tmp_path):
    subprocess.run([sys.executable, "-c", _SAVE_SHARDS], cwd=tmp_path, check=True)
    assert_is_piece(tmp_path / "shard.pt", "the rest of 1 tensor")
    assert_is_piece(tmp_path / "sharded.pt", "the rest of 1 tensor")
    assert told(tmp_path / "replica.pt") == told(tmp_path / "both.pt") == []


@pytest.mark.parametrize(
    ("name", "state", "sign"),
    [
        ("mp_rank_00/model_optim_rng.pt", megatron(tensor=2), "tensor_model_parallel_size is 2"),
        ("model_optim_rng.pt", megatron(pipeline=4), "pipeline_model_parallel_size is 4"),
        ("mp_rank_00_001/weights.pt", WEIGHTS, "lies in mp_rank_00_001"),
        ("copy.pt", deepspeed(mp_world_size=2), "mp_world_size is 2"),
        ("copy.pt", deepspeed({"fc.weight": torch.empty(0)}), "ZeRO 3"),
        ("copy.pt", {"optimizer_state_dict": WEIGHTS | {"partition_count": [2, 2]}}, "count is 2"),
        ("consolidated.00.pth", {QUERY: torch.randn(4, 8)}, "4 of their 8 rows"),
        ("consolidated.01.pth", WEIGHTS, "named"),
        ("model_world_size_10_rank_0.pt", WEIGHTS, "named"),
        ("model-rank-1-part-0.safetensors", WEIGHTS, "named"),
        ("model0-mp8.safetensors", WEIGHTS, "named"),
    ],
)
def test_a_ranks_file_says_so_when_it_lies_alone(tmp_path, name, state, sign):
    assert_is_piece(save(tmp_path / name, state), sign)


def test_a_piece_stays_one_through_its_folder_and_a_prefix(tmp_path):
    path = save(tmp_path / "mp_rank_00/model_optim_rng.pt", megatron(tensor=2))
    for source in path.parent, f"{path}::model":
        assert_is_piece(source, "is 2")


@pytest.mark.parametrize(
    "pattern",
    [
        "consolidated.0{}.pth",
        "mp_rank_0{}_model_states.pt",
        "model-rank-{}-part-0.safetensors",
        "model-rank-0-part-{}.safetensors",
    ],
)
def test_the_first_rank_is_a_piece_only_if_there_is_a_second(tmp_path, pattern):
    first = save(tmp_path / pattern.format(0))
    assert told(first) == []
    assert_is_piece(first, save(tmp_path / pattern.format(1)).name)


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("mp_rank_00/model_optim_rng.pt", megatron()),
        ("merged.pt", megatron(tensor=2)),
        ("mp_rank_00_model_states.pt", deepspeed()),
        ("consolidated.00.pth", {QUERY: torch.randn(8, 8)}),
        ("model_world_size_1_rank_0.pt", WEIGHTS),
        ("lora_rank_8.safetensors", WEIGHTS),
        ("replica_rank1.pt", WEIGHTS),
        ("epoch-3-of-10.pt", WEIGHTS),
        ("model-00001-of-00001.safetensors", WEIGHTS),
    ],
)
def test_a_whole_model_is_no_piece(tmp_path, name, state):
    assert told(save(tmp_path / name, state)) == []


def test_one_shard_points_to_its_folder(tmp_path):
    paths = [
        save(tmp_path / f"model-0000{n}-of-00002.safetensors", {f"w{n}": torch.ones(2)})
        for n in (1, 2)
    ]
    assert told(paths[0]) == [
        ("info", f"{paths[0].name} is one of 2 shards. Its folder opens them all.")
    ]
    assert told(tmp_path) == []


def test_a_piece_against_a_whole_model_is_undecided_and_two_pieces_can_differ(tmp_path):
    whole = {"fc.weight": torch.randn(8, 8)}
    pieces = [
        save(tmp_path / f"model_world_size_2_rank_{rank}.pt", {"fc.weight": part.clone()})
        for rank, part in enumerate(whole["fc.weight"].chunk(2))
    ]
    document = tensorloupe.compare(whole, pieces[1]).to_dict()
    assert document["verdict"] == "undecided" and "rank" in document["summary"]
    assert tensorloupe.compare(*pieces).verdict == "different"
