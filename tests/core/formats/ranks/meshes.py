"""Run as a program: saves one model from four ranks in torch's own ways, each beside the whole."""

import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, parallel

RANKS = 4


def model():
    """Its sizes do not divide among the ranks, and one has fewer rows than there are ranks."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 10), nn.Linear(10, 7), nn.LayerNorm(7), nn.Linear(7, 2))


def whole(tensors):
    return {
        name: (each.full_tensor() if isinstance(each, DTensor) else each).detach().clone()
        for name, each in tensors.items()
    }


def save(folder, name, rank, own, truth):
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(own, folder / name.format(rank))
    if truth and not rank:
        save_file(truth, folder.with_suffix(".safetensors"))


def trained(out, rank):
    net = fsdp.fully_shard(model(), mesh=init_device_mesh("cpu", (RANKS,)))
    groups = [[p for p in net.parameters() if p.ndim == n] for n in (2, 1)]
    optimizer = torch.optim.AdamW([{"params": each} for each in groups], lr=0.01)
    for step in (1, 2):
        net(torch.ones(3, 6) * (rank + step)).square().sum().backward()
        optimizer.step()
        moments = {
            f"optimizer.state.{name}.{slot}": values
            for name, parameter in net.named_parameters()
            for slot, values in optimizer.state[parameter].items()
        }
        folder = out / "run" / f"global_step_{step}" / "actor"
        save(folder, "model_world_size_4_rank_{}.pt", rank, net.state_dict(), None)
        save(folder, "optim_world_size_4_rank_{}.pt", rank, optimizer.state_dict(), None)
        truth = whole(net.state_dict() | moments)
        if not rank:
            save_file(truth, out / f"step{step}.safetensors")
    writer = dcp.HuggingFaceStorageWriter(str(out / "unconsolidated"), save_distributed=True)
    dcp.save(net[:2].state_dict(), storage_writer=writer)
    truth = whole(net[:2].state_dict())
    if not rank:
        save_file(truth, out / "unconsolidated.safetensors")


def run(rank, out):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    store = dist.FileStore(str(out / "store"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    trained(out, rank)
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))
    net = fsdp.fully_shard(model(), mesh=mesh)
    save(out / "hybrid", "rank{}.pt", rank, net.state_dict(), whole(net.state_dict()))

    net = model()
    plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
    parallel.parallelize_module(net, mesh["inner"], plan)
    fsdp.fully_shard(net, mesh=mesh["outer"])
    save(out / "with-tensor-ranks", "rank{}.pt", rank, net.state_dict(), model().state_dict())

    net = fsdp.FullyShardedDataParallel(model(), device_id=torch.device("cpu"))
    with fsdp.FullyShardedDataParallel.state_dict_type(net, fsdp.StateDictType.SHARDED_STATE_DICT):
        save(out / "first-fsdp", "shard_{}.bin", rank, net.state_dict(), model().state_dict())
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(run, (Path(sys.argv[1]),), RANKS, start_method="fork")
