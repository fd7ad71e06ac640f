import json
import re

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

from tensorloupe.api.sources import open_source
from tensorloupe.engine.job import Job
from tensorloupe.history.events.rules import reviewed
from tensorloupe.history.events.story import Event
from tensorloupe.history.run import Run
from tensorloupe.tensor.findings import Finding


def told(history):
    return [(f.kind, f.step, set(f.tensors)) for f in history.findings]


class Net(nn.Module):
    """With buffers, a zero bias and an adapter that starts at zero."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.head = nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Linear(32, 4)
        self.lora_A, self.lora_B = nn.Linear(32, 2, bias=False), nn.Linear(2, 32, bias=False)
        nn.init.zeros_(self.head.bias)
        nn.init.zeros_(self.lora_B.weight)
        self.register_buffer("causal", torch.full((4, 4), -torch.inf).triu(1))
        self.register_buffer("inv_freq", torch.linspace(1, 0.01, 4))
        self.register_buffer("position_ids", torch.arange(8))

    def forward(self, x):
        hidden = self.norm(self.first(x).relu())
        return self.head(hidden + self.lora_B(self.lora_A(hidden)))


def test_healthy_training_with_its_optimizer_and_buffers_raises_no_alarm(tmp_path, history_of):
    torch.manual_seed(0)
    net, truth = Net(), torch.randn(8, 4)
    optimizer = torch.optim.AdamW(net.parameters(), 3e-3)
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 1e-3, total_iters=50)
    for step in range(257):
        if step in (0, 1, 2, 4, 16, 64, 128, 192, 256):
            state = {"model": net.state_dict(), "optimizer": optimizer.state_dict()}
            state["callbacks"] = {"ModelCheckpoint": {"kth_value": torch.tensor(torch.inf)}}
            torch.save({**state, "rng": torch.get_rng_state()}, tmp_path / f"step_{step}.pt")
        x = torch.randn(16, 8)
        optimizer.zero_grad()
        nn.functional.mse_loss(net(x), x @ truth + 1).backward()
        optimizer.step()
        warm_up.step()
    history = history_of(tmp_path)
    assert [(f.kind, f.severity, f.step) for f in history.findings] == [("appeared", "info", 1)]
    assert history.story == "From step 0 to 256, nothing exploded, froze or turned NaN."


def test_a_real_divergence_is_traced_to_the_layer_and_step_where_it_began(tmp_path, history_of):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh())
    net.append(nn.Linear(16, 4, bias=False))
    net[0].requires_grad_(False)
    optimizer = torch.optim.SGD([{"params": net[n].parameters()} for n in (2, 4)], 0.01)
    x, y, states = torch.randn(64, 8), torch.randn(64, 4), {}
    for step in range(1, 121):
        if step == 41:
            optimizer.param_groups[1]["lr"], optimizer.param_groups[0]["lr"] = 40, 1e-12
        optimizer.zero_grad()
        nn.functional.mse_loss(net(x), y).backward()
        optimizer.step()
        if step % 5 == 0:
            states[step] = {name: t.clone() for name, t in net.state_dict().items()}
            torch.save(states[step], tmp_path / f"step_{step}.pt")

    history = history_of(tmp_path)
    broken = {s: {n for n, t in w.items() if not t.isfinite().all()} for s, w in states.items()}
    first = next(step for step, names in broken.items() if names)
    assert told(history)[:2] == [
        ("frozen", 5, {"0.weight", "0.bias"}),
        ("explosion", 45, {"4.weight"}),
    ]
    faults = [f for f in history.findings if f.kind in ("nan", "inf")]
    assert faults[0].step == first > 45
    assert {name for f in faults if f.step == first for name in f.tensors} == broken[first]
    assert not states[first][faults[0].tensors[0]][faults[0].index].isfinite()
    assert history.story.endswith("The last checkpoint before the trouble is step_40.pt.")
    advice = [f.message for f in faults if "resume from" in f.message]
    assert len(advice) == 1 and f"resume from step_{first - 5}.pt" in advice[0]
    places = [history.story.index(word) for word in ("never changed", "explode", "turned")]
    assert places == sorted(places)


def test_many_tensors_that_turn_nan_read_as_one_thing(tmp_path, write_step, history_of):
    names = [f"blocks.{n}.weight" for n in range(300)]
    for step in range(1, 5):
        value = np.nan if step > 2 else 1 + step / 100
        write_step(step, {name: np.full((2, 2), value) for name in names})
    history = history_of(tmp_path)
    assert told(history) == [("nan", 3, set(names))]
    assert history.story.startswith("From step 1 to 4, all 300 tensors turned NaN at step 3.")
    assert len(history.findings[0].message) < 350


def test_the_story_names_the_worst_of_a_group(tmp_path, write_step, weights_at, history_of):
    for step in range(6):
        weights = weights_at(step)
        for name, factor in (("0.q", 20), ("1.k", 5000), ("2.v", 50)) if step > 3 else ():
            weights[f"layers.{name}.weight"] *= factor
        write_step(step, weights)
    assert "layers.1.k.weight and 2 more began to explode at step 4" in history_of(tmp_path).story


def test_a_mild_explosion_does_not_hide_a_grave_one(tmp_path, write_step, weights_at, history_of):
    for step in range(8):
        weights = weights_at(step)
        for name, start, factor in (("0.q", 3, 20), ("1.k", 5, 5000), ("2.v", 7, 5000)):
            weights[f"layers.{name}.weight"] *= factor if step >= start else 1
        write_step(step, weights)
    assert re.findall(r"explode at step (\d)", history_of(tmp_path).story) == ["3", "5"]


def test_an_optimizers_state_is_told_by_its_parameter(tmp_path, history_of):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 5, bias=False))
    optimizer = torch.optim.Adam(net.parameters())
    for step in range(4):
        optimizer.zero_grad()
        net(torch.randn(8, 4)).square().mean().backward()
        net[1].weight.grad *= 1e8 if step == 2 else 1
        optimizer.step()
        state = {"model": net.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, tmp_path / f"step_{step}.pt")
    assert "exp_avg_sq (state of 1.weight)" in history_of(tmp_path).story


@pytest.mark.parametrize(
    ("norms", "since"),
    [
        ({110: np.inf, 120: 2.0, 170: np.nan, 200: np.nan}, 170),
        ({110: np.inf, 200: 2.0}, None),
        ({190: 2.0, 200: np.nan}, None),
        ({170: "nan", None: np.nan}, None),
    ],
)
def test_the_trainers_log_dates_a_nan_between_checkpoints(tmp_path, history_of, norms, since):
    # The Trainer leaves non-finite losses out of its average, so its loss looks well.
    log = [{"step": step, "loss": 0.0, "grad_norm": norm} for step, norm in norms.items()]
    for step, value in ((100, 1.0), (200, np.nan)):
        (folder := tmp_path / f"checkpoint-{step}").mkdir()
        save_file({"w": np.full((2, 2), value)}, folder / "model.safetensors")
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": [*log, 7]}))
    (finding,) = history_of(tmp_path).findings
    dated = re.search(r"no finite grad_norm from step (\d+) on", finding.message)
    assert (dated and int(dated[1])) == since


def test_what_a_process_has_told_is_not_told_again(tmp_path, write_step, history_of):
    for step, value in enumerate((1.0, 1.1, np.nan)):
        write_step(step, {"w": np.full((2, 2), value)})
    alert = Finding("nan", "critical", ("w",), "w holds NaN.", 2)
    assert reviewed(history_of(tmp_path), [Event(alert, "w holds NaN")]).findings == (alert,)


def test_stalls_and_drifts_are_dated(tmp_path, write_step, weights_at, history_of):
    for step in range(12):
        weights = weights_at(step)
        weights["layers.0.q.weight"] = weights_at(min(step, 7))["layers.0.q.weight"]
        weights["layers.1.k.weight"] += 0.02 * max(step - 4, 0)
        weights["layers.2.v.weight"] *= 0.8 ** max(step - 2, 0)
        write_step(step, weights)
    assert told(history_of(tmp_path)) == [
        ("drift", 3, {"layers.2.v.weight"}),
        ("drift", 5, {"layers.1.k.weight"}),
        ("stalled", 7, {"layers.0.q.weight"}),
    ]


def test_a_weight_that_is_initialized_again_jumps(tmp_path, write_step, weights_at, history_of):
    for step in (*range(8), 1000):
        weights = weights_at(step)
        if step >= 5:
            weights["layers.1.k.weight"] = weights["layers.1.k.weight"][::-1].copy()
        write_step(step, {name: -w if step == 1000 else w for name, w in weights.items()})
    assert told(history_of(tmp_path)) == [("jump", 5, {"layers.1.k.weight"})]


def test_a_change_that_keeps_the_statistics_is_not_frozen(tmp_path, write_step, history_of):
    values = np.arange(6.0).reshape(2, 3)
    for step in range(3):
        write_step(step, {"rolled": np.roll(values, step), "kept": values, "nan": values * np.nan})
    assert told(history_of(tmp_path)) == [("frozen", 0, {"kept"}), ("nan", 0, {"nan"})]


def test_tensors_may_appear_vanish_and_change_shape(tmp_path, write_step, history_of):
    one = np.ones((2, 2))
    write_step(1, {"old": one, "grows": one, "empty": one[:0]})
    write_step(2, {"new": one, "grows": one * 1.1, "empty": one[:0]})
    write_step(3, {"new": one * 1.1, "grows": np.ones((3, 2)), "empty": one[:0]})
    history = history_of(tmp_path)
    assert told(history) == [
        ("vanished", 2, {"old"}),
        ("appeared", 2, {"new"}),
        ("reshaped", 3, {"grows"}),
    ]
    changes = history.figures["rel_change"][history.names.index("grows")]
    assert changes.tolist() == pytest.approx([np.nan, 0.1, np.nan], nan_ok=True)


def test_a_story_of_harmless_events_says_that_nothing_went_wrong(
    tmp_path, write_step, weights_at, history_of
):
    for step in range(4):
        write_step(step, weights_at(0) | {"head.weight": weights_at(step)["layers.0.q.weight"]})
    assert history_of(tmp_path).story == (
        "From step 0 to 3, the 9 tensors of layers never changed, "
        "but nothing exploded or turned NaN."
    )


def test_a_nan_is_told_whatever_its_tensor_is_called(tmp_path, write_step, weights_at, history_of):
    for step in range(3):
        layer, mask = weights_at(step)["layers.0.q.weight"], np.triu(np.full((4, 4), -np.inf), 1)
        codes = {"fc.weight": np.full((8, 1), np.nan), "fc.weight.absmax": np.ones(1) + step}
        codes["fc.weight.quant_map"] = np.ones(16) + step
        if step == 2:
            layer[0, 0] = mask[1, 0] = np.nan
        write_step(step, weights_at(step) | codes | {"time_step.weight": layer, "mask": mask})
    assert [(f.severity, f.tensors, f.step, f.index) for f in history_of(tmp_path).findings] == [
        ("critical", ("time_step.weight",), 2, (0, 0)),
        ("warning", ("mask",), 2, (1, 0)),
    ]


def test_a_still_tensor_of_unknown_purpose_may_be_a_buffer(
    tmp_path, write_step, weights_at, history_of
):
    for step in range(3):
        write_step(step, weights_at(step) | {"lookup": np.eye(4)})
    (finding,) = history_of(tmp_path).findings
    assert "does not tell a weight from a buffer" in finding.message


def test_a_job_that_keeps_only_its_latest_step_is_not_cleared_of_freezing(
    tmp_path, write_step, weights_at
):
    run = Run([str(tmp_path)], open_source)
    for step in range(3):
        path = write_step(step, weights_at(step) | {"head.weight": np.eye(4)})
        history = run.measure(Job())
        path.unlink()
    assert history.story.endswith("whether anything froze cannot be told.")


def test_the_story_of_one_ranks_files_says_that_it_is_a_pieces(tmp_path, history_of):
    for step in 1, 2:
        (folder := tmp_path / f"global_step{step}").mkdir()
        state = {"module": nn.Linear(8, 8).state_dict(), "mp_world_size": 2}
        torch.save(state, folder / "mp_rank_00_model_states.pt")
    history = history_of(tmp_path)
    assert [(f.kind, f.severity) for f in history.findings] == [("piece", "warning")]
    assert history.story.endswith("the others were not read.")
