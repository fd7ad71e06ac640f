"""The step and the module of a first non-finite value, on steps that are not sampled."""

import gc
import math

import numpy as np
import pytest
import torch
from torch import nn

from tests.core.live.probe.training import (
    SpoilGradient,
    Training,
    first_sentence,
    only_alert,
    spoiled,
)


@pytest.fixture
def run(place, watch):
    """Five steps into a watched training."""

    def run(reentrant=None, **options):
        training = Training(place, **options)
        training.model.reentrant = reentrant
        inspector = watch(training.model, training.optimizer)
        training.steps(5)
        return training, inspector

    return run


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("module", ["blocks.0", "blocks.1.gate", "blocks.2.gate"])
@pytest.mark.parametrize("way", ["forward", "backward"])
def test_one_nan_is_traced_to_its_module_and_step(run, way, module, reentrant):
    training, inspector = run(reentrant, clip=True)
    training.step_with(module, math.nan if way == "forward" else way)
    training.steps(3)
    alert = only_alert(inspector)
    assert first_sentence(alert) == f"{module} produced the first NaN, in the {way} pass of step 5"
    assert (alert.kind, alert.step, alert.tensors) == ("nan", 5, (f"activations/{module}",))


@pytest.mark.parametrize(("value", "word"), [(math.inf, "Inf"), (-math.inf, "−Inf")])
def test_the_infinity_that_leads_to_a_nan_is_the_fault(run, value, word):
    training, inspector = run()
    training.step_with("blocks.1.gate", value)
    alert = only_alert(inspector)
    assert alert.kind == "inf"
    assert alert.message.startswith(f"blocks.1.gate produced the first {word}, in the forward")


@pytest.mark.parametrize("name", ["stem.0", "stem.2", "blocks.1.norm", "blocks.1.drop", "head"])
def test_what_a_hook_makes_of_an_output_is_that_modules_doing(run, name):
    training, inspector = run()
    with training.model.get_submodule(name).register_forward_hook(lambda _, __, y: spoiled(y)):
        training.step()
    assert only_alert(inspector).tensors == (f"activations/{name}",)


def test_what_a_backward_hook_makes_of_a_gradient_is_that_modules_doing(run):
    training, inspector = run()
    training.model.blocks[1].up.register_full_backward_hook(lambda _, g, __: (spoiled(g[0]),))
    training.step()
    assert only_alert(inspector).message.startswith("blocks.1.up produced the first NaN, in the b")


@pytest.mark.parametrize("name", ["stem.0", "blocks.1.norm", "blocks.1.down", "head"])
def test_a_weight_spoiled_by_hand_is_named_with_its_layer(run, name):
    training, inspector = run()
    training.model.get_submodule(name).weight.data.view(-1)[3] = math.nan
    training.steps(2)
    alert = only_alert(inspector)
    assert (alert.step, alert.tensors) == (5, (f"activations/{name}", f"{name}.weight"))


def test_an_overflow_in_a_stock_layer_is_traced_to_it(watch):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(12)))
    inspector = watch(model)
    for layer in model:
        nn.init.constant_(layer.weight, 1e5)
    model(torch.ones(2, 4))
    first = next(n for n in range(12) if 4e5 ** (n + 1) > np.finfo("f4").max.item())
    assert only_alert(inspector).tensors == (f"activations/{first}",)


def test_a_bad_batch_is_the_inputs_fault(run):
    training, inspector = run()
    training.step(batch=spoiled)
    assert first_sentence(only_alert(inspector)) == (
        "The input of the model held the first NaN, in the forward pass of step 5"
    )


def test_a_loss_outside_the_model_is_named(run):
    training, inspector = run(clip=True)
    training.step(output=lambda y: (y - 1e3).sqrt())
    assert first_sentence(only_alert(inspector)) == (
        "The loss produced the first NaN, outside the model, in the backward pass of step 5"
    )


def test_a_nan_in_one_weights_gradient_is_traced_though_clipping_spreads_it(run):
    training, inspector = run(clip=True)
    training.model.blocks[1].up.weight.register_hook(spoiled)
    training.step()
    alert = only_alert(inspector)
    assert (alert.step, alert.tensors) == (5, ("gradients/blocks.1.up.weight",))


def test_a_gradient_spoiled_after_the_backward_pass_is_told_as_such(run):
    training, inspector = run()
    training.step(gradients=lambda: training.model.head.bias.grad.fill_(math.nan))
    training.steps(2)
    alert = only_alert(inspector)
    assert (alert.step, alert.tensors) == (5, ("gradients/head.bias",))
    assert "by the update of step 5" in alert.message


@pytest.mark.parametrize("steps_after", [0, 3])
def test_an_optimizer_that_spoils_a_weight_is_named(run, steps_after):
    training, inspector = run()
    training.optimizer.state[training.model.blocks[2].up.weight]["exp_avg_sq"][3, 3] = -1e6
    training.steps(1 + steps_after)
    alert = only_alert(inspector)
    assert first_sentence(alert) == "The optimizer produced the first NaN, in the update of step 5"
    assert alert.tensors == ("blocks.2.up.weight",)


def test_accumulated_batches_make_one_step(run):
    training, inspector = run(micro_batches=3)
    training.step_with("blocks.1.gate", math.nan)
    assert only_alert(inspector).step == 5


@pytest.mark.parametrize("micro_batches", [1, 2])
@pytest.mark.parametrize("fused", [False, True])
def test_a_scalers_skipped_step_is_counted_but_is_no_fault(run, fused, micro_batches):
    training, inspector = run(scaled=True, fused=fused, micro_batches=micro_batches)
    training.scaler.update(2.0**26)
    training.steps(15)
    assert training.scaler.get_scale() < 2.0**22
    assert inspector.alerts() == []
    training.step_with("blocks.1.gate", math.nan)
    training.steps(2)
    alert = only_alert(inspector)
    assert (alert.step, alert.tensors) == (20, ("activations/blocks.1.gate",))


def test_a_nan_that_a_scaler_skips_for_ever_is_told_in_the_end(run):
    training, inspector = run(scaled=True)
    training.model.blocks[1].gate.planted = "backward"
    training.steps(40)
    assert only_alert(inspector).tensors == ("activations/blocks.1.gate",)


def test_a_fault_that_comes_back_after_clean_steps_is_told_again(run):
    training, inspector = run(scaled=True)
    for _ in range(2):
        training.step_with("blocks.1.gate", math.nan)
        training.steps(3)
    assert [alert.step for alert in inspector.alerts()] == [5, 9]


def test_evaluation_is_neither_a_step_nor_a_fault(run):
    training, inspector = run()
    batch = torch.full((2, 8), math.nan, device=training.device)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            training.model.eval()(batch)
    training.model.train()
    training.step_with("blocks.1.gate", math.nan)
    assert only_alert(inspector).tensors == ("activations/blocks.1.gate",)


def test_without_an_optimizer_each_backward_pass_is_a_step(place, watch):
    training = Training(place)
    inspector = watch(training.model)
    training.steps(4)
    training.step_with("blocks.1.gate", "backward")
    training.steps(2)
    alert = only_alert(inspector)
    assert (alert.step, alert.tensors) == (4, ("activations/blocks.1.gate",))


class Mask(nn.Module):
    def forward(self, scores):
        return scores + torch.full_like(scores, -math.inf).triu(1)


class Split(nn.Module):
    is_faulty = False

    def forward(self, x):
        return {"first": x * 2, "rest": (None, [spoiled(x) if self.is_faulty else x * 3], 7)}


class Odd(nn.Module):
    """A mask, nested outputs, a layer used twice, tied weights and sparse gradients."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 4), nn.Linear(4, 9, bias=False)
        self.places, self.twice = nn.Embedding(9, 4, sparse=True), nn.Linear(4, 4)
        self.mask, self.softmax, self.split = Mask(), nn.Softmax(-1), Split()
        self.head.weight, self.again = self.embed.weight, self.twice

    def forward(self, tokens):
        x = self.twice(self.embed(tokens) + self.places(tokens))
        parts = self.split(self.softmax(self.mask(x @ x.T)) @ x)
        return self.head(self.again(parts["first"].add_(parts["rest"][1][0])))


def test_masks_are_no_fault_and_do_not_hide_one_in_a_nested_output(place, watch):
    torch.manual_seed(0)
    model = Odd().to(place)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    inspector = watch(model, optimizer, time_budget=1.0)
    for step in range(5):
        model.split.is_faulty = step == 3
        optimizer.zero_grad()
        model(torch.arange(5, device=place)).square().mean().backward()
        optimizer.step()
    alert = only_alert(inspector)
    assert (alert.step, alert.tensors) == (3, ("activations/split",))


def test_with_inf_ignored_a_model_that_uses_it_still_has_its_nan_found(place, watch):
    training = Training(place)
    training.model.register_forward_hook(lambda _, __, y: (y, y.detach() + math.inf))
    training.call = lambda x: training.model(x)[0]
    inspector = watch(training.model, training.optimizer, ignore=["inf"])
    training.steps(3)
    training.step_with("blocks.1.gate", math.nan)
    alert = only_alert(inspector)
    assert (alert.step, alert.tensors) == (3, ("activations/blocks.1.gate",))


class Power(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.first = nn.Parameter(torch.ones(())), nn.Linear(4, 4)

    def forward(self, x):
        return self.first(x) * self.scale.sqrt()


def test_a_real_fault_in_the_gradient_of_a_custom_parameter_is_found_before_clipping(place, watch):
    model = nn.Sequential(Power(), nn.Linear(4, 1)).to(place)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    inspector = watch(model, optimizer)
    model[0].scale.data.zero_()
    model(torch.ones(2, 4, device=place)).sum().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    assert only_alert(inspector).tensors == ("gradients/0.scale",)


def test_an_overflow_in_float16_is_traced_to_its_layer(run):
    training, inspector = run(scaled=True)
    training.model.blocks[1].up.weight.data *= 1e5
    training.step()
    assert first_sentence(only_alert(inspector)) == (
        "blocks.1.up produced the first Inf, in the forward pass of step 5"
    )


def test_the_passes_of_a_closure_belong_to_its_step(place, watch):
    training = Training(place)
    model, batch = training.model, torch.randn(6, 8, device=place)
    optimizer = torch.optim.LBFGS(model.parameters(), 0.01, max_iter=3)
    inspector = watch(model, optimizer)

    def closure():
        optimizer.zero_grad()
        (loss := model(batch).square().mean()).backward()
        return loss

    for step in range(4):
        model.blocks[1].gate.planted = math.nan if step == 2 else None
        optimizer.step(closure)
    alert = only_alert(inspector)
    assert (alert.step, alert.tensors) == (2, ("activations/blocks.1.gate",))


def test_a_backward_pass_is_judged_before_any_update(run):
    gc.collect()  # Of other tests' scalers, which would excuse it.
    training, inspector = run()
    SpoilGradient.apply(training.model(torch.ones(2, 8, device=training.device))).sum().backward()
    assert [alert.step for alert in inspector.alerts()] == [5]
