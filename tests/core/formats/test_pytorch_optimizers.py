import pytest
import torch
from torch import nn

from tensorloupe.formats.local import open_path


def trained(model, parameters=None, kind=torch.optim.AdamW, **options):
    optimizer = kind(parameters or [p for p in model.parameters() if p.requires_grad], **options)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter) if parameter.requires_grad else None
    optimizer.step()
    return optimizer


def true_names(model, optimizer):
    names = {parameter: name for name, parameter in model.named_parameters()}
    ordered = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    return {at: names[p] for at, p in enumerate(ordered) if optimizer.state.get(p)}


@pytest.fixture
def labels(tmp_path):
    def read(checkpoint, prefix="optimizer.state."):
        torch.save(checkpoint, tmp_path / "file.pt")
        return {
            int(name.removeprefix(prefix).partition(".")[0]): entry.note.removeprefix("state of ")
            for name, entry in open_path(tmp_path / "file.pt").entries.items()
            if name.startswith(prefix) and entry.note
        }

    return read


@pytest.fixture
def model():
    layers = [nn.Embedding(9, 4), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)]
    model = nn.Sequential(*layers, nn.Linear(4, 9))
    model[4].weight = model[0].weight
    return model


@pytest.mark.parametrize("options", [{}, {"kind": torch.optim.SGD, "momentum": 0.9}])
def test_state_is_matched_past_buffers_and_tied_weights(labels, model, options):
    optimizer = trained(model, **options)
    for saved in (model, model.state_dict()):
        checkpoint = {"model": saved, "ema": saved, "optimizer": optimizer.state_dict()}
        assert labels(checkpoint) == true_names(model, optimizer)


def test_groups_with_and_without_decay_are_matched(labels, model):
    groups = [{"params": [p for p in model.parameters() if p.ndim == n]} for n in (2, 1)]
    optimizer = trained(model, groups)
    checkpoint = {"state_dict": model.state_dict(), "optimizer_states": [optimizer.state_dict()]}
    assert labels(checkpoint, "optimizer_states.0.state.") == true_names(model, optimizer)


def test_frozen_parameters_are_skipped_and_doubt_gives_no_name(labels, model):
    model[0].requires_grad_(False)
    optimizer = trained(model)
    checkpoint = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    assert labels(checkpoint) == true_names(model, optimizer)
    model[1:3].requires_grad_(False)
    checkpoint["optimizer"] = trained(model).state_dict()
    assert labels(checkpoint) == {2: "4.bias"}


def test_two_models_that_both_fit_give_no_names(labels, model):
    models = {"a": model.state_dict(), "b": model.state_dict(prefix="other.")}
    assert labels(models | {"optimizer": trained(model).state_dict()}) == {}


def test_names_that_the_optimizer_kept_need_no_model(labels, model):
    optimizer = trained(model, list(model.named_parameters())[::-1])
    assert labels(optimizer.state_dict(), "state.") == true_names(model, optimizer)


def test_a_pickled_optimizer_is_keyed_by_the_parameters_themselves(labels, model):
    optimizer = trained(model, list(model.parameters())[::-1])
    expected = {at: f"model.{name}" for at, name in true_names(model, optimizer).items()}
    assert labels({"model": model, "optimizer": optimizer}) == expected
