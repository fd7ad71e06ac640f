"""A watched program does what it did before."""

import copy
import gc
import io
import math
import pickle
import warnings
import weakref
from collections import Counter
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils import checkpoint
from torch.utils.data import DataLoader

import tensorloupe
from tensorloupe.live.probe import statistics, trail
from tests.core.live.probe.training import Training, only_alert, rows_by_name


def ending(training):
    generators = [torch.get_rng_state()]
    if training.device == "cuda":
        generators.append(torch.cuda.get_rng_state())
    tensors = [*training.model.state_dict().values(), *generators]
    return [tensor.cpu().numpy().tobytes() for tensor in tensors]


def hooks_of(training):
    owners = [*training.model.modules(), training.optimizer]
    tables = [table for each in owners for name, table in vars(each).items() if "hooks" in name]
    return [(dict(table), vars(table).copy()) for table in tables]


@pytest.mark.parametrize(
    ("reentrant", "options"),
    [
        (None, {}),
        (True, {"micro_batches": 2, "clip": True}),
        (False, {"scaled": True}),
        (None, {"scaled": True, "fused": True}),
    ],
)
def test_weights_and_random_state_end_the_same_to_the_bit(place, watch, reentrant, options):
    endings = []
    for is_watched in False, True:
        training = Training(place, **options)
        training.model.reentrant = reentrant
        if is_watched:
            inspector = watch(training.model, training.optimizer, time_budget=1.0)
            inspector._exhibit.items("gradients"), inspector._exhibit.items("activations")
        training.steps(6)
        endings.append(ending(training))
    assert endings[0] == endings[1]
    assert len(rows_by_name(inspector)["head.weight"]) == 6


def test_a_transformer_layer_keeps_its_fused_path_in_evaluation(watch):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model, batch = nn.Sequential(layer), torch.randn(2, 5, 16)
    inspector = watch(model)
    with torch.no_grad(), torch.profiler.profile() as profile:
        model.eval()(batch)
    assert "aten::_transformer_encoder_layer_fwd" in {event.name for event in profile.events()}
    layer.linear2.bias.data[0] = math.nan
    model.train()(batch)
    assert only_alert(inspector).tensors[0] == "activations/0.linear2"


def test_selective_checkpointing_does_not_see_the_probes_operations(watch):
    seen = Counter()

    def policy(_, operation, *args, **kwargs):
        seen[operation] += 1
        return checkpoint.CheckpointPolicy.MUST_SAVE

    counts = []
    for is_watched in False, True:
        block = Training().model.blocks[0].eval()
        if is_watched:
            watch(block)
        contexts = partial(checkpoint.create_selective_checkpoint_contexts, policy)
        y = checkpoint.checkpoint(
            block, torch.ones(2, 16), use_reentrant=False, context_fn=contexts
        )
        y.sum().backward()
        counts.append(seen.copy())
        seen.clear()
    assert counts[0] == counts[1]


def test_copies_and_pickles_of_a_watched_model_know_nothing_of_it(watch):
    training = Training()
    training.model.head.register_forward_hook(print)
    inspector = watch(training.model, training.optimizer)
    torch.save(training.model, saved := io.BytesIO())
    assert b"tensorloupe" not in saved.getvalue() + pickle.dumps(training.optimizer)
    saved.seek(0)
    for twin in copy.deepcopy(training.model), torch.load(saved, weights_only=False):
        assert [h for m in twin.modules() for h in m._forward_hooks.values()] == [print]
        assert not any(module._forward_pre_hooks for module in twin.modules())
        twin(torch.full((2, 8), math.nan))
    assert inspector.alerts() == []


def test_closing_removes_every_hook_and_lets_the_model_go():
    training = Training()
    before = hooks_of(training)
    with tensorloupe.watch(training.model, training.optimizer) as inspector:
        training.steps(2)
        loss = training.model(torch.ones(2, 8)).sum()
        assert hooks_of(training) != before
    assert hooks_of(training) == before
    (loss * math.nan).backward()
    assert inspector.alerts() == []
    model = weakref.ref(training.model)
    del training, loss
    gc.collect()
    assert model() is None


@pytest.mark.parametrize(
    ("owner", "member"),
    [(trail.Trail, "check"), (trail.Trail, "end_pass"), (statistics.Measurement, "store")],
)
def test_an_error_in_the_probe_is_one_warning_and_training_goes_on(
    monkeypatch, caplog, owner, member
):
    plain = Training()
    plain.steps(3)
    expected, training = ending(plain), Training()
    monkeypatch.setattr(owner, member, lambda *_, **__: 1 / 0)
    with tensorloupe.watch(training.model, training.optimizer):
        training.optimizer.register_step_post_hook(lambda *_: None)
        training.steps(3)
    assert ending(training) == expected
    assert caplog.messages == [
        "tensorloupe: The model is no longer watched: division by zero. The program goes on."
    ]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_the_programs_own_error_passes_through_and_watching_goes_on(watch, error):
    def fail(*_):
        raise error

    training = Training()
    inspector = watch(training.model, training.optimizer)
    with training.model.blocks[1].up.register_forward_hook(fail), pytest.raises(error):
        training.step()
    training.step()
    training.step_with("blocks.2.gate", math.nan)
    alert = only_alert(inspector)
    assert (alert.step, alert.tensors) == (1, ("activations/blocks.2.gate",))


def test_transforms_and_second_derivatives_give_what_they_gave(watch):
    model, x = Training().model.blocks[0].eval(), torch.randn(3, 16, requires_grad=True)

    def results():
        (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        (curve,) = torch.autograd.grad(slope.square().sum(), x)
        return curve, torch.func.vmap(torch.func.grad(lambda row: model(row).sum()))(x)

    expected = results()
    watch(model)
    assert all(map(torch.equal, results(), expected))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_loader_may_run_the_model_and_leaves_the_process_attachable(watch):
    training = Training()
    inspector = watch(training.model, training.optimizer)
    training.step()
    batches = [torch.full((2, 8), math.nan)] * 2

    def collate(batch):
        return training.model(batch).detach()

    loader = DataLoader(
        batches, None, num_workers=1, collate_fn=collate, multiprocessing_context="fork"
    )
    assert len(list(loader)) == 2
    training.step()
    with tensorloupe.open(f"live:{inspector.name}") as live:
        assert live.metadata["step"] == 2
    assert inspector.alerts() == []


def test_no_activation_outlives_its_step_and_no_object_piles_up(watch):
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    watch(model, optimizer)

    def objects_after(steps):
        for _ in range(steps):
            (output := model(torch.ones(1, 2))).sum().backward()
            optimizer.step()
        storage = torch.multiprocessing.reductions.StorageWeakRef(output.untyped_storage())
        del output
        assert storage.expired()
        gc.collect()
        return len(gc.get_objects())

    early = objects_after(100)
    assert objects_after(10_000) - early < 500


@pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs a GPU.")
@pytest.mark.parametrize(("time_budget", "most"), [(0.0, 1), (1.0, 6)])
def test_a_step_waits_for_the_gpu_a_few_times_and_never_for_a_module(
    watch, recwarn, time_budget, most
):
    training = Training("cuda", fused=True)
    watch(training.model, training.optimizer, time_budget=time_budget)
    training.steps(3)
    recwarn.clear()
    warnings.simplefilter("always")
    torch.cuda.set_sync_debug_mode("warn")
    try:
        torch.ones(1, device="cuda").item()
        training.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    waits = [warning for warning in recwarn if "called a synchronizing" in str(warning.message)]
    assert 1 <= len(waits) <= 1 + most
