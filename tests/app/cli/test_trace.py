"""`tensorloupe trace`, and the child process in which it runs a model."""

import json
import sys
import threading
import time

import pytest

import tensorloupe
from tensorloupe.engine.job import Cancelled, Job
from tensorloupe.tracing.runtimes import launch
from tensorloupe.tracing.runtimes.order import Order
from tests.core.tracing.traced import Traced
from tests.runnable import export_decoder, save_tokenizer

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save_tokenizer(folder := tmp_path_factory.mktemp("model"))
    export_decoder(folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def runtime(tmp_path_factory, monkeypatch):
    """Puts some lines of Python in the place of onnxruntime."""

    def become(lines):
        (folder := tmp_path_factory.mktemp("runtime")).joinpath("onnxruntime.py").write_text(lines)
        monkeypatch.syspath_prepend(folder)

    return become


def test_a_model_is_run_on_a_prompt_and_again_like_its_trace(cli, model, tmp_path):
    a, b = tmp_path / "a.trace", tmp_path / "b.trace"
    outcome = cli("trace", model, "-o", a, "--prompt", "the cat sat")
    assert outcome == (0, f"Wrote the trace of {model} to {a}.\n", "")
    assert cli("trace", model, "-o", b, "--like", a).status == 0
    assert Traced(b).values(Traced(b).call("").inputs)["input_ids"].tolist() == [[1, 2, 3]]
    assert sorted(tmp_path.iterdir()) == [a, b]
    assert "never written over" in cli("trace", model, "-o", a, "--like", a).err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("MODEL -o OUT", "Give either --prompt or --like"),
        ("MODEL -o OUT --prompt=", "The prompt is empty"),
        ("MODEL -o OUT --prompt a --dtype float16", "runs in the types that it stores"),
        ("MODEL -o OUT --like MODEL", "is not a trace"),
        ("MODEL -o OUT --like BARE", "does not hold the inputs of its model"),
        ("MODEL -o MODEL --prompt a", "exists and is not a trace"),
        ("BARE -o OUT --prompt a", "is a trace, not a model"),
        ("FOLDER -o OUT --prompt a", "name the file in it that is to run"),
        ("hf://a/b -o OUT --prompt a", "takes a whole model on this machine"),
    ],
)
def test_what_cannot_be_run_gets_its_cause(cli, model, tmp_path, line, cause):
    with tensorloupe.trace(None, tmp_path / "bare.trace") as trace:
        trace.add("hidden", [0.5, 1.5])
    paths = {"MODEL": model, "FOLDER": model.parent, "OUT": tmp_path / "out"}
    paths["BARE"] = tmp_path / "bare.trace"
    outcome = cli("trace", *(paths.get(word, word) for word in line.split()))
    assert (outcome.status, cause in outcome.err, paths["OUT"].exists()) == (2, True, False)


def test_a_missing_runtime_gets_the_command_that_installs_it(cli, model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    outcome = cli("trace", model, "-o", tmp_path / "out", "--prompt", "a")
    assert outcome.status == 2
    assert "needs the onnx extra; run `" in outcome.err and '"onnxruntime>=' in outcome.err


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        (
            "import os; print('assertion failed', flush=True); os._exit(3)",
            "Its last words: assertion failed",
        ),
        ("import os; os.kill(os.getpid(), 9)", "as happens when memory runs out"),
        ("raise RuntimeError('no such\\nkernel')", "model.onnx: no such kernel."),
    ],
)
def test_a_runtime_that_fails_leaves_a_sentence_and_no_file(
    cli, model, tmp_path, runtime, lines, told
):
    runtime(lines)
    outcome = cli("trace", model, "-o", tmp_path / "out", "--prompt", "a")
    assert (outcome.status, told in outcome.err, list(tmp_path.iterdir())) == (2, True, [])


def test_cancelling_ends_the_child(model, tmp_path, runtime):
    mark, job = tmp_path / "started", Job()
    runtime(f"import threading; open({json.dumps(str(mark))}, 'w'); threading.Event().wait()")

    def cancel_once_started():
        while not mark.exists():
            time.sleep(0.01)
        job.cancel()

    threading.Thread(target=cancel_once_started, daemon=True).start()
    with pytest.raises(Cancelled):
        launch.run_model(Order(str(model), str(tmp_path / "out"), "a"), job)
    assert list(tmp_path.iterdir()) == [mark]
