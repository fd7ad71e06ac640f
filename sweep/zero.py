"""The probe under DeepSpeed on two ranks, held against what DeepSpeed's own functions gather."""

import gc
import importlib
import itertools
import logging
import math
import os
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from tests.core.live.probe import trainers
from tests.core.live.probe.trainers import CLIP, MICRO_BATCHES, STEPS, flat

WAYS = "engine", "before", "after", "model alone"
PRECISIONS = {
    "fp32": {},
    "bf16": {"bf16": {"enabled": True}},
    "bf16, fp32 sums": {"bf16": {"enabled": True}, "data_types": {"grad_accum_dtype": "fp32"}},
}


def train(watch, *, stage, precision, way, truth, fault=None, clip=CLIP):
    import deepspeed
    from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_grad

    def whole(parameter):
        master = safe_get_full_fp32_param(parameter)
        return flat(parameter if master is None else master)

    net = trainers.Net()
    optimizer = trainers.optimizer_of(net)
    if way in ("before", "model alone"):
        watch(net, optimizer if way == "before" else None)
    config = PRECISIONS[precision] | {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": MICRO_BATCHES,
        "gradient_clipping": clip,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000, "sub_group_size": 10},
    }
    engine, wrapper, *_ = deepspeed.initialize(model=net, optimizer=optimizer, config=config)
    if way in ("engine", "after"):
        watch(*((engine,) if way == "engine" else (net, wrapper)))
    trained = {name: each for name, each in net.named_parameters() if each.requires_grad}
    truth.clear()
    for step in range(STEPS):
        trainers.plant(net, fault, step)
        before = {name: whole(each) for name, each in trained.items()}
        for at in range(MICRO_BATCHES):
            engine.backward(engine(trainers.batch(step, at, dist.get_rank()))["loss"])
            if at == MICRO_BATCHES - 1:
                gradients = {name: flat(safe_get_full_grad(p)) for name, p in trained.items()}
            engine.step()
        scale = min(1, clip / np.linalg.norm(np.concatenate([*gradients.values()])))
        truth.append({n: (before[n], gradients[n] * scale, whole(p)) for n, p in trained.items()})
    return net


def check(stage, precision, way, fault, clip):
    truth, ranks = [], [None, None]
    case = {"stage": stage, "precision": precision, "way": way, "fault": fault, "clip": clip}
    dist.all_gather_object(ranks, trainers.watched_and_not(partial(train, truth=truth, **case)))
    try:
        trainers.check_harmless(ranks)
        if fault:
            trainers.check_blame(ranks, "backward" if fault == "backward" else "forward")
        elif precision == "fp32":
            trainers.check_figures(ranks, trainers.reference(), copies=1 if stage else 2)
        else:  # DeepSpeed sums the norm by which it clips in 16 bits.
            trainers.check_figures(ranks, truth, copies=1, tolerance=1e-2, has_masters=True)
    except (AssertionError, LookupError, ValueError):
        return traceback.format_exc()
    return None


def run(rank, store):
    os.environ.update(DS_ACCELERATOR="cpu", RANK=str(rank), LOCAL_RANK=str(rank))
    os.environ.update(WORLD_SIZE="2", LOCAL_SIZE="1")
    backend = importlib.import_module("deepspeed.comm.torch")
    backend.build_shm_op = lambda: None  # gloo serves, and nothing is compiled.
    logging.disable(logging.WARNING)
    gc.freeze()  # DeepSpeed collects many times as it starts.
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    setups = [(0, "fp32"), (1, "bf16, fp32 sums"), *itertools.product((1, 2, 3), ("fp32", "bf16"))]
    runs = [(way, None, CLIP) for way in WAYS]
    runs += [("engine", math.nan, CLIP), ("before", "backward", CLIP), ("after", "backward", 0)]
    failures = 0
    for setup, how in itertools.product(setups, runs):
        failure = check(*setup, *how)
        failures += bool(failure)
        if not rank:
            print(*setup, *how, failure or "right", sep=" | ", flush=True)
    dist.barrier()
    sys.exit(bool(failures))


if __name__ == "__main__":
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(run, (Path(scratch, "store"),), 2)
