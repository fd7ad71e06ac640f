"""A rank's part in training one model under each trainer, and the figures that it should see."""

import tempfile
from functools import partial

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import tensorloupe
from tensorloupe.live.viewer.accumulator import Accumulator
from tests.core.live.probe.training import Gate, rows_by_name

STEPS, MICRO_BATCHES, CLIP, RATE = 3, 2, 0.1, 0.01
EVERY_STEP = tensorloupe.InspectorConfig(time_budget=1.0)


class Net(nn.Module):
    """With a tied head, a frozen layer, and sizes that do not divide among the ranks."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.frozen, self.gate = nn.Embedding(11, 5), nn.Linear(5, 7), Gate()
        self.mix, self.norm = nn.Linear(7, 5), nn.LayerNorm(5)
        self.head, self.gain = nn.Linear(5, 11, bias=False), nn.Linear(1, 1, bias=False)
        self.head.weight = self.embed.weight
        self.frozen.requires_grad_(False)

    def forward(self, ids):
        logits = self.head(self.norm(self.mix(self.gate(self.frozen(self.embed(ids))))))
        return {"loss": self.gain(logits[..., None]).float().square().mean()}


def optimizer_of(net):
    trained = [each for each in net.parameters() if each.requires_grad]
    groups = [{"params": [each for each in trained if each.ndim == n]} for n in (2, 1)]
    return torch.optim.AdamW(groups, RATE)


def batch(step, micro_batch, rank):
    return (torch.arange(1, 5) * (step + 1) + 3 * micro_batch + 5 * rank) % 11


def flat(tensor):
    return tensor.detach().double().numpy().ravel().copy()


def reference():
    """For each step and parameter: before, gradient and after, in one process with no trainer."""
    net, steps = Net(), []
    optimizer = optimizer_of(net)
    trained = {name: each for name, each in net.named_parameters() if each.requires_grad}
    for step in range(STEPS):
        ids = torch.cat([batch(step, m, rank) for m in range(MICRO_BATCHES) for rank in (0, 1)])
        net(ids)["loss"].backward()
        nn.utils.clip_grad_norm_(net.parameters(), CLIP)
        before = {name: flat(each) for name, each in trained.items()}
        optimizer.step()
        steps.append({n: (before[n], flat(p.grad), flat(p)) for n, p in trained.items()})
        optimizer.zero_grad()
    return steps


def figures(inspector):
    viewer = Accumulator(inspector.name, ())
    viewer.add(inspector._store.since())
    remarks = [each.message for each in viewer.history().findings]
    inspector.close()
    keys = "count", "l2_norm", "rel_change"
    rows = {
        name: {str(step): [row[key].item() for key in keys] for step, row in steps.items()}
        for name, steps in rows_by_name(inspector).items()
    }
    alerts = [[each.step, each.message] for each in inspector.alerts()]
    return {"rows": rows, "alerts": alerts, "says_share": "only a share" in " ".join(remarks)}


def share(values, count, rank):
    """Every trainer here gives rank 0 the start of a tensor, and rank 1 its end."""
    return values[len(values) - count :] if rank else values[:count]


def check_figures(ranks, truth, *, copies, tolerance=1e-3, has_masters=False):
    """`copies` is how many ranks hold each value of a gradient."""
    norm = np.linalg.norm
    for seen in ranks:
        assert list(seen["rows"]["activations/gate"]) == [str(step) for step in range(STEPS)]
        assert max(int(step) for steps in seen["rows"].values() for step in steps) == STEPS
        assert not seen["alerts"], seen["alerts"]
        assert seen["says_share"] == (copies == 1)
    for step, named in enumerate(truth):
        for name, (before, gradient, after) in named.items():
            counted = 0
            for rank, seen in enumerate(ranks):
                held, size, _ = seen["rows"].get(f"gradients/{name}", {}).get(str(step), (0, 0, 0))
                counted += held
                np.testing.assert_allclose(size, norm(share(gradient, held, rank)), tolerance)
                if (row := seen["rows"].get(name, {}).get(str(step))) is None:
                    assert not held
                    continue
                count, size, change = row
                expected = norm(share(before, count, rank))
                np.testing.assert_allclose(size, expected, 2**-8 if has_masters else tolerance)
                old, new = (share(v, held if has_masters else count, rank) for v in (before, after))
                expected = norm(new - old) / norm(old) if old.any() else np.nan
                np.testing.assert_allclose(change, expected, tolerance, err_msg=name)
            assert counted == copies * len(gradient), name


def collectives():
    groups = dist.distributed_c10d._world.pg_map
    return sum(group._get_sequence_number_for_group() for group in groups)


def watched_and_not(train):
    """`train` takes the function with which to watch, and returns the model."""
    inspectors, outcomes = [], []

    def watch(*what):
        inspectors.append(tensorloupe.watch(*what, config=EVERY_STEP))

    for start in watch, lambda *_: None:
        before = collectives()
        net = train(start)
        pieces = (getattr(each, "_local_tensor", each) for each in net.parameters())
        weights = [flat(getattr(each, "ds_tensor", each)).tobytes().hex() for each in pieces]
        outcomes.append([weights, collectives() - before])
    return figures(inspectors[0]) | {"outcomes": outcomes}


def plant(net, fault, step):
    """In the last step, on rank 1."""
    net.gate.planted = fault if step == STEPS - 1 and dist.get_rank() else None


def under_fsdp(watch, fault=None):
    net, mesh = Net(), init_device_mesh("cpu", (2,))
    for module in net.mix, net:
        fully_shard(module, mesh=mesh, reshard_after_forward=False)
    optimizer = optimizer_of(net)
    watch(net, optimizer)
    for step in range(STEPS):
        with torch.no_grad():  # It leaves whole copies in the modules.
            net.eval()(batch(0, 0, 0))
        plant(net.train(), fault, step)
        for at in range(MICRO_BATCHES):
            net.set_requires_gradient_sync(at == MICRO_BATCHES - 1)
            (net(batch(step, at, dist.get_rank()))["loss"] / MICRO_BATCHES).backward()
        nn.utils.clip_grad_norm_(net.parameters(), CLIP)
        optimizer.step()
        optimizer.zero_grad()
    return net


def under_accelerate(watch, fault=None, *, is_early=False):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=MICRO_BATCHES)
    net = Net()
    given = net, optimizer_of(net)
    if is_early:
        watch(*given)
    model, optimizer = accelerator.prepare(*given)
    if not is_early:
        watch(model, optimizer)
    for step in range(STEPS):
        plant(net, fault, step)
        for at in range(MICRO_BATCHES):
            with accelerator.accumulate(model):
                accelerator.backward(model(batch(step, at, dist.get_rank()))["loss"])
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), CLIP)
                optimizer.step()
                optimizer.zero_grad()
    return net


def under_trainer(watch, fault=None):
    from transformers import Trainer, TrainingArguments

    class Planting(Trainer):
        def create_optimizer(self, *_):
            self.optimizer = optimizer_of(net)
            return self.optimizer

        def training_step(self, *args, **kwargs):
            plant(net, fault, self.state.global_step)
            return super().training_step(*args, **kwargs)

    net = Net()
    watch(net)
    places = np.ndindex(STEPS, MICRO_BATCHES, 2)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            use_cpu=True,
            max_steps=STEPS,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=MICRO_BATCHES,
            train_sampling_strategy="sequential",
            max_grad_norm=CLIP,
            lr_scheduler_type="constant",
            save_strategy="no",
            disable_tqdm=True,
        )
        Planting(net, arguments, train_dataset=[{"ids": batch(*at)} for at in places]).train()
    return net


def under_each():
    seen = {"accelerate, early": watched_and_not(lambda w: under_accelerate(w, is_early=True))}
    trainers = {"fsdp": under_fsdp, "accelerate": under_accelerate, "trainer": under_trainer}
    for name, train in trainers.items():
        seen[name] = watched_and_not(train)
        seen[f"{name}, spoiled"] = watched_and_not(partial(train, fault="backward"))
    return seen


def check_harmless(ranks):
    for seen in ranks:
        watched, plain = seen["outcomes"]
        assert watched == plain and plain[1] > 0


def check_blame(ranks, which_pass):
    [(step, innocent)], [(same_step, guilty)] = (seen["alerts"] for seen in ranks)
    assert step == same_step == STEPS - 1
    assert "another rank" in innocent, innocent
    assert guilty.startswith(f"gate produced the first NaN, in the {which_pass} pass"), guilty
