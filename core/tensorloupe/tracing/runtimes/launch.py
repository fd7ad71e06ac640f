"""The child process that runs a model, as its parent sees it."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import tensorloupe
from tensorloupe.engine.job import Job
from tensorloupe.storage.drafts import clear_abandoned
from tensorloupe.storage.output import TRACE, check_writable
from tensorloupe.system.errors import Error
from tensorloupe.system.extras import needs_extra
from tensorloupe.tensor.text import printable
from tensorloupe.tracing.runtimes.feeds import recorded_feeds
from tensorloupe.tracing.runtimes.order import DTYPES, TRANSFORMERS, Order, Runtime, runtime_for

_POLL_SECONDS = 0.1
_LOG_BYTES = 2**16
_SETTINGS = {
    "HF_HUB_OFFLINE": "1",  # A config may name kernels on the Hub, which are code.
    "USE_HUB_KERNELS": "NO",
    "TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1",
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "0",
    "ORT_LOAD_CONFIG_FROM_MODEL": "0",
    "GGML_NO_BACKTRACE": "1",  # Or an assertion starts a debugger.
}


def run_model(order: Order, job: Job) -> tuple[str, ...]:
    """Writes the trace whole or not at all, and gives a sentence for each thing that it lacks.

    For any thread. Cancelling the job ends the child.
    """
    runtime = _checked(order)
    said: list[dict[str, Any]] = []
    # Nothing from the current folder, which may be a download.
    paths = [*filter(None, sys.path), str(Path(tensorloupe.__file__).parents[1])]
    with TemporaryFile() as log:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "tensorloupe.tracing.runtimes.child"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | _SETTINGS | {"PYTHONPATH": os.pathsep.join(paths)},
            start_new_session=True,  # Ctrl-C is for the parent.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        assert child.stdin and child.stdout
        listener = threading.Thread(target=_listen, args=(child.stdout, said, job), daemon=True)
        listener.start()
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(json.dumps([runtime, order]).encode() + b"\n")
                child.stdin.flush()
            while child.poll() is None:
                job.check()
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_POLL_SECONDS)
            listener.join()
        finally:
            child.kill()
            with suppress(OSError), child:  # Closes the pipes, and waits.
                listener.join()
            clear_abandoned(Path(order.out), ())
        for message in said:
            if "error" in message:
                raise Error(printable(message["error"]))
        if not any("finished" in message for message in said):
            raise Error(_death(order, runtime, child.returncode, log))
    return tuple(dict.fromkeys(message["note"] for message in said if "note" in message))


def _checked(order: Order) -> Runtime:
    """Whatever can be refused before a runtime has taken its time to load."""
    if (order.prompt is None) == (order.like is None):
        raise Error("A model runs either on a prompt or on the inputs of a trace: give one.")
    if order.prompt == "":
        raise Error("The prompt is empty, so there is nothing to run the model on.")
    try:
        (order.prompt or "").encode()
    except UnicodeEncodeError:
        raise Error("The prompt has bytes that are not UTF-8 text.") from None
    runtime = runtime_for(Path(order.model))
    if order.dtype is not None and runtime is not TRANSFORMERS:
        raise Error(f"{order.model} runs in the types that it stores; --dtype is for transformers.")
    if order.dtype not in (None, *DTYPES):
        raise Error(f"A model cannot be run in {order.dtype}; choose from {', '.join(DTYPES)}.")
    check_writable(out := Path(order.out), over=TRACE)
    if order.like is not None:
        recorded_feeds(order.like)
        with suppress(OSError):
            if out.samefile(order.like):
                raise Error(f"{out} is one of the files being read, and is never written over.")
    if getattr(sys, "frozen", False):
        raise Error(
            f"Running {order.model} takes {runtime.name}, which the bundle does not hold. "
            f"Install tensorloupe with pip, with its {runtime.extra} extra."
        )
    if not all(map(find_spec, runtime.imports)):
        raise Error(f"Running {order.model} {needs_extra(runtime.extra)}")
    return runtime


def _listen(lines: Iterable[bytes], said: list[dict[str, Any]], job: Job) -> None:
    for line in lines:
        with suppress(ValueError, TypeError):  # Python may print something as it starts.
            message = dict(json.loads(line))
            if "progress" in message:
                job.done, job.total = message["progress"]
            else:
                said.append(message)


def _death(order: Order, runtime: Runtime, status: int, log: IO[bytes]) -> str:
    if status == -getattr(signal, "SIGKILL", -1):
        return (
            f"{runtime.name} was killed while it ran {order.model}, "
            "as happens when memory runs out."
        )
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
    lines = log.read().decode(errors="replace").strip().splitlines()
    last = f" Its last words: {printable(lines[-1].strip()[:300])}" if lines else ""
    return f"{runtime.name} crashed while it ran {order.model} ({str(how).lower()}).{last}"
