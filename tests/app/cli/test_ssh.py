"""`ssh://` gives what the same command gives on that machine, and moves no weights."""

import json
import os
import shlex
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import tensorloupe
from tensorloupe.api.feeds import feed_of
from tensorloupe.api.sources import opened
from tensorloupe.checks.scan import scan_snapshot
from tensorloupe.engine import tasks
from tensorloupe.engine.job import Job
from tensorloupe.measure import batches, pictures
from tensorloupe.storage.ssh import answers, connection, frames
from tensorloupe.storage.ssh.address import Host
from tensorloupe.system.errors import Unavailable
from tensorloupe.system.release import release
from tests.clusters import measured_here, until
from tests.conversions import converted
from tests.sshd import far_processes

pytestmark = pytest.mark.usefixtures("far")

FIXTURES = Path(__file__).parents[2] / "fixtures"
LARGE = np.random.default_rng(0).normal(size=(1500, 1100)).astype(np.float32)
FAR = "ssh://far"


def link():
    return connection.connection_to(Host("far"))


@pytest.fixture
def same(cli):
    def check(verb, *paths, options=()):
        with measured_here() as pieces:
            there = cli(verb, *(f"{FAR}{path}" for path in paths), *options, "--json")
        here = cli(verb, *paths, *options, "--json")
        assert (there.status, there.out.replace(FAR, "")) == (here.status, here.out), there.err
        assert (pieces, here.document["schema"]) == ([], 1)
        return here.document

    return check


@pytest.fixture
def pair(tmp_path):
    for name, factor in (("a", 1), ("b", 1.01)):
        tensors = {"wte.weight": LARGE * factor, "bad": np.array([np.nan, 1]), "n": np.arange(5)}
        torch.save({key: torch.tensor(v) for key, v in tensors.items()}, tmp_path / f"{name}.pt")
    return tmp_path / "a.pt", tmp_path / "b.pt"


def test_figures_are_the_local_ones_and_no_weights_travel(same, pair, monkeypatch):
    monkeypatch.setattr(tasks, "_TASK_VALUES", 400_000)
    monkeypatch.setattr(batches, "_MOST_CHUNKS", 1)  # A batch is one piece, however large.
    before = link().moved
    assert same("stats", pair[0])["findings"]
    assert same("diff", *pair)["verdict"] == "different"
    assert link().moved - before < 0.03 * 3 * LARGE.nbytes


def test_local_work_reads_no_more_beside_a_far_source(cache, tmp_path):
    save_file({"w": LARGE}, path := tmp_path / "model.safetensors")
    with opened(f"{FAR}{path}"):
        assert cache.beyond_headers(tensorloupe.scan, path)[1] == LARGE.nbytes


@pytest.mark.parametrize("name", ["deepspeed/zero3", "megatron/stages", "gguf", "quantizers"])
def test_what_must_be_joined_or_decoded_is_too(same, name):
    home = FIXTURES / name
    inner = {"gguf": "*.gguf", "quantizers": "**/config.json"}.get(name)
    for path in sorted(home.glob(inner))[:4] if inner else [home]:
        assert same("stats", path.parent if path.suffix == ".json" else path)["tensors"]


def test_a_port_a_survey_and_traces(same, tmp_path):
    case = converted(3)
    for name, tensors in (("a", case.a), ("b", case.b)):
        save_file({k: np.ascontiguousarray(v) for k, v in tensors.items()}, tmp_path / name)
        with tensorloupe.trace(None, tmp_path / f"{name}.trace") as trace:
            trace.add("x", LARGE[:100])
            trace.add("y", LARGE[100:200] * (2 if name == "b" else 1))
    assert same("diff", tmp_path / "a", tmp_path / "b")["verdict"] == "equivalent"
    assert same("diff", tmp_path / "a.trace", tmp_path / "b.trace")["divergence"]["a"] == "y"
    merges = (FIXTURES / "mergekit" / f"{n}.safetensors" for n in ("base", "a", "b", "linear"))
    assert same("survey", *merges)["recipes"]


def test_a_picture_and_an_analysis(same, pair):
    assert same("show", pair[0], options=("wte.weight", "--analyze", "--slice", ":200"))["analysis"]
    frame, drawn = pictures.Frame(range(0, 1500, 7), range(0, 1100, 9)), []
    for source in (pair[0], f"{FAR}{pair[0]}"):
        with opened(source) as snapshot:
            drawn.append(pictures.draw(snapshot.entries["wte.weight"].array, frame, "rms", Job()))
    np.testing.assert_array_equal(drawn[0].pixels, drawn[1].pixels)


def test_a_damaged_checksum_is_noticed(same, pair):
    data = bytearray(pair[0].read_bytes())
    data[len(data) // 2] ^= 1
    pair[0].write_bytes(data)
    with pytest.raises(tensorloupe.Error, match="checksum"):
        tensorloupe.scan(f"{FAR}{pair[0]}")


def test_against_a_local_source_the_travel_is_told(cli, pair):
    outcome = cli("diff", pair[0], f"{FAR}{pair[0]}")
    assert (outcome.status, "About 6.29 MiB must travel from far" in outcome.err) == (0, True)


def test_a_run_is_followed_as_its_files_are_written(tmp_path):
    def save(step, value):
        save_file({"w": np.full((4, 4), value, "f4")}, tmp_path / f"step_{step}.safetensors")

    save(1, 1)
    save(2, 2)
    feed = feed_of([f"{FAR}{tmp_path}"])
    for wanted in ([1, 2], [1, 5, 3]):
        history = feed.measure(Job())
        assert history.figures["mean"][0].tolist() == wanted
        save(2, 5)
        save(3, 3)
    feed.close()


def test_a_path_stays_text(tmp_path):
    name = tmp_path / "-oProxyCommand=x $(touch ran); 'é' %h.safetensors"
    save_file({"w": np.ones(3)}, name)
    assert list(tensorloupe.open(f"{FAR}{name}")) == ["w"]
    for host in ("-oProxyCommand=x", "a;b", "$(x)@far", "ann:secret@far", "far:x", ""):
        with pytest.raises(tensorloupe.Error, match="not a valid address") as caught:
            tensorloupe.open(f"ssh://{host}/x")
        assert "secret" not in str(caught.value)


def test_a_link_out_of_the_folder_is_not_followed(tmp_path):
    (tmp_path / "model").mkdir()
    save_file({"w": np.ones(3)}, tmp_path / "model" / "model.safetensors")
    (tmp_path / "private").write_text(json.dumps({"key": "secret"}))
    (tmp_path / "model" / "config.json").symlink_to(tmp_path / "private")
    assert tensorloupe.open(f"{FAR}{tmp_path}/model").metadata == {}


def test_a_lost_connection_is_no_damage_and_leaves_nothing_behind(far, pair, monkeypatch):
    monkeypatch.setattr(tasks, "_TASK_VALUES", 100_000)
    with opened(f"{FAR}{pair[0]}") as snapshot:
        (process,) = far_processes(far)
        os.kill(process, signal.SIGSTOP)
        first = link()

        def cut():
            until(lambda: first._waiting)
            first._ssh.kill()
            os.kill(process, signal.SIGCONT)

        threading.Thread(target=cut).start()
        with pytest.raises(Unavailable, match="The connection to far was lost"):
            scan_snapshot(snapshot, Job())
        until(lambda: process not in far_processes(far))
        assert scan_snapshot(snapshot, Job()).trouble == ()


@pytest.fixture
def far_runs(monkeypatch):
    def replace(command):
        connection.close_all()
        monkeypatch.setenv("TENSORLOUPE_SSH_COMMAND", command)

    yield replace
    connection.close_all()


def test_a_login_that_prints_does_no_harm(far_runs, model):
    far_runs(f"echo Welcome; printf 'no newline'; {os.environ['TENSORLOUPE_SSH_COMMAND']}")
    assert len(tensorloupe.open(f"{FAR}{model}"))


def printing(data):
    code = f"import sys; sys.stdout.buffer.write({data!r}); sys.stdout.flush(); sys.stdin.read()"
    return shlex.join([sys.executable, "-c", code.replace("stdin.read", "stdin.buffer.read")])


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("no-such-program", "does not start on far.*not found.*To install it, run: .*pip install"),
        (
            printing(frames.GREETING + b"0.0.1\n"),
            "far has tensorloupe 0.0.1, but this is.*pip install",
        ),
        (printing(frames.GREETING + release().encode() + b"\n" + b"\xff" * 12), "nonsense"),
    ],
    ids=["missing", "another release", "nonsense"],
)
def test_what_is_wrong_on_the_far_side_is_named(far_runs, model, command, told):
    far_runs(command)
    with pytest.raises(tensorloupe.Error, match=told):
        tensorloupe.open(f"{FAR}{model}")


def test_an_unknown_host_key_is_refused(model):
    with pytest.raises(tensorloupe.Error, match=r"ssh cannot connect to other.*Host key"):
        tensorloupe.open(f"ssh://other{model}")


@pytest.mark.parametrize(
    "answer",
    [
        {"\0record": ["os", "system", "true"]},
        {"\0record": ["tensorloupe.measure.pictures", "draw"]},
        {"\0record": ["tensorloupe.measure.pictures", "Job"]},
        {"\0array": ["float64", [10**6, 10**6], b"", False]},
        {"\0array": ["object", [1], b"\0" * 8, False]},
    ],
)
def test_an_answer_can_only_be_figures(answer):
    with pytest.raises(frames.Garbled):
        answers.decoded(answers.encoded(answer))


def test_a_watched_process_is_reached_without_a_tunnel(cli, far_runs):
    home = shlex.quote(os.environ["TENSORLOUPE_LIVE_DIR"])
    far_runs(f"TENSORLOUPE_LIVE_DIR={home} {os.environ['TENSORLOUPE_SSH_COMMAND']}")
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 3)
    with tensorloupe.watch(model, name="job"):
        assert cli("attach", FAR, "--json").document == cli("attach", "--json").document
        snapshot = tensorloupe.open(f"live:{FAR}/job")
        np.testing.assert_array_equal(snapshot["weight"].numpy(), model.weight.detach())
        assert "is being watched on far" in cli("attach", f"{FAR}/other").err
    with pytest.raises(tensorloupe.Error, match="has ended"):
        snapshot["bias"].numpy()


def test_a_run_is_found_as_it_is_on_that_machine(same, tmp_path):
    run = tmp_path / "project" / "checkpoints"
    for step, folder in enumerate(["global_step_1/actor", "global_step_2/actor", "../../final"], 1):
        (run / folder).mkdir(parents=True)
        save_file({"w": np.full(3, step / 4)}, run / folder / "model.safetensors")
    (tmp_path / "final/trainer_state.json").write_text('{"global_step": 9}')
    for step in run.iterdir():
        (step / "trainer_state.json").write_text(f'{{"global_step": {step.name[-1]}}}')
        torch.save({"position": torch.ones(1)}, step / "data.pt")
    assert same("history", tmp_path / "project")["tensors"]["w"]["max"] == [0.25, 0.5]
    assert same("history", run, tmp_path / "final")["steps"] == [1, 2, 9]
