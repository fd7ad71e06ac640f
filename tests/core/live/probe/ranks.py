"""One of two ranks: trains under DDP and then FSDP, and prints what its probes saw."""

import json
import math
import os
import sys

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

import tensorloupe
from tests.core.live.probe.trainers import under_each
from tests.core.live.probe.training import Training, rows_by_name

RANK = int(os.environ["RANK"])
EVERY_STEP = tensorloupe.InspectorConfig(time_budget=1.0)


def collectives(mesh):
    return mesh.get_group()._get_sequence_number_for_group()


def kinds_in(source):
    return [finding["kind"] for finding in tensorloupe.scan(source).to_dict()["findings"]]


def replicated():
    training = Training()
    training.call = torch.nn.parallel.DistributedDataParallel(training.model)
    with tensorloupe.watch(training.call, training.optimizer, name="run") as inspector:
        training.steps(3)
        training.step_with("blocks.1.gate", "backward" if RANK == 1 else None)
        name, kinds = inspector.name, kinds_in(f"live:{inspector.name}")
    alerts = [(alert.step, alert.message) for alert in inspector.alerts()]
    return {"name": name, "alerts": alerts, "kinds": kinds}


def flattened(use_orig_params):
    model = FullyShardedDataParallel(
        torch.nn.Linear(8, 8), device_id=torch.device("cpu"), use_orig_params=use_orig_params
    )
    with tensorloupe.watch(model) as inspector:
        return kinds_in(f"live:{inspector.name}")


def sharded(is_watched):
    training, mesh = Training(), init_device_mesh("cpu", (2,))
    for module in *training.model.blocks, training.model:
        fully_shard(module, mesh=mesh)
    training.optimizer = torch.optim.AdamW(training.model.parameters())
    seen, start = {}, collectives(mesh)
    if is_watched:
        inspector = tensorloupe.watch(training.model, training.optimizer, config=EVERY_STEP)
    training.steps(3)
    shard = training.model.blocks[1].up.weight.to_local().tolist()
    if is_watched:
        with tensorloupe.open(f"live:{inspector.name}") as live:
            seen["shown"] = np.asarray(live["blocks.1.up.weight"]).tolist()
            seen["kinds"] = kinds_in(live)
        rows = rows_by_name(inspector)
        seen["counts"] = [
            int(rows[f"{p}blocks.1.up.weight"][2]["count"]) for p in ("", "gradients/")
        ]
    training.step_with("blocks.2.gate", math.nan)
    if is_watched:
        inspector.close()
        seen["alerts"] = [(alert.step, alert.tensors) for alert in inspector.alerts()]
    return seen | {"shard": shard, "collectives": collectives(mesh) - start}


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=RANK, world_size=2)
    seen = {"ddp": replicated(), "plain": sharded(False), "fsdp": sharded(True)}
    seen["trainers"] = under_each()
    print(json.dumps(seen | {"flat": [flattened(False), flattened(True)]}))
    dist.destroy_process_group()
