"""Runs the GGUF sweep's models in llama.cpp, and holds their traces against transformers.

python -m sweep.traces FOLDER
"""

import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
import transformers

import tensorloupe
from tensorloupe.engine.job import Job
from tensorloupe.formats.local import open_path
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tracing.runtimes.launch import run_model
from tensorloupe.tracing.runtimes.order import Order

# One for each way in which a graph is put together: biases, fused and parallel layers, norms after
# a part, experts, and a recurrent state.
_DECODERS = "Llama Qwen2 Qwen3 Mixtral Phi3 GPTNeoX Olmo2 Mamba"
CASES = (*(f"{name}ForCausalLM" for name in _DECODERS.split()), "GPT2LMHeadModel")
_PASSES = ([5, 80, 17, 200, 33, 9, 120], [61], [14])
_TOLERANCE = 0.02


def _reference(name: str, home: Path) -> list[list[np.ndarray]]:
    """For each pass, each block's output but the last one's, and then the model's."""
    model = getattr(transformers, name).from_pretrained(home / "model", attn_implementation="eager")
    wanted, cache = [], None
    with torch.no_grad(), tensorloupe.trace(model, home / "torch.trace"):
        for ids in _PASSES:
            out = model(torch.tensor([ids]), output_hidden_states=True, use_cache=True, cache=cache)
            cache = out.cache
            first = 0 if "Mamba" in name else 1  # Others begin with the embeddings.
            blocks = out.hidden_states[first : first + model.config.num_hidden_layers - 1]
            wanted.append([values[0].numpy() for values in (*blocks, out[0])])
    return wanted


def _faults(traced: Snapshot, wanted: list[list[np.ndarray]], weights: int) -> Iterator[str]:
    trace = traced.trace
    assert trace is not None
    if len({sketch.row_sums for sketch in trace.sketches()}) < weights:
        yield "a weight has no sketch"
    for each, values in zip(trace.passes, wanted, strict=True):
        names = [*(f"blk.{at}" for at in range(len(values) - 1)), ""]
        for module, right in zip(names, values, strict=True):
            calls = [call for call in each.calls if call.module == module]
            if len(calls) != 1:
                yield f"{module} has {len(calls)} calls in pass {each.number}"
                continue
            found = traced.entries[calls[0].outputs[0].tensor].array.values()
            if found.size != right.size:
                yield f"{module or 'the model'} gives {found.shape} for {right.shape}"
            elif np.linalg.norm(found.ravel() - right.ravel()) > _TOLERANCE * np.linalg.norm(right):
                yield f"{module or 'the model'} gives other values in pass {each.number}"


def main(folder: str) -> int:
    transformers.logging.disable_progress_bar()
    failed = 0
    for name in CASES:
        home = Path(folder, name)
        wanted = _reference(name, home)
        model, out = home / "model.gguf", home / "llama.trace"
        try:
            run_model(Order(str(model), str(out), like=str(home / "torch.trace")), Job())
            with closing(open_path(out)) as traced, closing(open_path(model)) as stored:
                faults = list(_faults(traced, wanted, len(stored.entries)))
            compared = tensorloupe.compare(home / "torch.trace", out).to_dict()
            if compared["verdict"] != "equivalent":
                faults.append(compared["summary"])
        except tensorloupe.Error as error:
            faults = [str(error)]
        print(name, "; ".join(faults) or "agrees")
        failed += bool(faults)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
